// Mistakes from real projects, their messages, and the fixes that those give.

#include "common/reference.h"

using namespace spool;
using namespace spool::test;

namespace {

struct Refiner : nn::Layer<Refiner> {
  nn::Child<nn::Sequential> fc = child(
      "fc", nn::Sequential(nn::Linear(2, 1024), nn::ReLU(), nn::Dropout(0.5, {.inplace = true})));
  Tensor forward(const Tensor& x) const { return fc(x); }
};

void check_stray_head(Device device) {
  const nn::Sequential model(nn::Conv1d(1, 2, 3), nn::Flatten(), nn::Linear(4, 9));
  model.to(device);
  model.set(2, nn::Sequential(nn::BatchNorm1d(4), nn::Linear(4, 2)));
  const Tensor x = randn({3, 1, 4}, {.device = device});
  const std::string fix = "model.to(\"" + to_string(device) + "\")";
  CHECK_ERROR(DeviceError, model(x), "'2.0.weight' is on cpu", "'2.0.running_var' is on cpu",
              "'2.1.weight' is on cpu", "'2.1.bias' is on cpu", fix, "scenarios.cpp:");
  CHECK_ERROR(DeviceError, model(x.to("cpu")), "'2.1.bias' is on cpu", fix, "and pass input.to");
  CHECK_ERROR(DeviceError, model.check_device(device), "'2.1.bias' is on cpu", fix);
  model.to(device);
  CHECK(model(x).device() == device);
  CHECK_ERROR(DeviceError, model(x.to("cpu")), "input.to(\"" + to_string(device) + "\")");
}

}  // namespace

TEST_ON_EACH_DEVICE("an in-place dropout after relu is named, in a dict under one optimizer") {
  const nn::ModuleDict model{{"trans", nn::Linear(2, 2)}, {"refine", Refiner()}};
  model.to(device);
  optim::Adam adam(model);
  const auto train = [&] {
    Tensor x = randn({128, 2}, {.device = device});
    for (const auto& item : model.items()) x = item.second(x);
    mean(x).backward();
    adam.step();
  };
  const std::vector<double> before = values_of(model);
  CHECK_ERROR(InPlaceError, train(), "relu in 'refine.fc.1', scenarios.cpp:13", "[128, 1024]",
              "version 0", "dropout_ in 'refine.fc.2', scenarios.cpp:13", "version 1", "clone()");
  model.set_module("refine.fc.1", nn::ReLU({.inplace = true}));
  CHECK_ERROR(InPlaceError, train(), "relu_ in 'refine.fc.1'", "dropout_ in 'refine.fc.2'");
  CHECK(values_of(model) == before);

  model.set_module("refine.fc.2", nn::Dropout(0.5));
  train();
  CHECK(values_of(model) != before);
}

SPOOL_TEST_ON(Sim, "a head replaced after to() is listed [sim:0]", check_stray_head)
SPOOL_TEST_ON(Cuda, "a head replaced after to() is listed [cuda:0]", check_stray_head)

TEST_CASE("a large model that was never moved is reported in one line") {
  const nn::Sequential model(nn::Linear(2, 2), nn::BatchNorm1d(2), nn::BatchNorm1d(2));
  CHECK_ERROR(DeviceError, model.check_device("sim:0"), "'0.weight' is on cpu, as are all 11 other",
              "model.to(\"sim:0\")");
}

TEST_CASE("a child that is a list is looped over and indexed as the list is") {
  struct Branches : nn::Layer<Branches> {
    nn::Child<nn::ModuleList> all = child("all", nn::ModuleList(nn::ReLU(), nn::Identity()));
    Tensor forward(const Tensor& x) const {
      Tensor total = all[-1](x);
      for (const nn::Module& branch : all) total = total + branch(x);
      return total;
    }
  };
  CHECK(near(Branches()(tensor<float>({-1, 2})), {-2, 6}));
}
