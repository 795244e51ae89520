#include <algorithm>
#include <optional>

#include "spool/kernels/conv.h"
#include "spool/kernels/map.h"
#include "spool/kernels/matmul.h"
#include "spool/kernels/rewrites.h"
#include "src/hoist.h"

namespace spool::kernels {
namespace {

bool is_row_major(const Operand& operand) {
  return operand.strides == contiguous_strides(operand.shape);
}

/// The map sees the product's `sums` as `seen`, perhaps reshaped. This is one of the map's
/// operands as the product would see it.
std::optional<Operand> beside(const Operand& sums, const Operand& seen, Operand operand) {
  if (operand.shape != seen.shape || operand.dtype != sums.dtype) return std::nullopt;
  if (seen == sums) return operand;
  if (seen.offset != sums.offset || seen.shape.numel() != sums.shape.numel() ||
      !is_row_major(sums) || !is_row_major(seen) || !is_row_major(operand)) {
    return std::nullopt;
  }
  operand.shape = sums.shape;
  operand.strides = sums.strides;
  return operand;
}

bool has_relu(const Launch& product) {
  if (product.kernel == &matmul_kernel) return product.attributes<Epilogue>().relu != 0;
  return product.attributes<Convolution>().epilogue.relu != 0;
}

void add_relu(Launch& product) {
  if (product.kernel == &matmul_kernel) return product.set_attributes(Epilogue{.relu = 1});
  auto how = product.attributes<Convolution>();
  how.epilogue.relu = 1;
  product.set_attributes(how);
}

bool absorb_epilogue(Launch& host, const Launch& guest, const IsDead& is_dead) {
  const bool is_product = host.kernel == &matmul_kernel || host.kernel == &conv_kernel ||
                          host.kernel == &conv_input_grad_kernel;
  if (!is_product || guest.kernel != &map_kernel || guest.guarded || guest.outputs.size() != 1 ||
      !guest.scalars.empty() || host.inputs[Epilogue::gate].present()) {
    return false;
  }
  const auto program = guest.attributes<MapProgram>();
  const Operand& sums = host.outputs[0];
  if (program.step_count != 1 || program.results[0] != MapProgram::first_step ||
      program.compute != sums.dtype) {
    return false;
  }
  const auto& [formula, arguments] = program.steps[0];
  if (std::ssize(guest.inputs) != arity_of(formula)) return false;
  const bool commutes = formula == Formula::Add && guest.inputs[arguments[1]].slot == sums.slot;
  const Operand& seen = guest.inputs[arguments[commutes ? 1 : 0]];
  if (seen.slot != sums.slot || seen.dtype != sums.dtype) return false;

  // A product may use its output for partial sums, so that must be none of its inputs.
  const std::optional<Operand> output = beside(sums, seen, guest.outputs[0]);
  const auto is_output = [&](const Operand& input) { return input.slot == output->slot; };
  if (!output || std::ranges::any_of(host.inputs, is_output) ||
      (*output != sums && !is_dead(sums.slot))) {
    return false;
  }

  const bool can_add = !has_relu(host) && !host.inputs[Epilogue::addend].present();
  if (formula == Formula::Relu) {
    add_relu(host);
  } else if (formula == Formula::ReluGate || (formula == Formula::Add && can_add)) {
    const auto other = beside(sums, seen, guest.inputs[arguments[commutes ? 0 : 1]]);
    if (!other || other->slot == sums.slot || is_output(*other)) return false;
    host.inputs[formula == Formula::Add ? Epilogue::addend : Epilogue::gate] = *other;
  } else {
    return false;
  }
  host.outputs[0] = *output;
  return true;
}

}  // namespace

void fuse_epilogues(Graph& graph) { hoist(graph, absorb_epilogue); }

}  // namespace spool::kernels
