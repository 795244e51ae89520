#pragma once

#include "cpu/conv_split.h"
#include "cpu/simd/formulas.h"

namespace spool::cpu {

/// The sums behind a weight's gradient: planes of [channel][column], such as one for each tap.
/// A task that has all the chunks of its slab keeps them to itself and finishes at once. Otherwise
/// each part fills a copy in shared memory, and a second round adds them up in a fixed order.
template <class T>
class WeightSums {
 public:
  WeightSums() = default;
  WeightSums(const ConvGeometry& geometry, const ConvSplit& split, Index planes,
             Workspace& workspace)
      : split_(split),
        lanes_(product_loops<T>().lanes),
        groups_(geometry.groups),
        columns_(geometry.columns),
        depth_(geometry.depth),
        planes_(planes),
        shared_(split.chunk_parts() > 1),
        pitch_(round_up(shared_ ? columns_ : split.most_columns(), lanes_)) {
    if (pitch_ % 128 == 0) pitch_ += 16;  // Or else all rows would fall in the same cache sets.
    offset_ = shared_ ? workspace.shared.add<T>(split.chunk_parts() * groups_ * size())
                      : workspace.each.add<T>(size());
  }

  Index pitch() const { return pitch_; }
  Index plane_stride() const { return depth_ * pitch_; }

  /// Calls `sum(task, sums, scratch)` for each task, then `finish(group, channels, columns, sums,
  /// scratch)` on the totals, a panel and at most `block` channels at a time.
  template <class Sum, class Finish>
  void run(const Arguments& arguments, const Workspace& workspace, Index block, Sum sum,
           Finish finish) const {
    const auto finish_all = [&](Index group, Range columns, T* sums, void* scratch) {
      for (Index first = 0; first < depth_; first += block) {
        Panels{columns.size(), lanes_}.for_each([&](Index column, Index width, Index /*pitch*/) {
          finish(group, Range{first, std::min(first + block, depth_)},
                 Range{columns.begin + column, columns.begin + column + width},
                 sums + first * pitch_ + column, scratch);
        });
      }
    };
    T* const copies = shared_ ? buffer_at<T>(arguments.workspace, offset_) : nullptr;
    parallel(split_.parts(), [&](int part) {
      void* scratch = workspace.of_part(arguments, part);
      split_.for_each_task(part, [&](const ConvTask& task) {
        T* sums = shared_ ? copies + (task.chunk_part * groups_ + task.group) * size() +
                                task.columns.begin
                          : buffer_at<T>(scratch, offset_);
        sum(task, sums, scratch);
        if (!shared_) finish_all(task.group, task.columns, sums, scratch);
      });
    });
    if (!shared_) return;

    const Panels panels{columns_, lanes_};
    const int parts =
        std::min(parts_for(1.0 * size() * groups_, panels.most_blocks()), split_.parts());
    parallel(parts, [&](int part) {
      const Range columns = panels.block(part, parts);
      for (Index group = 0; group < groups_; ++group) {
        T* totals = copies + group * size() + columns.begin;
        add_copies(totals, parts == 1 ? pitch_ : columns.size());
        finish_all(group, columns, totals, workspace.of_part(arguments, part));
      }
    });
  }

 private:
  Index size() const { return planes_ * plane_stride(); }

  void add_copies(T* totals, Index width) const {
    const FormulaLoop<T> add = loops<T>().formula(kernels::Formula::Add);
    const Index run = width == pitch_ ? size() : width;
    for (Index copy = 1; copy < split_.chunk_parts(); ++copy) {
      for (T* row = totals; row < totals + size(); row += std::max(run, pitch_)) {
        add(row, row, row + copy * groups_ * size(), nullptr, nullptr, run);
      }
    }
  }

  ConvSplit split_;
  Index lanes_ = 1, groups_ = 1, columns_ = 1, depth_ = 1, planes_ = 1;
  bool shared_ = false;
  Index pitch_ = 0;
  std::size_t offset_ = 0;
};

}  // namespace spool::cpu
