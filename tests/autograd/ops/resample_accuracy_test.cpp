// Average pools and interpolation on long lines, with zeros, mixed scales and infinities.

#include "autograd/common.h"
#include "spool/spool.h"
#include "support/term_sums.h"

namespace spool::test {
namespace {

using std::int64_t;
using Taps = std::vector<std::pair<int64_t, double>>;  // Input positions and their weights.

Tensor draw_mixed_scales(const Shape& shape) {
  const Tensor positions = arange(shape[2]);
  Tensor x = randn(shape) * where(sin(positions / 160.0) < -0.3, 0.0, exp(3 * randn({shape[2]})));
  x.select(0, 0).select(0, 0).select(0, shape[2] / 2).fill_(INFINITY);
  return x;
}

void check_linear_map(const Shape& shape, Device device,
                      const std::function<Tensor(const Tensor&)>& op,
                      const std::function<Taps(int64_t)>& list_taps) {
  const Tensor x = draw_mixed_scales(shape).to(device).requires_grad_();
  const Tensor y = op(x);
  const Tensor dy = draw_mixed_scales(y.shape());
  INFO(to_string(shape), " to ", to_string(y.shape()));
  const auto x_values = x.to_vector<double>(), dy_values = dy.to_vector<double>();
  TermSums expected_y(y.numel()), expected_dx(x.numel());
  const int64_t line_count = shape[0] * shape[1], input_length = shape[2], length = y.size(2);
  for (int64_t output = 0; output < length; ++output) {
    for (const auto& [position, weight] : list_taps(output)) {
      if (position < 0 || position >= input_length || weight == 0) continue;
      for (int64_t line = 0; line < line_count; ++line) {
        expected_y.add(line * length + output, weight * x_values[line * input_length + position]);
        expected_dx.add(line * input_length + position, weight * dy_values[line * length + output]);
      }
    }
  }
  CHECK(expected_y.check(y, 2e-6));
  CHECK(expected_dx.check(grad(y, {x}, {.gradient = dy.to(device)})[0], 2e-6));
}

Taps list_window(int64_t begin, int64_t end) {
  Taps taps;
  for (int64_t position = begin; position < end; ++position) {
    taps.emplace_back(position, 1.0 / static_cast<double>(end - begin));
  }
  return taps;
}

Taps list_linear_taps(int64_t output, int64_t from, int64_t to) {
  const double position = std::clamp((output + 0.5) * from / to - 0.5, 0.0, from - 1.0);
  const auto left = static_cast<int64_t>(position);
  return {{left, 1 - (position - left)}, {left + 1, position - left}};
}

constexpr std::pair<int64_t, int64_t> resize_lengths[] = {
    {2500, 7500}, {7500, 2500}, {3001, 4444}, {9, 3000}, {5000, 7}, {2, 82}, {26, 22}};

}  // namespace

TEST_ON_EACH_DEVICE("an average pool's error is bounded by each window's own terms") {
  manual_seed(1);
  struct Window {
    int64_t length, size, stride, padding;
  };
  for (const Window window : {Window{5001, 2, 2, 0},
                              {4500, 7, 1, 3},
                              {4500, 3, 5, 1},
                              {1500, 150, 1, 20},
                              {5000, 450, 3, 0},
                              {5000, 300, 350, 150}}) {
    check_linear_map(
        {1, 3, window.length}, device,
        [&](const Tensor& x) {
          return avg_pool1d(x, window.size, {window.stride, window.padding});
        },
        [&](int64_t output) {
          const int64_t begin = output * window.stride - window.padding;
          return list_window(begin, begin + window.size);
        });
  }
  for (const auto& [from, to] : resize_lengths) {
    check_linear_map(
        {1, 3, from}, device, [&](const Tensor& x) { return adaptive_avg_pool1d(x, to); },
        [&](int64_t output) {
          return list_window(output * from / to, ((output + 1) * from + to - 1) / to);
        });
  }
}

TEST_ON_EACH_DEVICE("linear interpolation does not read a neighbour of weight 0") {
  manual_seed(2);
  for (const auto& [from, to] : resize_lengths) {
    check_linear_map(
        {2, 2, from}, device,
        [&](const Tensor& x) { return interpolate(x, to, {Interpolation::Linear}); },
        [&](int64_t output) { return list_linear_taps(output, from, to); });
  }
}

TEST_ON_EACH_DEVICE("aligned linear interpolation matches its definition across tiles") {
  manual_seed(4);
  for (const auto& [from, to] : {std::pair<int64_t, int64_t>{2501, 7501},
                                 {7501, 2501},
                                 {4444, 3001},
                                 {9000, 5},
                                 {100, 4100},
                                 {4100, 1},
                                 {1, 9}}) {
    check_linear_map(
        {1, 2, from}, device,
        [&](const Tensor& x) { return interpolate(x, to, {Interpolation::Linear, true}); },
        [&](int64_t output) {
          const double position = to == 1 ? 0 : 1.0 * output * (from - 1) / (to - 1);
          const auto left = static_cast<int64_t>(position);
          return Taps{{left, 1 - (position - left)}, {left + 1, position - left}};
        });
  }
}

TEST_ON_EACH_DEVICE("resampling matches its definition when threads divide a few long lines") {
  manual_seed(5);
  constexpr int64_t from = 9001;
  for (const int64_t to : {7, 8500, 13502}) {
    check_linear_map(
        {1, 15, from}, device, [&](const Tensor& x) { return adaptive_avg_pool1d(x, to); },
        [&](int64_t output) {
          return list_window(output * from / to, ((output + 1) * from + to - 1) / to);
        });
    check_linear_map(
        {1, 8, from}, device,
        [&](const Tensor& x) { return interpolate(x, to, {Interpolation::Linear}); },
        [&](int64_t output) { return list_linear_taps(output, from, to); });
  }
}

TEST_ON_EACH_DEVICE("nearest interpolation scales indices in float32, as PyTorch does") {
  manual_seed(3);
  for (const auto& [from, to] : resize_lengths) {
    const float scale = static_cast<float>(from) / static_cast<float>(to);
    check_linear_map(
        {1, 2, from}, device, [&](const Tensor& x) { return interpolate(x, to); },
        [&](int64_t output) {
          return Taps{{static_cast<int64_t>(static_cast<float>(output) * scale), 1}};
        });
  }
  // 41 * 2 / 82 is 1, but 41 * (2.0F / 82) is just below it.
  for (const DType dtype : {DType::Float64, DType::Float16, DType::Int64, DType::Bool}) {
    const Tensor x = tensor<float>({0, 1}).reshape({1, 1, 2}).to(dtype).to(device);
    CHECK(near(interpolate(x, 82).slice(2, 40, 43), {0, 0, 1}, 0));
  }
}

}  // namespace spool::test
