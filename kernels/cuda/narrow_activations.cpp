// Mixed precision: temporaries that follow from a 16-bit product are stored in its type. Kernels
// still compute in float32, and the program sees only float32 tensors.

#include <algorithm>
#include <optional>

#include "cuda/map/kernels.h"
#include "cuda/norm/batch_norm_plan.h"
#include "cuda/pool_rows.h"
#include "cuda/product.h"
#include "cuda/rewrites.h"
#include "spool/kernels/batch_norm.h"

namespace spool::gpu::inline SPOOL_TARGET {
namespace {

using kernels::Formula;

template <class... Index>
constexpr unsigned make_mask(Index... index) {
  return ((1U << index) | ...);
}

/// What a launch allows. In each mask, bit i stands for its input or output i.
struct NarrowSupport {
  unsigned inputs = 0;         ///< May be stored in 16 bits.
  unsigned outputs = 0;        ///< Are stored in 16 bits, if all of `sources` are.
  unsigned sources = 0;        ///< Inputs.
  std::optional<DType> dtype;  ///< Set if the launch takes only one of the 16-bit types.
};

/// Whether the result's magnitude is about that of the inputs, or less. A plan does not know its
/// scalars, which may be mask values or tiny bounds, so only a gate may have one, as its slope.
bool preserves_range(const Launch& map) {
  using enum Formula;
  constexpr Formula formulas[] = {Add,  Sub,      Neg,       Abs,  Maximum, Minimum, Where,
                                  Relu, ReluGate, LeakyGate, Tanh, Sigmoid, Gelu,    GeluGate};
  const auto program = map.attributes<kernels::MapProgram>();
  if (program.step_count == 0) return true;
  const Formula last = program.steps[program.step_count - 1].formula;
  const bool is_gate = last == LeakyGate || last == GeluGate || last == ReluGate;
  return std::ranges::count(formulas, last) > 0 && (map.scalars.empty() || is_gate);
}

// The interpreter and the transpose are slower with 16-bit operands than with float32.
NarrowSupport get_map_support(const Launch& map) {
  const kernels::MapLayout layout = kernels::map_layout(map);
  if (map.inputs.empty() || !has_int32_offsets(map) || !is_strided_map(map, layout) ||
      is_transposition(map, layout)) {
    return {};
  }
  unsigned real_inputs = 0;
  for (std::size_t index = 0; index < map.inputs.size(); ++index) {
    if (is_floating(map.inputs[index].dtype)) real_inputs |= 1U << index;
  }
  return {real_inputs, preserves_range(map) ? 1U : 0U, real_inputs};
}

NarrowSupport get_support(const Launch& launch) {
  if (accepts_narrow_operands(launch)) {
    using kernels::Epilogue;
    // A sum with a float32 residual stays float32, or small updates to it would be lost.
    const bool has_addend =
        launch.inputs.size() > Epilogue::addend && launch.inputs[Epilogue::addend].present();
    return {make_mask(0, 1, Epilogue::addend, Epilogue::gate),
            launch.kernel == &kernels::conv_weight_grad_kernel ? 0U : 1U,
            has_addend ? make_mask(Epilogue::addend) : 0U,
            launch.products.precision == Precision::BFloat16 ? DType::BFloat16 : DType::Float16};
  }
  if (launch.kernel == &kernels::batch_norm_kernel) {
    using Operands = BatchNormForward;
    return {make_mask(Operands::X), make_mask(Operands::Y, Operands::Pooled),
            make_mask(Operands::X)};
  }
  if (launch.kernel == &kernels::batch_norm_grad_kernel) {
    using Operands = BatchNormBackward;
    return {make_mask(Operands::X, Operands::Dy), make_mask(Operands::Dx), make_mask(Operands::X)};
  }
  if (is_row_pool(launch)) return {1, 1, 1};
  if (launch.kernel == &sum_kernel) return {.inputs = 1};
  return launch.kernel == &kernels::map_kernel ? get_map_support(launch) : NarrowSupport();
}

/// What all users of one slot allow.
struct SlotSupport {
  void add_use(const Operand& operand, bool is_allowed, const NarrowSupport& support) {
    is_narrowable = is_narrowable && is_allowed && operand.dtype == DType::Float32 &&
                    (!support.dtype || allows(*support.dtype));
    if (support.dtype) required_dtype = support.dtype;
  }
  bool allows(DType dtype) const {
    return is_narrowable && required_dtype.value_or(dtype) == dtype;
  }

  bool is_narrowable = true;
  int write_count = 0;
  std::optional<DType> required_dtype;
  std::optional<DType> chosen_dtype;
};

std::vector<SlotSupport> collect_slot_support(const Graph& graph,
                                              std::span<const NarrowSupport> supports) {
  std::vector<SlotSupport> slots(graph.slots.size());
  for (std::size_t position = 0; position < supports.size(); ++position) {
    const Launch& launch = graph.launches[position];
    const NarrowSupport& support = supports[position];
    for (std::size_t index = 0; index < launch.inputs.size(); ++index) {
      const Operand& input = launch.inputs[index];
      if (input.present())
        slots[input.slot].add_use(input, (support.inputs >> index & 1) != 0, support);
    }
    for (std::size_t index = 0; index < launch.outputs.size(); ++index) {
      const Operand& output = launch.outputs[index];
      if (!output.present()) continue;
      SlotSupport& slot = slots[output.slot];
      const bool is_allowed = ++slot.write_count == 1 && graph.slots[output.slot].temporary() &&
                              (support.outputs >> index & 1) != 0;
      slot.add_use(output, is_allowed, support);
    }
  }
  return slots;
}

/// The type that the launch passes on to its outputs.
std::optional<DType> get_output_dtype(const Launch& launch, const NarrowSupport& support,
                                      std::span<const SlotSupport> slots) {
  std::optional<DType> dtype = support.dtype;
  for (std::size_t index = 0; index < launch.inputs.size(); ++index) {
    if ((support.sources >> index & 1) == 0) continue;
    const std::optional<DType> source = slots[launch.inputs[index].slot].chosen_dtype;
    if (!source || (dtype && dtype != source)) return std::nullopt;
    dtype = source;
  }
  return dtype;
}

}  // namespace

void narrow_activations(Graph& graph) {
  if (std::ranges::none_of(graph.launches, accepts_narrow_operands)) return;
  std::vector<NarrowSupport> supports;
  supports.reserve(graph.launches.size());
  for (const Launch& launch : graph.launches) supports.push_back(get_support(launch));
  std::vector<SlotSupport> slots = collect_slot_support(graph, supports);

  for (std::size_t position = 0; position < supports.size(); ++position) {
    Launch& launch = graph.launches[position];
    const std::optional<DType> dtype = get_output_dtype(launch, supports[position], slots);
    for (Operand& input : launch.inputs) {
      if (input.present()) input.dtype = slots[input.slot].chosen_dtype.value_or(input.dtype);
    }
    for (Operand& output : launch.outputs) {
      if (!dtype || !output.present() || !slots[output.slot].allows(*dtype)) continue;
      slots[output.slot].chosen_dtype = output.dtype = *dtype;
      graph.slots[output.slot].bytes /= 2;
    }
  }
}

}  // namespace spool::gpu::inline SPOOL_TARGET
