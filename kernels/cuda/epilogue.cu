// The epilogue as a kernel of its own: after a vendor library, or for an addend or a gate whose
// strides are not the result's.

#include "cuda/epilogue.cuh"

#include "cuda/gemm/elements.cuh"
#include "cuda/product.h"
#include "cuda/walk.h"

namespace spool::gpu::inline SPOOL_TARGET {
namespace {

using kernels::Epilogue;

constexpr Role roles[] = {Result, Bias, Addend, Gate};
constexpr int unroll = 4;

template <class T, Precision precision>
__global__ void apply_epilogue(SPOOL_CONSTANT(Walk<4>) elements, Global<std::byte> result,
                               Global<const T> bias, Global<const std::byte> addend,
                               Global<const std::byte> gate, bool relu, std::uint8_t narrow) {
  const ElementReader<T, precision> read_sum(result, (narrow & NarrowC) != 0);
  const ElementReader<T, precision> read_addend(addend, (narrow & NarrowAddend) != 0);
  const ElementReader<T, precision> read_gate(gate, (narrow & NarrowGate) != 0);
  wait_for_predecessors();
  for (std::int64_t first = first_item(); first < elements.count; first += unroll * item_step()) {
    std::int64_t result_offsets[unroll];
    T sums[unroll], biases[unroll], addends[unroll], gates[unroll];
#pragma unroll
    for (int index = 0; index < unroll; ++index) {
      if (first + index * item_step() >= elements.count) break;
      const Walk<4>::Offsets offsets = elements.at(first + index * item_step());
      result_offsets[index] = offsets[0];
      sums[index] = read_sum.load(offsets[0]);
      biases[index] = bias ? bias[offsets[1]] : T(0);
      addends[index] = addend ? read_addend.load(offsets[2]) : T(0);
      gates[index] = gate ? read_gate.load(offsets[3]) : T(1);
    }
#pragma unroll
    for (int index = 0; index < unroll; ++index) {
      if (first + index * item_step() >= elements.count) break;
      const T sum =
          read_sum.decode(sums[index]) + biases[index] + read_addend.decode(addends[index]);
      store_element<precision>(result, (narrow & NarrowC) != 0, result_offsets[index],
                               apply_activation(sum, relu, read_gate.decode(gates[index])));
    }
  }
}

template <class T, Precision precision>
Routine append_kernel(Routine product, const Contraction& problem) {
  Walk<4> elements;
  const Shape& shape = problem.arrays[Result].shape;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    Walk<4>::Offsets strides;
    for (int track = 0; track < 4; ++track) {
      strides[track] = stride_of(problem.arrays[roles[track]], axis);
    }
    elements.add_outer(shape[axis], strides);
  }
  product.run = [run_product = product.run, elements, relu = problem.relu,
                 narrow = get_narrow_operands(problem)](const Arguments& arguments) {
    run_product(arguments);
    launch_programmatic(arguments, apply_epilogue<T, precision>,
                        grid_for(divide_up(elements.count, unroll)), elements,
                        output<std::byte>(arguments, 0), input<T>(arguments, Epilogue::bias),
                        input<std::byte>(arguments, Epilogue::addend),
                        input<std::byte>(arguments, Epilogue::gate), relu, narrow);
  };
  return product;
}

}  // namespace

Routine append_epilogue(const Launch& call, Routine product) {
  using enum Precision;
  const Contraction problem = contraction_of(call);
  const auto has = [&](Role role) { return problem.arrays[role].present(); };
  if (!problem.relu && !has(Bias) && !has(Addend) && !has(Gate)) return product;
  if (call.outputs[0].dtype == DType::Float64) {
    return append_kernel<double, Float32>(std::move(product), problem);
  }
  // Either 16-bit form also takes float32 operands.
  return call.products.precision == Float16
             ? append_kernel<float, Float16>(std::move(product), problem)
             : append_kernel<float, BFloat16>(std::move(product), problem);
}

}  // namespace spool::gpu::inline SPOOL_TARGET
