#pragma once

#include <string>
#include <vector>

#include "spool/device.h"

namespace spool {

/// The GPUs that best_device() and World::device() choose from.
struct GpuAvailability {
  std::vector<Device> supported_devices;  ///< Those of compute capability 8.0 or newer.
  std::vector<std::string> diagnostics;   ///< Why each other GPU is excluded, or why there is none.
};

/// Queries the driver without opening a device.
GpuAvailability get_gpu_availability();

}  // namespace spool
