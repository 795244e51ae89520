#pragma once

// GPU code is compiled twice: for CUDA, and with SPOOL_SIMULATED for the simulator. An inline
// namespace for each keeps the two apart in one program.

#include <cstddef>

#include "spool/device.h"

#ifdef SPOOL_SIMULATED
#include "spool/sim/pointer.h"
#define SPOOL_TARGET on_sim
#else
#define SPOOL_TARGET on_cuda
#endif

namespace spool::gpu::inline SPOOL_TARGET {

inline constexpr int warp_size = 32;

// Global<T> points into device memory and Shared<T> into a block's shared memory. On a GPU they
// are plain pointers; the simulator checks each access through them.
#ifdef SPOOL_SIMULATED

inline constexpr DeviceType device_type = DeviceType::Sim;

template <class T>
using Global = sim::Pointer<T, sim::Space::Global>;
template <class T>
using Shared = sim::Pointer<T, sim::Space::Shared>;

/// Declares that the next kernel launched may touch these bytes, and points to them.
template <class T>
Global<T> global(T* data, std::size_t bytes) {
  return Global<T>(sim::declare({data, bytes, !std::is_const_v<T>}));
}

#else

inline constexpr DeviceType device_type = DeviceType::Cuda;

template <class T>
using Global = T*;
template <class T>
using Shared = T*;

template <class T>
Global<T> global(T* data, std::size_t /*bytes*/) {
  return data;
}

#endif

}  // namespace spool::gpu::inline SPOOL_TARGET
