#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "cuda/graph_edges.h"
#include "spool/gpu/runtime.h"

namespace spool::gpu::inline SPOOL_TARGET {

struct DeviceRange {
  const void* data;
  std::size_t bytes;
  friend bool operator==(const DeviceRange&, const DeviceRange&) = default;
};

/// Brings small values to the host through mapped memory. A kernel writes them there, so it can be
/// a node of a graph, and the host waits for that node alone: a loss arrives while backward runs.
class HostMailbox {
 public:
  /// Puts a kernel on the compute stream, after all that has been recorded.
  using Submit = std::function<void(KernelCall call, const MemoryAccesses& accesses)>;

  /// Bit i says that the host has read a plan's ith candidate, so that it will probably again.
  using ReadMask = std::shared_ptr<std::atomic<std::uint32_t>>;
  static constexpr std::size_t max_candidates = 32;

  HostMailbox(int device, runtime::Stream& compute);

  static bool can_carry(DeviceRange range);

  /// Call before any work that may write device memory.
  void invalidate() { is_current_.store(false, std::memory_order_relaxed); }

  /// Sends the `candidates` whose bits are set in `selection`, and notes in `mask` any other that
  /// the host reads before the next write.
  void prefetch(std::span<const DeviceRange> candidates, std::uint32_t selection,
                const ReadMask& mask, const Submit& submit);

  /// If `source` has not been sent, sends it, together with `companion` unless that is empty.
  void read(void* host, DeviceRange source, DeviceRange companion, const Submit& submit);

 private:
  static constexpr std::size_t max_ranges = 8;
  static constexpr std::size_t max_words = 1024;

  void discard_if_stale();
  void send(const Submit& submit);

  runtime::Stream& compute_;
  runtime::OwnedMemory device_sequence_;  // Counts the kernels that have run, as sequence_ does.
  std::uint64_t* words_;                  // Each has four bytes of data, then a sequence number.

  std::atomic<bool> is_current_ = false;
  std::mutex mutex_;
  std::uint32_t sequence_ = 0;
  std::vector<DeviceRange> sent_;
  std::vector<DeviceRange> candidates_;
  ReadMask read_mask_;
};

}  // namespace spool::gpu::inline SPOOL_TARGET
