// Activations that a plan stores in 16 bits.

#include "gpu/reference.h"

namespace spool::test {
namespace {

/// The loss and the parameters' gradients, from one plan.
Tensors compute_gradients(nn::Sequential (*make_model)(), const Shape& input, Device device,
                          Precision precision) {
  const DType dtype = device.is_cpu() ? DType::Float64 : DType::Float32;
  manual_seed(1);
  nn::Sequential model = make_model();
  model.to(dtype);
  model.to(device);
  const Tensor x = randn(input).to(dtype).to(device),
               targets = randint(0, 2, {input[0]}).to(device);
  synchronize();
  Tensor loss;
  {
    const Autocast autocast(precision);
    loss = cross_entropy(model(x), targets);
  }
  Tensors results = grad(loss, model.parameters());
  results.push_back(loss);
  synchronize();
  return results;
}

std::int64_t get_arena_bytes(Device device) {
  const std::string plan = last_plan(device), label = "an arena of ";
  return std::stoll(plan.substr(plan.find(label) + label.size()));
}

/// The distance between all results together, relative to the length of the expected ones.
double get_relative_error(const Tensors& actual, const Tensors& expected) {
  double error = 0, length = 0;
  for (std::size_t index = 0; index + 1 < actual.size(); ++index) {
    error += sum(square(actual[index].to(Device()) - expected[index])).item<double>();
    length += sum(square(expected[index])).item<double>();
  }
  return std::sqrt(error / length);
}

void check_mixed_precision(Device device, nn::Sequential (*make_model)(), const Shape& input,
                           double max_memory_ratio) {
  const Tensors expected = compute_gradients(make_model, input, Device(), Precision::Float32);
  compute_gradients(make_model, input, device, Precision::Float32);
  const std::int64_t float32_bytes = get_arena_bytes(device);
  for (const Precision precision : {Precision::BFloat16, Precision::Float16}) {
    const Tensors actual = compute_gradients(make_model, input, device, precision);
    INFO(last_plan(device));
    CHECK(get_arena_bytes(device) <= max_memory_ratio * float32_bytes);
    const double tolerance = precision == Precision::BFloat16 ? 0.06 : 0.02;
    CHECK(actual[0].dtype() == DType::Float32);
    CHECK(matches(actual.back(), expected.back(), tolerance / 10));
    CHECK(get_relative_error(actual, expected) <= tolerance);
  }
}

}  // namespace

TEST_ON_EACH_GPU("autocast stores an FCN's activations in at most 60% of the memory") {
  const auto make_fcn = [] {
    nn::Sequential model;
    for (const auto& [in, out, taps] : {std::array{1, 16, 7}, {16, 32, 5}, {32, 16, 3}}) {
      model.add(nn::Sequential(nn::Conv1d(in, out, taps, {.padding = "same"}), nn::BatchNorm1d(out),
                               nn::ReLU()));
    }
    model.add(nn::Sequential(nn::AdaptiveAvgPool1d(1), nn::Flatten(), nn::Linear(16, 2)));
    return model;
  };
  check_mixed_precision(device, make_fcn, {4, 1, 150}, 0.6);
}

TEST_ON_EACH_GPU("pools, activations and means pass 16-bit storage on") {
  const auto make_model = [] {
    return nn::Sequential(nn::Conv1d(2, 16, 5), nn::BatchNorm1d(16), nn::ReLU(), nn::MaxPool1d(2),
                          nn::Conv1d(16, 16, 3), nn::LeakyReLU(), nn::MaxPool1d(3, {.stride = 2}),
                          nn::Conv1d(16, 16, 3), nn::ReLU(), nn::AdaptiveAvgPool1d(1),
                          nn::Flatten(), nn::Linear(16, 2));
  };
  check_mixed_precision(device, make_model, {4, 2, 204}, 0.7);
}

TEST_ON_EACH_GPU("a product's result that the program holds keeps float32's digits") {
  const Tensor x = full({32, 32}, 1.0078125, {.device = device});  // 1 + 2^-7, exact in bfloat16.
  const Autocast autocast(Precision::BFloat16);
  const Tensor product = matmul(x, x);
  const Tensor rectified = relu(product * 1);
  CHECK(near(rectified, std::vector<double>(1024, 32 * 1.0078125 * 1.0078125), 0));
}

TEST_ON_EACH_GPU("a float32 residual keeps updates that bfloat16 would round away") {
  const Tensor w = full({32, 32}, 0x1p-15, {.device = device});
  Tensor x = ones({8, 32}, {.device = device});
  const Autocast autocast(Precision::BFloat16);
  for (int step = 0; step < 3; ++step) x = x + linear(x, w);  // Each factor rounds to 1.
  CHECK(near(x, std::vector<double>(256, 1 + 3 * 0x1p-10), 0));
}

TEST_ON_EACH_GPU("a scalar outside float16's range is not stored in it") {
  const Tensor x = zeros({8, 32}, {.device = device});
  const Autocast autocast(Precision::Float16);
  const Tensor tiny = max_pool1d(clamp(linear(x, x), 1e-12, 1).unsqueeze(0), 2) * 1e12;
  const Tensor huge = max_pool1d((linear(x, x) - 1e9).unsqueeze(0), 2) * 1e-9;
  CHECK(near(tiny, std::vector<double>(32, 1)));
  CHECK(near(huge, std::vector<double>(32, -1)));
}

}  // namespace spool::test
