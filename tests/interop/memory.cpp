#include <numeric>

#include "spool/autograd.h"
#include "spool/interop.h"
#include "support/devices.h"
#include "support/expect.h"

using namespace spool;
using namespace spool::test;

namespace {

std::shared_ptr<std::vector<float>> counting(std::size_t count) {
  auto values = std::make_shared<std::vector<float>>(count);
  std::iota(values->begin(), values->end(), 0.0F);
  return values;
}

}  // namespace

TEST_CASE("the tape's copy of borrowed memory does not expand a broadcast") {
  const auto owner = std::make_shared<std::vector<float>>(1024, 2);
  const Tensor weight = ones({1}, {.requires_grad = true});
  synchronize();
  const std::size_t before = memory_stats().in_use;
  const Tensor loss = sum(borrow(std::span(*owner), {1024}, owner).expand({256, 1024}) * weight);
  synchronize();
  CHECK(memory_stats().in_use - before < 8192);
  loss.backward();
  CHECK(weight.grad().item<float>() == 2 * 256 * 1024);
}

TEST_CASE("a span is shared both ways, and no op on it waits") {
  const auto values = counting(6);
  const Tensor x = borrow(std::span(*values), {2, -1}, values);
  CHECK(x.shape() == Shape{2, 3});
  const Tensor doubled = x * 2;
  x.add_(1);
  CHECK(values->back() == 6);
  values->front() = 100;
  CHECK(near(doubled, {0, 2, 4, 6, 8, 10}));

  const auto raw = x.read<float>();
  const std::span<const float> back = raw;
  CHECK(back.data() == values->data());
  CHECK(back.size() == 6);
  CHECK_ERROR(ShapeError, borrow(std::span(*values), {2, 4}, values), "[2, 4]", "memory.cpp:");
}

TEST_CASE("the tape holds the owner of borrowed memory, and then lets go") {
  auto values = counting(3);
  const std::weak_ptr<void> watch = values;
  const Tensor w = ones({3}, {.requires_grad = true});
  const Tensor loss = sum(w * borrow(std::span(*values), {3}, values));
  values.reset();
  CHECK(!watch.expired());
  loss.backward();
  CHECK(near(w.grad(), {0, 1, 2}));
  CHECK(watch.expired());
}

TEST_CASE("borrowed strides are checked") {
  const auto values = counting(12);
  const auto with = [&](const Shape& shape, const Shape& strides) {
    return borrow({.data = values->data(), .shape = shape, .strides = strides, .owner = values});
  };
  CHECK(near(with({2, 2}, {1, 5}), {0, 5, 1, 6}));
  CHECK(near(with({2, 2}, {}), {0, 1, 2, 3}));
  CHECK(near(with({1, 2}, {-7, 3}), {0, 3}));
  CHECK(with({0, 2}, {INT64_MAX, -1}).numel() == 0);
  CHECK_ERROR(InPlaceError, with({2, 2}, {0, 1}).add_(1));
  CHECK_ERROR(ValueError, with({2}, {-1}), "negative stride", "flip");
  CHECK_ERROR(ValueError, with({3}, {INT64_MAX}), "past any memory");
  CHECK_ERROR(ShapeError, with({2, 2}, {1}), "a stride for each axis");
  CHECK_ERROR(ShapeError, with({-2}, {1}));
  CHECK_ERROR(ValueError, borrow({.data = values->data(), .shape = {2}}), "owner");
  CHECK_ERROR(DeviceError, wait_for_stream("cuda:99", nullptr), "cuda:99");
}

TEST_ON_EACH_DEVICE("lending runs queued readers first, and is not a write") {
  const Tensor x = arange(6.0, {.device = device}).reshape({2, 3});
  const Tensor w = ones({3}, {.device = device, .requires_grad = true});
  const Tensor loss = sum(x * w);
  const Tensor queued = x + 1;

  const Memory memory = lend(x.select(1, 1));
  CHECK(memory.strides == Shape{3});
  loss.backward({.retain_graph = true});
  borrow(memory).fill_(-1);
  CHECK(near(queued, {1, 2, 3, 4, 5, 6}));
  CHECK(near(x, {0, -1, 2, 3, -1, 5}));
  x.mark_written();
  CHECK_ERROR(InPlaceError, loss.backward(), "mark_written");
}

TEST_CASE("an op on lent memory is done when it returns, until the loan ends") {
  const Tensor x = zeros({2});
  Memory memory = lend(x);
  auto* const values = static_cast<float*>(memory.data);
  const Tensor before = x + 1;
  values[0] = 5;
  x.add_(1);
  CHECK(values[0] == 6);
  CHECK(near(before, {1, 1}));

  memory.owner.reset();
  x.add_(1);
  if (!is_eager()) CHECK(values[0] == 6);
  CHECK(near(x, {7, 2}));
}

TEST_CASE("no packed copy of a lent weight is used") {
  const Tensor weight = ones({64, 64});
  const Tensor x = ones({64, 64});
  const auto first = [&] { return linear(x, weight).to_vector<float>()[0]; };
  for (int run = 0; run < 4; ++run) CHECK(first() == 64);
  const Memory memory = lend(weight);
  for (int run = 0; run < 4; ++run) {
    *static_cast<float*>(memory.data) = static_cast<float>(run);
    CHECK(first() == 63 + run);
  }
}

TEST_ON_EACH_DEVICE("lent memory outlives its tensor") {
  const Memory memory = lend(full({100}, 3.0, {.device = device}));
  CHECK(near(sum(zeros({100}, {.device = device}) + borrow(memory)), {300}));
  CHECK(borrow(lend(zeros({0, 2}, {.device = device}))).shape() == Shape{0, 2});
}
