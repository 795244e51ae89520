#include "cpu/winograd_tiles.h"

#include "cpu/conv_methods.h"

namespace spool::cpu {

WinogradTiles::WinogradTiles(const ConvGeometry& geometry) {
  const ConvAxis& axis = geometry.axes[width_axis];
  const Index size = std::ssize(axis.taps);
  dilation_ = axis.tap_spacing();
  blocks_ = divide_up(axis.steps, block_length());
  segments_ = divide_up(size - 1, winograd_outputs);
  taps_ =
      segments_ == 1 ? size : std::max(winograd_outputs, size - (segments_ - 1) * winograd_outputs);
  // A fifth tap is also the first of the next segment, so only the last segment keeps its own.
  full_segments_ = {taps_ > winograd_outputs ? segments_ - 1 : 0,
                    size < padded_taps() ? segments_ - 1 : segments_};
}

void WinogradTiles::split(const ConvGeometry& geometry, Index tiles, BufferLayout& buffers) {
  // A chunk transforms the input of its last tiles' later segments too, so it must not be short.
  const Index blocks = std::max(divide_up(tiles, dilation_), 4 * (segments_ - 1));
  work_ = {
      geometry, product_loops<float>().lanes, {geometry.axes[0].steps, 1, 1, blocks_, 1}, blocks};
  const Axes& largest = work_.chunks().largest();
  pitch_ = geometry.channels + (geometry.channels % 128 == 0 ? 16 : 0);
  plane_ = odd_lines(largest[0] * input_blocks(largest) * dilation_ * pitch_);
  line_ = buffers.add<float>(input_length(largest) * geometry.channels);
  spread_ = buffers.add<float>(planes() * plane_);
}

double WinogradTiles::cycles(const ConvGeometry& geometry) const {
  const Index lanes = product_loops<float>().lanes;
  const auto column_vectors = static_cast<double>(divide_up(geometry.columns, lanes));
  const auto channel_vectors = static_cast<double>(divide_up(geometry.channels, lanes));
  const double weights = static_cast<double>(segments_ * geometry.channels) * column_vectors;
  const double products = blocks_ * (weights / 2 + 7 * column_vectors);
  const double inputs = (blocks_ + segments_ - 1) * 5 * channel_vectors;
  const double samples = geometry.axes[0].steps * (dilation_ * (products + inputs) + 30);
  return planes() * (samples + 8 * weights) * geometry.groups;
}

const float* WinogradTiles::spread_input(const ConvGeometry& geometry, void* scratch,
                                         const float* source, const Chunk& chunk,
                                         const MagnitudeSums& position_sums) const {
  float* spread = buffer_at<float>(scratch, spread_);
  const Index first =
      chunk.origin[width_axis] * block_length() + geometry.axes[width_axis].least_shift;
  const Index reach = (taps_ - 1) * dilation_;
  for (Index sample = 0; sample < chunk.sizes[0]; ++sample) {
    for_each_piece(
        source + (chunk.origin[0] + sample) * geometry.source.strides[0], geometry.source, first,
        input_blocks(chunk.sizes), reach, geometry.channels, buffer_at<float>(scratch, line_),
        [&](Range blocks, const TileRows<const float>& signal) {
          float* own = spread + sample * input_sample(chunk) + blocks.begin * dilation_ * pitch_;
          transforms().spread_input(in_planes(own, plane_, pitch_), signal,
                                    {blocks.size(), dilation_, geometry.channels});
          if (position_sums.absolute == nullptr) return;
          const MagnitudeSums sums = position_sums.from_row(sample * input_length(chunk.sizes) +
                                                            blocks.begin * block_length());
          const Index count = blocks.size() * block_length() +
                              (blocks.end == input_blocks(chunk.sizes) ? reach : 0);
          std::fill_n(sums.absolute, count, 0);
          std::fill_n(sums.squares, count, 0);
          add_magnitudes(sums, {signal.data, signal.tile, 1}, count, geometry.channels);
        });
  }
  return spread;
}

// Those that can be read where they are, if they are enough to repay two more transforms.
Range WinogradTiles::inner_blocks(const BoxLayout& layout, Index position, Index blocks,
                                  Index reach) const {
  const Index room = layout.sizes[width_axis] - position - reach;
  const Range inner{divide_up(std::max<Index>(-position, 0), block_length()),
                    std::min(room / block_length(), blocks)};
  const bool pays = layout.strides[channel_axis] == 1 && inner.size() * dilation_ >= 8;
  return pays ? inner : Range{0, blocks};
}

bool winograd_pays(const ConvGeometry& geometry) {
  const Index lanes = product_loops<float>().lanes;
  const ConvAxis& axis = geometry.axes[width_axis];
  if (!geometry.is_one_dimensional() || axis.stride != 1 || axis.phases != 1 ||
      axis.taps.size() < 3 || geometry.depthwise ||
      std::min(geometry.channels, geometry.columns) < lanes) {
    return false;
  }
  return WinogradTiles(geometry).cycles(geometry) < 0.9 * geometry.cycles(lanes);
}

}  // namespace spool::cpu
