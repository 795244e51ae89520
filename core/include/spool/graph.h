#pragma once

#include <cstddef>
#include <vector>

#include "spool/launch.h"

namespace spool {

/// What a planner may know about one storage.
struct Slot {
  bool fresh = false;     ///< It has no values yet, and no address.
  bool held = false;      ///< Something outside the batch can still read it.
  bool local = true;      ///< It is on the device that runs the batch.
  std::size_t bytes = 0;  ///< Known for fresh slots only.

  /// Nobody will see it, so the planner may fuse it away or choose its layout.
  bool temporary() const { return fresh && !held && local; }
};

/// The launches of one flush, in an order in which they can run.
struct Graph {
  std::vector<Launch> launches;
  std::vector<Slot> slots;
};

/// One entry in a back end's table of fusions. It leaves every held slot's values as they were.
struct Rewrite {
  const char* name;
  void (*apply)(Graph& graph);
};

/// Removes the launches whose results nobody can read.
void drop_dead_launches(Graph& graph);

}  // namespace spool
