#pragma once

#include "spool/spool.h"

namespace spool::test {

/// The MNIST-1D CNN, trained on seeded waves whose frequency is their class.
class Mnist1dTraining {
 public:
  explicit Mnist1dTraining(Device device) : device_(device), model_(make_model(device)) {}

  Tensor step(std::int64_t batch) {
    const Tensor y = randint(0, 10, {batch});
    const Tensor x = randn({batch, 1, 40}) + sin((y + 1).reshape({batch, 1, 1}) * arange(40) * 0.2);
    adam_.zero_grad();
    const Tensor loss = cross_entropy(model_(x.to(device_)), y.to(device_));
    loss.backward();
    adam_.step();
    return loss.detach();
  }

  const nn::Module& model() const { return model_; }

 private:
  static nn::Sequential make_model(Device device) {
    manual_seed(42);
    nn::Sequential model(nn::Conv1d(1, 25, 5, {.stride = 2, .padding = 1}), nn::ReLU(),
                         nn::Conv1d(25, 25, 3, {.stride = 2, .padding = 1}), nn::ReLU(),
                         nn::Conv1d(25, 25, 3, {.stride = 2, .padding = 1}), nn::ReLU(),
                         nn::Flatten(), nn::Linear(125, 10));
    model.to(device);
    return model;
  }

  Device device_;
  nn::Sequential model_;
  optim::Adam adam_{model_, {.lr = 1e-2}};
};

}  // namespace spool::test
