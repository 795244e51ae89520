// Chooses the kernel for a matmul or a convolution.

#include <algorithm>

#include "cuda/gemm/routine.h"
#include "cuda/gpu_backend.h"
#include "cuda/platform.h"
#include "cuda/product.h"
#include "cuda/race.h"
#include "cuda/vendor.h"
#include "cuda/walk.h"

namespace spool::gpu::inline SPOOL_TARGET {
namespace {

/// Nothing for a matmul.
std::optional<Pass> pass_of(const Launch& launch) {
  if (launch.kernel == &kernels::matmul_kernel) return std::nullopt;
  if (launch.kernel == &kernels::conv_kernel) return Pass::Forward;
  return launch.kernel == &kernels::conv_input_grad_kernel ? Pass::InputGrad : Pass::WeightGrad;
}

bool is_depthwise(const Launch& convolution) {
  const std::int64_t groups = convolution.attributes<kernels::Convolution>().groups;
  return groups > 1 && convolution.inputs[0].shape[1] == groups;
}

Routine prepare_own(Launch launch, Contender contender) {
  launch.products.contender = contender;
  const std::optional<Pass> pass = pass_of(launch);
  if (pass && contender == Contender::Default) {
    if (auto routine = prepare_depthwise(launch, *pass)) return *routine;
  }
  return prepare_gemm(launch);
}

/// The epilogue stays ours, because the libraries' relu turns NaN into 0.
std::optional<Routine> prepare_vendor(const Launch& launch) {
  const auto ask = [device = launch.outputs[0].device.index()](const auto& description) {
    return description ? vendor::prepare(*description, device) : std::nullopt;
  };
  const std::optional<Pass> pass = pass_of(launch);
  const std::optional<Routine> library =
      pass ? ask(vendor::describe_correlation(launch, *pass)) : ask(vendor::describe_gemm(launch));
  if (!library) return std::nullopt;

  const Routine own = prepare_own(launch, Contender::Default);
  const Routine finished = append_epilogue(launch, *library);
  const auto run = [=](const Arguments& arguments) {
    const void* addresses[] = {arguments.inputs[0], arguments.inputs[1], arguments.outputs[0]};
    const auto aligned = [](const void* address) { return is_aligned(address, vendor::alignment); };
    if (!std::ranges::all_of(addresses, aligned)) return own.run(arguments);
    finished.run(arguments);
  };
  return Routine{run, std::max(own.workspace_bytes, library->workspace_bytes)};
}

Routine prepare_fastest(const Launch& launch) {
  std::vector<Entrant> entrants;
  for (const Contender own :
       {Contender::Default, Contender::Direct, Contender::Tiled, Contender::TensorCores,
        Contender::TapReuse, Contender::LowLatency, Contender::Warpgroup}) {
    if (own == Contender::Warpgroup && !can_run_warpgroup_kernel(launch)) continue;
    // On a large product the definition would take most of the race's time, and lose.
    if (own == Contender::Direct && multiplications(contraction_of(launch)) > 0x1p28) continue;
    entrants.push_back({own, prepare_own(launch, own)});
  }
  if (auto library = prepare_vendor(launch)) entrants.push_back({Contender::Vendor, *library});
  return prepare_race(std::move(entrants));
}

Contender contender_for(const Launch& launch) {
  const Operand& result = launch.outputs[0];
  const Contender asked = launch.products.contender;
  if (result.dtype == DType::Float64) return Contender::Default;
  if (asked != Contender::Default && asked != Contender::Fastest) return asked;
  // accepts_narrow_operands() saw the default, whatever another thread has tuned since.
  const auto is_float32 = [](const Operand& operand) { return operand.dtype == DType::Float32; };
  if (!is_float32(result) || !std::ranges::all_of(launch.inputs, is_float32)) {
    return Contender::Default;
  }
  // A race overwrites the whole extent of the result.
  const bool can_race = extent_in_bytes(result) == result.shape.numel() * sizeof(float);
  return tuned_contender(launch).value_or(can_race ? asked : Contender::Default);
}

Routine prepare_product(const Launch& launch) {
  // Row sums were fused in for Spool's kernels, whatever another thread has tuned since.
  const bool has_row_sums = launch.outputs.size() > 1;
  const Contender contender = contender_for(launch);
  if (contender == Contender::Fastest && !has_row_sums) return prepare_fastest(launch);
  const bool prefers_vendor = contender == Contender::Vendor ||
                              (contender == Contender::Default && is_large_product(launch));
  if (prefers_vendor && !has_row_sums) {
    if (auto library = prepare_vendor(launch)) return *library;
  }
  return prepare_own(launch, contender < Contender::Vendor ? contender : Contender::Default);
}

}  // namespace

bool can_sum_rows(const Launch& launch) {
  const Contender contender = contender_for(launch);
  if (contender == Contender::Direct || contender >= Contender::Vendor) return false;
  if (is_large_product(launch)) return false;
  return pass_of(launch) || !launch.inputs[kernels::Epilogue::bias].present();
}

bool is_large_product(const Launch& launch) {
  if (std::ranges::count(product_kernels, launch.kernel) == 0 ||
      launch.products.precision == Precision::Float32 ||
      launch.outputs[0].dtype == DType::Float64) {
    return false;
  }
  // Below these sizes, the separate epilogue and the break in the graph cost more than they save.
  constexpr std::int64_t min_side = 512;
  constexpr double min_multiplications = 0x1p32;
  const Contraction problem = contraction_of(launch);
  return multiplications(problem) >= min_multiplications &&
         std::min({count_of(problem.rows), count_of(problem.columns), count_of(problem.depth)}) >=
             min_side;
}

bool accepts_narrow_operands(const Launch& launch) {
  if (std::ranges::count(product_kernels, launch.kernel) == 0 ||
      launch.products.precision < Precision::BFloat16 ||
      launch.products.contender != Contender::Default) {
    return false;
  }
  const std::optional<Pass> pass = pass_of(launch);
  return contender_for(launch) == Contender::Default && uses_tensor_cores(launch) &&
         !(pass && is_depthwise(launch));
}

void install_products() {
  for (Kernel* kernel : product_kernels) kernel->implement(device_type, prepare_product);
}

}  // namespace spool::gpu::inline SPOOL_TARGET
