#pragma once

// What the files that call NVIDIA's libraries share. The simulator builds none of them.

#include <cuda_runtime_api.h>

#include "spool/gpu/runtime.h"

namespace spool::gpu::inline SPOOL_TARGET::runtime {

struct Stream {
  int device = 0;
  cudaStream_t handle = nullptr;
};

/// Makes a device current for a scope, and leaves the program's own choice as it was.
/// Throws DeviceError after a sticky error and in a forked child.
class OnDevice {
 public:
  explicit OnDevice(int device);
  ~OnDevice();
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;

 private:
  int device_;
  int previous_ = 0;
};

}  // namespace spool::gpu::inline SPOOL_TARGET::runtime
