#include <algorithm>

#include "spool/autograd.h"
#include "spool/interop.h"
#include "support/devices.h"
#include "support/expect.h"

namespace spool::test {
namespace {

/// A tensor with a storage of its own over the elements of `tensor`.
Tensor borrow_elements(const Tensor& tensor) { return borrow(lend(tensor)); }

}  // namespace

TEST_ON_EACH_DEVICE("a borrowed source that overlaps its target is read as if copied first") {
  const Tensor owner = arange(9.0, {.device = device}).reshape({3, 3});
  borrow_elements(owner).copy_(borrow_elements(owner).transpose(0, 1));
  CHECK(near(owner, {0, 3, 6, 1, 4, 7, 2, 5, 8}));
  owner.sub_(borrow_elements(owner.select(0, 0)));
  CHECK(near(owner, {0, 0, 0, 1, 1, 1, 2, 2, 2}));
}

TEST_ON_EACH_DEVICE("backward sees a write through an overlapping borrowed tensor") {
  const Memory memory = lend(ones({6}, {.device = device}));
  const auto borrow_range = [&](int start, int stop) {
    return borrow(static_cast<float*>(memory.data) + start, {stop - start}, memory.owner, device);
  };
  const Tensor weight = ones({2}, {.device = device, .requires_grad = true});
  const Tensor loss = sum(weight * borrow_range(2, 4));
  borrow_range(0, 2).zero_();
  borrow_range(4, 6).zero_();
  CHECK(near(grad(loss, {weight}, {.retain_graph = true})[0], {1, 1}));
  SUBCASE("from below") { borrow_range(0, 3).zero_(); }
  SUBCASE("from above") { borrow_range(3, 6).zero_(); }
  CHECK_ERROR(InPlaceError, loss.backward(), "zero_");
}

TEST_ON_EACH_DEVICE("backward uses the forward pass's values after an unreported write") {
  const auto frame = std::make_shared<std::vector<float>>(std::vector<float>{1, 2, 3, 4});
  const Tensor x = borrow(std::span(*frame), {2, 2}, frame).transpose(0, 1);
  const Tensor weight = ones({2, 2}, {.device = device, .requires_grad = true});
  const Tensor loss = sum(weight * x.to(device));
  std::ranges::fill(*frame, 0.0F);
  CHECK(near(grad(loss, {weight})[0], {1, 3, 2, 4}));
}

TEST_ON_EACH_DEVICE("a checkpoint refuses a lent input after an unreported write") {
  const Tensor host = ones({2, 2});
  const Tensor weight = ones({2, 2}, {.device = device, .requires_grad = true});
  const auto block = [&](const Tensor& input) { return exp(weight * input.to(device)); };
  Memory memory = lend(host);
  const Tensor unchanged = sum(checkpoint(block, host));
  const Tensor loss = sum(checkpoint(block, host.transpose(0, 1)));
  memory = {};
  CHECK(near(grad(unchanged, {weight})[0], std::vector(4, std::exp(1.0))));
  static_cast<float*>(lend(host).data)[1] = 2;
  CHECK_ERROR(InPlaceError, loss.backward(), "shared memory", "clone()");
}

TEST_CASE("packed weights are not reused after their memory was lent") {
  const Tensor weight = ones({64, 64, 3});
  const Tensor x = ones({2, 64, 50});
  const auto compute_mean = [&] { return mean(conv1d(x, weight)).item<double>(); };
  for (int run = 0; run < 4; ++run) CHECK(compute_mean() == doctest::Approx(192));
  std::fill_n(static_cast<float*>(lend(weight).data), weight.numel(), 2.0F);
  CHECK(compute_mean() == doctest::Approx(384));
}

}  // namespace spool::test
