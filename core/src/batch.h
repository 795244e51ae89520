#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "spool/graph.h"
#include "spool/queue.h"

namespace spool {

/// Everything about a batch that a plan depends on, as words that are cheap to hash and compare.
using Signature = std::span<const std::int64_t>;

/// The launches that wait in one queue. They are stored as their own signature, so a flush that
/// finds its plan never builds a Launch.
class Batch {
 public:
  explicit Batch(Device device) : device_(device) {}

  bool empty() const { return origins_.empty(); }

  /// Whether it has grown so large that it should run now.
  bool full();

  /// If it throws, the batch is unchanged.
  void append(const Request& request);

  /// Whether it has a kernel that can raise a fault.
  bool can_fault() const { return can_fault_; }

  /// The launches from the first begin_group() on can be removed again, until commit_group().
  void begin_group();
  void commit_group() { group_start_.reset(); }
  void cancel_group();
  bool has_open_group() const { return group_start_.has_value(); }

  /// Whether `access` to the storage must wait for this batch.
  bool blocks(const Storage& storage, Access access) const;

  /// False if blocks() would be. Unlike that, any thread may call it at any time.
  bool may_block(const Storage& storage, Access access) const {
    return access == Access::Write
               ? storage.pending_batches_.load(std::memory_order_acquire) > 0
               : storage.pending_writer_.load(std::memory_order_acquire) == this;
  }

  /// Whether it must wait for any other batch.
  bool blocked_elsewhere(const Storage& storage, Access access) const {
    if (access == Access::Write) return is_used_elsewhere(storage);
    const void* writer = storage.pending_writer_.load(std::memory_order_acquire);
    return writer != nullptr && writer != this;
  }

  /// Ends the batch by noting which storages are still held. Only clear() may add to it again.
  Signature seal();

  /// The sealed batch as launches.
  Graph decode() const;

  const Origin& origin(int launch) const { return origins_[launch]; }
  Scalar scalar(int position) const { return scalars_[position]; }

  /// Gives the slot's storage an address if it has none. Throws OutOfMemoryError.
  void allocate(int slot) { entries_[slot].storage->allocate(); }

  /// Gives the slot's storage this address, if it has none and that block is free.
  void try_allocate_at(int slot, void* block);

  /// The address that the offsets of the slot's operands count from.
  std::byte* base(int slot) const {
    return static_cast<std::byte*>(entries_[slot].storage->data_) + entries_[slot].base_bytes;
  }

  /// It names no values if this batch or a raw pointer may write the slot.
  Stamp stamp(int slot) const;

  /// A rewrite's temporaries have slots from this one on.
  int get_slot_count() const { return static_cast<int>(entries_.size()); }

  bool covers_storage(const Operand& operand) const;

  /// Whether the slot is written by a launch that is neither guarded nor skippable.
  bool has_required_write(int slot) const {
    return slot >= get_slot_count() || entries_[slot].has_required_write;
  }

  void mark_lost(int slot, const std::shared_ptr<Failure>& failure);

  /// Lets go of one storage, or of everything.
  void release(int slot);
  void clear();

 private:
  struct Entry {
    std::shared_ptr<Storage> storage;
    std::size_t bytes;
    std::int64_t base_bytes;
    bool fresh;
    bool written = false;
    bool has_required_write = false;
  };

  struct Position {
    std::size_t word_count, scalar_count, launch_count;
  };

  std::int64_t* room_for(std::size_t words);
  int find(const Storage& storage) const;
  std::size_t dropped_bytes() const;
  bool is_used_elsewhere(const Storage& storage) const;
  int enter(const Array& array);
  std::int64_t* encode(std::int64_t* out, const Array& array, Access access,
                       bool is_required = false);

  Device device_;
  std::vector<std::int64_t> words_;  // It only grows, so that appending fills nothing with zeros.
  std::size_t word_count_ = 0;
  std::vector<Entry> entries_;
  std::vector<Scalar> scalars_;
  std::vector<Origin> origins_;
  std::size_t new_bytes_ = 0;
  std::size_t loaded_bytes_ = 0;  // Of storages that had values before, since the last full().
  bool can_fault_ = false;
  std::optional<Position> group_start_;
};

}  // namespace spool
