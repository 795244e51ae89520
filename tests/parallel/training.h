#pragma once

// Small models, and comparisons with the same training on one CPU.

#include "common/reference.h"

namespace spool::test {

inline std::vector<Device> devices_of(DeviceType type, int count) {
  std::vector<Device> devices;
  devices.reserve(count);
  for (int index = 0; index < count; ++index) {
    devices.emplace_back(type, type == DeviceType::Cpu ? 0 : index % device_count(type));
  }
  return devices;
}

/// Takes [N, 2, 6]. No bias comes before a norm, where its gradient would be only rounding noise.
inline nn::Sequential small_model(Device device = {}) {
  manual_seed(7);
  const nn::Sequential model(nn::Conv1d(2, 3, 3, {.bias = false}), nn::BatchNorm1d(3), nn::Tanh(),
                             nn::Dropout(0.25), nn::Flatten(), nn::Linear(12, 3));
  model.to(device);
  return model;
}

/// The same for equal arguments. It leaves the thread's random numbers alone.
inline io::Batch batch_of(std::int64_t size, int step = 0) {
  const RandomStream state = generator().peek();
  manual_seed(1000 + step);
  io::Batch batch{randn({size, 2, 6}), randint(0, 3, {size})};
  set_random_state(state);
  return batch;
}

inline Tensor all_values(const nn::Module& model) { return tensor(values_of(model)); }

inline void check_same_gradients(const nn::Module& model, const nn::Module& expected) {
  for (const auto& item : expected.named_parameters()) {
    CAPTURE(item.first);
    const Tensor gradient = model.get_tensor(item.first).grad();
    REQUIRE(gradient.defined() == item.second.grad().defined());
    if (gradient.defined()) CHECK(matches(gradient, item.second.grad(), 1e-4));
  }
}

inline parallel::Objective classify(const nn::Module& model) {
  return [model](const parallel::Part& part) { return cross_entropy(model(part[0]), part[1]); };
}

/// A checkpoint repeats BatchNorm's sums during backward.
inline void check_checkpointed(const parallel::DataParallel& wide) {
  const nn::Module alone = small_model();
  const io::Batch batch = batch_of(7);
  const RandomStream state = generator().peek();
  cross_entropy(alone(batch.x), batch.y).backward();
  set_random_state(state);
  const nn::Module& model = wide.module();
  wide.backward({batch.x, batch.y}, [&](const parallel::Part& part) {
    return cross_entropy(checkpoint([model](const Tensor& x) { return model(x); }, part[0]),
                         part[1]);
  });
  check_same_gradients(model, alone);
  CHECK(matches(all_values(model), all_values(alone)));
}

/// Each loss, then every value of the model, after training on batches of 1 to 11 samples.
using Step = std::function<Tensor(optim::Optimizer&, const io::Batch&)>;
inline Tensor train(const nn::Module& model, int steps, const Step& step) {
  optim::Adam adam(model, {.lr = 0.01});
  std::vector<double> record;
  record.reserve(steps);
  for (int index = 0; index < steps; ++index) {
    record.push_back(step(adam, batch_of(1 + index * 7 % 11, index)).item<double>());
  }
  for (const double value : values_of(model)) record.push_back(value);
  record.push_back(rand({}).item<double>());
  return tensor(record);
}

template <class Model>
Step ordinary_step(const Model& model) {
  return [model](optim::Optimizer& optimizer, const io::Batch& batch) {
    optimizer.zero_grad();
    const Tensor output = model(batch.x);
    Tensor loss = cross_entropy(output, batch.y.to(output.device()));
    loss.backward();
    optimizer.step();
    return loss;
  };
}

inline Step replicated_step(const parallel::DataParallel& wide) {
  return [wide](optim::Optimizer& optimizer, const io::Batch& batch) {
    return wide.step(optimizer, {batch.x, batch.y}, classify(wide.module()));
  };
}

inline Tensor train_on_one_cpu(int steps) {
  const nn::Module model = small_model();
  return train(model, steps, ordinary_step(model));
}

}  // namespace spool::test
