#include "spool/autograd/undo.h"

#include <algorithm>
#include <utility>

#include "leaf.h"
#include "snapshot.h"
#include "spool/ops.h"
#include "spool/queue.h"
#include "step_buffers.h"

namespace spool {

struct UndoState {
  Array backup;              // Of the whole storage.
  std::int64_t version = 0;  // After the last undoable write.
  bool is_open = false;
  bool is_extendable = false;  // The next write belongs to the same step.
  bool began_under_no_grad = false;
};

namespace autograd {
namespace {

constinit thread_local bool has_thread_ended = false;

/// Null for the ops of destructors that run at the thread's exit.
WrittenBuffers* get_thread_buffers() {
  struct ThreadBuffers {
    ~ThreadBuffers() { has_thread_ended = true; }
    WrittenBuffers buffers;
  };
  if (has_thread_ended) return nullptr;
  thread_local ThreadBuffers own;
  return &own.buffers;
}

Leaf* find_leaf(const Tensor& tensor) {
  return tensor.defined() ? Leaf::from(tensor.state()->edge.node.get()) : nullptr;
}

void add_buffer(WrittenBuffers& buffers, const std::shared_ptr<Storage>& storage) {
  std::erase_if(buffers, [&](const WrittenBuffer& known) {
    return known.storage.expired() ||
           (!known.storage.owner_before(storage) && !storage.owner_before(known.storage));
  });
  buffers.push_back({storage});
}

bool can_undo(const Storage& storage) {
  const UndoState& state = *storage.undo_state;
  return state.is_open && state.version == storage.version() && !state.backup.storage()->is_lost();
}

Array view_whole(const std::shared_ptr<Storage>& storage, DType dtype) {
  return {storage, dtype, {static_cast<std::int64_t>(storage->bytes() / size_of(dtype))}, {1}, 0};
}

// A pass under NoGrad may be part of a step or stand alone, so only its overflows are undone.
Array compute_undone_values(const Array& whole, const UndoState& state) {
  if (!state.began_under_no_grad) return state.backup;
  if (!is_floating(whole.dtype())) return whole;
  const UnfilteredLaunches unfiltered;
  return where(isfinite(Tensor(whole)), Tensor(whole), Tensor(state.backup)).array();
}

void back_up(const Array& buffer) {
  UndoState& state = *buffer.storage()->undo_state;
  const Array whole = view_whole(buffer.storage(), buffer.dtype());
  if (!state.backup.defined()) {
    // Its memory must exist now: a flush that lacked it would still update the buffer.
    const Array backup = Array::empty(whole.shape(), whole.dtype(), whole.device());
    const RawAccess allocation(backup.storage(), Access::Write);
    state.backup = backup;
  }
  const bool may_have_overflowed = can_undo(*buffer.storage()) && state.began_under_no_grad;
  state.is_open = false;
  restore_snapshot(state.backup, may_have_overflowed ? compute_undone_values(whole, state) : whole);
  state.is_open = true;
  state.is_extendable = context().grad_enabled;
  state.began_under_no_grad = !context().grad_enabled;
}

void end_writes(const WrittenBuffer& buffer, StepOutcome outcome) {
  const std::shared_ptr<Storage> storage = buffer.storage.lock();
  if (storage == nullptr) return;
  UndoState& state = *storage->undo_state;
  if (outcome == StepOutcome::Undo && can_undo(*storage)) {
    const Array whole = view_whole(storage, state.backup.dtype());
    restore_snapshot(whole, compute_undone_values(whole, state));
  }
  state.is_extendable = false;
  state.is_open = state.is_open && outcome == StepOutcome::KeepAtNextWrite;
}

}  // namespace

UndoableWrite::UndoableWrite(const Tensor& buffer, const Tensor& weight) {
  // A replica writes to copies, which a failed step discards.
  if (!buffer.defined() || context().slots != nullptr) return;
  // The skippable update must know whether its input came from a bad index.
  start_queued_checks();
  const std::shared_ptr<Storage>& storage = buffer.array().storage();
  if (storage->undo_state == nullptr) storage->undo_state = std::make_shared<UndoState>();
  if (!can_undo(*storage) || !storage->undo_state->is_extendable) back_up(buffer.array());

  Leaf* leaf = context().grad_enabled ? find_leaf(weight) : nullptr;
  if (leaf != nullptr && !leaf->frozen) {
    const std::lock_guard lock(leaf->mutex);
    add_buffer(leaf->written_buffers, storage);
  } else if (WrittenBuffers* buffers = get_thread_buffers()) {
    add_buffer(*buffers, storage);
  }
  storage_ = storage;
}

UndoableWrite::~UndoableWrite() {
  if (storage_ != nullptr) storage_->undo_state->version = storage_->version();
}

void StepBufferCollector::collect_from(Leaf& leaf) {
  buffers_.insert(buffers_.end(), leaf.written_buffers.begin(), leaf.written_buffers.end());
  leaf.written_buffers.clear();
  if (leaf.step_buffers == nullptr || leaf.step_buffers.get() == last_seen_) return;
  has_earlier_step_ = true;
  if (!leaf.grad.defined()) return;
  last_seen_ = leaf.step_buffers.get();
  buffers_.insert(buffers_.end(), last_seen_->buffers.begin(), last_seen_->buffers.end());
}

bool StepBufferCollector::finish() {
  if (WrittenBuffers* own = get_thread_buffers()) {
    buffers_.insert(buffers_.end(), own->begin(), own->end());
    own->clear();
  }
  if (buffers_.empty()) return has_earlier_step_;
  std::ranges::sort(buffers_, std::owner_less<>(), &WrittenBuffer::storage);
  result_ = std::make_shared<StepBuffers>();
  result_->buffers.reserve(buffers_.size());
  std::shared_ptr<Storage> previous;
  for (const WrittenBuffer& buffer : buffers_) {
    std::shared_ptr<Storage> storage = buffer.storage.lock();
    if (storage == nullptr || storage == previous) continue;
    result_->buffers.push_back({storage, storage->version()});
    previous = std::move(storage);
  }
  return true;
}

void StepBufferCollector::assign_to(Leaf& leaf) const { leaf.step_buffers = result_; }

void end_undoable_writes(const Tensor& parameter, StepOutcome outcome) {
  Leaf* leaf = find_leaf(parameter);
  if (leaf == nullptr) return;
  std::unique_lock lock(leaf->mutex);
  const std::shared_ptr<StepBuffers> step =
      outcome == StepOutcome::KeepAtNextWrite ? leaf->step_buffers : std::move(leaf->step_buffers);
  lock.unlock();
  const auto code = static_cast<int>(outcome);
  if (step == nullptr || step->ended_with.exchange(code) == code) return;
  for (const WrittenBuffer& buffer : step->buffers) end_writes(buffer, outcome);
}

void undo_abandoned_step(const StepBuffers& step) {
  for (const WrittenBuffer& buffer : step.buffers) {
    const std::shared_ptr<Storage> storage = buffer.storage.lock();
    if (storage != nullptr && storage->version() == buffer.version) {
      end_writes(buffer, StepOutcome::Undo);
    }
  }
}

}  // namespace autograd
}  // namespace spool
