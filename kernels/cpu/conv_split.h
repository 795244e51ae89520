#pragma once

// How a convolution's work is cut up, for the cache and for threads.

#include "cpu/conv_geometry.h"
#include "cpu/simd/product.h"

namespace spool::cpu {

struct Chunk {
  Axes origin, sizes;
};

/// A box of steps, cut into smaller boxes that are each a row-major range of them.
class Chunks {
 public:
  Chunks() = default;

  /// Each has about `points` at most, and they share out evenly among `parts`.
  Chunks(const Axes& steps, Index points, Index parts);

  Index count() const { return count_; }
  const Axes& largest() const { return largest_; }
  Chunk operator[](Index index) const;

 private:
  Axes steps_{};
  Axes largest_{};
  int cut_axis_ = 0;
  Index pieces_ = 1;
  Index count_ = 1;
};

/// Some chunks of some columns of one group. All use the same slab of the weight.
struct ConvTask {
  Index index;
  Index group;
  Range columns;
  Range chunks;
  Index chunk_part;  ///< Which of the tasks on this slab it is.
};

/// Each part packs the slabs that it uses for itself, which costs less than fetching them from
/// another core.
class ConvSplit {
 public:
  ConvSplit() = default;

  /// `steps` are cut into chunks of about `points`.
  ConvSplit(const ConvGeometry& geometry, Index lanes, const Axes& steps, Index points);

  int parts() const { return parts_; }
  const Chunks& chunks() const { return chunks_; }
  Index chunk_parts() const { return chunk_parts_; }
  Index task_count() const { return groups_ * column_blocks_ * chunk_parts_; }
  Index most_columns() const { return panels_.widest_block(column_blocks_); }

  template <class Visit>
  void for_each_task(int part, Visit visit) const {
    const Index slabs = groups_ * column_blocks_;
    const Range tasks = share(task_count(), part, parts_);
    for (Index task = tasks.begin; task < tasks.end; ++task) {
      const Index slab = task % slabs;
      visit(ConvTask{task, slab / column_blocks_,
                     panels_.block(slab % column_blocks_, column_blocks_),
                     share(chunks_.count(), task / slabs, chunk_parts_), task / slabs});
    }
  }

 private:
  Panels panels_{};
  Index groups_ = 1;
  Index column_blocks_ = 1;
  Index chunk_parts_ = 1;
  int parts_ = 1;
  Chunks chunks_;
};

}  // namespace spool::cpu
