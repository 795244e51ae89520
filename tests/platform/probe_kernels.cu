#include <spool/gpu.h>

#include "platform/probe_kernels.h"

namespace spool::test {
namespace {

__global__ void probe_shared_memory(gpu::Global<float> output, int dynamic_count) {
  constexpr int static_count = probe_static_bytes / sizeof(float);
  __shared__ volatile float static_values[static_count];
  const gpu::Shared<float> dynamic_values = gpu::shared_memory<float>();
  const int thread = static_cast<int>(threadIdx.x);
  static_values[static_count - 1 - thread] = probe_result - 1;
  dynamic_values[dynamic_count - 1 - thread] = 1;
  __syncthreads();
  if (thread == 1) output[0] = static_values[static_count - 1] + dynamic_values[dynamic_count - 1];
}

Routine prepare_shared_memory(const Launch& launch) {
  const auto dynamic_bytes = static_cast<std::size_t>(launch.attributes<std::int64_t>());
  return {[dynamic_bytes](const Arguments& arguments) {
    ++probe_launch_count;
    gpu::launch(arguments, probe_shared_memory, {1, gpu::warp_size, dynamic_bytes},
                gpu::output<float>(arguments, 0), dynamic_bytes / sizeof(float));
  }};
}

struct RawTarget {
  float* address;
};

__global__ void probe_raw_store(RawTarget target) { *target.address = probe_result; }

Routine prepare_raw_store(const Launch& launch) {
  const auto target = launch.attributes<RawTarget>();
  return {[target](const Arguments& arguments) {
    gpu::launch(arguments, probe_raw_store, {1, 1}, target);
  }};
}

const gpu::Implementation shared_memory_implementation(shared_memory_kernel, prepare_shared_memory);
const gpu::Implementation raw_store_implementation(raw_store_kernel, prepare_raw_store);

}  // namespace
}  // namespace spool::test
