#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "spool/context.h"
#include "spool/device.h"

namespace spool {

class Backend;
class Queue;
struct Failure;
struct UndoState;

enum class Access : std::uint8_t { Read, Write };

/// Bytes on one device, with a count of the writes to them. Views share one Storage.
class Storage {
 public:
  /// Gets its address when the launch that first writes it runs, and never if that is fused away.
  Storage(std::size_t bytes, Device device);

  /// Borrows memory that `owner` keeps alive. Launches on it are never deferred.
  Storage(void* data, std::size_t bytes, Device device, std::shared_ptr<void> owner);

  ~Storage();
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;

  std::size_t bytes() const { return bytes_; }
  Device device() const { return device_; }

  /// Never reused, unlike the address.
  std::uint64_t id() const { return id_; }

  /// Every storage made after this call has at least this id, and every earlier one less.
  static std::uint64_t next_id();

  /// Whether nothing but this pointer, and queued launches, can reach the bytes.
  static bool is_unshared(const std::shared_ptr<Storage>& storage);

  /// The writes queued since the one that made it.
  std::int64_t version() const { return version_; }
  const Origin& last_writer() const { return last_writer_; }

  /// Counts a write by the running op, also on each shared storage that overlaps this one.
  void mark_written() {
    if (is_shared()) return mark_aliases_written();
    count_write();
  }

  /// Whether the bytes are borrowed or lent. Only such storages can overlap each other.
  bool is_shared() const { return share_count_.load(std::memory_order_relaxed) > 0; }

  /// The address of a storage that is_shared().
  std::uintptr_t get_shared_address() const { return reinterpret_cast<std::uintptr_t>(data_); }

  /// The key for cached copies. Unlike version(), it also changes when the bytes are lent.
  std::int64_t get_cache_version() const { return version_ + times_shared_.load(); }

  /// Whether a RawAccess may write it at any moment.
  bool open_for_writing() const { return open_writes_.load(std::memory_order_relaxed) > 0; }

  /// Whether the work that should have written it failed. Overwriting all of it ends that.
  bool is_lost() const { return lost_.load(std::memory_order_acquire); }

  /// Throws that work's error, unless it has been thrown before, and otherwise an Error.
  void throw_if_lost() const {
    if (is_lost()) throw_lost();
  }

  std::shared_ptr<UndoState> undo_state;  ///< See spool/autograd/undo.h.

 private:
  friend class Queue;
  friend class Batch;
  friend class RawAccess;
  friend class ExportedAccess;

  void count_write() {
    ++version_;
    last_writer_ = context().origin;
  }

  // In shared_storage.cpp.
  void begin_sharing();
  void end_sharing();
  void mark_aliases_written();

  void allocate();
  void set_failure(std::shared_ptr<Failure> failure);
  [[noreturn]] void throw_lost() const;

  void* data_ = nullptr;
  std::size_t bytes_;
  Device device_;
  Backend* backend_;
  std::uint64_t id_;
  std::shared_ptr<void> owner_;
  bool borrowed_ = false;

  std::int64_t version_ = -1;
  Origin last_writer_;

  std::atomic<int> pending_batches_ = 0;
  std::atomic<const void*> pending_writer_ = nullptr;
  std::atomic<std::uint32_t> slot_hint_ = 0;
  std::atomic<int> exposures_ = 0;  // Raw pointers that are out, so launches cannot wait.
  std::atomic<int> open_writes_ = 0;
  std::atomic<bool> lost_ = false;
  std::shared_ptr<Failure> failure_;  // While it is lost.

  std::atomic<int> share_count_ = 0;
  std::atomic<std::int64_t> times_shared_ = 0;
};

/// A storage's address, for as long as this object lives. The launches that it conflicts with
/// finish first, and write access counts as a write.
class RawAccess {
 public:
  RawAccess(std::shared_ptr<Storage> storage, Access access);
  ~RawAccess();
  RawAccess(const RawAccess&) = delete;
  RawAccess& operator=(const RawAccess&) = delete;

  void* data() const { return storage_->data_; }

 private:
  std::shared_ptr<Storage> storage_;
  Access access_;
  Origin origin_;
  std::uint64_t launches_at_start_;
};

}  // namespace spool
