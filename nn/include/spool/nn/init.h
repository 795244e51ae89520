#pragma once

// Initialisers. Each overwrites its tensor off the tape, and returns it.

#include "spool/tensor.h"

namespace spool::nn::init {

Tensor constant_(TensorArg tensor, double value);
Tensor uniform_(TensorArg tensor, double low = 0, double high = 1);
Tensor normal_(TensorArg tensor, double mean = 0, double std = 1);

/// These take a weight [out, in, ...].
Tensor xavier_uniform_(TensorArg weight, double gain = 1);
Tensor xavier_normal_(TensorArg weight, double gain = 1);

enum class Fan : std::uint8_t { In, Out };

struct KaimingOptions {
  double negative_slope = 0;  ///< Of the rectifier that follows the layer.
  Fan mode = Fan::In;
};
Tensor kaiming_uniform_(TensorArg weight, KaimingOptions options = {});
Tensor kaiming_normal_(TensorArg weight, KaimingOptions options = {});

}  // namespace spool::nn::init
