// Orders the compute stream after a stream that the user made.

#include "cuda/gpu_backend.h"
#include "cuda/platform.h"
#include "spool/outside.h"

#ifndef SPOOL_SIMULATED
#include "cuda/native/native.h"
#endif

namespace spool::gpu::inline SPOOL_TARGET {
namespace {

void wait_for(int index, void* handle) {
#ifdef SPOOL_SIMULATED
  if (handle == nullptr) return;  // The simulator has no default stream to put work on.
  auto& stream = *static_cast<runtime::Stream*>(handle);
#else
  runtime::Stream stream{index, static_cast<cudaStream_t>(handle)};
#endif
  auto& backend = static_cast<GpuBackend&>(backend_of(Device(device_type, index)));
  runtime::order(stream, index, backend.stream());
}

}  // namespace

void install_user_streams() { stream_waits[static_cast<std::size_t>(device_type)] = wait_for; }

}  // namespace spool::gpu::inline SPOOL_TARGET
