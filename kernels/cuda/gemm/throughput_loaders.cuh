#pragma once

// How the throughput kernel's factors leave global memory, one stage of 32 steps of k at a time.
//
// A sum's order is free, so lane t's four values in 16 steps are k = t, t + 4, t + 8 and t + 12,
// which keeps a convolution's taps in one request, or k = 4t to 4t + 3 if `a` moves in vectors.

#include "cuda/gemm/output_tile.cuh"
#include "cuda/gemm/swizzle.h"

namespace spool::gpu::inline SPOOL_TARGET {

using Coordinate32 = Coordinate<std::int32_t>;

template <bool vector_a>
__device__ __forceinline__ int get_k_of_value(int half, int lane_in_group, int value) {
  return 16 * half + (vector_a ? 4 * lane_in_group + value : 4 * value + lane_in_group);
}

/// Starts to load four values of each line. `get_depth(i)` gives the Coordinate of the ith.
template <bool is_vector, class Line, int line_count, class GetDepth>
__device__ __forceinline__ void load_values(float (&values)[line_count][4],
                                            const Line (&lines)[line_count],
                                            const BoundsPredicate<std::int32_t>& bounds,
                                            GetDepth get_depth) {
#pragma unroll
  for (int value = 0; value < (is_vector ? 1 : 4); ++value) {
    const Coordinate32 depth = get_depth(value);
#pragma unroll
    for (int line = 0; line < line_count; ++line) {
      if constexpr (is_vector) {
        Pack<float> pack = {};
        const Coordinate32 first = lines[line].line + depth;
        if (bounds.contains(first.position)) pack = lines[line].reader.load_pack(first.offset);
#pragma unroll
        for (int index = 0; index < 4; ++index) values[line][index] = pack.values[index];
      } else {
        values[line][value] = lines[line].load(bounds, depth);
      }
    }
  }
}

/// Gathers a warp's 16 rows of `a` straight into fragments.
template <Precision precision, bool is_vector>
class FragmentLoader {
 public:
  template <class Tile>
  __device__ FragmentLoader(const Tile& tile, Shared<Coordinate32> lines) {
    const int row = 16 * get_warp_index() + get_lane_index() / 4;
    lines_[0] = tile.make_a_line(lines[row]);
    lines_[1] = tile.make_a_line(lines[row + 8]);
  }

  __device__ void load(const BoundsPredicate<std::int32_t>& bounds, Shared<Coordinate32> depths) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      load_values<is_vector>(values_[half], lines_, bounds, [&](int value) -> Coordinate32 {
        return depths[get_k_of_value<is_vector>(half, get_lane_index() % 4, value)];
      });
    }
  }

  __device__ void convert(RowFragments<precision> (&fragments)[2]) const {
#pragma unroll
    for (int index = 0; index < 4; ++index) {
      fragments[index / 2].set_row(index % 2, {values_[index / 2][index % 2], lines_[0].reader});
    }
  }

 private:
  FactorLine<float, std::int32_t, precision> lines_[2];
  float values_[2][2][4];
};

/// Carries the block's rows of `b` through registers, where they are rounded or split, to shared
/// memory. Each of 256 threads takes one of a stage's eight quads of k, in every 32nd row.
template <Precision precision, int tile_n, bool vector_a, bool is_vector>
class SharedLoader {
 public:
  /// A stage is the high words, and then the low words of split values.
  static constexpr int matrix_bytes = tile_n * swizzled_row_bytes;
  static constexpr int stage_bytes = (Words<precision>::is_split ? 2 : 1) * matrix_bytes;

  template <class Tile>
  __device__ SharedLoader(const Tile& tile, Shared<Coordinate32> lines, bool along_k)
      : quad_(along_k ? get_thread_index() % 8 : get_warp_index()),
        row_(along_k ? get_thread_index() / 8 : get_lane_index()) {
#pragma unroll
    for (int line = 0; line < line_count; ++line) {
      lines_[line] = tile.make_b_line(lines[row_ + 32 * line]);
    }
  }

  __device__ void load(const BoundsPredicate<std::int32_t>& bounds, Shared<Coordinate32> depths) {
    load_values<is_vector>(values_, lines_, bounds, [&](int value) -> Coordinate32 {
      return depths[holds_chunk ? get_k_of_value<vector_a>(quad_ / 4, value, quad_ % 4)
                                : get_k_of_value<vector_a>(quad_ / 4, quad_ % 4, value)];
    });
  }

  __device__ void store(Shared<std::byte> stage) {
#pragma unroll
    for (int line = 0; line < line_count; ++line) {
      const Words<precision> words(values_[line], lines_[0].reader);
      const Shared<std::byte> matrix = stage + 32 * line * swizzled_row_bytes;
      store_words(matrix, words.high);
      if constexpr (Words<precision>::is_split) store_words(matrix + matrix_bytes, words.low);
      row_sums_[line] += add_values(values_[line], lines_[0].reader);
    }
  }

  /// Writes this thread's terms of the row sums to terms[quad][row].
  __device__ void write_row_sums(Shared<float> terms) const {
#pragma unroll
    for (int line = 0; line < line_count; ++line) {
      terms[quad_ * tile_n + row_ + 32 * line] = row_sums_[line];
    }
  }

 private:
  static constexpr int line_count = tile_n / 32;

  // A quad is one 16-byte chunk, or else one lane's words in several chunks.
  static constexpr bool holds_chunk = !is_16_bit<precision> && !(vector_a && is_vector);

  template <int count>
  __device__ void store_words(Shared<std::byte> matrix, const std::uint32_t (&words)[count]) const {
    if constexpr (holds_chunk) {
      cast<Pack<std::uint32_t>>(matrix + get_swizzled_offset(row_, quad_))[0] =
          Pack<std::uint32_t>{{words[0], words[1], words[2], words[3]}};
    } else {
#pragma unroll
      for (int index = 0; index < count; ++index) {
        const int offset = get_swizzled_offset(row_, quad_ / 4 * count + index);
        cast<std::uint32_t>(matrix + offset)[quad_ % 4] = words[index];
      }
    }
  }

  int quad_, row_;
  FactorLine<float, std::int32_t, precision> lines_[line_count];
  float values_[line_count][4];
  float row_sums_[line_count] = {};
};

}  // namespace spool::gpu::inline SPOOL_TARGET
