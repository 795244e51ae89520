// The kernels' shortcuts, on the inputs that could fool them.

#include "common.h"

namespace spool::test {

TEST_CASE("a mask value reaches no earlier output of a causal convolution, and no gradient") {
  const auto results = [](DType dtype) {
    manual_seed(0);
    const Tensor x = randn({4, 32, 256}).to(dtype);
    x.slice(2, 130, 256).fill_(-1e9);
    const Tensor w = (randn({32, 32, 3}) / 10).to(dtype).requires_grad_();
    const Tensor y = conv1d(x, w, {}, {.padding = {2, 0}}).slice(2, 0, 130);
    return Tensors{y, grad(mean(square(y)), {w})[0]};
  };
  const Tensors exact = results(DType::Float64);
  const Tensors actual = results(DType::Float32);
  CHECK(matches(actual[0], exact[0]));
  CHECK(matches(actual[1], exact[1]));
}

TEST_CASE("the input's gradient is right under a filter almost as long as the input") {
  const Tensor x = zeros({1, 2, 3001}, {.requires_grad = true});
  const Tensor w = randn({1, 2, 3000});
  const Tensor zero = zeros({1, 2, 1});
  CHECK(matches(grad(sum(conv1d(x, w)), {x})[0], cat({w, zero}, 2) + cat({zero, w}, 2)));
}

TEST_ON_EACH_DEVICE("scatter_add loses no small term among very many") {
  const TensorOptions on{.device = device};
  const Tensor index = zeros({5000}, {DType::Int64, device});
  const Tensor total = scatter_add(full({1}, 0x1p24, on), 0, index, ones({5000}, on));
  CHECK(near(total, {(1 << 24) + 5000}, 0));
}

TEST_CASE("values of many channels meet their own rows in every sample") {
  const Tensor x = randn({3, 70, 130});
  const Tensor a = randn({70, 1}), b = randn({70, 1});
  const std::vector<double> as = a.to_vector<double>(), bs = b.to_vector<double>();
  std::vector<double> expected = x.to_vector<double>();
  for (std::size_t at = 0; at < expected.size(); ++at) {
    expected[at] = expected[at] * as[at / 130 % 70] + bs[at / 130 % 70];
  }
  const Tensor y = x * a + b;
  CHECK(near(y, expected));
}

TEST_CASE("flip reverses long slices of the first axis") {
  const Tensor x = randn({9, 30, 100});
  CHECK(matches(flip(x, 0), index_select(x, 0, arange(8, -1, -1)), 0));
}

TEST_CASE("a convolution that sums its results gives BatchNorm the right statistics") {
  struct Case {
    std::int64_t in, out, groups, length, stride;
    double offset;
  };
  const Case cases[] = {{1, 20, 1, 900, 2, 0},   {32, 41, 1, 130, 1, 0},  {32, 32, 1, 150, 1, 1e4},
                        {24, 24, 24, 200, 1, 3}, {6, 48, 2, 101, 1, 1e3}, {16, 700, 1, 9, 1, 0}};
  for (const Case& each : cases) {
    CAPTURE(each.out);
    const Tensor x = randn({5, each.in, each.length});
    const Tensor w = randn({each.out, each.in / each.groups, 3});
    const Tensor bias = randn({each.out}) + each.offset;
    const Tensor y = conv1d(x, w, bias, {.stride = each.stride, .groups = each.groups});
    // Without a handle to the result, the plan may choose another layout.
    const Tensor held = batch_norm(y, {}, {}, {}, {}, true);
    const Tensor dropped = batch_norm(
        conv1d(x, w, bias, {.stride = each.stride, .groups = each.groups}), {}, {}, {}, {}, true);
    synchronize();
    if (!is_eager())
      CHECK(last_plan().find(", 3, " + std::to_string(each.out) + "] = conv") != std::string::npos);
    const Tensor centred = y.to(DType::Float64) - mean(y.to(DType::Float64), {0, 2}, true);
    const Tensor expected = centred / sqrt(mean(square(centred), {0, 2}, true) + 1e-5);
    CHECK(matches(held, expected));
    CHECK(matches(dropped, expected));
  }
}

}  // namespace spool::test
