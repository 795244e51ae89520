#include "cpu/winograd_guard.h"

#include <algorithm>
#include <cmath>

namespace spool::cpu {
namespace {

constexpr float min_term_fraction = 1.0F / 64;  // T over ||a|| ||b||.
constexpr float max_tile_to_window_norm = 4;    // ||b'|| over ||b||.

bool reaches_ratio(float absolute_sum, float squared_norm, float min_ratio) {
  return is_squared_norm_in_range(squared_norm) &&
         absolute_sum * absolute_sum >= min_ratio * min_ratio * squared_norm;
}

float sum_strided(const float* values, Index count, Index step) {
  float sum = 0;
  for (Index index = 0; index < count; ++index) sum += values[index * step];
  return sum;
}

void sum_windows(float* __restrict sums, const float* __restrict values, Index count,
                 Index tap_count, Index dilation) {
  std::copy_n(values, count, sums);
  for (Index tap = 1; tap < tap_count; ++tap) {
    for (Index index = 0; index < count; ++index) sums[index] += values[index + tap * dilation];
  }
}

}  // namespace

NormRatioEstimator::NormRatioEstimator(float* buffer, Index column_count)
    : column_count_(column_count),
      sums_{buffer, buffer + column_count},
      levels_(buffer + 3 * column_count) {
  std::fill_n(buffer, get_buffer_size(column_count), 0);
}

void NormRatioEstimator::add(const Plane<const float>& values, Index length) {
  add_magnitudes(sums_, values, column_count_, length);
  sample_size_ += length;
}

void NormRatioEstimator::set_levels() {
  // A quarter of the mean magnitude about minimises the ratio for normal and uniform values.
  const float scale = 0.25F / static_cast<float>(sample_size_);
  for (Index column = 0; column < column_count_; ++column) {
    levels_[column] = scale * sums_.absolute[column];
  }
  std::fill_n(sums_.absolute, 2 * column_count_, 0);
  sums_.deficits = sums_.absolute + 2 * column_count_;
  sums_.levels = levels_;
}

float NormRatioEstimator::get_min_ratio() const {
  float ratio = 0;
  for (Index column = 0; column < column_count_; ++column) {
    if (sums_.absolute[column] == 0) continue;  // Its results are exactly zero.
    if (!is_squared_norm_in_range(sums_.squares[column]) || !(levels_[column] > 0)) return INFINITY;
    const float margin = min_term_fraction * std::sqrt(sums_.squares[column]);
    ratio = std::max(ratio, (std::sqrt(sums_.deficits[column]) + margin) / levels_[column]);
  }
  return ratio;
}

WindowGuard::WindowGuard(const ConvGeometry& geometry, const WinogradTiles& tiles,
                         BufferLayout& buffers)
    : tap_count_(std::ssize(geometry.taps)) {
  const Axes& largest = tiles.work().chunks().largest();
  absolute_ = buffers.add<float>(largest[0] * tiles.input_length(largest));
  squares_ = buffers.add<float>(largest[0] * tiles.input_length(largest));
  window_sums_ = buffers.add<float>(2 * largest[width_axis] * tiles.block_length());
  rows_ = buffers.add<Index>(tiles.most_tiles() * winograd_outputs);
}

std::span<Index> WindowGuard::find_inexact_rows(void* scratch, const WinogradTiles& tiles,
                                                const Chunk& chunk, Index output_length,
                                                float min_ratio) const {
  const Index dilation = tiles.dilation();
  const Index tile_input_count = tiles.padded_taps() + winograd_outputs - 1;
  float* const window_absolute = buffer_at<float>(scratch, window_sums_);
  float* const window_squares = window_absolute + output_length;
  Index* const rows = buffer_at<Index>(scratch, rows_);
  Index* end = rows;
  for (Index sample = 0; sample < chunk.sizes[0]; ++sample) {
    const MagnitudeSums positions =
        get_position_sums(scratch).from_row(sample * tiles.input_length(chunk.sizes));
    sum_windows(window_absolute, positions.absolute, output_length, tap_count_, dilation);
    sum_windows(window_squares, positions.squares, output_length, tap_count_, dilation);
    const auto test_tile = [&](Index first) {
      const float tile_squares =
          window_squares[first] + sum_strided(positions.squares + first + tap_count_ * dilation,
                                              tile_input_count - tap_count_, dilation);
      // A tile of zeros gives exact zeros.
      if (tile_squares == 0 && std::isfinite(min_ratio) &&
          sum_strided(positions.absolute + first, tile_input_count, dilation) == 0) {
        return;
      }
      const Index last = std::min(first + tiles.block_length(), output_length);
      for (Index output = first; output < last; output += dilation) {
        const float squares = window_squares[output];
        if (!reaches_ratio(window_absolute[output], squares, min_ratio) ||
            !(tile_squares <= max_tile_to_window_norm * max_tile_to_window_norm * squares)) {
          *end++ = sample * output_length + output;
        }
      }
    };
    for (Index block = 0; block < output_length; block += tiles.block_length()) {
      for (Index first = block; first < std::min(block + dilation, output_length); ++first) {
        test_tile(first);
      }
    }
  }
  if (dilation > 1) std::sort(rows, end);
  return {rows, end};
}

}  // namespace spool::cpu
