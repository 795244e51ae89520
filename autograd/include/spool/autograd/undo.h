#pragma once

// A forward pass writes BatchNorm's buffers before anyone knows whether its training step will
// succeed. So it keeps their old values until the step ends.

#include <cstdint>
#include <memory>

#include "spool/tensor.h"

namespace spool::autograd {

/// The writes to `buffer` during its life belong to the next backward pass that reaches the layer's
/// `weight`, or, if that is not a trained leaf, to this thread's next one. Either may be undefined.
class UndoableWrite {
 public:
  UndoableWrite(const Tensor& buffer, const Tensor& weight);
  ~UndoableWrite();
  UndoableWrite(const UndoableWrite&) = delete;
  UndoableWrite& operator=(const UndoableWrite&) = delete;

 private:
  std::shared_ptr<Storage> storage_;
};

enum class StepOutcome : std::uint8_t {
  Keep,
  Undo,
  KeepAtNextWrite,  ///< The step has passed a check, and may end with no further call.
};

/// Ends the step for the writes of the backward passes that gave `parameter` its gradient. A buffer
/// that anything else has written since, such as a loaded checkpoint, keeps its values.
void end_undoable_writes(const Tensor& parameter, StepOutcome outcome);

}  // namespace spool::autograd
