#pragma once

// The tiles and the two matrix products from which the attention kernels are built. A block keeps
// `resident_rows` positions in shared memory, 16 for each warp, and streams the other side through
// in tiles of `streamed_rows`.

#include <cmath>

#include "cuda/warp_collectives.cuh"
#include "spool/kernels/convert.h"

namespace spool::gpu::inline SPOOL_TARGET {
namespace attention {

inline constexpr int block_threads = 128;
inline constexpr int warp_rows = 16;
inline constexpr int resident_rows = block_threads / warp_size * warp_rows;
inline constexpr int streamed_rows = 32;
inline constexpr int fragment_columns = 32;

/// A warp's 16 by 32 matrix, as four mma accumulators. Lane 4g + t holds rows g and g + 8, in
/// columns 2t and 2t + 1 of each.
struct Fragment {
  static constexpr int size = 16;
  static constexpr int get_half(int i) { return i / 2 % 2; }
  __device__ static int get_row(int i) { return get_lane_index() / 4 + 8 * get_half(i); }
  __device__ static int get_column(int i) { return get_lane_index() % 4 * 2 + i / 4 * 8 + i % 2; }
  constexpr float& operator[](int i) { return values[i / 4][i % 4]; }
  constexpr float operator[](int i) const { return values[i / 4][i % 4]; }

  float values[4][4] = {};
};

/// An operand [N, heads, positions, depth].
template <class T>
struct HeadMatrices {
  __device__ Global<T> get_row(int sample, int head, int row) const {
    return data + (sample * strides[0] + head * strides[1] + row * strides[2]);
  }

  Global<T> data;
  std::int64_t strides[4];
  int row_count;
  int is_packed;  ///< Rows can be read 16 bytes at a time.
};

/// Rows in shared memory. The padding makes both products free of bank conflicts.
template <int max_depth>
struct Tile {
  static constexpr int pitch = max_depth + 4;

  __device__ Tile skip_rows(int count) const { return {data + count * pitch}; }

  /// Starts to copy `row_count` rows, with zeros past the operand's last row and past `depth`.
  __device__ __forceinline__ void load(const HeadMatrices<const float>& source, int sample,
                                       int head, int first_row, int row_count, int depth) const {
    constexpr int packs_per_row = max_depth / 4;
    constexpr int row_step = block_threads / packs_per_row;
    const int column = static_cast<int>(threadIdx.x % packs_per_row) * 4;
    if (column / fragment_columns * fragment_columns >= depth) return;
    int row = static_cast<int>(threadIdx.x / packs_per_row);
    Global<const float> from =
        source.get_row(sample, head, first_row + row) + column * source.strides[3];
#pragma unroll 1
    for (; row < row_count; row += row_step, from += row_step * source.strides[2]) {
      const Shared<float> to = data + (row * pitch + column);
      const int valid_count = first_row + row < source.row_count ? depth - column : 0;
      if (source.is_packed) {
        copy_async<Pack<float>>(cast<Pack<float>>(to),
                                cast<const Pack<float>>(valid_count > 0 ? from : source.data),
                                valid_count > 0);
        continue;
      }
#pragma unroll 1
      for (int i = 0; i < 4; ++i) {
        copy_async<float>(to + i, i < valid_count ? from + i * source.strides[3] : source.data,
                          i < valid_count);
      }
    }
  }

  Shared<float> data;
};

__device__ __forceinline__ void wait_for_tiles() {
  commit_copies();
  wait_for_copies<0>();
  __syncthreads();
}

/// A float32 product from three TF32 products. The tensor cores truncate as they add, so the small
/// terms have their own accumulator, and long sums stay outside them.
struct SplitProduct {
  __device__ __forceinline__ void add(const std::uint32_t (&a)[4], const std::uint32_t (&b)[4][2]) {
    using kernels::bits_as;
    constexpr std::uint32_t tf32_mask = 0xffffe000U;
    const auto subtract = [](std::uint32_t whole, std::uint32_t part) {
      return bits_as<std::uint32_t>(bits_as<float>(whole) - bits_as<float>(part));
    };
    // Rounding `a` gives the omitted product of the two remainders a random sign. `b` is left for
    // the tensor cores to truncate, which saves an instruction on each of its values.
    std::uint32_t a_high[4], a_low[4], b_low[4][2];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      a_high[i] = (a[i] + 0x1000U) & tf32_mask;
      a_low[i] = subtract(a[i], a_high[i]);
      b_low[i][0] = subtract(b[i][0], b[i][0] & tf32_mask);
      b_low[i][1] = subtract(b[i][1], b[i][1] & tf32_mask);
    }
    mma<MmaInput::Tf32>(small.values, a_low, b);
    mma<MmaInput::Tf32>(large.values, a_high, b);
    mma<MmaInput::Tf32>(small.values, a_high, b_low);
  }

  /// An infinite factor makes `small` NaN, while `large` is right without it.
  __device__ __forceinline__ Fragment get_sums() const {
    Fragment sums;
#pragma unroll
    for (int i = 0; i < Fragment::size; ++i) {
      sums[i] = std::isfinite(large[i]) ? large[i] + small[i] : large[i];
    }
    return sums;
  }

  Fragment large, small;
};

/// The dot product of each of the warp's resident rows with each streamed row.
template <int max_depth>
__device__ __forceinline__ Fragment multiply_rows(Tile<max_depth> resident,
                                                  Tile<max_depth> streamed, int depth) {
  constexpr int pitch = Tile<max_depth>::pitch;
  const int lane = get_lane_index();
  const Shared<float> a_row =
      resident.data + ((get_warp_index() * warp_rows + lane % 16) * pitch + lane / 16 * 4);
  const Shared<float> b_row =
      streamed.data + ((lane % 8 + lane / 16 * 8) * pitch + lane / 8 % 2 * 4);
  SplitProduct product;
#pragma unroll 1
  for (int start = 0; start < depth; start += fragment_columns) {
#pragma unroll
    for (int k = 0; k < fragment_columns; k += 8) {
      std::uint32_t a[4], upper[4], lower[4];
      load_matrices(a, a_row + (start + k));
      load_matrices(upper, b_row + (start + k));
      load_matrices(lower, b_row + (start + k + 16 * pitch));
      product.add(
          a,
          {{upper[0], upper[1]}, {upper[2], upper[3]}, {lower[0], lower[1]}, {lower[2], lower[3]}});
    }
  }
  return product.get_sums();
}

/// Whether the warp's fragment may have a NaN.
__device__ __forceinline__ bool may_have_nan(const Fragment& fragment) {
  float sum = 0;
#pragma unroll
  for (int i = 0; i < Fragment::size; ++i) sum += fragment[i];
  return ballot(std::isnan(sum)) != 0;
}

/// `weights` times 32 columns of a tile, without the terms whose weight is 0: a hidden position
/// may hold an infinity or a NaN.
template <int pitch>
__device__ __forceinline__ Fragment multiply_nonzero_weights(const Fragment& weights,
                                                             Shared<float> columns) {
  Fragment product;
#pragma unroll 1
  for (int term = 0; term < streamed_rows; ++term) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float weight = 0;
#pragma unroll
      for (int i = 0; i < Fragment::size; ++i) {
        if (Fragment::get_half(i) == half && Fragment::get_column(i) == term) weight = weights[i];
      }
      weight = sum_lanes(weight, 4);
#pragma unroll
      for (int i = 0; i < Fragment::size; ++i) {
        if (Fragment::get_half(i) != half || weight == 0) continue;
        product[i] += weight * columns[term * pitch + Fragment::get_column(i)];
      }
    }
  }
  return product;
}

/// A warp's 16 rows of an output.
template <int max_depth>
struct RowSums {
  static constexpr int part_count = max_depth / fragment_columns;

  /// Adds `weights` times the streamed tile. An accumulator serves as the left operand without a
  /// shuffle if terms t and t + 4 of each mma stand for the tile's rows 2t and 2t + 1.
  __device__ __forceinline__ void add_product(const Fragment& weights, Tile<max_depth> streamed,
                                              int depth) {
    constexpr int pitch = Tile<max_depth>::pitch;
    const auto to_bits = [](float value) { return kernels::bits_as<std::uint32_t>(value); };
    const Shared<float> first =
        streamed.data + (get_lane_index() % 4 * 2 * pitch + get_lane_index() / 4);
#pragma unroll
    for (int part = 0; part < part_count; ++part) {
      if (part * fragment_columns >= depth) continue;
      SplitProduct product;
#pragma unroll
      for (int step = 0; step < streamed_rows / 8; ++step) {
        std::uint32_t b[4][2];
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          b[i / 2][i % 2] =
              to_bits(first[(8 * step + i % 2) * pitch + part * fragment_columns + i / 2 * 8]);
        }
        const float(&w)[4] = weights.values[step];
        product.add({to_bits(w[0]), to_bits(w[2]), to_bits(w[1]), to_bits(w[3])}, b);
      }
      Fragment terms = product.get_sums();
      if (may_have_nan(terms)) {
        terms = multiply_nonzero_weights<pitch>(weights, streamed.data + part * fragment_columns);
      }
#pragma unroll
      for (int i = 0; i < Fragment::size; ++i) parts[part][i] += terms[i];
    }
  }

  /// Multiplies each of the lane's two rows by its factor.
  __device__ __forceinline__ void scale(const float (&factors)[2]) {
#pragma unroll
    for (int i = 0; i < part_count * Fragment::size; ++i) {
      parts[i / Fragment::size][i % Fragment::size] *= factors[Fragment::get_half(i)];
    }
  }

  /// Goes through the warp's own rows of `resident`, so that the stores coalesce.
  __device__ __forceinline__ void store(const HeadMatrices<float>& target, int sample, int head,
                                        int first_row, int depth, Tile<max_depth> resident) const {
    constexpr int pitch = Tile<max_depth>::pitch;
    const Shared<float> rows = resident.skip_rows(get_warp_index() * warp_rows).data;
    __syncwarp();
#pragma unroll
    for (int i = 0; i < part_count * Fragment::size; ++i) {
      rows[Fragment::get_row(i) * pitch + Fragment::get_column(i)] =
          parts[i / Fragment::size][i % Fragment::size];
    }
    __syncwarp();
#pragma unroll 1
    for (int column = get_lane_index(); column < depth; column += warp_size) {
      const Global<float> to = target.get_row(sample, head, first_row) + column * target.strides[3];
#pragma unroll 4
      for (int row = 0; row < warp_rows; ++row) {
        if (first_row + row >= target.row_count) continue;
        to[row * target.strides[2]] = static_cast<float>(rows[row * pitch + column]);
      }
    }
  }

  Fragment parts[part_count];
};

}  // namespace attention
}  // namespace spool::gpu::inline SPOOL_TARGET
