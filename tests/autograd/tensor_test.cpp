#include <cstdlib>
#include <numeric>

#include "common.h"

namespace spool::test {

TEST_ON_EACH_DEVICE("tensors are made with the values, dtype and device asked for") {
  const TensorOptions here{.device = device};
  CHECK(near(zeros({2}, here), {0, 0}));
  CHECK(near(full({2}, 2.5, here), {2.5, 2.5}));
  CHECK(full({1}, 3, here).dtype() == DType::Int64);
  CHECK(ones_like(arange(2, here)).dtype() == DType::Int64);
  CHECK(zeros_like(ones({1}, here)).device() == device);
  CHECK(near(arange(5, 0, -2, here), {5, 3, 1}));
  CHECK(near(arange(0, 1, 0.25, here), {0, 0.25, 0.5, 0.75}));
  CHECK(tensor({true, false}, here).to_vector<bool>() == std::vector{true, false});
  CHECK(tensor(std::int64_t{1} << 60 | 1, here).item<std::int64_t>() ==
        (std::int64_t{1} << 60 | 1));
  CHECK(near(tensor<double>({1.5, -2}, {DType::BFloat16, device}), {1.5, -2}));

  std::vector<std::int64_t> counted(10'000);
  std::iota(counted.begin(), counted.end(), 0);
  CHECK(arange(10'000, here).to_vector<std::int64_t>() == counted);
  CHECK(arange(10'000, here).version() == 0);
}

TEST_ON_EACH_DEVICE("a seed gives the same random numbers on every device") {
  const auto draw = [](Device on) {
    manual_seed(3);
    return stack({rand({2000}, {.device = on}), randn({2000}, {.device = on}),
                  randint(-2, 3, {2000}, {.device = on})});
  };
  const Tensor numbers = draw(device);
  CHECK(matches(numbers, draw("cpu")));
  CHECK(near(mean(numbers, 1), {0.5, 0, 0}, 0.1));
  CHECK(near(var(numbers, 1), {1.0 / 12, 1, 2}, 0.05));
  CHECK(near(stack({min(numbers.select(0, 2)), max(numbers.select(0, 2))}), {-2, 2}));
}

TEST_CASE("making and reading tensors refuses bad input") {
  CHECK_ERROR(ShapeError, zeros({2, -1}), "negative size", line_here());
  CHECK_ERROR(ShapeError, zeros({1 << 30, 1 << 30, 1 << 30}), "2^56");
  CHECK_ERROR(OutOfMemoryError, zeros({1 << 25, 1 << 25}), "zeros");
  CHECK_ERROR(ShapeError, tensor(std::vector<float>(5), {2, 3}), "6 elements", "5 values");
  CHECK_ERROR(DTypeError, randn({2}, {DType::Int64}), "randint");
  CHECK_ERROR(DTypeError, arange(3, {.requires_grad = true}), "floating-point");
  CHECK_ERROR(ValueError, arange(0, 5, 0), "steps of 0");
  CHECK_ERROR(ValueError, arange(0, 5, -1), "steps of -1");
  CHECK_ERROR(ValueError, randint(2, 2, {1}), "low < high");
  CHECK_ERROR(ShapeError, ones({2}).item<float>(), "[2]", "to_vector()");
  CHECK_ERROR(ShapeError, ones({2}).size(1), "axis 1");
  CHECK_ERROR(DTypeError, ones({2}).read<double>(), "float64");
  CHECK_ERROR(ShapeError, ones({2, 2}).transpose(0, 1).write<float>(), "contiguous");
  CHECK_ERROR(ValueError, ones({2}).grad().shape(), "empty handle", "retain_grad()");
}

TEST_CASE("a tensor copies a vector, and borrows only with an owner") {
  const Tensor copied = tensor(std::vector<float>{1, 2});
  CHECK(near(copied, {1, 2}));

  auto memory = std::make_shared<std::vector<float>>(2, 3.0F);
  float* data = memory->data();
  CHECK_ERROR(ValueError, borrow(data, {2}, nullptr), "owner");
  const Tensor borrowed = borrow(data, {2}, std::move(memory));
  const Tensor doubled = borrowed * 2;
  const Tensor loss = sum(learned({1, 1}) * borrowed);
  data[0] = 5;
  borrowed.mark_written();
  CHECK(near(doubled, {6, 6}));
  CHECK(near(borrowed, {5, 3}));
  CHECK_ERROR(InPlaceError, loss.backward(), "by mark_written", line_here(-3));
}

TEST_ON_EACH_DEVICE("views and detach share the storage and its version") {
  const Tensor x = arange(6, {.device = device}).reshape({2, 3});
  CHECK(x.version() == 0);
  x.transpose(0, 1).select(0, 1).mul_(10);
  x.detach().add_(1);
  CHECK(x.version() == 2);
  CHECK(near(x.transpose(0, 1), {1, 4, 11, 41, 3, 6}));
  CHECK(x.to(device).is(x));
  CHECK(x.clone().version() == 0);
}

TEST_ON_EACH_DEVICE("copy_ converts, broadcasts and crosses devices") {
  const Tensor target = zeros({2, 2}, {.device = device});
  const Tensor source = tensor<double>({1, 2}, {.requires_grad = true});
  sum(target.transpose(0, 1).copy_(source)).backward();
  CHECK(near(target, {1, 1, 2, 2}));
  CHECK(near(source.grad(), {2, 2}));
  CHECK(near(zeros({4}).slice(0, 2, 4).copy_(target.select(0, 1)), {2, 2}));
}

TEST_ON_EACH_DEVICE("tensors print their values and type") {
  const std::string on = " on " + to_string(device);
  CHECK(to_string(learned({1.5, -2}, device)) ==
        "tensor([1.5, -2], float32 [2]" + on + ", requires grad)");
  CHECK(to_string(arange(4, {.device = device}).reshape({2, 2}) > 0) ==
        "tensor([[false, true],\n        [true, true]], bool [2, 2]" + on + ")");
  CHECK(to_string(arange(2000, {.device = device})) ==
        "tensor([0, 1, 2, ..., 1997, 1998, 1999], int64 [2000]" + on + ")");
  CHECK(to_string(zeros({2, 0}, {.device = device})) == "tensor([], float32 [2, 0]" + on + ")");
  CHECK(to_string(Tensor()) == "tensor(undefined)");
}

// It needs about 11 GB, so it runs only under SPOOL_TEST_LARGE=1.
TEST_CASE("large: ops are right past 2^31 elements" *
          doctest::skip(std::getenv("SPOOL_TEST_LARGE") == nullptr)) {
  const Device device = best_device();
  constexpr std::int64_t rows = (std::int64_t{1} << 21) + 3;
  constexpr std::int64_t columns = 1024;
  const Tensor x = ones({rows, columns}, {.device = device});
  x.select(0, -1).select(0, -1).fill_(5);
  x.mul_(2);
  const Tensor last_row = x.select(0, -1);
  CHECK(near(last_row.slice(0, -2, columns), {2, 10}, 0));
  CHECK(argmax(x).item<std::int64_t>() == rows * columns - 1);
  CHECK(sum(x == 2).item<std::int64_t>() == rows * columns - 1);
  CHECK(near(sum(x, 0).slice(0, -2, columns), {2 * rows, 2 * rows + 8}, 0));
  CHECK(near(index_select(x.flatten(), 0, tensor({rows * columns - 1}, {.device = device})), {10}));

  const Tensor weight = ones({1, columns}, {.device = device, .requires_grad = true});
  const Tensor y = linear(x, weight);
  CHECK(near(y.slice(0, -2, rows), {2 * columns, 2 * columns + 8}, 0));
  sum(y).backward();
  CHECK(near(weight.grad().slice(1, -2, columns), {2 * rows, 2 * rows + 8}, 0));
  const Tensor convolved = conv1d(x.unsqueeze(1), weight.unsqueeze(1));
  CHECK(near(convolved.slice(0, -2, rows), {2 * columns, 2 * columns + 8}, 0));
  synchronize();
  empty_cache(device);
}

TEST_ON_EACH_DEVICE("lerp is exact at both ends") {
  const Tensor far = full({1}, 1e8, {.device = device});
  CHECK(near(lerp(far, ones_like(far), 1.0), {1}, 0));
  CHECK(near(lerp(ones_like(far), far, 0.0), {1}, 0));
}

TEST_CASE("a dtype error converts the odd tensor out") {
  const Tensor x = ones({1, 1});
  CHECK_ERROR(DTypeError, linear(x, x, ones({1}, {DType::Float64})),
              "convert the bias with to(DType::Float32)");
  const Tensor half = x.to(DType::BFloat16);
  CHECK_ERROR(DTypeError, linear(half, half.clone().set_name("weight"), {}), "convert the model");
}

}  // namespace spool::test
