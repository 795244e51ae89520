#pragma once

#include "spool/tensor.h"

namespace spool {

/// The matrix product of the last two axes; those before them broadcast. Either may be a vector.
Tensor matmul(TensorArg a, const Tensor& b);

/// x [..., in] times the transposed weight [out, in], plus the optional bias [out].
Tensor linear(TensorArg x, const Tensor& weight, const Tensor& bias = {});

}  // namespace spool
