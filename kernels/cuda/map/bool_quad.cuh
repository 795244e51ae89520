#pragma once

// The functions of quad.cuh, for a kernel whose operands may also be bool if it is `mixed`.

#include "cuda/quad.cuh"

namespace spool::gpu::inline SPOOL_TARGET {

template <bool mixed>
__device__ __forceinline__ Quad load_any_quad(const QuadInput& operand, int offset,
                                              int lane_count) {
  if (!mixed || operand.format.dtype != DType::Bool)
    return load_quad<mixed>(operand, offset, lane_count);
  const Global<const std::uint8_t> first = cast<const std::uint8_t>(operand.data) + offset;
  Quad bits = {};
  if (is_vector_access(operand.format, lane_count)) {
    bits.values[0] = kernels::bits_as<float>(cast<const std::uint32_t>(first)[0]);
    return bits;
  }
#pragma unroll
  for (int lane = 0; lane < quad_lanes; ++lane) {
    if (lane >= lane_count) continue;
    bits.values[lane] =
        kernels::bits_as<float>(std::uint32_t{first[lane * operand.format.lane_stride]});
  }
  return bits;
}

template <bool mixed>
__device__ __forceinline__ Quad decode_any_quad(const QuadInput& operand, const Quad& bits,
                                                int lane_count) {
  if (!mixed || operand.format.dtype != DType::Bool)
    return decode_quad<mixed>(operand, bits, lane_count);
  const bool is_packed = is_vector_access(operand.format, lane_count);
  Quad quad;
#pragma unroll
  for (int lane = 0; lane < quad_lanes; ++lane) {
    const std::uint32_t byte =
        is_packed ? kernels::bits_as<std::uint32_t>(bits.values[0]) & (0xffU << (8 * lane))
                  : kernels::bits_as<std::uint32_t>(bits.values[lane]);
    quad.values[lane] = byte != 0 ? 1.0F : 0.0F;
  }
  return quad;
}

template <bool mixed>
__device__ __forceinline__ void store_any_quad(const QuadOutput& operand, int offset,
                                               int lane_count, const Quad& quad) {
  if (!mixed || operand.format.dtype != DType::Bool)
    return store_quad<mixed>(operand, offset, lane_count, quad);
  std::uint32_t word = 0;
#pragma unroll
  for (int lane = 0; lane < quad_lanes; ++lane)
    word |= quad.values[lane] != 0 ? 1U << (8 * lane) : 0;
  const Global<std::uint8_t> first = cast<std::uint8_t>(operand.data) + offset;
  if (is_vector_access(operand.format, lane_count)) {
    cast<std::uint32_t>(first)[0] = word;
    return;
  }
#pragma unroll
  for (int lane = 0; lane < quad_lanes; ++lane) {
    if (lane < lane_count)
      first[lane * operand.format.lane_stride] = static_cast<std::uint8_t>(word >> (8 * lane));
  }
}

}  // namespace spool::gpu::inline SPOOL_TARGET
