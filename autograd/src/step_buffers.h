#pragma once

// How a backward pass links undoable writes to the leaves that it gives gradients.

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "spool/autograd/undo.h"

namespace spool::autograd {

class Leaf;

struct WrittenBuffer {
  std::weak_ptr<Storage> storage;
  std::int64_t version = 0;  ///< At the backward pass.
};
using WrittenBuffers = std::vector<WrittenBuffer>;

/// The buffers of one step, which all of its leaves share.
struct StepBuffers {
  WrittenBuffers buffers;
  std::atomic<int> ended_with = -1;  ///< A StepOutcome, so that one leaf ends it for all.
};

/// Collects the buffers for one backward pass. The caller holds each leaf's mutex.
class StepBufferCollector {
 public:
  void collect_from(Leaf& leaf);

  /// Adds the thread's buffers. Returns whether any leaf needs assign_to().
  bool finish();
  void assign_to(Leaf& leaf) const;

 private:
  WrittenBuffers buffers_;
  const StepBuffers* last_seen_ = nullptr;
  bool has_earlier_step_ = false;
  std::shared_ptr<StepBuffers> result_;
};

/// For a step whose gradient is dropped because it is lost. It spares buffers that the next step's
/// forward pass has already written.
void undo_abandoned_step(const StepBuffers& step);

}  // namespace spool::autograd
