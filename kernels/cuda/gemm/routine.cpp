#include "cuda/gemm/routine.h"

#include <algorithm>

#include "cuda/gemm/call.h"
#include "cuda/gpu_backend.h"
#include "cuda/product.h"
#include "cuda/walk.h"
#include "spool/error.h"

namespace spool::gpu::inline SPOOL_TARGET {
namespace {

using kernels::Epilogue;

GemmSizes get_sizes(const Contraction& contraction) {
  return {count_of(contraction.batch), count_of(contraction.columns), count_of(contraction.rows),
          count_of(contraction.depth)};
}

/// The GEMM kernels read the addend and the gate at the result's offsets.
bool can_fuse_epilogue(const Contraction& contraction) {
  const Operand& result = contraction.arrays[Result];
  for (const Role role : {Addend, Gate}) {
    const Operand& array = contraction.arrays[role];
    for (int axis = 0; array.present() && axis < result.shape.rank(); ++axis) {
      if (result.shape[axis] > 1 && array.strides[axis] != result.strides[axis]) return false;
    }
  }
  return true;
}

bool fits_32_bits(const Contraction& contraction) {
  return contraction.arrays[Result].dtype != DType::Float64 &&
         make_gemm_problem<std::int32_t>(contraction).has_value();
}

/// Partial sums take at most the memory of the operands, at the precision's width, or 512 KiB.
std::int64_t get_max_split_count(const Launch& launch) {
  const std::int64_t result_count = launch.outputs[0].shape.numel();
  const std::int64_t operand_count =
      launch.inputs[0].shape.numel() + launch.inputs[1].shape.numel() + result_count;
  const int per_sum = launch.products.precision >= Precision::BFloat16 ? 2 : 1;
  return std::max<std::int64_t>(operand_count / per_sum, 1 << 17) / result_count;
}

std::vector<GemmMethod> list_methods(const Launch& launch, const Contraction& contraction) {
  using enum GemmMethod;
  if (!fits_32_bits(contraction)) return {Tiled};
  const GemmSizes sizes = get_sizes(contraction);
  // The latency kernel must split a long k, however much memory the partial sums then take.
  const std::int64_t split_count = divide_up(sizes.k, max_latency_k);
  const bool suits_latency =
      split_count == 1 || sizes.batch * sizes.n * (sizes.m + 1) < (1 << 24) / split_count;
  switch (launch.products.contender) {
    case Contender::Direct:
      if (!contraction.arrays[RowSums].present()) return {Direct};
      break;
    case Contender::Tiled:
      return {Tiled};
    case Contender::TensorCores:
    case Contender::TapReuse:
      return {Throughput};
    case Contender::LowLatency:
      if (suits_latency) return {Latency};
      break;
    case Contender::Warpgroup:
      if (can_run_warpgroup_kernel(launch)) return {Warpgroup};
      break;
    default:
      break;
  }
  const bool is_fma_faster = launch.products.precision == Precision::Float32 &&
                             !GpuBackend::of(launch).properties().fast_tf32;
  const GemmMethod large = is_fma_faster ? Tiled : Throughput;
  return suits_latency ? std::vector{Latency, large} : std::vector{large};
}

/// One kernel's launch, without its addresses.
template <class T, class Index>
struct GemmStep {
  GemmStep(const GemmProblem<Index>& problem, const GemmKernel<T, Index>& kernel, int warp_count,
           std::int64_t k_per_split)
      : function(kernel.function), call{problem} {
    const std::int64_t m_tiles = divide_up(problem.m.count, kernel.tile_m);
    const std::int64_t n_tiles = divide_up(problem.n.count, kernel.tile_n);
    // Blocks that run together then share all of the smaller factor, and a part of the larger.
    call.n_is_inner = problem.n.count < problem.m.count;
    call.inner_tiles = FastDivmod(call.n_is_inner ? n_tiles : m_tiles);
    call.outer_tiles = FastDivmod(call.n_is_inner ? m_tiles : n_tiles);
    call.batches = FastDivmod(problem.batch_count);
    call.k_per_split = static_cast<Index>(k_per_split);
    call.split_count = static_cast<int>(divide_up(problem.k.count, k_per_split));
    grid = {m_tiles * n_tiles * problem.batch_count * call.split_count, warp_count * warp_size,
            kernel.shared_bytes + warp_count * kernel.shared_bytes_per_warp};
  }

  decltype(GemmKernel<T, Index>::function) function;
  GemmCall<T, Index> call;
  Grid grid;
};

template <class T, class Index>
void bind_results(GemmCall<T, Index>& call, const Arguments& arguments, bool has_epilogue) {
  call.c = output<std::byte>(arguments, 0);
  if (arguments.launch->outputs.size() > 1) call.row_sums = output<T>(arguments, 1);
  if (!has_epilogue) return;
  call.bias = input<T>(arguments, Epilogue::bias);
  call.addend = input<std::byte>(arguments, Epilogue::addend);
  call.gate = input<std::byte>(arguments, Epilogue::gate);
}

/// `get_kernel(a_is_aligned, b_is_aligned)` gives kernels that differ only in their function.
template <class T, class Index, class GetKernel>
Routine make_routine(const Launch& launch, const Contraction& contraction, const GemmConfig& config,
                     GetKernel get_kernel) {
  const std::optional<GemmProblem<Index>> problem = make_gemm_problem<Index>(contraction);
  if (!problem) {
    throw ValueError("this convolution's padded sizes multiply to more than a GPU can index.",
                     {{"fix", "use less padding, dilation or stride"}});
  }
  const bool is_split = config.k_per_split < problem->k.count;
  GemmStep<T, Index> product(is_split ? make_partial_problem(*problem) : *problem,
                             get_kernel(false, false), config.warp_count, config.k_per_split);
  if (config.method == GemmMethod::Latency) {
    product.grid.shared_bytes += config.k_per_split * 2 * sizeof(Coordinate<Index>);
  }
  const int split_count = product.call.split_count;
  GemmStep<T, Index> sum(*problem, get_split_sum_kernel<T, Index>(launch.products.precision),
                         std::max(power_of_two_for(split_count / 2, 16), 2), problem->k.count);
  sum.call.split_count = split_count;

  const bool has_epilogue = launch.inputs.size() > Epilogue::gate && can_fuse_epilogue(contraction);
  GemmCall<T, Index>& last = is_split ? sum.call : product.call;
  const std::uint8_t narrow = get_narrow_operands(contraction);
  product.call.narrow = narrow & (NarrowA | NarrowB);
  last.narrow = narrow;
  last.relu = has_epilogue && contraction.relu;
  last.bias_along_m = contraction.bias_along_columns;
  std::size_t partial_count = 0;
  if (is_split) {
    product.call.split_stride = problem->batch_count * product.call.problem.c.batch_stride;
    partial_count = std::size_t{1} * split_count * product.call.split_stride;
  }

  const auto run = [=, inputs = contraction.factor_inputs](const Arguments& arguments) {
    GemmCall<T, Index> call = product.call;
    call.a = input<std::byte>(arguments, inputs[Right]);
    call.b = input<std::byte>(arguments, inputs[Left]);
    const auto function = get_kernel(is_aligned(arguments.inputs[inputs[Right]]),
                                     is_aligned(arguments.inputs[inputs[Left]]))
                              .function;
    if (!is_split) {
      bind_results(call, arguments, has_epilogue);
      return launch_programmatic(arguments, function, product.grid, call);
    }
    call.c = workspace<std::byte>(arguments, partial_count * sizeof(T));
    if (arguments.launch->outputs.size() > 1) {
      call.row_sums = workspace<T>(arguments, partial_count) + call.problem.m.count;
    }
    launch_programmatic(arguments, function, product.grid, call);

    call = sum.call;
    call.a = workspace<std::byte>(arguments, partial_count * sizeof(T));
    bind_results(call, arguments, has_epilogue);
    launch_programmatic(arguments, sum.function, sum.grid, call);
  };
  Routine routine{run, partial_count * sizeof(T)};
  if (!can_fuse_epilogue(contraction)) return append_epilogue(launch, std::move(routine));
  // One thread reads an element's addend and gate, and then writes it.
  for (const auto& [role, input] : {std::pair(Addend, Epilogue::addend), {Gate, Epilogue::gate}}) {
    if (contraction.arrays[role].present())
      routine.overwrites.push_back({0, static_cast<int>(input)});
  }
  return routine;
}

}  // namespace

Contraction arrange_contraction(const Launch& launch) {
  Contraction contraction = contraction_of(launch);
  if (launch.kernel == &kernels::matmul_kernel) {
    // Columns become m, along which tiles are long and stores are contiguous, unless they are few.
    const GemmSizes sizes = get_sizes(contraction);
    if (sizes.m < std::min<std::int64_t>(sizes.n, 96) && !contraction.arrays[RowSums].present()) {
      swap_factors(contraction);
    }
  } else if (launch.products.contender == Contender::TensorCores &&
             launch.kernel != &kernels::conv_weight_grad_kernel) {
    std::ranges::rotate(contraction.depth, contraction.depth.begin() + 1);  // Channels innermost.
  }
  return contraction;
}

bool can_run_warpgroup_kernel(const Launch& launch) {
  const auto function = get_warpgroup_kernel(Precision::Float32, 128, false, false).function;
  return runtime::load_function(launch.outputs[0].device.index(),
                                reinterpret_cast<void (*)()>(function))
             .max_thread_count >= 256;
}

bool uses_tensor_cores(const Launch& launch) {
  const Contraction contraction = arrange_contraction(launch);
  return std::ranges::all_of(list_methods(launch, contraction),
                             [](GemmMethod method) { return method >= GemmMethod::Latency; });
}

Routine prepare_gemm(const Launch& launch) {
  const Contraction contraction = arrange_contraction(launch);
  GemmSizes sizes = get_sizes(contraction);
  sizes.max_split_count = get_max_split_count(launch);
  return prepare_gemm(
      launch, choose_gemm_config(sizes, list_methods(launch, contraction),
                                 launch.products.precision, GpuBackend::of(launch).properties()));
}

Routine prepare_gemm(const Launch& launch, const GemmConfig& config) {
  const Contraction contraction = arrange_contraction(launch);
  const auto make_tiled = [&]<class T, class Index>(T, Index) {
    return make_routine<T, Index>(launch, contraction, config,
                                  [](bool, bool) { return get_tiled_kernel<T, Index>(); });
  };
  if (contraction.arrays[Result].dtype == DType::Float64) return make_tiled(0.0, std::int64_t{});
  if (!fits_32_bits(contraction)) return make_tiled(0.0F, std::int64_t{});

  const auto get_kernel = [config, precision = launch.products.precision,
                           vector_a = is_vectorizable(contraction, Right),
                           vector_b = is_vectorizable(contraction, Left)](bool a_is_aligned,
                                                                          bool b_is_aligned) {
    switch (config.method) {
      case GemmMethod::Direct:
        return get_direct_kernel();
      case GemmMethod::Tiled:
        return get_tiled_kernel<float, std::int32_t>();
      case GemmMethod::Latency:
        return get_latency_kernel(precision, config.tile_m, config.tile_n);
      default:
        return (config.method == GemmMethod::Warpgroup ? get_warpgroup_kernel
                                                       : get_throughput_kernel)(
            precision, config.tile_n, vector_a && a_is_aligned, vector_b && b_is_aligned);
    }
  };
  return make_routine<float, std::int32_t>(launch, contraction, config, get_kernel);
}

}  // namespace spool::gpu::inline SPOOL_TARGET
