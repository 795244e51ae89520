// Convolution, pooling and interpolation.

#include <algorithm>
#include <cmath>

#include "autograd/op_record.h"

namespace spool::test {
namespace {

// A window on each spatial axis, and an input that it fits.
struct Geometry {
  Geometry(Draw& draw, int axes, Int channels, bool pooling, bool dilated = true)
      : input{draw.size_or_zero(3), channels}, output(input) {
    for (int axis = 0; axis < axes; ++axis) {
      size.push_back(draw.between(1, axes == 1 ? 5 : 3));
      stride.push_back(pooling && draw.coin() ? size.back() : draw.between(1, 3));
      dilation.push_back(dilated ? draw.between(1, 2) : 1);
      padding.push_back(draw.between(0, pooling ? size.back() / 2 : 2));
      input.push_back(span(axis) + draw.between(0, axes == 1 ? 20 : 5 - axes));
      output.push_back((input.back() + 2 * padding.back() - span(axis)) / stride.back() + 1);
    }
  }

  Int span(int axis) const { return (size[axis] - 1) * dilation[axis] + 1; }

  // Visits each tap of the window for `out` that falls inside the input.
  void for_each_tap(At out, const std::function<void(Position in, At tap)>& visit) const {
    for_each_position(size, [&](At tap) {
      Position in = out;
      for (int axis = 0; axis < size.rank(); ++axis) {
        in[axis + 2] = out[axis + 2] * stride[axis] + tap[axis] * dilation[axis] - padding[axis];
        if (in[axis + 2] < 0 || in[axis + 2] >= input[axis + 2]) return;
      }
      visit(in, tap);
    });
  }

  Shape input, output, size, stride, dilation, padding;
};

Shape prefixed(Int first, Int second, Shape rest) {
  rest.insert(0, second);
  rest.insert(0, first);
  return rest;
}

struct Convolution : Geometry {
  Convolution(Draw& draw, int axes)
      : Geometry(draw, axes, draw.between(1, 3), false),
        groups(draw.coin() ? 1 : draw.between(2, 3)),
        weight(prefixed(groups * draw.between(1, 3), input[1], size)) {
    input[1] *= groups;
    output[1] = weight[0];
  }

  void for_each_product(const std::function<void(At out, At in, At tap)>& visit) const {
    for_each_position(output, [&](At out) {
      const Int first = out[1] / (weight[0] / groups) * weight[1];
      for_each_tap(out, [&](At in, At tap) {
        for (Int c = 0; c < weight[1]; ++c) {
          visit(out, with(in, 1, first + c), prefixed(out[1], c, tap));
        }
      });
    });
  }

  Sample sample(Draw& draw, std::function<Tensor(In)> op) const {
    std::vector<Dense> inputs = {draw.reals(input), draw.reals(weight)};
    if (draw.coin()) inputs.push_back(draw.reals({output[1]}));
    return {inputs, std::move(op), [*this](Ref x) {
              Dense y = generate(output, [&](At at) { return x.size() > 2 ? x[2][{at[1]}] : 0; });
              for_each_product([&](At out, At in, At tap) { y[out] += x[0][in] * x[1][tap]; });
              return y;
            }};
  }

  Int groups;
  Shape weight;
};

Tensor bias_of(In x) { return x.size() > 2 ? x[2] : Tensor(); }

Sample max_pool_sample(Draw& draw, int axes) {
  Geometry g(draw, axes, draw.size_or_zero(3), true);
  const bool ceil_mode = draw.coin();
  for (int axis = 0; axis < axes && ceil_mode; ++axis) {
    const Int end = g.input[axis + 2] + g.padding[axis];
    const Int next_start = g.output[axis + 2] * g.stride[axis];
    const bool covered = next_start - g.stride[axis] + g.span(axis) == end + g.padding[axis];
    if (!covered && next_start < end) ++g.output[axis + 2];
  }
  const PoolOptions options{g.stride, g.padding, g.dilation, ceil_mode};
  return {{draw.reals(g.input)},
          [=](In x) {
            // A dilated window can miss the input, and -inf has no finite differences.
            return clamp(axes == 1   ? max_pool1d(x[0], g.size[0], options)
                         : axes == 2 ? max_pool2d(x[0], g.size, options)
                                     : max_pool3d(x[0], g.size, options),
                         -9);
          },
          [=](Ref x) {
            return generate(g.output, [&](At out) {
              double best = -9;
              g.for_each_tap(out, [&](At in, At) { best = std::max(best, x[0][in]); });
              return best;
            });
          }};
}

struct Resize {
  explicit Resize(Draw& draw) : input{draw.size_or_zero(2), draw.between(1, 2)}, output(input) {
    for (Int axes = draw.between(1, 3), axis = 0; axis < axes; ++axis) {
      input.push_back(draw.between(1, 12 / axes));
      sizes.push_back(draw.between(1, 12 / axes));
      output.push_back(sizes.back());
    }
  }

  // `weight` gives an input position's share in an output position, on one axis.
  Sample sample(Draw& draw, std::function<Tensor(In)> op,
                const std::function<double(Int in, Int out, Int from, Int to)>& weight) const {
    return {{draw.reals(input)}, std::move(op), [weight, *this](Ref x) {
              Dense y = x[0];
              for (int axis = 2; axis < input.rank(); ++axis) {
                y = generate(with(y.shape, axis, output[axis]), [&](At at) {
                  double sum = 0;
                  for (Int in = 0; in < input[axis]; ++in) {
                    sum += y[with(at, axis, in)] * weight(in, at[axis], input[axis], output[axis]);
                  }
                  return sum;
                });
              }
              return y;
            }};
  }

  Shape input, output, sizes;
};

}  // namespace

OP_RECORD("conv1d") {
  Convolution c(draw, 1);
  const Int length = c.input[2];
  Padding padding(c.padding[0], draw.between(0, 9));
  c.output[2] = (length + padding.left + padding.right - c.span(0)) / c.stride[0] + 1;
  if (draw.coin()) {
    const bool causal = draw.coin();
    padding = causal ? "causal" : "same";
    c.output[2] = (length + c.stride[0] - 1) / c.stride[0];
    const Int missing = std::max<Int>((c.output[2] - 1) * c.stride[0] + c.span(0) - length, 0);
    c.padding[0] = causal ? c.span(0) - 1 : missing / 2;
  }
  return c.sample(draw, [=](In x) {
    return conv1d(x[0], x[1], bias_of(x), {c.stride[0], padding, c.dilation[0], c.groups});
  });
}

OP_RECORD("conv2d") {
  const Convolution c(draw, 2);
  return c.sample(draw, [=](In x) {
    return conv2d(x[0], x[1], bias_of(x), {c.stride, PerAxis(c.padding), c.dilation, c.groups});
  });
}

OP_RECORD("conv3d") {
  const Convolution c(draw, 3);
  return c.sample(draw, [=](In x) {
    return conv3d(x[0], x[1], bias_of(x), {c.stride, PerAxis(c.padding), c.dilation, c.groups});
  });
}

OP_RECORD("conv_transpose1d") {
  const Convolution c(draw, 1);
  const Int left_over = (c.input[2] + 2 * c.padding[0] - c.span(0)) % c.stride[0];
  return {{draw.reals(c.output), draw.reals(c.weight), draw.reals({c.input[1]})},
          [=](In x) {
            return conv_transpose1d(
                x[0], x[1], x[2], {c.stride[0], c.padding[0], left_over, c.dilation[0], c.groups});
          },
          [=](Ref x) {
            Dense y = generate(c.input, [&](At at) { return x[2][{at[1]}]; });
            c.for_each_product([&](At out, At in, At tap) { y[in] += x[0][out] * x[1][tap]; });
            return y;
          }};
}

OP_RECORD("max_pool1d") { return max_pool_sample(draw, 1); }
OP_RECORD("max_pool2d") { return max_pool_sample(draw, 2); }
OP_RECORD("max_pool3d") { return max_pool_sample(draw, 3); }

OP_RECORD("avg_pool") {
  const int axes = static_cast<int>(draw.between(1, 3));
  const Geometry g(draw, axes, draw.size_or_zero(3), true, false);
  const AvgPoolOptions options{g.stride, g.padding};
  return {{draw.reals(g.input)},
          [=](In x) {
            return axes == 1   ? avg_pool1d(x[0], g.size[0], options)
                   : axes == 2 ? avg_pool2d(x[0], g.size, options)
                               : avg_pool3d(x[0], g.size, options);
          },
          [=](Ref x) {
            return generate(g.output, [&](At out) {
              double sum = 0;
              g.for_each_tap(out, [&](At in, At) { sum += x[0][in]; });
              return sum / g.size.numel();
            });
          }};
}

OP_RECORD("adaptive_avg_pool") {
  const Resize resize(draw);
  return resize.sample(
      draw,
      [sizes = resize.sizes](In x) {
        return sizes.rank() == 1   ? adaptive_avg_pool1d(x[0], sizes[0])
               : sizes.rank() == 2 ? adaptive_avg_pool2d(x[0], sizes)
                                   : adaptive_avg_pool3d(x[0], sizes);
      },
      [](Int in, Int out, Int from, Int to) {
        const double start = std::floor(1.0 * out * from / to);
        const double stop = std::ceil((out + 1.0) * from / to);
        return in >= start && in < stop ? 1 / (stop - start) : 0;
      });
}

OP_RECORD("nearest interpolation") {
  const Resize resize(draw);
  return resize.sample(
      draw, [=](In x) { return interpolate(x[0], resize.sizes); },
      [](Int in, Int out, Int from, Int to) {
        const float scale = static_cast<float>(from) / static_cast<float>(to);
        return in == static_cast<Int>(static_cast<float>(out) * scale);
      });
}

OP_RECORD("linear interpolation") {
  const Resize resize(draw);
  const bool aligned = draw.coin();
  return resize.sample(
      draw, [=](In x) { return interpolate(x[0], resize.sizes, {Interpolation::Linear, aligned}); },
      [=](Int in, Int out, Int from, Int to) {
        const double source = aligned ? (to == 1 ? 0 : out * (from - 1.0) / (to - 1.0))
                                      : (out + 0.5) * from / to - 0.5;
        return std::max(1 - std::abs(std::clamp(source, 0.0, from - 1.0) - in), 0.0);
      });
}

TEST_ON_EACH_DEVICE("same padding puts the odd zero on the right") {
  const Tensor x = tensor<float>({1, 2, 3, 4, 5}, {.device = device}).reshape({1, 1, 5});
  const Tensor weight = ones({1, 1, 4}, {.device = device});
  CHECK(near(conv1d(x, weight, {}, {.padding = "same"}), {6, 10, 14, 12, 9}));
  CHECK(near(conv2d(x.unsqueeze(3), weight.unsqueeze(3), {}, {.padding = "same"}),
             {6, 10, 14, 12, 9}));
}

TEST_ON_EACH_DEVICE("a position that no window reaches gets no gradient") {
  const TensorOptions learned{.device = device, .requires_grad = true};
  const Tensor x = ones({3, 4, 5}, learned);
  const Tensor weight = ones({6, 2, 2}, learned);
  sum(conv1d(x, weight, {}, {.stride = 2, .groups = 2})).backward();
  CHECK(near(weight.grad(), std::vector<double>(24, 6)));
  CHECK(near(x.grad().select(2, 4), std::vector<double>(12, 0)));
}

TEST_ON_EACH_DEVICE("convolution takes more than 65,535 samples or channels") {
  if (device.type() == DeviceType::Sim) return;  // Too slow; the GPU tests cover its grid limits.
  constexpr Int many = 70'000;
  const TensorOptions learned{.device = device, .requires_grad = true};
  const Tensor weight = ones({1, 1, 2}, learned);
  const Tensor loss = sum(conv1d(ones({many, 1, 3}, learned), weight));
  loss.backward();
  CHECK(near(loss, {4 * many}));
  CHECK(near(weight.grad(), {2 * many, 2 * many}));
  const Tensor wide = ones({1, many, 3}, learned);
  CHECK(near(conv1d(wide, ones({1, many, 2}, learned)), {2 * many, 2 * many}));
  CHECK(near(sum(conv1d(wide, ones({many, 1, 2}, learned), {}, {.groups = many})), {4 * many}));
}

TEST_CASE("convolution and pooling refuse bad input") {
  const Tensor x = ones({2, 4, 9});
  const Tensor w = ones({6, 4, 3});
  CHECK_ERROR(ValueError, conv1d(x, w, {}, {.stride = 0}), "stride of at least 1");
  CHECK_ERROR(ValueError, conv1d(x, w, {}, {.padding = -1}), "padding of at least 0");
  CHECK_ERROR(ValueError, conv1d(x, w, {}, {.padding = "full"}), "'full'", "\"same\"");
  CHECK_ERROR(ValueError, conv1d(x, w, {}, {.dilation = Int{1} << 62}), "dilation");
  CHECK_ERROR(ValueError, conv1d(x, ones({6, 4, 0})), "kernel size");
  CHECK_ERROR(ShapeError, conv1d(x, w, {}, {.groups = 4}), "6 channels", "4 groups");
  CHECK_ERROR(ShapeError, conv1d(x, ones({6, 4})), "weight of rank 3");
  CHECK_ERROR(ShapeError, conv1d(x, w, ones({4})), "bias in the shape [6], not [4]");
  CHECK_ERROR(DTypeError, conv1d(x.to(DType::Float64), w), "float64", "to(DType::Float32)");
  CHECK_ERROR(ValueError, conv2d(x.unsqueeze(3), w.unsqueeze(3), {}, {.stride = {1, 1, 1}}),
              "each of 2 axes");
  CHECK_ERROR(ShapeError, conv_transpose1d(x, w), "expects 6 channels");
  CHECK_ERROR(ShapeError, conv_transpose1d(x, ones({4, 1, 1}), {}, {.padding = 5}), "no output");
  CHECK_ERROR(ShapeError, max_pool1d(x, 10), "length 9", "works is 10");
  CHECK_ERROR(ValueError, max_pool1d(x, 3, {.padding = 2}), "padding from 0 to 1");
  CHECK_ERROR(ShapeError, max_pool2d(x, 2), "rank 4 only");
  CHECK_ERROR(ValueError, adaptive_avg_pool1d(x, 0), "output size");
  CHECK_ERROR(ShapeError, adaptive_avg_pool1d(ones({1, 1, 0}), 1), "nothing to average");
  CHECK_ERROR(ValueError, interpolate(x, 4, {.align_corners = true}), "align_corners");
}

}  // namespace spool::test
