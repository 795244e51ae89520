#include "cpu/conv_split.h"

#include <cmath>
#include <numeric>

namespace spool::cpu {

Chunks::Chunks(const Axes& steps, Index points, Index parts) : steps_(steps) {
  largest_.fill(1);
  points = std::clamp<Index>(divide_up(points_in(steps), parts), 1, points);
  cut_axis_ = width_axis;
  for (; cut_axis_ > 0 && steps_[cut_axis_] <= points; --cut_axis_) {
    largest_[cut_axis_] = steps_[cut_axis_];
    points /= steps_[cut_axis_];
  }
  Index outer = 1;
  for (int axis = 0; axis < cut_axis_; ++axis) outer *= steps_[axis];
  pieces_ = divide_up(steps_[cut_axis_], points);
  const auto units = [&] { return outer * pieces_; };
  while (units() % parts != 0 && units() < 16 * parts && pieces_ < steps_[cut_axis_]) ++pieces_;
  largest_[cut_axis_] = divide_up(steps_[cut_axis_], pieces_);
  count_ = outer * pieces_;
}

Chunk Chunks::operator[](Index index) const {
  Chunk chunk{{}, largest_};
  const Range piece = share(steps_[cut_axis_], index % pieces_, pieces_);
  chunk.origin[cut_axis_] = piece.begin;
  chunk.sizes[cut_axis_] = piece.size();
  index /= pieces_;
  for (int axis = cut_axis_ - 1; axis >= 0; index /= steps_[axis--]) {
    chunk.origin[axis] = index % steps_[axis];
  }
  return chunk;
}

ConvSplit::ConvSplit(const ConvGeometry& geometry, Index lanes, const Axes& steps, Index points)
    : panels_{geometry.columns, lanes}, groups_(geometry.groups) {
  const Index most_blocks = geometry.depthwise ? 1 : panels_.most_blocks();
  parts_ = parts_for(geometry.cycles(lanes), groups_ * most_blocks * points_in(steps));

  // Cutting the steps repeats the work on the weight, and cutting the columns that on the signal.
  const auto weight = static_cast<double>(geometry.terms() * geometry.columns);
  const auto signal =
      static_cast<double>(points_in(geometry.steps()) * (geometry.channels + geometry.columns));
  // With the channels last, groups share cache lines, and the kernels around cut the steps.
  const bool interleaved =
      geometry.result.strides[channel_axis] == 1 && 32 * weight * parts_ < signal;
  const Index by_groups = groups_ >= 8 * parts_ ? parts_ : std::gcd<Index>(groups_, parts_);
  const Index sharers = interleaved ? parts_ : parts_ / by_groups;
  const auto cost = [&](Index blocks) {
    const Index cuts = std::min(sharers / blocks, points_in(steps));
    return weight * cuts + signal * blocks + geometry.cycles(lanes) * sharers / (blocks * cuts);
  };
  for (Index blocks = 2; blocks <= std::min(sharers, most_blocks); ++blocks) {
    if (sharers % blocks == 0 && cost(blocks) < cost(column_blocks_)) column_blocks_ = blocks;
  }
  // Slabs that are still large would take too much memory with a copy in each part.
  constexpr double most_in_slab = 1 << 20;
  while (weight / column_blocks_ > most_in_slab && 2 * column_blocks_ <= most_blocks / 4) {
    column_blocks_ *= 2;
  }
  chunk_parts_ = sharers / std::gcd(sharers, column_blocks_);
  chunks_ = {steps, points, chunk_parts_};
  chunk_parts_ = std::min(chunk_parts_, chunks_.count());
}

}  // namespace spool::cpu
