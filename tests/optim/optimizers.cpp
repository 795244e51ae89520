#include "common/reference.h"

using namespace spool;
using namespace spool::test;

namespace {

template <class Optimizer, class Options>
void check_trajectory(const std::string& name, Device device, const Options& options) {
  CAPTURE(name);
  const Tensor parameter = expected_values().at("optim/start").clone().to(device).requires_grad_();
  Optimizer optimizer({parameter}, options);
  for (const Tensor& gradient : expected_values().at("optim/gradients").to(device).split(1)) {
    optimizer.zero_grad();
    sum(parameter * gradient).backward();
    optimizer.step();
  }
  CHECK(matches(parameter, expected_values().at("optim/" + name)));
}

void step(const nn::Module& model, optim::Optimizer& optimizer, const Tensor& x) {
  optimizer.zero_grad();
  sum(square(model(x))).backward();
  optimizer.step();
}

}  // namespace

TEST_ON_EACH_DEVICE("optimizers follow PyTorch's") {
  using namespace optim;
  check_trajectory<SGD>("sgd", device, SGDOptions{.lr = 0.1});
  check_trajectory<SGD>("momentum", device, SGDOptions{0.1, 0.8, 0.3, 0.2});
  check_trajectory<SGD>("nesterov", device,
                        SGDOptions{.lr = 0.1, .momentum = 0.8, .nesterov = true});
  check_trajectory<Adam>("adam", device, AdamOptions{.lr = 0.1});
  check_trajectory<Adam>("amsgrad", device, AdamOptions{0.1, {0.7, 0.5}, 1e-2, 0.1, true});
  check_trajectory<AdamW>("adamw", device, AdamOptions{.lr = 0.1});
}

TEST_ON_EACH_DEVICE("a tied weight is updated once, and one without a gradient not at all") {
  const nn::ModuleList model(nn::Linear(1, 1), nn::Linear(1, 1));
  const Tensor weight = ones({1, 1});
  model.set_tensor("0.weight", weight);
  model.set_tensor("1.weight", weight);
  const auto bias = model.get_tensor("0.bias").item<double>();
  optim::SGD sgd(model, {.lr = 0.1});
  sgd.add_group(model.select_parameters({"0.bias"}), {.weight_decay = 1});
  model.to(device);
  sum(weight).backward();
  sgd.step();
  CHECK(near(weight, {0.9}));
  CHECK(near(model.get_tensor("0.bias"), {bias}, 0));

  optim::SGD listed({weight, weight}, {.lr = 0.1});
  listed.step();
  CHECK(near(weight, {0.8}));
}

TEST_ON_EACH_DEVICE("a step between forward and backward names the parameter and the writer") {
  const nn::Sequential model(nn::Linear(2, 2), nn::Linear(2, 1));
  model.to(device);
  optim::Adam adam(model);
  const Tensor x = ones({1, 2}, {.device = device});
  const Tensor stale = sum(model(x));
  step(model, adam, x);
  CHECK_ERROR(InPlaceError, stale.backward(), "1.weight", "Adam::step", "optimizers.cpp:");
}

TEST_CASE("step() names the parameters of a layer that was replaced, until refresh()") {
  const nn::Sequential model(nn::Linear(2, 2), nn::Linear(2, 1));
  optim::Adam adam(model);
  step(model, adam, ones({1, 2}));
  model.set(1, nn::Linear(2, 3));
  const std::vector<double> before = values_of(model);
  CHECK_ERROR(ValueError, step(model, adam, ones({1, 2})), "'1.weight'", "'1.bias'", "refresh()");
  CHECK_ERROR(ValueError, adam.step(), "'1.weight'");
  CHECK(values_of(model) == before);

  adam.refresh();
  adam.step();
  const NamedTensors list = adam.state_dict();
  const io::TensorMap state(list.begin(), list.end());
  CHECK(near(state.at("0.weight/step"), {2}));
  CHECK(near(state.at("1.weight/step"), {1}));
}

TEST_ON_EACH_DEVICE("a step after a bad target changes nothing, in the optimizer either") {
  const auto train = [&](int bad_step) {
    manual_seed(3);
    const nn::Linear model(2, 3);
    model.to(device);
    optim::Adam adam(model, {.lr = 0.1});
    const auto step_on = [&](std::int64_t target) {
      adam.zero_grad();
      cross_entropy(model(ones({1, 2}, {.device = device})), tensor({target}).to(device))
          .backward();
      adam.step();
    };
    for (int index = 0; index < 3; ++index) {
      if (index == bad_step) CHECK_ERROR(ValueError, step_on(3), "cross_entropy");
      step_on(index);
    }
    return values_of(model);
  };
  CHECK(train(0) == train(-1));
  CHECK(train(2) == train(-1));
}

TEST_ON_EACH_DEVICE("moments follow a model that moves") {
  const auto train = [](Device later, DType dtype) {
    manual_seed(4);
    const nn::Linear model(2, 2);
    optim::Adam adam(model, {.lr = 0.1});
    step(model, adam, ones({1, 2}));
    model.to(later);
    model.to(dtype);
    step(model, adam, ones({1, 2}, {dtype, later}));
    return model.weight();
  };
  CHECK(matches(train(device, DType::Float64), train("cpu", DType::Float32)));
}

TEST_CASE("groups have their own rates and decay") {
  const Tensor a = ones({1}).requires_grad_();
  const Tensor b = ones({1}).requires_grad_();
  optim::SGD sgd({a, b}, {.lr = 0.1, .weight_decay = 1});
  CHECK(sgd.add_group({b}, {.lr = 0.5, .weight_decay = 0}) == 1);
  sum(a + b).backward();
  sgd.step();
  CHECK(near(a, {0.8}));
  CHECK(near(b, {0.5}));
  CHECK_ERROR(ValueError, sgd.add_group({ones({1})}, {}), "does not track");
  CHECK_ERROR(ValueError, sgd.lr(2), "no group 2");
}

TEST_CASE("optimizers refuse what they cannot train") {
  const nn::Linear model(1, 1);
  CHECK_ERROR(ValueError, optim::SGD(model, {.lr = -1}), "lr", "optimizers.cpp:");
  CHECK_ERROR(ValueError, optim::SGD(model, {.lr = NAN}), "lr");
  CHECK_ERROR(ValueError, optim::SGD(model, {.nesterov = true}), "momentum");
  CHECK_ERROR(ValueError, optim::Adam(model, {.betas = {0.9, 1}}), "betas.second");
  CHECK_ERROR(ValueError, optim::Adam(nn::ReLU()), "no parameters");
  CHECK_ERROR(AutogradError, optim::Adam({model.weight() * 2}), "requires_grad_() last");
}

TEST_ON_EACH_DEVICE("clipping scales all gradients alike, even huge or shared ones") {
  const TensorOptions here{.device = device, .requires_grad = true};
  const Tensor a = zeros({2}, here);
  const Tensor b = zeros({2}, here);
  sum((a + b) * 1e30).backward();
  CHECK(near(optim::clip_grad_norm_({a, b, a, zeros({1})}, 3), {2e30}));
  CHECK(near(a.grad(), {1.5, 1.5}));
  CHECK(near(optim::clip_grad_norm_({a, b}, 100), {3}));
  CHECK(near(b.grad(), {1.5, 1.5}));
  a.set_grad(tensor({-2.0F, 0.5F}).to(device));
  optim::clip_grad_value_({a}, 1);
  CHECK(near(a.grad(), {-1, 0.5}));
}

TEST_ON_EACH_DEVICE("EMA averages, and swaps in and out") {
  const nn::BatchNorm1d model(1);
  optim::EMA ema(model, 0.75);
  model.to(device);
  for (const double value : {5, 10}) {
    nn::init::constant_(model.weight(), value);
    ema.update();
  }
  ema.swap();
  CHECK(near(model.weight(), {4}));  // 1, then 2, then 4.
  CHECK_ERROR(ValueError, ema.update(), "swap()");
  ema.swap();
  CHECK(near(model.weight(), {10}));
}

TEST_CASE("swapping does not round the averages of a 16-bit model") {
  const nn::BatchNorm1d model(1);
  model.to(DType::BFloat16);
  optim::EMA ema(model, 0.999);
  nn::init::constant_(model.weight(), 2);
  ema.update();
  ema.swap();
  ema.swap();
  CHECK(near(ema.state_dict()[1].second, {1.001}));
}

TEST_ON_EACH_DEVICE("a bad index on the CPU stops a step on any device") {
  const Tensor weight = ones({2}, {.device = device, .requires_grad = true});
  optim::SGD sgd({weight}, {.lr = 0.5});
  sum(weight).backward();
  const Tensor unread = index_select(ones({3}), 0, tensor<std::int64_t>({7}));
  CHECK_ERROR(Error, sgd.step(), "7");
  CHECK(near(weight, {1, 1}));
  sgd.step();
  CHECK(near(weight, {0.5, 0.5}));
}
