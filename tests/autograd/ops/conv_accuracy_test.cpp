// Each result of a convolution depends only on its own terms. The sizes are those at which the CPU
// chooses Winograd's method, or the depthwise or narrow kernels.

#include <numbers>

#include "autograd/common.h"
#include "spool/spool.h"
#include "support/term_sums.h"

namespace spool::test {
namespace {

using std::int64_t;

struct ConvProblem {
  ConvProblem(const Shape& x_shape, const Shape& weight_shape, const ConvOptions& conv_options)
      : options(conv_options),
        x(randn(x_shape)),
        weight(randn(weight_shape)),
        dy(randn(conv1d(x, weight, {}, options).shape())) {}

  ConvOptions options;  // With explicit padding.
  Tensor x, weight, dy;
};

void check_conv(const ConvProblem& problem, Device device) {
  const ConvOptions& options = problem.options;
  const Shape x_shape = problem.x.shape(), w_shape = problem.weight.shape();
  const Shape y_shape = problem.dy.shape();
  INFO("x ", to_string(x_shape), ", weight ", to_string(w_shape), ", stride ", options.stride,
       ", dilation ", options.dilation, ", padding ", options.padding.left);
  const auto x_values = problem.x.to_vector<double>();
  const auto w_values = problem.weight.to_vector<double>();
  const auto dy_values = problem.dy.to_vector<double>();
  TermSums y(y_shape.numel()), dx(x_shape.numel()), dw(w_shape.numel());
  const int64_t tap_count = w_shape[2], input_length = x_shape[2], output_length = y_shape[2];
  for (int64_t row = 0; row < y_shape[0] * y_shape[1]; ++row) {
    const int64_t filter = row % y_shape[1];
    const int64_t first_channel = filter / (y_shape[1] / options.groups) * w_shape[1];
    for (int64_t term = 0; term < w_shape[1] * tap_count; ++term) {
      const int64_t x_row = row / y_shape[1] * x_shape[1] + first_channel + term / tap_count;
      const int64_t w_index = filter * w_shape[1] * tap_count + term;
      const int64_t shift = term % tap_count * options.dilation - options.padding.left;
      for (int64_t output = 0; output < output_length; ++output) {
        const int64_t position = output * options.stride + shift;
        if (position < 0 || position >= input_length) continue;
        const int64_t x_index = x_row * input_length + position;
        const int64_t y_index = row * output_length + output;
        y.add(y_index, x_values[x_index] * w_values[w_index]);
        dx.add(x_index, dy_values[y_index] * w_values[w_index]);
        dw.add(w_index, dy_values[y_index] * x_values[x_index]);
      }
    }
  }
  const Tensor x = problem.x.to(device).detach().requires_grad_();
  const Tensor weight = problem.weight.to(device).detach().requires_grad_();
  const Tensor output = conv1d(x, weight, {}, options);
  const Tensors gradients = grad(output, {x, weight}, {.gradient = problem.dy.to(device)});
  constexpr double tolerance = 5e-6;
  CHECK(y.check(output, tolerance));
  CHECK(dx.check(gradients[0], tolerance));
  CHECK(dw.check(gradients[1], tolerance));
}

/// Cycles through F(4, 3), F(4, 4), F(4, 5), several segments and a dilation.
ConvProblem make_winograd_problem(int seed) {
  manual_seed(seed);
  constexpr int64_t tap_counts[] = {3, 5, 7, 4, 9};
  const int64_t tap_count = tap_counts[seed % 5];
  const int64_t dilation = seed % 3 == 2 ? 2 : 1;
  return {{2, 24 + seed % 3, 120 + seed % 4},
          {24 + seed % 2, 24 + seed % 3, tap_count},
          {.padding = tap_count / 2 * dilation, .dilation = dilation}};
}

Tensor select_element(const Tensor& x, int64_t sample, int64_t channel, int64_t position) {
  return x.select(0, sample).select(0, channel).select(0, position);
}

}  // namespace

TEST_ON_EACH_DEVICE("a convolution's error is bounded by each result's own terms") {
  const auto draw_mask = [](const Shape& shape, double density) { return rand(shape) < density; };
  const std::vector<std::function<void(Tensor&)>> patterns = {
      [](Tensor&) {},
      [](Tensor& x) { x = abs(x); },
      [](Tensor& x) { x = x * (sin(arange(x.size(2)) / 8.0) < 0.3); },
      [&](Tensor& x) { x = abs(x) * draw_mask(x.shape(), 0.01); },
      [&](Tensor& x) { x = x * where(draw_mask({x.size(2)}, 0.03), 1000.0, 1.0); },
      [](Tensor& x) { x = x * exp(4 * randn({x.size(2)})); },
      [](Tensor& x) { x = x * exp(4 * randn({x.size(1), 1})); },
      [](Tensor& x) { x = x * (cos(arange(x.size(2)) * std::numbers::pi) > 0); },
      [](Tensor& x) { x = x * (arange(x.size(2)) == x.size(2) - 1); },
      [](Tensor& x) { x = x * where(arange(x.size(2)) < 60, 1e-25, 1e-2); }};
  for (int index = 0; index < std::ssize(patterns); ++index) {
    CAPTURE(index);
    ConvProblem problem = make_winograd_problem(index);
    patterns[index](problem.x);
    patterns[index == 9 ? 0 : index](problem.dy);
    if (index % 2 == 1) problem.weight = abs(problem.weight);
    check_conv(problem, device);
  }
}

TEST_ON_EACH_DEVICE("an input that meets only zero weights does not change a convolution") {
  for (int seed = 0; seed < 2; ++seed) {
    ConvProblem problem = make_winograd_problem(seed);
    const Tensor is_large = arange(problem.x.size(1)).unsqueeze(1) < 12;
    problem.x = problem.x * where(is_large, 1e6, 1.0);
    problem.weight = seed == 0 ? masked_fill(problem.weight, is_large, 0)
                               : problem.weight * (rand(problem.weight.shape()) < 0.02);
    check_conv(problem, device);
  }
}

TEST_ON_EACH_DEVICE("a window of zeros gives exactly the bias") {
  const ConvProblem problem = make_winograd_problem(0);
  problem.x.slice(2, 41, 70).zero_();
  const Tensor bias = randn({problem.weight.size(0)});
  const Tensor y =
      conv1d(problem.x.to(device), problem.weight.to(device), bias.to(device), problem.options);
  const Tensor zero_windows = y.slice(2, 42, 69);
  CHECK(matches(zero_windows, bias.unsqueeze(1).expand(zero_windows.shape()), 0));
}

TEST_ON_EACH_DEVICE("later inputs change no bit of a causal convolution's output") {
  const ConvProblem problem = make_winograd_problem(1);
  for (const Padding padding : {Padding("causal"), Padding(4, 0), Padding(4)}) {
    const auto compute_prefix = [&](const Tensor& x) {
      return conv1d(x.to(device), problem.weight.to(device), {}, {.padding = padding})
          .slice(2, 0, 66);
    };
    const Tensor expected = compute_prefix(problem.x);
    for (const double value : {1.0, -1000.0, double{NAN}}) {
      const Tensor changed = problem.x.clone();
      changed.slice(2, 66, changed.size(2)).fill_(value);
      CHECK(matches(compute_prefix(changed), expected, 0));
    }
  }
}

TEST_ON_EACH_DEVICE("an infinity reaches only the results of a convolution that read it") {
  const std::vector<std::function<ConvProblem()>> problems = {
      [] { return make_winograd_problem(0); },
      [] { return ConvProblem({2, 9, 31}, {10, 9, 4}, {.stride = 2, .padding = 3}); },
      [] { return ConvProblem({2, 9, 31}, {10, 9, 3}, {}); },
      [] { return ConvProblem({2, 3, 200}, {2, 3, 5}, {.padding = 2}); },
      [] { return ConvProblem({2, 3, 800}, {3, 1, 5}, {.padding = 2, .groups = 3}); },
      [] { return ConvProblem({2, 9, 41}, {9, 1, 3}, {2, 1, 1, 9}); },
      [] { return ConvProblem({2, 9, 41}, {9, 1, 4}, {3, 4, 2, 9}); }};
  for (const auto& make_problem : problems) {
    for (const auto operand : {&ConvProblem::x, &ConvProblem::weight, &ConvProblem::dy}) {
      manual_seed(1);
      const ConvProblem problem = make_problem();
      select_element(problem.*operand, 0, 0, 0).fill_(INFINITY);
      select_element(problem.*operand, -1, -1, -1).fill_(-INFINITY);
      check_conv(problem, device);
    }
  }
}

TEST_ON_EACH_DEVICE("a long filter with few channels matches its definition") {
  manual_seed(1);
  check_conv({{1, 1, 900}, {1, 1, 400}, {.padding = 5}}, device);
  check_conv({{1, 2, 1500}, {3, 2, 90}, {.dilation = 4}}, device);
  check_conv({{1, 2, 2000}, {2, 2, 300}, {.stride = 3}}, device);
}

TEST_ON_EACH_DEVICE("the plan cache counts the tables of a long filter") {
  manual_seed(1);
  check_conv({{1, 2, 700}, {2, 2, 600}, {.padding = 5}}, device);
  if (!device.is_cpu()) return;  // A GPU's convolutions hold no table of taps.

  constexpr int64_t tap_count = 2000;
  const auto measure_bytes_per_tap = [](const std::function<Tensor()>& run) {
    synchronize();
    empty_cache();
    const Tensor result = run();
    synchronize();
    return memory_stats().cached_plans / tap_count;
  };
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    for (const int64_t channel_count : {1, 32}) {
      for (const int64_t padding : {0, 5}) {
        INFO(to_string(dtype), ", ", channel_count, " channels, padding ", padding);
        const Tensor x = ones({1, channel_count, tap_count + 200}, {dtype});
        const Tensor weight =
            ones({channel_count, channel_count, tap_count}, {dtype}).requires_grad_();
        const auto convolve = [&] { return conv1d(x, weight, {}, {.padding = padding}); };
        const std::size_t forward_bytes = measure_bytes_per_tap(convolve);
        CHECK(forward_bytes >= 64);
        CHECK(forward_bytes <= 256);
        const Tensor loss = sum(convolve());
        const auto gradient_bytes =
            static_cast<int64_t>(measure_bytes_per_tap([&] { return grad(loss, {weight})[0]; }));
        CHECK(gradient_bytes >= 64 + 16 * channel_count);
        CHECK(gradient_bytes <= 384 + 32 * channel_count);
      }
    }
  }
}

TEST_CASE("a long filter needs memory in proportion to its length") {
  const Tensor x = randn({1, 1, 9000}).requires_grad_();
  const Tensor weight = randn({1, 1, 4000}).requires_grad_();
  const std::size_t bytes_before = bytes_in_use();
  reset_peak_memory();
  sum(conv1d(x, weight)).backward();
  synchronize();
  // A float for each pair of a tap and an output would take 76 MiB.
  CHECK(memory_stats().peak_in_use - bytes_before < 16 << 20);
}

}  // namespace spool::test
