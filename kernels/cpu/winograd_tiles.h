#pragma once

#include "cpu/conv_stage.h"
#include "cpu/simd/magnitudes.h"
#include "cpu/simd/winograd.h"

namespace spool::cpu {

/// A 1-D convolution of stride 1 as Winograd's tiles of four outputs.
///
/// A long filter is cut into segments that start four taps apart. Segment s of one tile then reads
/// what segment 0 of a later tile reads, so each input tile is transformed once. With a dilation,
/// that many tiles interleave to form a block. Chunks count blocks along the width.
class WinogradTiles {
 public:
  explicit WinogradTiles(const ConvGeometry& geometry);

  /// Cuts the work into chunks of about that many tiles, and makes room for one's input.
  void split(const ConvGeometry& geometry, Index tiles, BufferLayout& buffers);

  /// An estimate, to compare with the direct sums.
  double cycles(const ConvGeometry& geometry) const;

  const WinogradTransforms& transforms() const { return winograd_transforms(taps_); }
  const ConvSplit& work() const { return work_; }
  Index taps() const { return taps_; }
  Index planes() const { return taps_ + winograd_outputs - 1; }
  Index segments() const { return segments_; }
  Index dilation() const { return dilation_; }
  Index block_length() const { return winograd_outputs * dilation_; }
  Index most_tiles() const { return points_in(work_.chunks().largest()) * dilation_; }

  /// The taps of all segments, with the zeros that fill the last.
  Index padded_taps() const { return (segments_ - 1) * winograd_outputs + taps_; }

  /// The last plane holds only each segment's last tap, so it leaves out the segments that lack
  /// one.
  Range segments_in(Index plane) const {
    return plane + 1 < planes() ? Range{0, segments_} : full_segments_;
  }

  Range get_output_range(const ConvGeometry& geometry, const Chunk& chunk) const {
    const Index first = chunk.origin[width_axis] * block_length();
    return {first, std::min(first + chunk.sizes[width_axis] * block_length(),
                            geometry.result.sizes[width_axis])};
  }

  /// The positions that a chunk of these sizes reads in each sample.
  Index input_length(const Axes& sizes) const {
    return input_blocks(sizes) * block_length() + (taps_ - 1) * dilation_;
  }

  /// A chunk's input, transformed, is [plane][sample][tile][channel]. If `position_sums` are
  /// given, they get the sums over the channels, as [sample][input_length].
  const float* spread_input(const ConvGeometry& geometry, void* scratch, const float* source,
                            const Chunk& chunk, const MagnitudeSums& position_sums = {}) const;
  Index input_pitch() const { return pitch_; }
  Index input_plane() const { return plane_; }
  Index input_sample(const Chunk& chunk) const {
    return input_blocks(chunk.sizes) * dilation_ * pitch_;
  }

  /// The tiles of one sample, whose positions are `pitch` apart, and the same transformed.
  template <class T>
  TileRows<T> in_signal(T* data, Index pitch) const {
    return {data, dilation_ * pitch, pitch, block_length() * pitch};
  }
  template <class T>
  TileRows<T> in_planes(T* data, Index plane, Index pitch) const {
    return {data, plane, pitch, dilation_ * pitch};
  }

  /// Calls `visit(blocks, signal)` for up to three pieces of one sample's blocks, which start
  /// at `position` and each read `reach` positions past their end. A piece is copied to `buffer`
  /// only if it needs zeros from outside the sample, or its channels are not contiguous.
  template <class Visit>
  void for_each_piece(const float* sample, const BoxLayout& layout, Index position, Index blocks,
                      Index reach, Index channels, float* buffer, Visit visit) const {
    const Range inner = inner_blocks(layout, position, blocks, reach);
    for (const Range piece : {Range{0, inner.begin}, inner, Range{inner.end, blocks}}) {
      if (piece.size() == 0) continue;
      const Range positions{position + piece.begin * block_length(),
                            position + piece.end * block_length() + reach};
      const auto line = padded_line(sample, layout, positions, channels, buffer);
      visit(piece, in_signal(line.data, line.row_stride));
    }
  }

 private:
  Range inner_blocks(const BoxLayout& layout, Index position, Index blocks, Index reach) const;

  Index input_blocks(const Axes& sizes) const { return sizes[width_axis] + segments_ - 1; }

  Index taps_ = 3;
  Index segments_ = 1;
  Range full_segments_;
  Index dilation_ = 1;
  Index blocks_ = 1;
  ConvSplit work_;
  Index pitch_ = 0, plane_ = 0;
  std::size_t line_ = 0, spread_ = 0;
};

}  // namespace spool::cpu
