#include "cuda/quad_layout.h"

#include <algorithm>

#include "cuda/walk.h"
#include "spool/array.h"

namespace spool::gpu::inline SPOOL_TARGET {
namespace {

bool has_aligned_rows(const Shape& strides) {
  return strides.back() == 1 &&
         std::all_of(strides.begin(), strides.end() - 1,
                     [](std::int64_t stride) { return stride % quad_lanes == 0; });
}

template <class Predicate>
bool holds_for_all_operands(const Launch& launch, Predicate predicate) {
  const auto holds = [&](const Operand& operand) {
    return !operand.present() || predicate(operand);
  };
  return std::ranges::all_of(launch.inputs, holds) && std::ranges::all_of(launch.outputs, holds);
}

void check_alignment(QuadFormat& format, const void* address) {
  format.is_vector = format.is_vector && is_aligned(address, quad_lanes * size_of(format.dtype));
}

}  // namespace

QuadAxis QuadAxis::make_consecutive(std::int64_t length, int width) {
  const auto count = static_cast<int>(length);
  return {FastDivmod(divide_up(length, width)), width, 1, count / width, width, count % width};
}

QuadAxis QuadAxis::make_interleaved(std::int64_t length) {
  const auto count = static_cast<int>(length);
  const auto quads = static_cast<int>(divide_up(length, quad_lanes));
  return {FastDivmod(quads), 1, quads, count % quads, count / quads + 1, count / quads};
}

QuadAxis QuadAxis::choose(std::int64_t length, std::span<const Shape> strides) {
  const bool allows_vectors = std::ranges::all_of(strides, [](const Shape& operand) {
    return operand.back() == 0 || has_aligned_rows(operand);
  });
  return allows_vectors ? make_consecutive(length) : make_interleaved(length);
}

QuadFormat::QuadFormat(const QuadAxis& axis, DType element_dtype, const Shape& strides)
    : lane_stride(static_cast<int>(axis.lane_step * strides.back())),
      dtype(element_dtype),
      is_vector(axis.quad_step == quad_lanes && has_aligned_rows(strides)) {}

void bind_input(QuadInput& operand, const Arguments& arguments, std::size_t index) {
  operand.data = input<std::byte>(arguments, index);
  check_alignment(operand.format, arguments.inputs[index]);
}

void bind_output(QuadOutput& operand, const Arguments& arguments, std::size_t index) {
  operand.data = output<std::byte>(arguments, index);
  check_alignment(operand.format, arguments.outputs[index]);
}

bool has_int32_offsets(const Launch& launch) {
  return holds_for_all_operands(launch, [](const Operand& operand) {
    return std::max(operand.shape.numel(), extent_of(operand.shape, operand.strides)) <=
           max_int32_count;
  });
}

bool has_only_dtypes(const Launch& launch, std::initializer_list<DType> dtypes) {
  return holds_for_all_operands(launch, [&](const Operand& operand) {
    return std::ranges::count(dtypes, operand.dtype) > 0;
  });
}

bool has_16_bit_operand(const Launch& launch) {
  return !holds_for_all_operands(
      launch, [](const Operand& operand) { return size_of(operand.dtype) != 2; });
}

bool is_contiguous(const Operand& operand) {
  const Shape expected = contiguous_strides(operand.shape);
  for (int axis = 0; axis < operand.shape.rank(); ++axis) {
    if (operand.shape[axis] > 1 && operand.strides[axis] != expected[axis]) return false;
  }
  return true;
}

}  // namespace spool::gpu::inline SPOOL_TARGET
