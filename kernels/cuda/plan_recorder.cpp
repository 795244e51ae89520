#include "cuda/plan_recorder.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "cuda/copy_ranges.h"
#include "cuda/walk.h"
#include "spool/gpu/launch.h"

namespace spool::gpu::inline SPOOL_TARGET {

void PlanRecorder::begin_run() {
  graphs_.begin_run();
  step_count_ = 0;
  next_counter_ = 0;
  counters_ = {};
  fault_ = {};
  scalar_results_.clear();
}

void PlanRecorder::begin_step(const Routine& routine, const Arguments& arguments) {
  ++step_count_;
  workspace_bytes_ = routine.workspace_bytes;
  if (arguments.launch->kernel->throw_fault != nullptr) fault_ = {arguments.fault, sizeof(Fault)};
}

void PlanRecorder::prefetch_scalars() {
  emit_copies();
  if (fault_.bytes > 0) scalar_results_.push_back(fault_);
  const std::uint32_t mask = *read_mask_;
  mailbox_.prefetch(scalar_results_, mask, read_mask_, make_submit(mask));
}

void PlanRecorder::end_run() {
  flush();
  if (upload_buffer_ != nullptr) uploads_.release(std::move(upload_buffer_));
}

unsigned* PlanRecorder::reserve_counters(std::span<unsigned> pool, std::int64_t count) {
  if (next_counter_ + count > std::ssize(pool)) next_counter_ = 0;
  unsigned* first = pool.data() + std::exchange(next_counter_, next_counter_ + count);
  counters_ = {first, count * sizeof(unsigned), true};
  return first;
}

MemoryAccesses PlanRecorder::list_accesses(const Arguments& arguments) const {
  const Launch& launch = *arguments.launch;
  MemoryAccesses accesses = {{arguments.workspace, workspace_bytes_, true}, counters_};
  for (std::size_t index = 0; index < launch.inputs.size(); ++index) {
    accesses.push_back({arguments.inputs[index], extent_in_bytes(launch.inputs[index]), false});
  }
  for (std::size_t index = 0; index < launch.outputs.size(); ++index) {
    accesses.push_back({arguments.outputs[index], extent_in_bytes(launch.outputs[index]), true});
  }
  const bool can_fault = launch.kernel->throw_fault != nullptr;
  if (can_fault || launch.guarded)
    accesses.push_back({arguments.fault, sizeof(FaultRecord), can_fault});
  std::erase_if(accesses, [](const MemoryAccess& access) { return access.bytes == 0; });
  return accesses;
}

void PlanRecorder::add_kernel(KernelCall call, const Arguments& arguments) {
  emit_copies();
  const bool is_programmatic = call.grid.programmatic;
  graphs_.add(std::move(call), {step_count_}, [&] {
    return is_programmatic ? list_accesses(arguments) : MemoryAccesses{any_access};
  });
  counters_ = {};
}

void PlanRecorder::add_poison(KernelCall call, const MemoryAccess& access) {
  graphs_.add(std::move(call), {step_count_}, [&] { return MemoryAccesses{access}; });
}

void PlanRecorder::add_copy(const CopyRange& range) {
  const auto overlaps = [&](const CopyRange& other) {
    return have_conflict({range.target, range.bytes, true}, {other.target, other.bytes, true});
  };
  if (copies_.size() == CopyRange::max_count || std::ranges::any_of(copies_, overlaps))
    emit_copies();
  copies_.push_back(range);
}

// It is ordered with all other nodes, because its ranges may differ from run to run.
void PlanRecorder::emit_copies() {
  if (copies_.empty()) return;
  KernelCall call = make_copy_call(copies_);
  copies_.clear();
  graphs_.add(std::move(call), {}, [] { return MemoryAccesses{any_access}; });
}

void PlanRecorder::add_scalar_result(DeviceRange range) {
  if (scalar_results_.size() + 1 < HostMailbox::max_candidates) scalar_results_.push_back(range);
}

bool PlanRecorder::try_upload(void* target, const void* host, std::size_t bytes) {
  constexpr std::size_t capacity = MappedUploads::buffer_bytes;
  if (bytes > capacity || bytes % CopyRange::unit != 0 || !is_aligned(target, CopyRange::unit)) {
    return false;
  }
  if (upload_buffer_ == nullptr) upload_buffer_ = uploads_.acquire();
  if (upload_buffer_ == nullptr || upload_buffer_->used_bytes + bytes > capacity) return false;
  std::byte* source = upload_buffer_->data + upload_buffer_->used_bytes;
  upload_buffer_->used_bytes += divide_up(bytes, block_alignment) * block_alignment;
  std::memcpy(source, host, bytes);
  add_copy({target, source, bytes});
  return true;
}

HostMailbox::Submit PlanRecorder::make_submit(std::uint32_t variant) {
  return [this, variant](KernelCall call, const MemoryAccesses& accesses) {
    graphs_.add(std::move(call), {step_count_, variant}, [&] { return accesses; });
    graphs_.flush();
  };
}

void PlanRecorder::download(void* host, DeviceRange source) {
  emit_copies();
  // The queue checks for a fault next.
  mailbox_.read(host, source, fault_, make_submit(0));
}

void PlanRecorder::flush() {
  emit_copies();
  graphs_.flush();
}

}  // namespace spool::gpu::inline SPOOL_TARGET
