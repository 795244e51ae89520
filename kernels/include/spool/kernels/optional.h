#pragma once

#include "spool/launch.h"

namespace spool::kernels {

/// For a kernel that only some back ends have, in place of several launches on the others.
inline bool runs_on(const Kernel& kernel, Device device) {
  return kernel.implementations[static_cast<std::size_t>(device.type())] != nullptr;
}

}  // namespace spool::kernels
