#pragma once

#include <mutex>

#include "spool/autograd/node.h"
#include "step_buffers.h"

namespace spool::autograd {

/// Where a leaf's gradient ends up. Every tape that uses the leaf shares this one node.
class Leaf final : public Node {
 public:
  explicit Leaf(const char* tensor_name) : name(tensor_name) { enter_tape(); }

  /// Null if an op made the node.
  static Leaf* from(Node* node) {
    return node != nullptr && node->inputs.empty() ? static_cast<Leaf*>(node) : nullptr;
  }

  void derive(Backward& /*back*/) override {}

  const char* name;
  bool frozen = false;  ///< By requires_grad_(false).
  Origin replaced_by;   ///< The set_data() that retired this node; until then its op is null.

  std::mutex mutex;  ///< Guards the rest: threads may run backward on tapes that share a leaf.
  Tensor grad;
  WrittenBuffers written_buffers;  ///< By its layer, since the last backward pass.
  std::shared_ptr<StepBuffers> step_buffers;
};

/// Moves a tensor to a new place on the tape, after a recorded write.
void move_on_tape(TensorState& state, Edge edge);

/// Throws unless `gradient` has the shape, dtype and device of `like`.
void check_gradient(const char* role, const Tensor& gradient, const Array& like);

}  // namespace spool::autograd
