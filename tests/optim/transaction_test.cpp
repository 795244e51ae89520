// A training step that fails or is skipped changes nothing.

#include "common/reference.h"
#include "support/failing_new.h"
#include "support/worker.h"

namespace spool::test {
namespace {

struct Trainer {
  explicit Trainer(Device target, const nn::BatchNormOptions& options = {})
      : device(target), model(make_model(target, options)), adam(model) {}

  static nn::Sequential make_model(Device device, const nn::BatchNormOptions& options) {
    manual_seed(3);
    const nn::Sequential layers(nn::Embedding(5, 4), nn::BatchNorm1d(4, options), nn::Linear(4, 3));
    layers.to(device);
    return layers;
  }

  Tensor compute_loss(std::int64_t last_index = 4, std::int64_t last_target = 2) const {
    return cross_entropy(model(tensor<std::int64_t>({0, 1, last_index}).to(device)),
                         tensor<std::int64_t>({0, 1, last_target}).to(device));
  }

  void train_step(std::int64_t last_index = 4, std::int64_t last_target = 2) {
    adam.zero_grad();
    compute_loss(last_index, last_target).backward();
    adam.step();
  }

  /// Parameters, buffers, moments and step counts.
  std::vector<double> read_state() const {
    std::vector<double> state;
    for (const NamedTensors& tensors : {model.state_dict(), adam.state_dict()}) {
      for (const auto& [name, value] : tensors) {
        for (const double element : value.to_vector<double>()) state.push_back(element);
      }
    }
    return state;
  }

  Device device;
  nn::Sequential model;
  optim::Adam adam;
};

std::vector<double> train_without_faults(Device device, int step_count) {
  Trainer trainer(device);
  for (int step = 0; step < step_count; ++step) trainer.train_step();
  return trainer.read_state();
}

TEST_ON_EACH_DEVICE("a step with a bad index or target changes nothing") {
  const bool was_eager = is_eager();
  for (const bool eager : {false, true}) {
    set_eager(eager);
    for (const bool affine : {true, false}) {
      Trainer trainer(device, {.affine = affine});
      for (int step = 0; step < 2; ++step) {
        const std::vector<double> before = trainer.read_state();
        CHECK_ERROR(ValueError, trainer.train_step(5), "index 5");
        CHECK(trainer.read_state() == before);
        CHECK_ERROR(ValueError, trainer.train_step(4, 3), "target 3");
        CHECK_ERROR(Error, trainer.adam.step(), "has no values");
        CHECK(trainer.read_state() == before);
        trainer.train_step();
        CHECK(trainer.read_state() != before);
      }
      CHECK(trainer.model.get_tensor("1.num_batches_tracked").item<int>() == 2);
    }
  }
  set_eager(was_eager);
}

TEST_ON_EACH_DEVICE("a refused step undoes all of its forward passes, checkpointed ones too") {
  Trainer trainer(device);
  trainer.train_step();
  const std::vector<double> before = trainer.read_state();
  trainer.adam.zero_grad();
  trainer.compute_loss().backward();
  const auto run_model = [&](const Tensor& indices) { return trainer.model(indices); };
  sum(checkpoint(run_model, tensor<std::int64_t>({2, 3}).to(device))).backward();
  trainer.compute_loss(4, 3).backward();
  CHECK_ERROR(ValueError, trainer.adam.step(), "target 3");
  CHECK(trainer.read_state() == before);
}

TEST_ON_EACH_DEVICE("a refused step keeps the buffers that it did not change") {
  Trainer trainer(device), other(device, {.affine = false});
  const Tensor running_mean = trainer.model.get_tensor("1.running_mean");
  SUBCASE("statistics from passes under NoGrad") {
    const NoGrad no_grad;
    for (int pass = 0; pass < 3; ++pass) trainer.compute_loss();
  }
  SUBCASE("values that were written after a pass") {
    trainer.compute_loss();
    running_mean.fill_(5);
  }
  const std::vector<float> expected = running_mean.to_vector<float>();
  other.compute_loss().backward();
  CHECK_ERROR(ValueError, trainer.train_step(4, 3), "target 3");
  CHECK(running_mean.to_vector<float>() == expected);
  other.adam.step();
  CHECK(other.model.get_tensor("1.num_batches_tracked").item<int>() == 1);
}

TEST_ON_EACH_DEVICE("a bad index does not spoil BatchNorm's buffers without a step") {
  const Trainer trainer(device);
  const NoGrad no_grad;
  CHECK_ERROR(ValueError, trainer.compute_loss(5).item<float>(), "index 5");
  CHECK(near(trainer.model.get_tensor("1.running_var"), {1, 1, 1, 1}));
  CHECK(trainer.model.get_tensor("1.num_batches_tracked").item<int>() == 0);
}

TEST_ON_EACH_DEVICE("a step that LossScaler skips leaves BatchNorm's buffers as they were") {
  const nn::Sequential model(nn::Linear(2, 2), nn::BatchNorm1d(2));
  model.to(device);
  optim::LossScaler scaler({.scale = 1});
  const auto run_step = [&](double magnitude) {
    const Autocast autocast(Precision::Float16);
    for (const Tensor& parameter : model.parameters()) parameter.reset_grad();
    scaler.scale(sum(square(model(randn({4, 2}).to(device) * magnitude)))).backward();
    return scaler.unscale(model.parameters());
  };
  CHECK(run_step(1));
  const std::vector<double> before = values_of(model);
  CHECK_FALSE(run_step(device.is_cpu() ? HUGE_VAL : 1e6));
  CHECK(values_of(model) == before);
  CHECK(model.get_tensor("1.num_batches_tracked").item<int>() == 1);
}

TEST_ON_EACH_DEVICE("a skipped step leaves no overflow in any BatchNorm that it ran") {
  const nn::Linear generator(2, 2);
  const nn::BatchNorm1d critic(2), teacher(2);
  for (const nn::Module& model : std::vector<nn::Module>{generator, critic, teacher})
    model.to(device);
  optim::LossScaler scaler;
  const Tensor x = generator(full({4, 2}, HUGE_VAL, {.device = device}));
  const auto run_without_grad = [&] {
    const NoGrad no_grad;
    critic(x);
    teacher(x);
  };
  run_without_grad();
  const Tensor loss = sum(critic(x));
  run_without_grad();
  scaler.scale(loss).backward();
  CHECK_FALSE(scaler.unscale(generator.parameters()));
  for (const nn::BatchNorm1d& norm : {critic, teacher}) {
    CHECK(near(norm.running_mean(), {0, 0}));
    CHECK(near(norm.running_var(), {1, 1}));
  }
}

TEST_ON_EACH_DEVICE("a refused step of the head alone undoes the BatchNorm below it") {
  const Trainer trainer(device);
  optim::SGD head_optimizer(trainer.model[2], {.lr = 1});
  const std::vector<double> before = trainer.read_state();
  trainer.compute_loss(4, 3).backward();
  CHECK_ERROR(ValueError, head_optimizer.step(), "target 3");
  CHECK(trainer.read_state() == before);
}

TEST_ON_EACH_DEVICE("zero_grad() undoes a step whose loss threw before step()") {
  Trainer trainer(device);
  const std::vector<double> before = trainer.read_state();
  const Tensor loss = trainer.compute_loss(4, 3);
  loss.backward();
  CHECK_ERROR(ValueError, loss.item<float>(), "target 3");
  trainer.adam.zero_grad();
  CHECK(trainer.read_state() == before);
}

TEST_ON_EACH_DEVICE("unscale refuses a gradient that it has unscaled in an earlier step") {
  const Tensor weight = ones({1}, {.device = device, .requires_grad = true});
  optim::LossScaler scaler;
  scaler.scale(sum(weight)).backward();
  CHECK(scaler.unscale({weight}));
  weight.grad().zero_();
  scaler.scale(sum(3 * weight)).backward();
  CHECK(scaler.unscale({weight}));
  CHECK(near(weight.grad(), {3}));
  scaler.scale(sum(weight)).backward();
  CHECK_ERROR(ValueError, scaler.unscale({weight}), "already been unscaled");
}

TEST_ON_EACH_DEVICE("an unrelated bad index does not skip an EMA update") {
  const nn::Linear model(1, 1, {.bias = false});
  model.to(device);
  nn::init::constant_(model.weight(), 0);
  optim::EMA ema(model, 0.75);
  nn::init::constant_(model.weight(), 4);
  embedding(tensor<std::int64_t>({9}).to(device), ones({2, 2}, {.device = device}));
  ema.update();
  CHECK_ERROR(ValueError, synchronize(), "index 9");
  ema.swap();
  CHECK(near(model.weight(), {1}));
}

TEST_ON_EACH_DEVICE("one lost gradient stops the updates that were queued before it") {
  const Tensor first = zeros({2}, {.device = device, .requires_grad = true});
  const Tensor second = zeros({2, 1}, {.device = device, .requires_grad = true});
  optim::SGD sgd({first, second}, {.lr = 1});
  (sum(first) + sum(embedding(tensor<std::int64_t>({2}).to(device), second))).backward();
  CHECK_ERROR(ValueError, synchronize(), "index 2");
  CHECK_ERROR(Error, sgd.step(), "has no values");
  CHECK(near(first, {0, 0}));
}

TEST_ON_EACH_DEVICE("a step that runs out of device memory at any point changes nothing") {
  const std::vector<double> expected = train_without_faults(device, 2);
  Trainer trainer(device);
  int failure_count = 0;
  for (int step = 0; step < 2; ++step) {
    const std::vector<double> before = trainer.read_state();
    for (std::size_t spare_bytes = 0;; spare_bytes += 256, ++failure_count) {
      trainer.adam.zero_grad();
      trainer.compute_loss().backward();
      empty_cache(device);
      set_memory_limit(device, memory_stats(device).reserved + spare_bytes);
      const bool has_failed =
          static_cast<bool>(throws<OutOfMemoryError>([&] { trainer.adam.step(); }));
      set_memory_limit(device, 0);
      if (!has_failed) break;
      REQUIRE(trainer.read_state() == before);
    }
  }
  CHECK(failure_count > 2);
  CHECK(near(tensor(trainer.read_state()), expected));
}

TEST_CASE("a step in which operator new fails at any point is whole or changes nothing") {
  const std::vector<double> expected = train_without_faults({}, 2);
  for (std::int64_t first = 0;; ++first) {
    CAPTURE(first);
    Trainer trainer({});
    trainer.train_step();
    const std::vector<double> before = trainer.read_state();
    trainer.adam.zero_grad();
    trainer.compute_loss().backward();
    empty_cache();
    bool has_failed = false;
    try {
      const FailingNew failing_new(first, 1);
      trainer.adam.step();
    } catch (const std::exception&) {
      has_failed = true;
    }
    REQUIRE(near(tensor(trainer.read_state()), has_failed ? before : expected));
    if (FailingNew::has_thrown()) continue;
    CHECK(first > 50);
    break;
  }
}

TEST_SUITE("threads") {
  TEST_ON_EACH_DEVICE("a step is refused if a worker's bad index spoiled one of its batches") {
    const Tensor weight = zeros({1}, {.device = device, .requires_grad = true});
    optim::SGD sgd({weight}, {.lr = 1});
    Worker loader;
    for (const std::int64_t index : {0, 7}) {
      Tensor x;
      loader.run([&] {
        x = index_select(ones({2}, {.device = device}), 0, tensor(std::vector{index}).to(device));
      });
      sum(x * weight).backward();
    }
    CHECK_ERROR(ValueError, sgd.step(), "index 7");
    CHECK(near(weight, {0}));
  }

  TEST_ON_EACH_DEVICE("another thread's bad target does not stop a step") {
    Trainer trainer(device);
    trainer.read_state();
    Worker evaluator;
    Tensor loss;
    evaluator.run([&] {
      const NoGrad no_grad;
      loss = cross_entropy(trainer.model[2](ones({1, 4}, {.device = device})),
                           tensor<std::int64_t>({3}).to(device));
    });
    trainer.train_step();
    CHECK(near(tensor(trainer.read_state()), train_without_faults(device, 1)));
    CHECK_ERROR(ValueError, evaluator.run([&] { loss.item<float>(); }), "target 3");
  }
}

}  // namespace
}  // namespace spool::test
