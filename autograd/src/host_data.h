#pragma once

// Data that enters a checkpointed block with no launch: tensor(), write() and borrow().

#include <set>
#include <vector>

#include "spool/array.h"

namespace spool::autograd {

/// The host data of a block's first run, in the order of its use. Later runs get the same bytes.
class HostDataLog {
 public:
  void record(const std::shared_ptr<Storage>& storage);

  /// Gives `storage` the bytes of entry `index`. Returns false if they differ and it cannot,
  /// because the size differs or the memory does not belong to the block.
  bool restore(std::size_t index, const std::shared_ptr<Storage>& storage) const;

  std::size_t size() const { return snapshots_.size(); }

  /// Whether the first run recorded this storage. A block may keep it and use it in later runs.
  bool contains(const Storage& storage) const { return storage_ids_.contains(storage.id()); }

 private:
  std::vector<Array> snapshots_;
  std::set<std::uint64_t> storage_ids_;
};

}  // namespace spool::autograd
