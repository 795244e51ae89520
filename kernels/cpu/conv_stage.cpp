#include "cpu/conv_stage.h"

#include <algorithm>

namespace spool::cpu {

Range reads_inside(Index first, Index stride, Index count, Index size) {
  return {first >= 0 ? 0 : divide_up(-first, stride),
          first >= size ? 0 : std::min(count, divide_up(size - first, stride))};
}

void copy_padded_line(const float* sample, const BoxLayout& layout, Range positions, Index channels,
                      float* buffer) {
  const Plane<const float> whole{sample, layout.strides[width_axis], layout.strides[channel_axis]};
  const Index before = std::clamp<Index>(-positions.begin, 0, positions.size());
  const Index end =
      std::clamp(layout.sizes[width_axis] - positions.begin, before, positions.size());
  std::fill_n(buffer, before * channels, 0);
  if (end > before) {
    copy_plane<float>({buffer + before * channels, channels, 1},
                      whole.from(positions.begin + before, 0), end - before, channels);
  }
  std::fill(buffer + end * channels, buffer + positions.size() * channels, 0);
}

Plane<const float> padded_line(const float* sample, const BoxLayout& layout, Range positions,
                               Index channels, float* buffer) {
  const Plane<const float> whole{sample, layout.strides[width_axis], layout.strides[channel_axis]};
  if (positions.begin >= 0 && positions.end <= layout.sizes[width_axis] &&
      (whole.column_stride == 1 || channels == 1)) {
    return whole.from(positions.begin, 0);
  }
  copy_padded_line(sample, layout, positions, channels, buffer);
  return {buffer, channels, 1};
}

ConvStage::ConvStage(const ConvGeometry& geometry, const Axes& largest_chunk, Index lanes) {
  Index pitch = geometry.depthwise ? round_up(geometry.channels, lanes) : geometry.channels;
  if (pitch % 128 == 0) pitch += 16;  // Or else all steps would fall in the same cache sets.
  Axes extents{};
  for (int index = 0; index < channel_axis; ++index) {
    const ConvAxis& axis = geometry.axes[index];
    const Index whole = (largest_chunk[index] - 1) * axis.stride + axis.span;
    const Index each_tap = largest_chunk[index] * std::max<Index>(std::ssize(axis.taps), 1);
    by_tap_[index] = whole > 2 * each_tap;
    extents[index] = by_tap_[index] ? each_tap : whole;
  }
  strides_ = dense_strides(extents, pitch);
  size_ = points_in(extents) * pitch;
  for (int index = 0; index < channel_axis; ++index) {
    const ConvAxis& axis = geometry.axes[index];
    step_strides_[index] = strides_[index] * (by_tap_[index] ? std::ssize(axis.taps) : axis.stride);
  }
  tap_offsets_.reserve(geometry.taps.size());
  for (const ConvGeometry::Tap& tap : geometry.taps) {
    Axes place = tap.index;
    for (int index = 0; index < channel_axis; ++index) {
      const ConvAxis& axis = geometry.axes[index];
      if (!by_tap_[index]) place[index] = axis.taps[tap.index[index]].shift - axis.least_shift;
    }
    tap_offsets_.push_back(dot(place, strides_));
  }
}

struct ConvStage::Piece {
  Axes sizes, to_strides, from_strides;
};

template <class T>
void ConvStage::fill(const ConvGeometry& geometry, T* stage, const T* source, const Chunk& chunk,
                     const Chunk* previous) const {
  // The zeros stay good for as long as chunks differ only in their samples.
  bool padded = false;
  bool moved = false;
  for (int index = 1; index < channel_axis; ++index) {
    const ConvAxis& axis = geometry.axes[index];
    const Index first = chunk.origin[index] * axis.stride + axis.least_shift;
    const Index end = first + (chunk.sizes[index] - 1) * axis.stride + axis.span;
    padded = padded || first < 0 || end > geometry.source.sizes[index];
    moved = moved || previous == nullptr || previous->origin[index] != chunk.origin[index];
  }
  if (padded && moved) std::fill_n(stage, size_, 0);

  Piece piece{{}, strides_, geometry.source.strides};
  piece.sizes[channel_axis] = geometry.channels;
  copy_pieces(geometry, chunk, 0, stage, source, piece);
}

template <class T>
void ConvStage::copy_pieces(const ConvGeometry& geometry, const Chunk& chunk, int axis, T* stage,
                            const T* source, Piece& piece) const {
  if (axis == channel_axis) {
    return copy_box(stage, piece.to_strides, source, piece.from_strides, piece.sizes);
  }
  const ConvAxis& along = geometry.axes[axis];
  const Index source_stride = geometry.source.strides[axis];
  const auto copy = [&](Index shift, Index step, Index count, Index place, Index place_step) {
    const Index first = chunk.origin[axis] * along.stride + shift;
    const Range inside = reads_inside(first, step, count, geometry.source.sizes[axis]);
    if (inside.size() <= 0) return;
    piece.sizes[axis] = inside.size();
    piece.to_strides[axis] = place_step * strides_[axis];
    piece.from_strides[axis] = step * source_stride;
    copy_pieces(geometry, chunk, axis + 1,
                stage + (place + inside.begin * place_step) * strides_[axis],
                source + (first + inside.begin * step) * source_stride, piece);
  };
  const Index steps = chunk.sizes[axis];
  if (!by_tap_[axis])
    return copy(along.least_shift, 1, (steps - 1) * along.stride + along.span, 0, 1);
  const Index taps = std::ssize(along.taps);
  for (Index tap = 0; tap < taps; ++tap)
    copy(along.taps[tap].shift, along.stride, steps, tap, taps);
}

template void ConvStage::fill(const ConvGeometry&, float*, const float*, const Chunk&,
                              const Chunk*) const;
template void ConvStage::fill(const ConvGeometry&, double*, const double*, const Chunk&,
                              const Chunk*) const;

}  // namespace spool::cpu
