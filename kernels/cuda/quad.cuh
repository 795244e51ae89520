#pragma once

// Loads and stores of quads. With `mixed`, an operand may have a 16-bit dtype; without it, the
// kernel has no code for one.

#include "cuda/quad_layout.h"
#include "spool/gpu/ptx.h"
#include "spool/kernels/convert.h"

namespace spool::gpu::inline SPOOL_TARGET {

using Quad = Pack<float>;

/// Four 16-bit elements.
struct alignas(8) NarrowQuad {
  std::uint32_t low, high;
};

__device__ __forceinline__ bool is_vector_access(const QuadFormat& format, int lane_count) {
  return format.is_vector && lane_count == quad_lanes;
}

/// Starts the loads of a quad, without an instruction that waits for them, so that a thread can
/// have all of its loads in flight. decode_quad() gives the values. Lanes from `lane_count` on are
/// zero.
template <bool mixed>
__device__ __forceinline__ Quad load_quad(const QuadInput& operand, int offset, int lane_count) {
  const QuadFormat& format = operand.format;
  Quad bits = {};
  if (!mixed || format.dtype == DType::Float32) {
    const Global<const float> first = cast<const float>(operand.data) + offset;
    if (is_vector_access(format, lane_count)) return cast<const Quad>(first)[0];
#pragma unroll
    for (int lane = 0; lane < quad_lanes; ++lane) {
      if (lane < lane_count) bits.values[lane] = first[lane * format.lane_stride];
    }
    return bits;
  }
  const Global<const std::uint16_t> first = cast<const std::uint16_t>(operand.data) + offset;
  if (is_vector_access(format, lane_count)) {
    const NarrowQuad words = cast<const NarrowQuad>(first)[0];
    return {{kernels::bits_as<float>(words.low), kernels::bits_as<float>(words.high), 0, 0}};
  }
#pragma unroll
  for (int lane = 0; lane < quad_lanes; ++lane) {
    if (lane >= lane_count) continue;
    bits.values[lane] = kernels::bits_as<float>(std::uint32_t{first[lane * format.lane_stride]});
  }
  return bits;
}

template <bool mixed>
__device__ __forceinline__ Quad decode_quad(const QuadInput& operand, const Quad& bits,
                                            int lane_count) {
  if (!mixed || operand.format.dtype == DType::Float32) return bits;
  const bool is_packed = is_vector_access(operand.format, lane_count);
  Quad quad;
#pragma unroll
  for (int lane = 0; lane < quad_lanes; ++lane) {
    const std::uint32_t word =
        is_packed ? kernels::bits_as<std::uint32_t>(bits.values[lane / 2]) >> (lane % 2 * 16)
                  : kernels::bits_as<std::uint32_t>(bits.values[lane]);
    quad.values[lane] = operand.format.dtype == DType::BFloat16
                            ? widen_low<MmaInput::BFloat16>(word)
                            : widen_low<MmaInput::Float16>(word);
  }
  return quad;
}

template <bool mixed>
__device__ __forceinline__ void store_quad(const QuadOutput& operand, int offset, int lane_count,
                                           const Quad& quad) {
  const QuadFormat& format = operand.format;
  if (!mixed || format.dtype == DType::Float32) {
    const Global<float> first = cast<float>(operand.data) + offset;
    if (is_vector_access(format, lane_count)) {
      cast<Quad>(first)[0] = quad;
      return;
    }
#pragma unroll
    for (int lane = 0; lane < quad_lanes; ++lane) {
      if (lane < lane_count) first[lane * format.lane_stride] = quad.values[lane];
    }
    return;
  }
  const auto round = [&](int lane) {
    return format.dtype == DType::BFloat16
               ? round_pair<MmaInput::BFloat16>(quad.values[lane], quad.values[lane + 1])
               : round_pair<MmaInput::Float16>(quad.values[lane], quad.values[lane + 1]);
  };
  const NarrowQuad words = {round(0), round(2)};
  const Global<std::uint16_t> first = cast<std::uint16_t>(operand.data) + offset;
  if (is_vector_access(format, lane_count)) {
    cast<NarrowQuad>(first)[0] = words;
    return;
  }
#pragma unroll
  for (int lane = 0; lane < quad_lanes; ++lane) {
    if (lane >= lane_count) continue;
    first[lane * format.lane_stride] =
        static_cast<std::uint16_t>((lane < 2 ? words.low : words.high) >> (lane % 2 * 16));
  }
}

__device__ __forceinline__ Quad repeat_in_quad(float value) {
  return {{value, value, value, value}};
}

/// Replaces the lanes from `lane_count` on by `filler`.
__device__ __forceinline__ Quad keep_lanes(Quad quad, int lane_count, float filler = 0) {
#pragma unroll
  for (int lane = 0; lane < quad_lanes; ++lane) {
    if (lane >= lane_count) quad.values[lane] = filler;
  }
  return quad;
}

__device__ __forceinline__ float multiply_and_add_lanes(const Quad& a, const Quad& b) {
  return a.values[0] * b.values[0] + a.values[1] * b.values[1] + a.values[2] * b.values[2] +
         a.values[3] * b.values[3];
}

__device__ __forceinline__ float add_lanes(const Quad& quad) {
  return (quad.values[0] + quad.values[1]) + (quad.values[2] + quad.values[3]);
}

}  // namespace spool::gpu::inline SPOOL_TARGET
