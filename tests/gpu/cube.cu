// A user's kernel, as docs/gpu.md shows it. It is compiled for both "cuda:N" and "sim:N".

#include <spool/gpu.h>

extern spool::Kernel cube_kernel;

namespace {

using namespace spool;

__global__ void cube(gpu::Global<const float> x, gpu::Global<float> y, std::int64_t count) {
  for (std::int64_t i = gpu::first_item(); i < count; i += gpu::item_step()) {
    y[i] = x[i] * x[i] * x[i];
  }
}

Routine prepare(const Launch& launch) {
  const std::int64_t count = launch.outputs[0].shape.numel();
  return {[count](const Arguments& arguments) {
    gpu::launch(arguments, cube, gpu::grid_for(count), gpu::input<float>(arguments, 0),
                gpu::output<float>(arguments, 0), count);
  }};
}

const gpu::Implementation implementation(cube_kernel, prepare);

}  // namespace
