#include "cpu/winograd_weight_grad_guard.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "cpu/winograd_guard.h"

namespace spool::cpu {
namespace {

constexpr float min_term_fraction = 1.0F / 1024;    // The sample's T over ||x|| ||dy||.
constexpr float min_estimate_fraction = 1.0F / 32;  // Its estimate of T over the error scales.
constexpr Index batch_size = 16;                    // Positions sampled between two tests.

/// For each channel of an operand, over a task's chunks.
struct ChannelNorms {
  static constexpr Index array_count = 4;

  ChannelNorms(void* scratch, std::size_t offset, Index channel_count)
      : count(channel_count),
        norms(buffer_at<float>(scratch, offset)),
        error_scales(norms + count),
        block_sums{norms + 2 * count, norms + 3 * count} {}

  Index count;
  float* norms;
  float* error_scales;  ///< The 4-norm of the norms of its blocks, each one sample of a chunk.
  MagnitudeSums block_sums;
};

/// One sample of an operand, with a row for each position.
Plane<const float> get_sample(const float* data, const BoxLayout& layout, Index sample) {
  return {data + sample * layout.strides[0], layout.strides[width_axis],
          layout.strides[channel_axis]};
}

/// `get_positions` maps a range of outputs to the operand. False if a norm is out of range.
template <class GetPositions>
bool compute_norms(const ChannelNorms& result, const ConvGeometry& geometry,
                   const WinogradTiles& tiles, const ConvTask& task, const float* data,
                   const BoxLayout& layout, GetPositions get_positions) {
  std::fill_n(result.norms, ChannelNorms::array_count * result.count, 0);
  for (Index index = task.chunks.begin; index < task.chunks.end; ++index) {
    const Chunk chunk = tiles.work().chunks()[index];
    const Range positions = get_positions(tiles.get_output_range(geometry, chunk));
    for (Index sample = 0; sample < chunk.sizes[0] && positions.size() > 0; ++sample) {
      const auto values = get_sample(data, layout, chunk.origin[0] + sample);
      add_magnitudes(result.block_sums, values.from(positions.begin, 0).transposed(), result.count,
                     positions.size());
      for (Index channel = 0; channel < result.count; ++channel) {
        const float squares = std::exchange(result.block_sums.squares[channel], 0);
        const double previous = result.error_scales[channel];
        result.norms[channel] += squares;
        result.error_scales[channel] =
            static_cast<float>(std::sqrt(previous * previous + double{squares} * squares));
      }
    }
  }
  for (Index channel = 0; channel < result.count; ++channel) {
    if (result.block_sums.absolute[channel] != 0 &&
        !is_squared_norm_in_range(result.norms[channel]))
      return false;
    result.norms[channel] = std::sqrt(result.norms[channel]);
    result.error_scales[channel] = std::sqrt(result.error_scales[channel]);
  }
  return true;
}

/// Whether a sample would hold too few of some channel's values to pass, which saves drawing it.
bool has_sparse_channel(const ChannelNorms& operand, float sampled_fraction) {
  constexpr float min_sampled_count = 6;
  for (Index channel = 0; channel < operand.count; ++channel) {
    if (operand.norms[channel] == 0) continue;
    // The square of this ratio counts the values that are not negligible.
    const float ratio = operand.block_sums.absolute[channel] / operand.norms[channel];
    if (ratio * ratio * sampled_fraction < min_sampled_count) return true;
  }
  return false;
}

/// The task's outputs, numbered as sample * length + position.
Range get_task_outputs(const ConvGeometry& geometry, const WinogradTiles& tiles,
                       const ConvTask& task) {
  const Index length = geometry.result.sizes[width_axis];
  const Chunk first = tiles.work().chunks()[task.chunks.begin];
  const Chunk last = tiles.work().chunks()[task.chunks.end - 1];
  return {
      first.origin[0] * length + tiles.get_output_range(geometry, first).begin,
      (last.origin[0] + last.sizes[0] - 1) * length + tiles.get_output_range(geometry, last).end};
}

/// A step that visits each of `count` indices once, and spreads its first visits evenly.
Index choose_sampling_step(Index count) {
  auto step = static_cast<Index>(0.618 * static_cast<double>(count)) + 1;
  while (std::gcd(step, count) != 1) ++step;
  return step;
}

/// Copies the terms of one output, as [tap][channel].
void copy_window(float* window, const ConvGeometry& geometry, Plane<const float> sample,
                 Index output) {
  const ConvAxis& axis = geometry.axes[width_axis];
  const Index first = output + axis.least_shift;
  const Range taps = reads_inside(first, axis.tap_spacing(), std::ssize(axis.taps),
                                  geometry.source.sizes[width_axis]);
  if (taps.size() < std::ssize(axis.taps)) std::fill_n(window, geometry.terms(), 0);
  if (taps.size() <= 0) return;
  sample = sample.from(first + taps.begin * axis.tap_spacing(), 0);
  sample.row_stride *= axis.tap_spacing();
  copy_plane<float>({window + taps.begin * geometry.channels, geometry.channels, 1}, sample,
                    taps.size(), geometry.channels);
}

void take_magnitudes(float* values, Index count) {
  for (Index index = 0; index < count; ++index) values[index] = std::abs(values[index]);
}

/// `sums` are one term's, over `sampled_fraction` of the positions, for each column of dy.
bool reaches_thresholds(const float* sums, float sampled_fraction, const ChannelNorms& x,
                        Index channel, const ChannelNorms& dy) {
  const float norm_factor = min_term_fraction * x.norms[channel];
  const float scale_factor = min_estimate_fraction * sampled_fraction * x.error_scales[channel];
  int failure_count = 0;
  for (Index column = 0; column < dy.count; ++column) {
    const float threshold =
        std::max(norm_factor * dy.norms[column], scale_factor * dy.error_scales[column]);
    failure_count += sums[column] < threshold ? 1 : 0;
  }
  return failure_count == 0;
}

}  // namespace

WeightGradGuard::WeightGradGuard(const ConvGeometry& geometry, const WinogradTiles& tiles,
                                 BufferLayout& buffers)
    : x_norms_(buffers.add<float>(ChannelNorms::array_count * geometry.channels)),
      dy_norms_(buffers.add<float>(ChannelNorms::array_count * tiles.work().most_columns())),
      windows_(buffers.add<float>(batch_size * odd_lines(geometry.terms()))),
      gradients_(buffers.add<float>(batch_size * tiles.work().most_columns())),
      a_rows_(buffers.add<Index>(geometry.terms())),
      c_rows_(buffers.add<Index>(geometry.terms())) {}

bool WeightGradGuard::accepts(void* scratch, const ConvGeometry& geometry,
                              const WinogradTiles& tiles, const ConvTask& task, const float* x,
                              const float* dy, const Plane<float>& term_sums) const {
  const Index column_count = task.columns.size();
  dy += task.columns.begin * geometry.result.strides[channel_axis];
  const ChannelNorms x_norms(scratch, x_norms_, geometry.channels);
  const ChannelNorms dy_norms(scratch, dy_norms_, column_count);
  const auto get_tile_inputs = [&](Range outputs) {
    const Index shift = geometry.axes[width_axis].least_shift;
    const Index end =
        round_up(outputs.end, tiles.block_length()) + (tiles.padded_taps() - 1) * tiles.dilation();
    return Range{std::max<Index>(outputs.begin + shift, 0),
                 std::min(end + shift, geometry.source.sizes[width_axis])};
  };
  const Range outputs = get_task_outputs(geometry, tiles, task);
  // A larger sample would cost more than Winograd's method saves.
  const Index max_sample_size = std::min(outputs.size(), 128 + outputs.size() / 32);
  const float max_fraction = static_cast<float>(max_sample_size) / outputs.size();
  if (!compute_norms(dy_norms, geometry, tiles, task, dy, geometry.result, std::identity()) ||
      has_sparse_channel(dy_norms, max_fraction) ||
      !compute_norms(x_norms, geometry, tiles, task, x, geometry.source, get_tile_inputs) ||
      has_sparse_channel(x_norms, max_fraction)) {
    return false;
  }

  // The terms that have not passed yet.
  Index row_count = geometry.terms();
  Index* const a_rows = buffer_at<Index>(scratch, a_rows_);
  Index* const c_rows = buffer_at<Index>(scratch, c_rows_);
  for (Index term = 0; term < row_count; ++term) {
    a_rows[term] = term;
    c_rows[term] = term * term_sums.row_stride;
  }
  const Index length = geometry.result.sizes[width_axis];
  const Index step = choose_sampling_step(outputs.size());
  const Index pitch = odd_lines(geometry.terms());
  float* const windows = buffer_at<float>(scratch, windows_);
  float* const gradients = buffer_at<float>(scratch, gradients_);
  for (Index first = 0, offset = 0; first < max_sample_size && row_count > 0; first += batch_size) {
    const Run run{0, 0, std::min(batch_size, max_sample_size - first)};
    for (Index index = 0; index < run.length; ++index) {
      offset = (offset + step) % outputs.size();
      const Index sample = (outputs.begin + offset) / length;
      const Index output = (outputs.begin + offset) % length;
      copy_window(windows + index * pitch, geometry, get_sample(x, geometry.source, sample),
                  output);
      take_magnitudes(windows + index * pitch, geometry.terms());
      copy_plane<float>({gradients + index * column_count, column_count, 1},
                        get_sample(dy, geometry.result, sample).from(output, 0), 1, column_count);
    }
    take_magnitudes(gradients, run.length * column_count);
    product_loops<float>().multiply({.rows = row_count,
                                     .columns = column_count,
                                     .runs = {&run, 1},
                                     .a = windows,
                                     .a_rows = a_rows,
                                     .a_step = pitch,
                                     .b = gradients,
                                     .b_step = column_count,
                                     .c = term_sums.data,
                                     .c_rows = c_rows,
                                     .accumulate = first > 0});
    const float sampled_fraction = static_cast<float>(first + run.length) / outputs.size();
    Index remaining_count = 0;
    for (Index row = 0; row < row_count; ++row) {
      if (reaches_thresholds(term_sums.data + c_rows[row], sampled_fraction, x_norms,
                             a_rows[row] % geometry.channels, dy_norms)) {
        continue;
      }
      a_rows[remaining_count] = a_rows[row];
      c_rows[remaining_count++] = c_rows[row];
    }
    row_count = remaining_count;
  }
  return row_count == 0;
}

}  // namespace spool::cpu
