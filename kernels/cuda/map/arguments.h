#pragma once

// Host code that the interpreter and the compiled map kernels share.

#include "spool/gpu/launch.h"
#include "spool/kernels/convert.h"

namespace spool::gpu::inline SPOOL_TARGET {

/// A graph launch copies its kernels' parameters. The simulator's pointers are larger than CUDA's.
template <class Parameters>
inline constexpr bool has_small_parameters =
    device_type == DeviceType::Sim || sizeof(Parameters) <= 1024;

template <class T>
T convert_scalar(Scalar scalar) {
  return scalar.is_integer() ? scalar.to<T>() : kernels::convert<T>(scalar.to<double>());
}

/// The word that is nonzero after a fault, or null if the launch is not guarded.
inline Global<const int> get_fault_guard(const Arguments& arguments) {
  if (!arguments.launch->guarded) return {};
  return global<const int>(&arguments.fault->ticket, sizeof(int));
}

/// For a kernel in which a thread loads all inputs of an element before it stores the element.
inline void allow_in_place(Routine& routine, const Launch& map, int output) {
  for (int input = 0; input < std::ssize(map.inputs); ++input) {
    routine.overwrites.push_back({output, input});
  }
}

}  // namespace spool::gpu::inline SPOOL_TARGET
