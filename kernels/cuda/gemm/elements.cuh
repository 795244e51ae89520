#pragma once

// How each Precision stores elements, and what it gives the tensor cores.

#include <cstdint>

#include "cuda/gemm/call.h"
#include "spool/gpu/ptx.h"
#include "spool/kernels/convert.h"

namespace spool::gpu::inline SPOOL_TARGET {

template <Precision precision>
inline constexpr bool is_16_bit = precision >= Precision::BFloat16;

template <Precision precision>
inline constexpr MmaInput mma_input = precision == Precision::BFloat16  ? MmaInput::BFloat16
                                      : precision == Precision::Float16 ? MmaInput::Float16
                                                                        : MmaInput::Tf32;

/// Calls `visit` with `precision` as a compile-time constant.
template <class Visit>
auto dispatch_precision(Precision precision, Visit visit) {
  using enum Precision;
  if (precision == Float32) return visit(std::integral_constant<Precision, Float32>());
  if (precision == Tf32) return visit(std::integral_constant<Precision, Tf32>());
  if (precision == BFloat16) return visit(std::integral_constant<Precision, BFloat16>());
  return visit(std::integral_constant<Precision, Float16>());
}

/// Elements of type T or, under a 16-bit precision, perhaps of that type. Loading and decoding are
/// separate so that a kernel can issue many loads before it waits for the first.
template <class T, Precision precision>
class ElementReader {
 public:
  ElementReader() = default;
  __device__ ElementReader(Global<const std::byte> data, bool is_narrow)
      : data_(data), is_narrow_(is_16_bit<precision> && is_narrow) {}

  __device__ T load(std::int64_t offset) const {
    if constexpr (is_16_bit<precision>) {
      if (is_narrow_) {
        return kernels::bits_as<float>(std::uint32_t{cast<const std::uint16_t>(data_)[offset]});
      }
    }
    return cast<const T>(data_)[offset];
  }

  __device__ Pack<T> load_pack(std::int64_t offset) const {
    return cast<const Pack<T>>(cast<const T>(data_) + offset)[0];
  }

  __device__ T decode(T loaded) const {
    if constexpr (is_16_bit<precision>) {
      const float widened =
          widen_low<mma_input<precision>>(kernels::bits_as<std::uint32_t>(loaded));
      return is_narrow_ ? widened : loaded;
    }
    return loaded;
  }

 private:
  Global<const std::byte> data_;
  bool is_narrow_;
};

template <Precision precision, class T>
__device__ __forceinline__ void store_element(Global<std::byte> data,
                                              [[maybe_unused]] bool is_narrow, std::int64_t offset,
                                              T value) {
  if constexpr (is_16_bit<precision>) {
    if (is_narrow) {
      cast<std::uint16_t>(data)[offset] =
          static_cast<std::uint16_t>(round_pair<mma_input<precision>>(value, 0));
      return;
    }
  }
  cast<T>(data)[offset] = value;
}

/// One line of a factor: a row of `a` or of `b`.
template <class T, class Index, Precision precision>
struct FactorLine {
  ElementReader<T, precision> reader;
  Coordinate<Index> line;

  /// Padding is zero.
  __device__ T load(const BoundsPredicate<Index>& bounds, Coordinate<Index> depth) const {
    const Coordinate<Index> element = line + depth;
    return bounds.contains(element.position) ? reader.load(element.offset) : T(0);
  }
};

template <Precision precision>
__device__ __forceinline__ float add_values(const float (&loaded)[4],
                                            const ElementReader<float, precision>& reader) {
  return (reader.decode(loaded[0]) + reader.decode(loaded[1])) +
         (reader.decode(loaded[2]) + reader.decode(loaded[3]));
}

template <Precision precision, class T>
__device__ __forceinline__ T round_factor(T value) {
  if constexpr (is_16_bit<precision>) {
    return widen_low<mma_input<precision>>(round_pair<mma_input<precision>>(value, 0));
  } else if constexpr (precision == Precision::Tf32) {
    return kernels::bits_as<float>(round_to_tf32(value));
  } else {
    return value;
  }
}

/// Four values of a line as tensor-core words: a lane's share of 16 steps of k.
///
/// For Float32 each value is split into two TF32 terms, and a product is
///   a.high b.high + a.high b.low + a.low b.high
/// to about 22 bits. An infinity then gives NaN, which OutputTile recomputes.
template <Precision precision>
struct Words {
  static constexpr bool is_split = precision == Precision::Float32;
  static constexpr int count = is_16_bit<precision> ? 2 : 4;
  static constexpr int mma_count = count / 2;

  std::uint32_t high[count], low[count];

  Words() = default;
  __device__ Words(const float (&loaded)[4], const ElementReader<float, precision>& reader) {
#pragma unroll
    for (int index = 0; index < count; ++index) {
      if constexpr (is_16_bit<precision>) {
        high[index] = round_pair<mma_input<precision>>(reader.decode(loaded[2 * index]),
                                                       reader.decode(loaded[2 * index + 1]));
      } else if constexpr (is_split) {
        // Integer rounding takes fewer instructions than cvt.rna. A NaN survives in `low`.
        high[index] = (kernels::bits_as<std::uint32_t>(loaded[index]) + 0x1000U) & 0xffffe000U;
        low[index] =
            kernels::bits_as<std::uint32_t>(loaded[index] - kernels::bits_as<float>(high[index]));
      } else {
        high[index] = round_to_tf32(loaded[index]);
      }
    }
  }
};

/// A warp's 16 rows of `a` over 16 steps of k, as the operands of one or two mma instructions.
template <Precision precision>
struct RowFragments {
  static constexpr int mma_count = Words<precision>::mma_count;

  std::uint32_t high[mma_count][4], low[mma_count][4];

  /// Lane 4g + t has rows g and g + 8, for which `half` is 0 and 1.
  __device__ void set_row(int half, const Words<precision>& words) {
#pragma unroll
    for (int index = 0; index < words.count; ++index) {
      high[index / 2][index % 2 * 2 + half] = words.high[index];
      if constexpr (Words<precision>::is_split)
        low[index / 2][index % 2 * 2 + half] = words.low[index];
    }
  }
};

/// The same for `count` groups of 8 rows of `b`.
template <Precision precision, int count>
struct ColumnFragments {
  static constexpr int mma_count = Words<precision>::mma_count;

  std::uint32_t high[mma_count][count][2], low[mma_count][count][2];

  __device__ void set_group(int group, const Words<precision>& words) {
#pragma unroll
    for (int index = 0; index < words.count; ++index) {
      high[index / 2][group][index % 2] = words.high[index];
      if constexpr (Words<precision>::is_split) low[index / 2][group][index % 2] = words.low[index];
    }
  }
};

/// sums += a b, over `step_count` times 16 steps of k. `get_columns(i)` gives b for the ith.
/// Tensor cores truncate as they add, so for Float32 the long sum stays outside them.
template <int step_count, Precision precision, int count, class GetColumns>
__device__ __forceinline__ void multiply_fragments(float (&sums)[count][4],
                                                   const RowFragments<precision>* rows,
                                                   GetColumns get_columns) {
  constexpr MmaInput input = mma_input<precision>;
  constexpr bool is_split = Words<precision>::is_split;
  float short_sums[count][4] = {};
  auto& target = is_split ? short_sums : sums;
#pragma unroll
  for (int step = 0; step < step_count; ++step) {
    const RowFragments<precision>& a = rows[step];
    const ColumnFragments<precision, count>& b = get_columns(step);
#pragma unroll
    for (int index = 0; is_split && index < a.mma_count; ++index) {
      mma<input>(target, a.low[index], b.high[index]);
      mma<input>(target, a.high[index], b.low[index]);
    }
#pragma unroll
    for (int index = 0; index < a.mma_count; ++index)
      mma<input>(target, a.high[index], b.high[index]);
  }
#pragma unroll
  for (int index = 0; is_split && index < 4 * count; ++index) {
    sums[index / 4][index % 4] += short_sums[index / 4][index % 4];
  }
}

}  // namespace spool::gpu::inline SPOOL_TARGET
