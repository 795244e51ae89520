#include "cuda/gemm/routine.h"
#include "gpu/gemm_configs.h"
#include "spool/gpu.h"
#include "spool/kernels/matmul.h"

namespace spool::test {
namespace {

Routine prepare_matmul(const Launch& configured) {
  const auto choice = configured.attributes<ConfiguredMatmul>();
  Launch matmul = configured;
  matmul.kernel = &kernels::matmul_kernel;
  matmul.set_attributes(kernels::Epilogue{choice.relu});
  auto method = static_cast<gpu::GemmMethod>(choice.method);
  if (method == gpu::GemmMethod::Warpgroup && !gpu::can_run_warpgroup_kernel(matmul)) {
    method = gpu::GemmMethod::Throughput;
  }
  return gpu::prepare_gemm(
      matmul, {method, static_cast<int>(choice.tile_m), static_cast<int>(choice.tile_n),
               static_cast<int>(choice.warp_count), choice.k_per_split});
}

const gpu::Implementation implementation(configured_matmul_kernel, prepare_matmul);

}  // namespace
}  // namespace spool::test
