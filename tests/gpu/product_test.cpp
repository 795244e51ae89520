#include <cfloat>

#include "gpu/cases.h"
#include "spool/autograd.h"
#include "spool/kernels/conv.h"
#include "spool/kernels/matmul.h"

namespace spool::test {
namespace {

using kernels::Convolution;

constexpr Contender contenders[] = {
    Contender::LowLatency,  Contender::Direct,   Contender::Tiled,
    Contender::TensorCores, Contender::TapReuse, Contender::Warpgroup,
    Contender::Default,     Contender::Vendor,   Contender::Vendor};

/// Submits one launch to the CPU in float64 and to `device`, and compares.
template <class How>
Verdict agrees(Cases& cases, Device device, DType dtype, const Kernel& kernel, const How& how,
               const std::vector<Tensor>& inputs, const Shape& shape) {
  const auto run = [&](DType type, Device where) {
    std::vector<Tensor> placed;
    std::vector<const Array*> arrays;
    placed.reserve(inputs.size());
    arrays.reserve(inputs.size());
    for (const Tensor& input : inputs) placed.push_back(cases.place(input, type, where));
    for (const Tensor& input : placed) arrays.push_back(&array_of(input));
    Tensor output = cases.room(shape, type, where);
    const Array* outputs[] = {&output.array()};
    submit({&kernel, arrays, outputs, std::as_bytes(std::span(&how, 1))});
    return output;
  };
  return matches(run(dtype, device), run(DType::Float64, Device()), tolerance_for(dtype));
}

/// The two factors, then some of an epilogue's inputs.
std::vector<Tensor> with_epilogue(Cases& cases, const Tensor& first, const Tensor& second,
                                  const Shape& shape, int bias_axis) {
  return {first, second, cases.coin() ? cases.values({shape[bias_axis]}) : Tensor(),
          cases.coin() ? cases.values(shape) : Tensor(),
          cases.coin() ? cases.values(shape) : Tensor()};
}

struct Geometry {
  Shape x, w, y;
  Convolution how;

  Geometry(std::int64_t samples, std::int64_t in, std::int64_t out, std::int64_t groups)
      : x{samples, in * groups},
        w{out * groups, in},
        y{samples, out * groups},
        how{.groups = groups} {}

  Geometry& axis(std::int64_t length, kernels::WindowAxis window, std::int64_t padding_after) {
    std::rotate(how.window.axes, how.window.axes + 1, how.window.axes + 3);
    how.window.axes[2] = window;
    length = std::max(length, window.span() - window.padding - padding_after);
    x.push_back(length);
    w.push_back(window.size);
    y.push_back((length + window.padding + padding_after - window.span()) / window.stride + 1);
    return *this;
  }

  Geometry& random_axis(Cases& cases, std::int64_t longest, std::int64_t most_taps) {
    const kernels::WindowAxis window{cases.between(1, most_taps),
                                     cases.coin() ? 1 : cases.between(1, 4), cases.between(1, 4),
                                     cases.between(0, 5)};
    const std::int64_t length = cases.between(1, longest);
    return axis(length, window, cases.between(0, 5));
  }
};

void check_convolutions(Cases& cases, Device device, DType dtype, Geometry g) {
  INFO("x ", g.x, ", w ", g.w, ", y ", g.y, ", stride ", g.how.window.axes[2].stride, ", dilation ",
       g.how.window.axes[2].dilation, ", padding ", g.how.window.axes[2].padding);
  const Tensor x = cases.values(g.x);
  const Tensor w = cases.values(g.w, 0.5);
  const Tensor dy = cases.values(g.y, 0.25);
  CHECK(agrees(cases, device, dtype, kernels::conv_weight_grad_kernel, g.how, {x, dy}, g.w));
  g.how.epilogue.relu = cases.coin() ? 1 : 0;
  CHECK(agrees(cases, device, dtype, kernels::conv_kernel, g.how,
               with_epilogue(cases, x, w, g.y, 1), g.y));
  CHECK(agrees(cases, device, dtype, kernels::conv_input_grad_kernel, g.how,
               with_epilogue(cases, dy, w, g.x, 1), g.x));
}

void check_matmul(Cases& cases, Device device, DType dtype, std::int64_t batch, std::int64_t m,
                  std::int64_t k, std::int64_t n) {
  INFO("batch ", batch, ", ", m, " x ", k, " x ", n);
  const auto batched = [&](Shape shape) {
    if (batch > 0) shape.insert(0, batch);
    return shape;
  };
  const Shape shape = batched({m, n});
  const Tensor a = cases.values(batched({m, k}));
  const Tensor b = cases.values(batched({k, n}), 0.25);
  CHECK(agrees(cases, device, dtype, kernels::matmul_kernel,
               kernels::Epilogue{cases.coin() ? 1 : 0},
               with_epilogue(cases, a, b, shape, shape.rank() - 1), shape));
}

}  // namespace

TEST_ON_EACH_GPU("matmul agrees with float64 for every contender") {
  Cases cases(1);
  for (int round = 0; round < 90; ++round) {
    const ProductScope mode({.contender = contenders[round % 9]});
    cases.keep_dense = round % 9 == 8;
    const std::int64_t unit = cases.coin() ? 4 : 1;
    const auto size = [&](std::int64_t most) { return cases.between(1, most / unit) * unit; };
    const DType dtype = round % 7 == 0 ? DType::Float64 : DType::Float32;
    check_matmul(cases, device, dtype, cases.coin() ? 0 : 2, size(70), size(200), size(80));
  }
}

TEST_ON_EACH_GPU("convolutions in one to three axes agree with float64 for every contender") {
  Cases cases(2);
  for (int round = 0; round < 140; ++round) {
    const ProductScope mode({.contender = contenders[round % 9]});
    cases.keep_dense = round % 9 == 8;
    const int axes = round % 7 < 5 ? 1 : round % 7 - 3;
    const std::int64_t channels = axes == 1 ? 20 : 3;
    Geometry g(cases.between(1, 3), cases.between(1, channels), cases.between(1, channels),
               cases.between(1, 2));
    for (int axis = 0; axis < axes; ++axis)
      g.random_axis(cases, axes == 1 ? 50 : 6, axes == 1 ? 6 : 3);
    check_convolutions(cases, device, round % 8 == 0 ? DType::Float64 : DType::Float32, g);
  }
}

TEST_ON_EACH_GPU("depthwise convolutions agree with float64") {
  Cases cases(3);
  for (int round = 0; round < 40; ++round) {
    Geometry g(cases.between(1, 9), 1, 1, cases.between(1, 4));
    check_convolutions(cases, device, DType::Float32,
                       g.random_axis(cases, round % 4 == 0 ? 1300 : 40, 9));
  }
  for (int round = 0; round < 8; ++round) {
    check_convolutions(cases, device, DType::Float32,
                       Geometry(6, 1, 1, 2).axis(1200, {3, 1, 1, 1}, 1));
    check_convolutions(cases, device, DType::Float32,
                       Geometry(2, 1, 1, 3).axis(100, {31, 1, 1, 15}, 15));
  }
  check_convolutions(cases, device, DType::Float32,
                     Geometry(1, 1, 1, 2).axis(2100, {64, 1, 16, 1008}, 0));
  check_convolutions(cases, device, DType::Float32,
                     Geometry(1, 1, 1, 2).axis(2100, {5, 32, 1, 2}, 0));
}

TEST_ON_EACH_GPU("more than 65,535 samples or channels are no trouble") {
  Cases cases(9);
  check_convolutions(cases, device, DType::Float64,
                     Geometry(66000, 1, 2, 1).axis(1, {1, 1, 1, 0}, 0));
  check_convolutions(cases, device, DType::Float64,
                     Geometry(1, 66000, 1, 1).axis(1, {1, 1, 1, 0}, 0));
}

TEST_ON_EACH_GPU("each precision is the float64 product of rounded factors") {
  Cases cases(6);
  const Tensor x = cases.values({3, 24, 40}).to(DType::Float32);
  const Tensor w = cases.values({40, 24, 3}).to(DType::Float32);
  for (const Precision precision : {Precision::Tf32, Precision::BFloat16, Precision::Float16}) {
    // TF32 has float16's ten bits. The nudge breaks ties away from zero, and the scale keeps clear
    // of subnormals.
    const auto rounded = [&](const Tensor& t) {
      const DType narrow = precision == Precision::BFloat16 ? DType::BFloat16 : DType::Float16;
      if (precision != Precision::Tf32) return t.to(narrow).to(DType::Float64);
      const Tensor nearest = (t * 4096).to(narrow).to(DType::Float64);
      const Tensor scaled = t.to(DType::Float64) * 4096;
      const Tensor other = 2 * scaled - nearest;
      const Tensor tie = other.to(DType::Float32).to(narrow).to(DType::Float64) == other;
      return where(tie, maximum(abs(nearest), abs(other)) * sign(scaled), nearest) / 4096;
    };
    const Tensor expected = conv1d(rounded(x), rounded(w), {}, {.padding = 1});
    const Tensor product = linear(rounded(x).flatten(0, 1), rounded(x).select(0, 0));
    for (const Contender contender :
         {Contender::TensorCores, Contender::LowLatency, Contender::Warpgroup}) {
      const ProductScope mode({precision, contender});
      const Tensor there = x.to(device);
      CHECK(matches(conv1d(there, w.to(device), {}, {.padding = 1}), expected, 2e-5));
      CHECK(matches(linear(there.flatten(0, 1), there.select(0, 0)), product, 2e-5));
    }
  }
}

TEST_ON_EACH_GPU("split TF32 keeps float32's accuracy over a long sum of one sign") {
  Cases cases(7);
  const Tensor a = abs(cases.values({8, 20000}));
  const Tensor b = abs(cases.values({20000, 8}));
  const auto upload = [&](const Tensor& t) { return t.to(DType::Float32).to(device); };
  for (const Contender contender :
       {Contender::TensorCores, Contender::LowLatency, Contender::Warpgroup}) {
    const ProductScope mode({.contender = contender});
    CHECK(matches(matmul(upload(a), upload(b)), matmul(a, b), 5e-7));
  }
}

TEST_ON_EACH_GPU("split TF32 keeps infinities, NaN and the largest float") {
  const Tensor a =
      tensor<float>({INFINITY, 1, -INFINITY, 1, NAN, 1, FLT_MAX, 0}, {4, 2}).to(device);
  const Tensor b = tensor<float>({0.5F, -0.3F, 0, 1, 1, 1}, {2, 3}).to(device);
  for (const Contender contender :
       {Contender::TensorCores, Contender::LowLatency, Contender::Warpgroup}) {
    const ProductScope mode({.contender = contender});
    CHECK(near(matmul(a, b), {INFINITY, -INFINITY, NAN, -INFINITY, INFINITY, NAN, NAN, NAN, NAN,
                              FLT_MAX * 0.5, FLT_MAX * double{-0.3F}, 0}));
  }
}

TEST_ON_EACH_GPU("an infinity reaches only the gradients that read it") {
  // With 3 taps and stride 2, odd inputs meet one tap, and the other is padding in the GEMM.
  const Tensor x = ones({1, 2, 7}, {.device = device, .requires_grad = true});
  const Tensor w = ones({1, 2, 3}, {.device = device});
  const Tensor dy = tensor<float>({1, INFINITY, 1}, {1, 1, 3}).to(device);
  for (const ProductMode way : {ProductMode{Precision::Float32, Contender::Tiled},
                                {Precision::Float32, Contender::TapReuse},
                                {Precision::Float32, Contender::LowLatency},
                                {Precision::BFloat16, Contender::LowLatency}}) {
    const ProductScope mode(way);
    const Tensor dx = grad(conv1d(x, w, {}, {.stride = 2}), {x}, {.gradient = dy})[0];
    CHECK(near(dx.select(1, 1), {1, 1, INFINITY, INFINITY, INFINITY, 1, 1}));
  }
}

TEST_ON_EACH_GPU("a split sum gives the same bits on every run") {
  Cases cases(8);
  const Tensor a = cases.values({20, 3000}).to(DType::Float32).to(device);
  const auto run = [&] { return matmul(a, a.transpose(0, 1)).to_vector<float>(); };
  const std::vector<float> first = run();
  for (int round = 0; round < 3; ++round) CHECK(run() == first);
}

}  // namespace spool::test
