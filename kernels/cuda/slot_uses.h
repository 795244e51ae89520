#pragma once

#include <vector>

#include "spool/gpu/target.h"
#include "spool/graph.h"

namespace spool::gpu::inline SPOOL_TARGET {

/// The reads and writes of each slot, for passes that move a producer's work into its consumer.
/// It stays valid while launches keep their positions.
class SlotUses {
 public:
  explicit SlotUses(Graph& graph);

  int get_read_count(int slot) const { return uses_[slot].read_count; }

  /// The last launch to write the slot, or null.
  Launch* find_last_writer(int slot) const;

  /// The only writer of a temporary that has one reader, provided that it has no other output and
  /// that nothing overwrites its inputs. The reader may then do its work. Null otherwise.
  Launch* find_private_producer(const Operand& operand) const;

 private:
  struct Use {
    int read_count = 0;
    int write_count = 0;
    int last_write = -1;
  };

  Graph& graph_;
  std::vector<Use> uses_;
};

}  // namespace spool::gpu::inline SPOOL_TARGET
