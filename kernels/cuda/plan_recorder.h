#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "cuda/graph_replay.h"
#include "cuda/host_mailbox.h"
#include "cuda/mapped_uploads.h"
#include "spool/backend.h"

namespace spool::gpu::inline SPOOL_TARGET {

/// What a GPU keeps for a plan. During a run it collects the plan's kernels, with the memory that
/// each accesses, for GraphReplay.
class PlanRecorder final : public Replay {
 public:
  PlanRecorder(int device, runtime::Stream& compute, HostMailbox& mailbox, MappedUploads& uploads)
      : graphs_(device, compute), mailbox_(mailbox), uploads_(uploads) {}

  void begin_run();
  void begin_step(const Routine& routine, const Arguments& arguments);

  /// Sends the scalars that the host has read after earlier runs.
  void prefetch_scalars();
  void end_run();

  /// Gives the next kernel its own counters in a pool, so that it can run beside others.
  unsigned* reserve_counters(std::span<unsigned> pool, std::int64_t count);

  void add_kernel(KernelCall call, const Arguments& arguments);
  void add_poison(KernelCall call, const MemoryAccess& access);
  void add_copy(const CopyRange& range);
  void add_scalar_result(DeviceRange range);

  /// Returns false, having done nothing, if the upload is too large or is not aligned.
  bool try_upload(void* target, const void* host, std::size_t bytes);

  /// `source` is one that the mailbox can carry.
  void download(void* host, DeviceRange source);

  /// Puts all that has been added on the stream.
  void flush();

 private:
  MemoryAccesses list_accesses(const Arguments& arguments) const;
  HostMailbox::Submit make_submit(std::uint32_t variant);
  void emit_copies();

  GraphReplay graphs_;
  HostMailbox& mailbox_;
  MappedUploads& uploads_;
  HostMailbox::ReadMask read_mask_ = std::make_shared<std::atomic<std::uint32_t>>();

  // Of the current run.
  std::uint32_t step_count_ = 0;
  std::size_t workspace_bytes_ = 0;
  std::int64_t next_counter_ = 0;
  MemoryAccess counters_ = {};  // Reserved for the next kernel.
  DeviceRange fault_ = {};      // Empty until a kernel may have raised one.
  std::vector<DeviceRange> scalar_results_;
  std::vector<CopyRange> copies_;  // For one kernel, ahead of the next.
  std::unique_ptr<MappedUploads::Buffer> upload_buffer_;
};

}  // namespace spool::gpu::inline SPOOL_TARGET
