#include <array>
#include <thread>

#include "common/reference.h"

using namespace spool;
using namespace spool::test;

namespace {

struct Net : nn::Layer<Net> {
  nn::Child<nn::Linear> body = child("body", nn::Linear(2, 2));
  nn::Child<> head = child("head", nn::Sequential(nn::BatchNorm1d(2), nn::Linear(2, 1)));
  nn::Buffer shift = buffer("shift", zeros({2}));
  nn::Parameter gain = parameter("gain", ones({2}));

  Tensor forward(const Tensor& x) const { return head(body(x) * gain() + shift()); }
};

struct Sum : nn::Layer<Sum> {
  Tensor forward(const std::vector<Tensor>& parts, double scale) const {
    return (parts[0] + parts[1]) * scale;
  }
};

template <class Named>
std::string names(const Named& items) {
  std::string text;
  for (const auto& item : items) text += item.first + " ";
  return text;
}

/// Stands in for each tensor with one of the same shape that is filled with a number.
struct Filled : SlotResolver {
  Filled(const nn::Module& model, double value) {
    for (const auto& item : model.state_dict()) {
      stand_ins[item.second.id()] = full_like(item.second, value);
    }
  }
  const Tensor& resolve(const Tensor& registered) const override {
    return stand_ins.at(registered.id());
  }
  std::map<const void*, Tensor> stand_ins;
};

}  // namespace

TEST_CASE("a module lists its parts in PyTorch's order") {
  const Net net;
  CHECK(names(net.named_parameters()) ==
        "gain body.weight body.bias head.0.weight head.0.bias head.1.weight head.1.bias ");
  CHECK(names(net.named_buffers()) ==
        "shift head.0.running_mean head.0.running_var head.0.num_batches_tracked ");
  CHECK(names(net.state_dict()).starts_with("gain shift body.weight "));
  CHECK(names(net.named_children()) == "body head ");
  CHECK(names(net.named_modules()) == " body head head.0 head.1 ");
  CHECK(net.get_tensor("body.bias").is(net.body->bias()));
  CHECK(net.get_tensor("head.1.weight").name() == "head.1.weight");
}

TEST_CASE("every handle to a module sees a replaced part, and its mode") {
  Net net;
  const nn::Module erased = net;
  const nn::Sequential outer(net, nn::Identity());
  net.head = nn::Identity();
  net.gain = zeros({2});
  net.shift = tensor({1.0F, 2.0F});
  CHECK(near(erased(ones({1, 2})), {1, 2}));
  CHECK(near(outer(ones({1, 2})), {1, 2}));
  outer.set_module("0.head", nn::Softmax(0));
  CHECK(near(net(ones({1, 2})), {1, 1}));
  CHECK(net.gain().requires_grad());
  outer.eval();
  CHECK_FALSE(net.body->is_training());
  CHECK(erased.as<Net>().gain().is(net.gain()));
}

TEST_CASE("a handle can be given its own child") {
  nn::Module module = nn::Sequential(nn::Linear(2, 3), nn::ReLU());
  module = *module.as<nn::Sequential>().begin();
  CHECK(module.description() == "Linear(2, 3)");
}

TEST_CASE("forward may take any arguments") {
  const nn::ModuleList list(Sum{}, nn::ReLU());
  const std::vector<Tensor> parts = {ones({1}), ones({1})};
  CHECK(near(list[0].as<Sum>()(parts, 3), {6}));
  CHECK_ERROR(ValueError, list[0](parts[0]), "Sum has no const forward", "as<");
  CHECK_ERROR(ValueError, list[-1].as<Sum>(), "is ReLU, not Sum");
  CHECK_ERROR(ValueError, list[2], "no module named '2'");
}

TEST_CASE("a member that is not registered is refused, since it would never be trained") {
  struct Forgetful : nn::Layer<Forgetful> {
    nn::Linear fc{2, 2};
    Tensor forward(const Tensor& x) const { return fc(nn::ReLU()(x)); }
  };
  CHECK_ERROR(ValueError, Forgetful()(ones({1, 2})), "Linear(2, 2)", "not registered", "child(");
}

TEST_CASE("bad changes to a module are refused and leave it whole") {
  const Net net;
  const nn::ModuleDict dict{{"net", net}};
  const std::vector<double> before = values_of(dict);
  CHECK_ERROR(ValueError, dict.add("net", nn::ReLU()), "already has");
  CHECK_ERROR(ValueError, dict.add("a.b", nn::ReLU()), "no dot");
  CHECK_ERROR(ValueError, net.set_module("head", dict), "cannot contain itself");
  CHECK_ERROR(ValueError, net.set_module("body", nn::ReLU()), "'net.body' is declared as Linear");
  CHECK_ERROR(AutogradError, net.set_tensor("gain", net.gain() * 2), "detach()");
  CHECK_ERROR(DeviceError, net.to("cuda:99"), "cuda:99");
  CHECK_ERROR(DTypeError, net.to(DType::Int64), "int64");
  CHECK(values_of(dict) == before);
  CHECK(names(dict.items()) == "net ");
}

TEST_CASE("parts are frozen by name, and an unknown name lists the near ones") {
  const Net net;
  CHECK_ERROR(ValueError, net.freeze({"gain", "boddy"}), "'boddy'", "nearest  'body'");
  CHECK(net.gain().requires_grad());
  net.freeze({"head.1", "body.bias"});
  sum(net(randn({3, 2}))).backward();
  for (const auto& item : net.named_parameters()) {
    const bool frozen = item.first.starts_with("head.1.") || item.first == "body.bias";
    CHECK(item.second.grad().defined() != frozen);
  }
  net.zero_grad();
  CHECK_FALSE(net.gain().grad().defined());
}

TEST_ON_EACH_DEVICE("to() keeps identities and ties, and leaves integer buffers integers") {
  const nn::Sequential model(nn::Linear(2, 2), nn::Linear(2, 2), nn::BatchNorm1d(2));
  const Tensor weight = model.get_tensor("0.weight");
  model.set_tensor("1.weight", weight);
  const std::vector<double> before = values_of(model);
  model.to(device);
  model.to(DType::Float64);
  CHECK(model.parameters().size() == 5);
  CHECK(model.get_tensor("1.weight").is(weight));
  CHECK(weight.device() == device);
  CHECK(weight.dtype() == DType::Float64);
  CHECK(weight.requires_grad());
  CHECK(model.get_tensor("2.num_batches_tracked").dtype() == DType::Int64);
  CHECK(values_of(model) == before);
}

TEST_CASE("a summary counts tied weights once and changes nothing") {
  const nn::Sequential model(nn::Conv1d(2, 2, 3, {.stride = 2, .padding = {1, 0}}),
                             nn::Conv1d(2, 2, 3, {.padding = "same"}), nn::BatchNorm1d(2));
  model.set_tensor("1.weight", model.get_tensor("0.weight"));
  model.freeze({"2"});
  const std::vector<double> before = values_of(model);
  CHECK(nn::summary(model, randn({4, 2, 10})) ==
        "Name  Module                                     Output     Parameters\n"
        "      Sequential                                 [4, 2, 5]\n"
        "0     Conv1d(2, 2, 3, stride=2, padding=[1, 0])  [4, 2, 5]          14\n"
        "1     Conv1d(2, 2, 3, padding=same)              [4, 2, 5]           2\n"
        "2     BatchNorm1d(2)                             [4, 2, 5]           4\n"
        "20 parameters, 16 trainable\n");
  CHECK(values_of(model) == before);
  CHECK(model[2].is_training());
}

TEST_CASE("threads run one module, each on its own stand-ins" * doctest::test_suite("threads")) {
  const nn::Sequential model(nn::Linear(2, 1), nn::ReLU());
  std::array<double, 3> results = {};
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (std::size_t index = 0; index < results.size(); ++index) {
      threads.emplace_back([&, index] {
        const Filled replica(model, static_cast<double>(index));
        context().slots = &replica;
        for (int run = 0; run < 50; ++run) results[index] += model(ones({1, 2})).item<double>();
        context().slots = nullptr;
      });
    }
  }
  CHECK(results == std::array<double, 3>{0, 150, 300});
}

TEST_CASE("a layer gets its name back when a second container lets it go") {
  const nn::Sequential model(nn::Linear(2, 2));
  const Tensor weight = model.get_tensor("0.weight");
  {
    const nn::Sequential probe(nn::ReLU(), model[0]);
    CHECK(weight.name() == "1.weight");
  }
  CHECK_ERROR(ShapeError, model(ones({1, 3})), "linear in '0'", "'0.weight'");
  const nn::ModuleDict other{{"shared", model[0]}};
  other.set("shared", nn::ReLU());
  CHECK(weight.name() == "0.weight");
}

TEST_CASE("a frozen weight stays frozen when it is tied, and a copy of it is trained") {
  const nn::Sequential model(nn::Linear(2, 2), nn::Linear(2, 2));
  const Tensor weight = model.get_tensor("0.weight");
  model.freeze({"0"});
  model.set_tensor("1.weight", weight);
  CHECK_FALSE(weight.requires_grad());
  model.set_tensor("1.weight", weight.detach());
  CHECK(model.get_tensor("1.weight").requires_grad());
}

TEST_CASE("BatchNorm names the layer that takes another rank") {
  CHECK_ERROR(ShapeError, nn::BatchNorm1d(2)(ones({2, 2, 2, 2})),
              "batch_norm, modules.cpp:", "use BatchNorm2d");
}
