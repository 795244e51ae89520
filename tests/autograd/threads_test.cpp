#include <future>
#include <thread>

#include "common.h"

namespace spool::test {
namespace {

template <class Work>
Tensors on_threads(int count, Work work) {
  std::vector<std::future<Tensor>> futures;
  futures.reserve(count);
  for (int index = 0; index < count; ++index) {
    futures.push_back(std::async(std::launch::async, work, index));
  }
  Tensors results;
  for (auto& future : futures) results.push_back(future.get());
  return results;
}

Tensor train(int seed, Device device) {
  manual_seed(seed);
  const Tensor x = randn({4, 2, 6}, {.device = device});
  const Tensor targets = randint(0, 3, {4}, {.device = device});
  const Tensor w = randn({3, 2, 3}, {.device = device, .requires_grad = true});
  for (int step = 0; step < 8; ++step) {
    cross_entropy(mean(dropout(relu(conv1d(x, w))), 2), targets).backward();
    const NoGrad no_grad;
    w.sub_(w.grad() * 0.1);
    w.reset_grad();
    if (step % 3 == 0) synchronize();
  }
  return w;
}

}  // namespace

// Now and then a short plan runs on the calling thread alone, to see whether that is faster.
TEST_CASE("a plan gives the same bits on its workers and without them") {
  const int threads = get_num_threads();
  set_num_threads(2);
  manual_seed(0);
  const Tensor x = randn({48, 3, 40});
  const Tensor filter = randn({8, 3, 3}, {.requires_grad = true});
  const Tensor wide = randn({70, 304}, {.requires_grad = true});
  const Tensor narrow = randn({3, 70}, {.requires_grad = true});
  std::vector<float> first;
  for (int run = 0; run < 70; ++run) {
    const Tensor hidden = relu(linear(relu(conv1d(x, filter, {})).flatten(1), wide, {}));
    Tensors flat = grad(sum(square(linear(hidden, narrow, {}))), {filter, wide, narrow});
    for (Tensor& gradient : flat) gradient = gradient.flatten();
    const std::vector<float> values = cat(flat, 0).to_vector<float>();
    if (run == 0) first = values;
    CHECK(values == first);
  }
  set_num_threads(threads);
}

TEST_SUITE_BEGIN("threads");

TEST_ON_EACH_DEVICE("threads train separate models as they would alone") {
  const Tensors together = on_threads(3, [&](int seed) { return train(seed, device); });
  for (int seed = 0; seed < 3; ++seed) CHECK(matches(together[seed], train(seed, device), 0));
}

TEST_ON_EACH_DEVICE("a tensor with queued work and a tape moves between threads") {
  const Tensor x = learned({1, 2}, device);
  const Tensor y = x * x;
  const Tensor loss = on_threads(1, [&](int) { return sum(y.mul_(3)); })[0];
  std::thread([&] { loss.backward(); }).join();
  CHECK(near(loss, {15}));
  CHECK(near(x.grad(), {6, 12}));
}

TEST_ON_EACH_DEVICE("threads differentiate one retained tape at once") {
  const Tensor x = learned({1, 2}, device);
  const Tensor shared = x * x;
  const Tensors slopes = on_threads(4, [&](int index) {
    Tensor total = zeros_like(x);
    for (int pass = 0; pass < 10; ++pass) {
      total = total + grad(sum(shared * index), {x}, {.retain_graph = true})[0];
    }
    return total;
  });
  for (int index = 0; index < 4; ++index) CHECK(near(slopes[index], {20.0 * index, 40.0 * index}));
}

TEST_ON_EACH_DEVICE("threads add to one leaf's gradient without losing any") {
  const Tensor w = learned({1, 2}, device);
  on_threads(4, [&](int) {
    for (int pass = 0; pass < 25; ++pass) sum(w * w).backward();
    return Tensor();
  });
  CHECK(near(w.grad(), {200, 400}));
}

TEST_ON_EACH_DEVICE("threads read a view whose base was written, and add to a retained gradient") {
  const Tensor x = learned({1, 2}, device);
  const Tensor base = x * 1;
  const Tensor view = base.slice(0, 1, 2);
  base.mul_(3);
  base.retain_grad();
  on_threads(4, [&](int) {
    sum(view).backward({.retain_graph = true});
    return Tensor();
  });
  CHECK(near(x.grad(), {0, 12}));
  CHECK(near(base.grad(), {0, 4}));
}

TEST_CASE("NoGrad and anomaly mode hold for one thread, and a profiler for all") {
  const Tensor x = learned({-1});
  Profiler profiler;
  const NoGrad no_grad;
  const DetectAnomaly detect;
  for (const Tensor& y : on_threads(2, [&](int) { return sqrt(x); })) CHECK(y.requires_grad());
  CHECK(profiler.by_op().at(0).kernels == 2);
}

TEST_SUITE_END();

}  // namespace spool::test
