// Mistakes from real projects, their messages, and the fixes that those give.

#include "parallel/training.h"

using namespace spool;
using namespace spool::test;
using parallel::DataParallel;
using parallel::Part;

TEST_ON_EACH_DEVICE("a dict runs in parallel, and its in-place dropout is named") {
  const nn::Sequential refine(nn::Linear(2, 16), nn::ReLU(), nn::Dropout(0.5, {.inplace = true}));
  const nn::ModuleDict model{{"trans", nn::Linear(2, 2)}, {"refine", refine}};
  model.to(device);
  optim::Adam adam(model);
  const DataParallel wide(model, devices_of(device.type(), 2));
  const auto train = [&] {
    wide.step(adam, {randn({8, 2})}, [&](const Part& part) {
      Tensor x = part[0];
      for (const auto& item : model.items()) x = item.second(x);
      return batch_mean(x);
    });
  };
  const std::vector<double> before = values_of(model);
  CHECK_ERROR(InPlaceError, train(), "relu in 'refine.1', scenarios.cpp:", "version 0",
              "dropout_ in 'refine.2', scenarios.cpp:", "version 1", "replica 0");
  CHECK(values_of(model) == before);
  refine.set(2, nn::Dropout(0.5));
  train();
  CHECK(values_of(model) != before);
}

TEST_ON_EACH_DEVICE("a list is dealt by whole samples, and a cut channel axis is named") {
  const nn::Sequential model(nn::Conv1d(16, 4, 3));
  const std::vector<Tensor> videos = {randn({16, 5}), randn({16, 9}), randn({16, 3}),
                                      randn({16, 4}), randn({16, 7})};
  const auto localise = [&](const std::vector<Tensor>& list) {
    std::vector<Tensor> rows;
    rows.reserve(list.size());
    for (const Tensor& video : list) rows.push_back(mean(model(video.unsqueeze(0)), 2));
    return std::vector{cat(rows)};
  };
  const Tensor expected = localise(videos)[0];
  model.to(device);
  const std::vector<Device> devices = devices_of(device.type(), 4);
  const DataParallel wide(model, devices);
  CHECK(matches(wide.apply({parallel::samples(videos)},
                           [&](const Part& part) { return localise(part.samples(0)); })[0],
                expected));
  CHECK(wide.report().samples == std::vector<std::int64_t>{2, 1, 1, 1});

  CHECK_ERROR(ShapeError,
              wide.apply({videos[0]}, [&](const Part& part) { return localise({part[0]}); }),
              "conv1d in '0'", "expects 16 channels", "has 4", "the scatter cut the channel axis",
              "samples()");
  std::vector<Tensor> cut = videos[0].unsqueeze(0).split(4, 1);
  CHECK_ERROR(ShapeError, parallel::parallel_apply(parallel::replicate(model, devices), cut),
              "conv1d in '0'", "the scatter cut the channel axis among 4 replicas");
}

TEST_ON_EACH_DEVICE("names survive wrapping, shards may be empty, and arguments may be shared") {
  const nn::Module model = small_model(device);
  model.eval();
  const DataParallel wide(model, devices_of(device.type(), 4));
  wide.module().freeze({"0"});
  CHECK_ERROR(ValueError, wide.module().freeze({"module.5.weight"}), "'5.weight'");

  const Tensor x = batch_of(2).x.to(device);
  const Tensor priors = tensor<float>({1, 2, 3}).to(device);
  const auto detect = [&](const Part& part) {
    return std::vector{model(part[0]) * part[1], part[1] * 2, part[0]};
  };
  const std::vector<Tensor> outputs = wide.apply({x, parallel::shared(priors)}, detect);
  CHECK(matches(outputs[0], model(x) * priors));
  CHECK(near(outputs[1], {2, 4, 6}));
  CHECK(matches(outputs[2], x));
  CHECK(wide.report().samples == std::vector<std::int64_t>{1, 1, 0, 0});
  sum(outputs[0]).backward();
  CHECK_FALSE(model.get_tensor("0.weight").grad().defined());
  CHECK(near(model.get_tensor("5.bias").grad(), {2, 4, 6}));

  CHECK_ERROR(ShapeError, wide.apply({x, priors}, detect),
              "input 1 has 3 samples, but input 0 has 2", "shared()");
  const auto mask = [](const Part& part) {
    return std::vector{masked_select(
        part[0].reshape({-1, 1}) * ones({1, 3}, {.device = part.device}), part[0].flatten(1) > 0)};
  };
  CHECK_ERROR(ShapeError, wide.apply({x}, mask), "[12, 3]", "[1, 12]", "dealt as 1 + 1 + 0 + 0");
}

TEST_CASE("a head replaced after to() is listed" * doctest::skip(!has(DeviceType::Sim))) {
  const nn::Sequential model = small_model("sim:0");
  const DataParallel wide(model, {"sim:0", "sim:1"});
  model.set(5, nn::Linear(12, 2));
  const Tensor x = batch_of(2).x;
  CHECK_ERROR(DeviceError, wide(x), "'5.weight' is on cpu", "'5.bias' is on cpu",
              "model.to(\"sim:0\")");
  CHECK_ERROR(DeviceError, DataParallel(model, {"sim:0", "sim:1"}), "'5.bias' is on cpu",
              "scenarios.cpp:");
  model.to("sim:0");
  CHECK(wide(x).shape() == Shape{2, 2});
}

TEST_ON_EACH_DEVICE("a step between forward and backward is named") {
  const nn::Module model = small_model(device);
  optim::Adam adam(model);
  const DataParallel wide(model, devices_of(device.type(), 2));
  const Tensor loss = sum(wide(batch_of(4).x));
  replicated_step(wide)(adam, batch_of(4));
  CHECK_ERROR(InPlaceError, loss.backward(), "'5.weight'", "Adam::step");
}

TEST_CASE("a bad target is placed in the whole batch") {
  const nn::Module model = small_model();
  const DataParallel wide(model, {"cpu", "cpu"});
  CHECK_ERROR(ValueError,
              wide.backward({batch_of(4).x, tensor<std::int64_t>({0, 0, 0, 3})}, classify(model)),
              "row 1 has the target 3", "its row 0 is row 2 of the batch");
}

TEST_CASE("what would depend on the device count is refused") {
  const nn::Module model = small_model();
  const DataParallel wide(model, {"cpu", "cpu"});
  const auto call = [&](const std::function<Tensor(const Tensor&)>& forward) {
    return wide.apply({batch_of(4).x},
                      [&](const Part& part) { return std::vector{forward(part[0])}; });
  };
  CHECK_ERROR(ShapeError, call([](const Tensor& x) { return x - mean(x, 0); }),
              "mean works across the batch axis", "2 of the 4", "batch_mean()");
  CHECK_ERROR(ShapeError, call([](const Tensor& x) { return x / max(x.flatten()); }),
              "max works across");
  CHECK_ERROR(ShapeError, call([](const Tensor& x) { return softmax(x, -3); }),
              "softmax works across");
  CHECK_ERROR(ShapeError, call([](const Tensor& x) { return x - mean(x.reshape({-1, 6}), 0); }),
              "mean works across");
  CHECK_ERROR(ShapeError, call([](const Tensor& x) { return cumsum(x.permute({2, 0, 1}) * 2, 1); }),
              "cumsum works across");
  CHECK_ERROR(ShapeError, call([](const Tensor& x) { return roll(x, 1, 0); }), "roll works across");
  CHECK_ERROR(ShapeError, call([](const Tensor& x) { return tril(x.flatten(1)); }),
              "tril works across");
  CHECK_ERROR(ShapeError, call([](const Tensor& x) { return pad(x, {0, 0, 0, 0, 1, -1}); }),
              "pad works across");
  CHECK_ERROR(ShapeError, call([](const Tensor& x) { return x.unsqueeze(1) - x; }),
              "sub pairs the samples on axis 0 of [2, 1, 2, 6] with those on axis 0 of [2, 2, 6]");
  CHECK_ERROR(ShapeError, call([](const Tensor& x) { return x + 0.1 * randn({2, 6}); }),
              "add pairs the samples", "a random tensor", "shared()");
  CHECK_ERROR(ShapeError,
              call([&](const Tensor& x) { return matmul(model(x), model(x).transpose(0, 1)); }),
              "matmul works across");
  CHECK_ERROR(ShapeError, call([&](const Tensor& x) { return model(x).transpose(0, 1); }),
              "cannot be joined", "[3, 2]");
  CHECK_ERROR(ValueError, call([&](const Tensor& x) {
                model.get_tensor("1.running_mean").copy_(x.flatten().slice(0, 0, 3));
                return x;
              }),
              "its own samples into '1.running_mean'");

  const Tensor outside = ones({6}).requires_grad_();
  CHECK_ERROR(AutogradError, call([&](const Tensor& x) { return x * outside; }), "from outside",
              "mul", "shared()");
  const nn::Linear stranger(6, 1);
  CHECK_ERROR(ValueError, call(stranger), "not part of the replicated model");
  CHECK_ERROR(ValueError, call(wide), "a parallel call of its own");
  CHECK_ERROR(
      ValueError,
      wide.backward({batch_of(2).x}, [&](const Part& part) { return sum(model(part[0]), 1); }),
      "only the samples of one replica");
  CHECK_ERROR(AutogradError,
              grad(sum(wide(batch_of(2).x)), model.parameters(), {.create_graph = true}),
              "higher derivatives");
}

TEST_CASE("bad arguments are refused") {
  const nn::Module model = small_model();
  CHECK_ERROR(ValueError, DataParallel(model, std::vector<Device>()), "1 to 256 devices");
  CHECK_ERROR(DeviceError, DataParallel(model, {"cpu", "sim:99"}), "sim:99");
  CHECK_ERROR(ValueError, DataParallel(model, {"cpu"}, {.timeout = parallel::Seconds(NAN)}),
              "timeout");
  const DataParallel wide(model, {"cpu", "cpu"});
  const auto first = [](const Part& part) { return std::vector{part[0]}; };
  CHECK_ERROR(ShapeError, wide(zeros({})), "no axes");
  CHECK_ERROR(ValueError, wide(Tensor()), "undefined");
  CHECK_ERROR(ValueError, wide.apply({}, first), "no input with samples");
  CHECK_ERROR(ValueError, wide.apply({ones({2})}, nullptr), "empty function");
  CHECK_ERROR(ValueError, wide.apply({parallel::samples({ones({2})})}, first), "part.samples(0)");
  CHECK_ERROR(ValueError, wide.apply({parallel::own(ones({2}))}, first), "own()");
  CHECK_ERROR(ValueError, parallel::parallel_apply(parallel::replicate(model, {"cpu"}), {}),
              "0 shards for 1");
  CHECK_ERROR(ValueError, parallel::gather({}, "cpu"), "no tensors");
  CHECK_ERROR(ShapeError, parallel::reduce({ones({2}), ones({1})}, "cpu"), "[2] and [1]");
}
