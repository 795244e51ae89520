// A failure spoils the tensors that depend on it, and no others.

#include "spool/interop.h"
#include "spool/spool.h"
#include "support/devices.h"
#include "support/expect.h"
#include "support/worker.h"

namespace spool::test {
namespace {

/// Row `index` of [[0, 1], [2, 3], [4, 5]].
Tensor look_up(std::int64_t index, Device device) {
  const Tensor table = arange(6).to(DType::Float32).reshape({3, 2}).to(device);
  return embedding(tensor(std::vector{index}).to(device), table);
}

Verdict is_unreadable(const Tensor& result) {
  return throws<Error>([&] { result.to_vector<float>(); }, {"has no values", "embedding"});
}

TEST_ON_EACH_DEVICE("every kind of result from a bad index is unreadable") {
  const bool was_eager = is_eager();
  for (const bool eager : {false, true}) {
    CAPTURE(eager);
    set_eager(eager);
    const Tensor total = zeros({1, 2}, {.device = device});
    synchronize();
    const Tensor before = look_up(1, device);
    const Tensor bad = look_up(3, device);
    const Tensor after = look_up(2, device);
    const Tensor snapshot = total + 1;
    total.add_(bad);
    const std::vector<Tensor> results = {bad,   pad(bad, {1, 1}),     stack({before, bad}),
                                         total, bad.to(Device()) + 1, look_up(-9, device)};
    CHECK_ERROR(ValueError, synchronize(), "index 3");
    for (const Tensor& result : results) CHECK_THROWS_AS(result.to_vector<float>(), Error);
    CHECK(is_unreadable(total));
    CHECK(near(before, {2, 3}));
    CHECK(near(after, {4, 5}));
    CHECK(near(snapshot, {1, 1}));
    CHECK_NOTHROW(synchronize());
  }
  set_eager(was_eager);
}

TEST_ON_EACH_DEVICE("a bad index spoils results past an automatic flush") {
  Tensor result = look_up(3, device);
  for (int count = 0; count < 2100; ++count) result = result * 1;
  CHECK_ERROR(ValueError, result.to_vector<float>(), "index 3");
  CHECK(is_unreadable(result));
}

TEST_ON_EACH_DEVICE("a lost tensor is valid again once all of it is overwritten") {
  const Tensor overwritten_in_queue = look_up(3, device).fill_(7);
  const Tensor lost = look_up(3, device);
  CHECK_ERROR(ValueError, synchronize(), "index 3");
  CHECK(near(overwritten_in_queue, {7, 7}));
  CHECK_ERROR(Error, lost.select(1, 0).fill_(1), "has no values");
  CHECK_ERROR(Error, lost.mul_(0), "has no values");
  lost.copy_(tensor({8.0F, 9.0F}));
  CHECK(near(lost, {8, 9}));
}

TEST_ON_EACH_DEVICE("accumulated gradients miss only the batch with the bad index") {
  const Tensor table = zeros({3, 1}, {.device = device, .requires_grad = true});
  for (const std::int64_t index : {0, 3, 2, 2}) {
    sum(embedding(tensor(std::vector{index}).to(device), table)).backward();
  }
  CHECK_ERROR(ValueError, synchronize(), "index 3");
  CHECK(near(table.grad(), {1, 0, 2}));
}

TEST_CASE("an op that would write a value from a bad index into borrowed memory throws at once") {
  const auto owner = std::make_shared<std::vector<float>>(2, 7);
  const Tensor borrowed = borrow(std::span(*owner), {1, 2}, owner);
  CHECK_ERROR(ValueError, borrowed.copy_(look_up(3, {})), "index 3");
}

TEST_SUITE("threads") {
  TEST_ON_EACH_DEVICE("the thread that reads gets a fault, and no thread gets it again") {
    Worker worker;
    Tensor result;
    worker.run([&] { result = look_up(3, device); });
    CHECK(near(look_up(0, device), {0, 1}));
    CHECK_ERROR(ValueError, result.to_vector<float>(), "index 3");
    worker.run([&] { result = look_up(1, device); });
    CHECK(near(result, {2, 3}));
    CHECK_NOTHROW(worker.run(synchronize));
  }

  TEST_CASE("synchronize() reports the fault of each thread that has ended") {
    for (const std::int64_t index : {3, 4}) std::thread([&] { look_up(index, {}); }).join();
    CHECK_ERROR(ValueError, synchronize(), "index 3");
    CHECK_ERROR(ValueError, synchronize(), "index 4");
    CHECK_NOTHROW(synchronize());
  }

  TEST_CASE("a fault on borrowed memory reaches a reader on another thread") {
    const auto owner = std::make_shared<std::vector<std::int64_t>>(1, 5);
    Worker worker;
    Tensor result;
    worker.run([&] { result = embedding(borrow(std::span(*owner), {1}, owner), ones({3, 2})); });
    CHECK_ERROR(ValueError, result.to_vector<float>(), "index 5");
  }
}

}  // namespace
}  // namespace spool::test
