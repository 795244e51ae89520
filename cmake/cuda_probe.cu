// CMake compiles this file to check that nvcc accepts the host compiler and Spool's GPU headers.
// tests/package compiles it too, as a user's kernel.

#include <spool/gpu.h>

using namespace spool;

namespace {  // spool_gpu_sources() compiles the file twice.

__global__ void fill_ones(gpu::Global<float> output) { output[gpu::first_item()] = 1; }

void run_fill_ones(const Arguments& arguments) {
  gpu::launch(arguments, fill_ones, gpu::grid_for(1, 1), gpu::output<float>(arguments, 0));
}

constinit Kernel fill_ones_kernel{.name = "fill_ones"};
const gpu::Implementation implementation(fill_ones_kernel,
                                         [](const Launch&) { return Routine{run_fill_ones}; });

}  // namespace
