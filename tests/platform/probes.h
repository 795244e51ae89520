#pragma once

#include "platform/probe_kernels.h"
#include "spool/queue.h"
#include "spool/tensor.h"

namespace spool::test {

/// Queues one of the probe kernels, and returns its output.
inline Tensor submit_probe(const Kernel& kernel, Device device, std::int64_t attribute) {
  const Array output = Array::empty({1}, DType::Float32, device);
  submit(kernel, {}, {&output}, attribute);
  return Tensor(output);
}

}  // namespace spool::test
