#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "sim/scheduler.h"
#include "sim/traffic.h"
#include "spool/gpu/ptx.h"
#include "spool/gpu/runtime.h"
#include "spool/sim/builtins.h"

namespace spool::sim {

/// What a kernel did wrong.
struct Misstep {
  std::string what;
  std::string where;
  std::string fix;
};

/// One lane's operands of an mma, whose `b` is in registers, or of a wgmma, which has a descriptor.
struct MmaOperands {
  gpu::MmaInput input;
  int count;
  float* c;
  const std::uint32_t* a;
  const std::uint32_t* b = nullptr;
  std::uint64_t descriptor = 0;
  bool accumulate = true;
};

/// The wgmma operations that a thread has started and not yet waited for.
struct WarpgroupQueue {
  std::vector<MmaOperands> operations;
  bool is_open = false;  ///< Between the fence and the commit.
};

/// Runs a kernel's blocks one at a time, and watches their barriers and memory accesses.
/// Kernels reach it through running().
class Multiprocessor final : Scheduler::Client {
 public:
  static constexpr std::size_t shared_capacity = 99 << 10;  // The least of any supported card.

  /// Stops after the block in which the first misstep happens. `counts` may be null.
  std::optional<Misstep> run(const gpu::KernelCall& call, std::uint64_t seed, KernelCounts* counts);

  static Multiprocessor& running() { return *running_; }

  int lane() const { return thread_ % gpu::warp_size; }
  Place shared_memory() const;
  KernelCounts* counts() const { return counts_; }

  bool sync_block(bool vote, Site site);
  void sync_warp(Site site);
  void with_warp(void (*work)(void* const* lanes), void* mine, Site site);

  void* touch_global(const Place& place, Touch touch, Site site);
  void* touch_shared(const Place& place, Touch touch, Site site);

  void copy_async(const Place& target, const Place& source, int bytes, bool wanted, Site site);
  void wait_for_predecessors() { threads_[thread_].is_early = false; }
  void commit_copies() { ++threads_[thread_].groups; }
  void wait_for_copies(int pending, Site site);

  WarpgroupQueue& get_warpgroup_queue() { return threads_[thread_].warpgroup_queue; }
  const std::byte* get_shared_bytes() const { return shared_.front().bytes; }
  void fence_shared_stores() { ++threads_[thread_].fence_count; }

  /// Checks a read by wgmma of 16 bytes, which sees only the stores that their threads have fenced.
  void read_shared_async(std::uint32_t offset, Site site);

  void fail(const std::string& what, const char* fix, Site site);

 private:
  /// A time on `clock_` with a thread's number in its low bits.
  using Stamp = std::uint64_t;
  static constexpr int thread_bits = 10;

  /// The last accesses to one word of shared memory.
  struct History {
    Stamp written = 0;
    Stamp read = 0;
    std::uint64_t writer_fence_count = 0;
  };

  struct Copy {
    void* target;
    const void* source;  // Null for zeros.
    int bytes;
    int group;
  };

  struct Thread {
    Index3 index;
    bool waiting = false;
    bool is_early = false;  // The kernel's predecessors may still be running.
    int groups = 0;
    std::vector<Copy> copies;
    std::uint64_t fence_count = 0;
    WarpgroupQueue warpgroup_queue;
  };

  struct Warp {
    int size = 0;
    int arrived = 0;
    Site site;
    std::array<void*, gpu::warp_size> lanes = {};
    Stamp synced = 0;
    WarpTraffic traffic;
  };

  struct alignas(128) SharedRow {
    std::byte bytes[128];
  };

  void enter(int thread) override;
  void run_thread() override;
  void stalled() override;

  void run_block();
  void wait();
  void wake_waiting(int first, int last);
  bool meet_warp(Site site);
  void settle_traffic();
  bool is_allowed(const Place& place, Touch touch, const char* space, Site site);
  void fail_access(const Place& place, Touch touch, const char* space, Site site);
  bool races_with(Stamp earlier) const;
  void note_shared(std::uintptr_t address, Touch touch, Site site);
  void fail_race(const History& history, bool writes, Site site);
  Warp& warp() { return warps_[thread_ / gpu::warp_size]; }

  static constinit thread_local Multiprocessor* running_;

  Scheduler scheduler_;
  Shuffler shuffler_;
  const gpu::KernelCall* call_ = nullptr;
  KernelCounts* counts_ = nullptr;
  std::optional<Misstep> misstep_;

  std::vector<Thread> threads_;
  std::vector<Warp> warps_;
  int thread_ = 0;

  int at_barrier_ = 0;
  Site barrier_site_;
  bool votes_ = false;
  bool outcome_ = false;

  std::vector<SharedRow> shared_;
  std::vector<History> history_;
  Stamp clock_ = 0;
  Stamp block_synced_ = 0;
  SharedRow harmless_[2] = {};
};

}  // namespace spool::sim
