// Matmul and the three convolutions against their definitions in float64.

#include <doctest/doctest.h>

#include <cmath>
#include <cstdlib>

#include "kernels/arrays.h"
#include "spool/kernels/conv.h"
#include "spool/kernels/map.h"
#include "spool/kernels/matmul.h"

namespace spool::testing {
namespace {

using kernels::Convolution;
using std::int64_t;

/// SPOOL_TEST_BRIEF is for slow emulators.
int heavy_seeds(int count) {
  return std::getenv("SPOOL_TEST_BRIEF") != nullptr ? count / 4 : count;
}

struct RandomEpilogue {
  RandomEpilogue(Dice& dice, const Array& output, int bias_axis) : axis(bias_axis) {
    if (dice.one_in(2)) bias = dice.array({output.shape()[axis]}, output.dtype());
    if (dice.one_in(4)) addend = dice.array(output.shape(), output.dtype());
    if (dice.one_in(4)) gate = dice.array(output.shape(), output.dtype());
    relu = dice.one_in(3) ? 1 : 0;
  }

  Values apply(Values sums, const Shape& shape) const {
    const auto read = [](const Array& array) {
      return array.defined() ? values_of(array) : Values();
    };
    const Values biases = read(bias), addends = read(addend), gates = read(gate);
    const int64_t inner = contiguous_strides(shape)[axis];
    for (int64_t at = 0; at < std::ssize(sums); ++at) {
      if (bias.defined()) sums[at] += biases[at / inner % shape[axis]];
      if (addend.defined()) sums[at] += addends[at];
      if ((relu != 0 && sums[at] < 0) || (gate.defined() && gates[at] <= 0)) sums[at] = 0;
    }
    return sums;
  }

  int axis;
  Array bias, addend, gate;
  int64_t relu = 0;
};

struct ConvCase {
  Shape x, w, y;
  Convolution how;

  void add_axis(int place, int64_t length, kernels::WindowAxis axis, int64_t padding_after) {
    length = std::max(length, axis.span() - axis.padding - padding_after);
    how.window.axes[place] = axis;
    x.push_back(length);
    w.push_back(axis.size);
    y.push_back((length + axis.padding + padding_after - axis.span()) / axis.stride + 1);
  }
};

ConvCase conv_case(int64_t batch, int64_t in, int64_t out, int64_t groups) {
  return {{batch, in * groups}, {out * groups, in}, {batch, out * groups}, {.groups = groups}};
}

struct ConvResults {
  Values y, dx, dw;
};

/// All three are sums over the same triples of an x, a w and a y.
ConvResults define(const ConvCase& conv, const Values& x, const Values& w, const Values& dy) {
  ConvResults results{Values(dy.size()), Values(x.size()), Values(w.size())};
  const auto spatial = [](const Shape& shape) { return Shape(shape.begin() + 2, shape.end()); };
  const Shape xs = spatial(conv.x), ws = spatial(conv.w), ys = spatial(conv.y);
  const int64_t x_points = xs.numel(), taps = ws.numel(), y_points = ys.numel();
  const int64_t in = conv.w[1], out = conv.w[0] / conv.how.groups;
  for (int64_t step = 0; step < y_points * taps; ++step) {
    Shape at = position_of(step / taps, ys);
    const Shape tap = position_of(step % taps, ws);
    bool inside = true;
    for (int axis = 0; axis < xs.rank(); ++axis) {
      const auto& along = conv.how.window.axes[3 - xs.rank() + axis];
      at[axis] = at[axis] * along.stride + tap[axis] * along.dilation - along.padding;
      inside = inside && at[axis] >= 0 && at[axis] < xs[axis];
    }
    const int64_t point = inside ? flat_of(at, xs) : 0;
    for (int64_t row = 0; inside && row < conv.y[0] * conv.y[1]; ++row) {
      const int64_t k = row % conv.y[1];
      const int64_t j = row * y_points + step / taps;
      int64_t i = (row / conv.y[1] * conv.x[1] + k / out * in) * x_points + point;
      int64_t t = k * in * taps + step % taps;
      for (int64_t c = 0; c < in; ++c, i += x_points, t += taps) {
        results.y[j] += x[i] * w[t];
        results.dx[i] += dy[j] * w[t];
        results.dw[t] += x[i] * dy[j];
      }
    }
  }
  return results;
}

void check_conv(Dice& dice, const ConvCase& conv, DType dtype, double oddity = 0) {
  INFO(to_string(conv.x), to_string(conv.w), to_string(conv.y));
  const Threads threads(dice.between(1, 3));
  const auto operand = [&](const Shape& shape) {
    if (oddity == 0) return dice.array(shape, dtype);
    Values values = dice.values(shape.numel());
    values[dice.between(0, shape.numel() - 1)] = oddity;
    return array_of(values, shape, dtype);
  };
  const Array x = operand(conv.x), dy = operand(conv.y);
  const Array w = oddity != 0 && dice.one_in(2) ? operand(conv.w) : dice.array(conv.w, dtype);
  const ConvResults expected = define(conv, values_of(x), values_of(w), values_of(dy));
  const double tolerance = dtype == DType::Float32 ? 1e-5 : 1e-13;
  const auto check = [&](const Kernel& kernel, const Array& source, const Shape& shape,
                         const Values& sums) {
    const Array output = dice.array(shape, dtype);
    const RandomEpilogue after(dice, output, 1);
    Convolution how = conv.how;
    how.epilogue.relu = after.relu;
    submit(kernel, {&source, &w, &after.bias, &after.addend, &after.gate}, {&output}, how);
    INFO(std::string(kernel.name));
    REQUIRE(error_between(values_of(output), after.apply(sums, shape)) < tolerance);
  };
  check(kernels::conv_kernel, x, conv.y, expected.y);
  check(kernels::conv_input_grad_kernel, dy, conv.x, expected.dx);
  const Array dw = dice.array(conv.w, dtype);
  kernels::conv_weight_grad(dw, x, dy, conv.how);
  REQUIRE(error_between(values_of(dw), expected.dw) < tolerance);
}

TEST_CASE("convolutions of any geometry and layout match their definition") {
  for (int seed = 0; seed < 500; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    const auto channels = [&] { return dice.pick({1, 2, 3, 8, 9, 17, 25}); };
    const int64_t batch = dice.between(1, 4);
    const int64_t in = channels();
    const int64_t out = channels();
    ConvCase conv = dice.one_in(4) ? conv_case(batch, 1, 1, dice.pick({2, 8, 13, 37, 64, 70}))
                                   : conv_case(batch, in, out, dice.pick({1, 1, 2, 3}));
    const int axes = static_cast<int>(dice.pick({1, 1, 1, 2, 3}));
    for (int place = 3 - axes; place < 3; ++place) {
      const int64_t length = dice.between(1, axes == 1 ? 50 : 18 / axes);
      const kernels::WindowAxis axis{dice.between(1, axes == 1 ? 9 : 3), dice.pick({1, 1, 2, 3, 7}),
                                     dice.pick({1, 1, 2, axes == 1 ? 30 : 3}),
                                     dice.pick({0, 1, 4})};
      conv.add_axis(place, length, axis, dice.pick({0, 1, 4}));
    }
    check_conv(dice, conv, dice.real_dtype(), seed % 5 == 0 ? INFINITY : 0);
  }
}

TEST_CASE("long and wide convolutions, which go in several chunks and blocks, match too") {
  for (int seed = 0; seed < heavy_seeds(40); ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    const bool wide = seed % 2 == 0;
    const int64_t in = wide ? dice.pick({40, 67, 128}) : dice.pick({1, 16, 30});
    const int64_t out = wide ? dice.pick({32, 75}) : dice.pick({1, 16, 30});
    ConvCase conv = conv_case(dice.between(1, 3), in, out, dice.pick({1, 1, 1, 2}));
    const kernels::WindowAxis axis{dice.between(2, 13), dice.pick({1, 1, 1, 2}),
                                   dice.pick({1, 1, 3, 64}), dice.pick({0, 3, wide ? 5 : 400})};
    const int64_t length = wide ? dice.between(40, 130) : dice.between(300, 1200);
    conv.add_axis(2, length, axis, dice.between(0, 6));
    check_conv(dice, conv, DType::Float32, seed % 5 == 0 ? (wide ? INFINITY : NAN) : 0);
  }
}

TEST_CASE("convolutions with few channels on one side match too") {
  for (int seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    const int64_t few = dice.between(1, 4), many = dice.pick({1, 5, 40});
    ConvCase conv = conv_case(dice.between(1, 2), seed % 2 == 0 ? few : many,
                              seed % 2 == 0 ? many : few, dice.pick({1, 1, 2}));
    const kernels::WindowAxis axis{dice.between(1, 20), dice.pick({1, 1, 2, 5, 16}),
                                   dice.pick({1, 1, 3}), dice.pick({0, 3, 200})};
    conv.add_axis(2, dice.between(100, 2000), axis, dice.between(0, 6));
    check_conv(dice, conv, DType::Float32, seed % 5 == 0 ? INFINITY : 0);
  }
}

TEST_CASE("depthwise convolutions of long rows match too") {
  for (int seed = 0; seed < heavy_seeds(60); ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    dice.keep_row_major();
    ConvCase conv = conv_case(dice.between(1, 3), 1, 1, dice.pick({2, 3, 8, 11}));
    const kernels::WindowAxis axis{dice.pick({1, 2, 3, 5, 12}), 1, dice.pick({1, 1, 3, 100}),
                                   dice.pick({0, 1, 6, seed % 3 == 0 ? 2500 : 0})};
    conv.add_axis(2, dice.between(300, seed % 3 == 0 ? 5000 : 1500), axis, dice.between(0, 6));
    check_conv(dice, conv, DType::Float32, seed % 5 == 0 ? INFINITY : 0);
  }
}

TEST_CASE("convolutions of stride 1, where Winograd's method pays, stay within 1e-5") {
  for (int seed = 0; seed < heavy_seeds(48); ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    const int64_t in = dice.pick({30, 33, 64}), out = dice.pick({32, 41, seed % 4 == 0 ? 150 : 32});
    ConvCase conv = conv_case(dice.between(1, 4), in, out, seed % 7 == 0 ? 2 : 1);
    const kernels::WindowAxis axis{3 + seed % 12, 1, dice.pick({1, 1, 2, 5}), dice.between(0, 20)};
    conv.add_axis(2, dice.between(90, 300), axis, dice.between(0, 6));
    check_conv(dice, conv, DType::Float32, seed % 5 == 0 ? -INFINITY : 0);
  }
}

Values define_matmul(const Array& a, const Array& b) {
  const int64_t m = a.shape()[a.rank() - 2], k = a.shape().back(), n = b.shape().back();
  const Values as = values_of(a), bs = values_of(b);
  Values sums(a.numel() / k * n);
  for (int64_t at = 0; at < std::ssize(sums); ++at) {
    const double* row = &as[at / n * k];
    const double* column = &bs[at / (m * n) * k * n + at % n];
    for (int64_t term = 0; term < k; ++term) sums[at] += row[term] * column[term * n];
  }
  return sums;
}

TEST_CASE("a linear layer with few rows or few outputs matches its definition") {
  for (int seed = 0; seed < 120; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    const Threads threads(dice.between(1, 3));
    const DType dtype = dice.real_dtype();
    const int64_t few = dice.between(1, 9), many = dice.pick({1, 3, 10, 37, 150});
    const int64_t m = seed % 2 == 0 ? few : many, n = seed % 2 == 0 ? many : few;
    const int64_t k = seed % 5 == 0 ? dice.between(1020, 2200) : dice.between(8, 200);
    Values xs = dice.values(m * k);
    if (seed % 7 == 0) xs[dice.between(0, 7)] = INFINITY;
    const Array x = array_of(xs, {m, k}, dtype);
    const Array w = array_of(dice.values(n * k), {n, k}, dtype).transpose(0, 1);
    const Array y = dice.array({m, n}, dtype);
    const RandomEpilogue after(dice, y, 1);
    submit(kernels::matmul_kernel, {&x, &w, &after.bias, &after.addend, &after.gate}, {&y},
           kernels::Epilogue{after.relu});
    REQUIRE(error_between(values_of(y), after.apply(define_matmul(x, w), y.shape())) < 1e-6);
  }
}

TEST_CASE(
    "matmul of a factor with many zeros matches its definition, and the dense product's bits") {
  for (int seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    const Threads threads(dice.between(1, 2));
    const int64_t m = seed % 10 == 0 ? 300 : dice.between(48, 70);
    const int64_t k = seed % 10 == 1 ? 400 : dice.between(24, 130);
    const int64_t n = dice.between(57, 260);
    // The rows after the first m have no zeros.
    Values as = dice.values(2 * m * k);
    for (int64_t at = 0; at < std::ssize(as); ++at) {
      as[at] = at < m * k && !dice.one_in(3) ? 0 : static_cast<float>(as[at] / 3 + 0.01);
    }
    Values bs = dice.values(k * n);
    if (seed % 4 == 0) bs[dice.between(0, k * n - 1)] = INFINITY;
    if (seed % 7 == 0) as[dice.between(0, m * k - 1)] = NAN;
    const auto laid_out = [&](const Values& values, int64_t rows, int64_t columns) {
      Array matrix = Array::empty({rows, columns}, DType::Float32, {});
      if (dice.one_in(2)) matrix = matrix.as_strided({rows, columns}, {1, rows}, 0);
      kernels::copy(matrix, array_of(values, {rows, columns}));
      return matrix;
    };
    const Array whole = laid_out(as, 2 * m, k), a = whole.slice(0, 0, m), b = laid_out(bs, k, n);
    const Array c = dice.array({m, n}, DType::Float32);
    const RandomEpilogue after(dice, c, 1);
    submit(kernels::matmul_kernel, {&a, &b, &after.bias, &after.addend, &after.gate}, {&c},
           kernels::Epilogue{after.relu});
    REQUIRE(error_between(values_of(c), after.apply(define_matmul(a, b), c.shape())) < 2e-6);

    // The shape can decide the method too, so the dense product has the same one. It shares a
    // quarter of the rows.
    const Threads one(1);
    const int64_t first = m - m / 4;
    const Array sparse = Array::empty({m, n}, DType::Float32, {});
    const Array dense = Array::empty({m, n}, DType::Float32, {});
    kernels::matmul(sparse, a, b, {});
    kernels::matmul(dense, whole.slice(0, first, first + m), b, {});
    REQUIRE(error_between(values_of(sparse.slice(0, first, m)),
                          values_of(dense.slice(0, 0, m / 4))) == 0);
  }
}

TEST_CASE("matmul of any size and layout matches its definition") {
  for (int seed = 0; seed < 400; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    const Threads threads(dice.between(1, 3));
    const DType dtype = dice.real_dtype();
    int64_t sizes[3];
    for (int64_t& size : sizes) size = dice.one_in(3) ? dice.between(1, 5) : dice.between(1, 50);
    if (seed % 8 == 0) sizes[seed % 3] = dice.pick({256, 700, 1100});
    if (seed % 80 == 0) sizes[(seed + 1) % 3] = 256;
    const auto [m, k, n] = sizes;
    const int64_t batch = dice.pick({0, 0, 1, 3});
    const auto matrices = [&](int64_t rows, int64_t columns) {
      if (batch == 0) return dice.array({rows, columns}, dtype);
      return dice.array({batch, rows, columns}, dtype);
    };
    const auto factor = [&](int64_t rows, int64_t columns) {
      Array full = matrices(rows, columns);
      if (!dice.one_in(8)) return full;
      return full.slice(static_cast<int>(dice.between(0, full.rank() - 1)), 0, 1)
          .expand(full.shape());
    };
    const Array a = factor(m, k), b = factor(k, n), c = matrices(m, n);
    const RandomEpilogue after(dice, c, c.rank() - 1);
    submit(kernels::matmul_kernel, {&a, &b, &after.bias, &after.addend, &after.gate}, {&c},
           kernels::Epilogue{after.relu});
    REQUIRE(error_between(values_of(c), after.apply(define_matmul(a, b), c.shape())) < 1e-6);
  }
}

}  // namespace
}  // namespace spool::testing
