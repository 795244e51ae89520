#pragma once

#include <cstdint>

#include "cuda/host_mailbox.h"
#include "cuda/mapped_uploads.h"
#include "cuda/staging.h"
#include "spool/backend.h"
#include "spool/gpu/launch.h"

namespace spool::gpu::inline SPOOL_TARGET {

/// One GPU, real or simulated. Its work goes in order on one compute stream, though independent
/// kernels of a graph run side by side.
class GpuBackend final : public Backend {
 public:
  static constexpr std::int64_t arrival_counters = 4096;

  explicit GpuBackend(int index);

  static GpuBackend& of(const Arguments& arguments) {
    return static_cast<GpuBackend&>(*arguments.backend);
  }
  static GpuBackend& of(const Launch& launch);

  const runtime::Properties& properties() const { return properties_; }

  /// Up to `arrival_counters` counters for the blocks of the next kernel launched, which finds them
  /// at zero and must leave them so.
  Global<unsigned> reserve_counters(std::int64_t count) const;

  /// The compute stream, with all of this thread's earlier launches on it.
  runtime::Stream& stream();

  void start(KernelCall call, const Arguments& arguments);

  std::size_t capacity() const override { return properties_.memory_bytes; }
  void* reserve(std::size_t bytes) override { return runtime::allocate(index_, bytes); }
  void unreserve(void* block) noexcept override {
    mailbox_.invalidate();  // The address may come back as the user's own memory.
    runtime::release(index_, block);
  }
  void mark_uninitialized(void* data, std::size_t bytes) override;
  void upload(void* target, const void* host, std::size_t bytes) override;
  void download(void* host, const void* source, std::size_t bytes) override;
  void copy_from(Backend& peer, void* target, const void* source, std::size_t bytes) override;
  void run(const Launch& launch, const Routine& routine, const Arguments& arguments) override;
  void run_plan(std::unique_ptr<Replay>& replay, const std::function<void()>& steps) override;
  bool replays_graphs() const override { return true; }
  void copy_ranges(std::span<const CopyRange> ranges) override;
  void mark_scalar_result(const void* data, std::size_t bytes) override;
  int get_reuse_delay(std::size_t bytes) const override;
  void synchronize() override { runtime::synchronize(stream()); }
  std::span<const Rewrite> rewrites() const override;

 private:
  // The kernels of a plan take turns through these, so that they rarely share one.
  static constexpr std::int64_t counter_pool_size = 16 * arrival_counters;

  void check_limits(const KernelCall& call) const;

  int index_;
  runtime::Properties properties_;
  runtime::OwnedMemory arrivals_;
  runtime::Stream& compute_;
  Staging staging_;
  HostMailbox mailbox_;
  MappedUploads uploads_;
};

}  // namespace spool::gpu::inline SPOOL_TARGET
