#pragma once

// The fully convolutional network of Wang, Yan and Oates (2017), for classifying time series.

#include <spool/spool.h>

namespace examples {

using namespace spool;

inline nn::Sequential make_fcn(std::int64_t channels, std::int64_t classes,
                               std::int64_t width = 128) {
  nn::Sequential model;
  const auto add_block = [&](std::int64_t in, std::int64_t out, std::int64_t kernel) {
    model.add(nn::Conv1d(in, out, kernel, {.padding = "same"}));
    model.add(nn::BatchNorm1d(out, {.eps = 1e-3, .momentum = 0.01}));  // Keras's defaults.
    model.add(nn::ReLU());
  };
  add_block(channels, width, 8);
  add_block(width, 2 * width, 5);
  add_block(2 * width, width, 3);
  model.add(nn::AdaptiveAvgPool1d(1));
  model.add(nn::Flatten());
  model.add(nn::Linear(width, classes));

  // The published runs used Keras, which starts layers like this.
  for (const auto& [name, parameter] : model.named_parameters()) {
    if (parameter.dim() > 1) nn::init::xavier_uniform_(parameter);
    if (name.ends_with("bias")) nn::init::constant_(parameter, 0);
  }
  return model;
}

}  // namespace examples
