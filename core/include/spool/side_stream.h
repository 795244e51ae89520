#pragma once

#include <array>

#include "spool/device.h"

namespace spool {

/// A GPU's second stream, on which a library can communicate while kernels go on.
class SideStream {
 public:
  /// The cudaStream_t. It also makes the device current for this thread.
  virtual void* enter() = 0;

  /// Makes it wait for all that the device has been given so far.
  virtual void follow_compute() = 0;

  /// Whether all of its work is done. It does not wait.
  virtual bool idle() = 0;

 protected:
  ~SideStream() = default;
};

/// For each type of device that has side streams: gives that of one device.
inline constinit std::array<SideStream& (*)(int index), device_type_count> side_streams = {};

}  // namespace spool
