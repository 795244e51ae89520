#pragma once

#include "cpu/conv_split.h"
#include "cpu/simd/copy.h"

namespace spool::cpu {

/// A copy of all that one chunk reads from the source: padded with zeros, and with the channels
/// last. In it the window of every step lies at the same offsets from that step's own.
class ConvStage {
 public:
  ConvStage() = default;
  ConvStage(const ConvGeometry& geometry, const Axes& largest_chunk, Index lanes);

  Index size() const { return size_; }

  /// From one step to the next, on each axis.
  const Axes& step_strides() const { return step_strides_; }

  /// For each of the geometry's taps.
  const std::vector<Index>& tap_offsets() const { return tap_offsets_; }

  /// Fills `stage` for a chunk, from the first channel of a group. `previous` is the chunk that it
  /// held last, or null. For float and double.
  template <class T>
  void fill(const ConvGeometry& geometry, T* stage, const T* source, const Chunk& chunk,
            const Chunk* previous) const;

 private:
  struct Piece;

  template <class T>
  void copy_pieces(const ConvGeometry& geometry, const Chunk& chunk, int axis, T* stage,
                   const T* source, Piece& piece) const;

  // An axis whose windows are sparse gets a copy for each tap, and not the gaps between them.
  std::array<bool, channel_axis> by_tap_{};
  Axes strides_{};
  Axes step_strides_{};
  std::vector<Index> tap_offsets_;
  Index size_ = 0;
};

/// Which of `count` reads at first, first + stride and so on fall inside [0, size).
Range reads_inside(Index first, Index stride, Index count, Index size);

/// Copies positions of one sample, with the channels contiguous and zeros outside the sample.
void copy_padded_line(const float* sample, const BoxLayout& layout, Range positions, Index channels,
                      float* buffer);

/// The same, but they are copied to `buffer` only if need be.
Plane<const float> padded_line(const float* sample, const BoxLayout& layout, Range positions,
                               Index channels, float* buffer);

}  // namespace spool::cpu
