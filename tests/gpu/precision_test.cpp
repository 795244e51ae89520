#include "gpu/cases.h"
#include "gpu/mnist1d.h"

namespace spool::test {

// 1 + 2^-12 is 1 in all three narrow types.
TEST_ON_EACH_GPU("autocast holds in backward, and for nothing outside its scope") {
  const double fine = 1 + 0x1p-12;
  const Tensor x = full({1, 1}, fine, {.device = device, .requires_grad = true});
  const Tensor w = full({1, 1}, fine, {.device = device});
  for (const Precision precision : {Precision::Tf32, Precision::BFloat16, Precision::Float16}) {
    const Tensor exact = linear(x, w);
    Tensor rounded;
    {
      const Autocast autocast(precision);
      rounded = linear(x, w);
      CHECK(near(grad(exact, {x})[0], {fine}, 0));
    }
    CHECK(near(exact, {fine * fine}, 1e-7));
    CHECK(near(rounded, {1}, 0));
    CHECK(near(grad(rounded, {x})[0], {1}, 0));
  }
}

TEST_CASE("autocast holds in DataParallel's workers, forward and backward") {
  manual_seed(1);
  nn::Sequential model(nn::Linear(24, 16), nn::ReLU(), nn::Linear(16, 8));
  model.to("sim:0");
  const parallel::DataParallel wide(model, {"sim:0", "sim:1"});
  const Tensor x = randn({6, 24}, {.device = "sim:0"});
  const auto gradient = [&](const auto& network, Precision precision) {
    const Tensor weight = model.parameters()[0];
    weight.set_grad({});
    Tensor loss;
    {
      const Autocast autocast(precision);
      loss = sum(square(network(x)));
    }
    loss.backward();
    return weight.grad().to(Device()).to(DType::Float64);
  };
  const Tensor rounded = gradient(wide, Precision::BFloat16);
  CHECK(matches(rounded, gradient(model, Precision::BFloat16), 1e-5));
  CHECK_FALSE(matches(rounded, gradient(model, Precision::Float32), 1e-4));
}

TEST_ON_EACH_GPU("the MNIST-1D CNN follows its float32 losses in bf16") {
  const auto losses = [](Device where) {
    const Autocast autocast(Precision::BFloat16);
    Mnist1dTraining training(where);
    std::vector<double> values(6);
    for (double& value : values) value = training.step(32).item<double>();
    return values;
  };
  const Tensor narrow = tensor(losses(device));
  const std::vector<double> expected = losses(Device());
  CHECK(near(narrow, expected, 1e-2));
  CHECK_FALSE(near(narrow, expected, 1e-6));
}

TEST_ON_EACH_GPU(
    "a loss scaler rescues gradients that fp16 would lose, and backs off from overflow") {
  const Autocast autocast(Precision::Float16);
  const Tensor x = ones({1, 2}, {.device = device});
  const Tensor w = ones({1, 2}, {.device = device, .requires_grad = true});
  const auto loss = [&] { return sum(linear(x, w)) * 0x1p-30; };
  CHECK(near(grad(loss(), {w})[0], {0, 0}, 0));

  // The largest float16 is just under 2^16.
  optim::LossScaler scaler({.scale = 0x1p47, .growth_interval = 2});
  std::vector<double> scales;
  for (const bool finite : {false, false, true, true, false}) {
    w.reset_grad();
    scaler.scale(loss()).backward();
    CHECK(scaler.unscale({w, w}) == finite);
    CHECK(w.grad().defined() == finite);
    if (finite) CHECK(near(w.grad(), {0x1p-30, 0x1p-30}, 0));
    scales.push_back(scaler.current_scale());
  }
  CHECK(scales == std::vector{0x1p46, 0x1p45, 0x1p45, 0x1p46, 0x1p45});
}

TEST_CASE("a loss scaler's state can be saved, and its options are checked") {
  const NamedTensors state = optim::LossScaler({.scale = 8}).state_dict();
  std::map<std::string, Tensor> tensors;
  for (const auto& [name, value] : state) tensors[name] = value;
  SavedState saved("scaler", tensors);
  optim::LossScaler scaler;
  scaler.prepare_load(saved)();
  CHECK(scaler.current_scale() == 8);
  CHECK_ERROR(ValueError, optim::LossScaler({.scale = 0}), "scale must be");
  CHECK_ERROR(ValueError, optim::LossScaler({.growth_interval = 0}), "growth_interval");
}

}  // namespace spool::test
