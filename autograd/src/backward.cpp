// What a derivative can ask of the pass that runs it.

#include <fmt/core.h>

#include "anomaly.h"
#include "leaf.h"
#include "pass.h"
#include "recomputation.h"
#include "spool/ops.h"
#include "tape_errors.h"

namespace spool::autograd {

Tensor Backward::take_grad(int output) {
  Tensor gradient = std::move(grads_[output]);
  if (gradient.defined()) make_exclusive(gradient);
  return gradient;
}

bool Backward::grad_is_one() const {
  return pass_.seeded_with_one_ && &node_ == pass_.root_.node.get() && node_.attachments == nullptr;
}

Tensor Backward::saved(int index) const {
  const Saved& saved = node_.saved[index];
  // The pass has checked both, but hooks and custom functions have run since.
  if (node_.freed_by.op != nullptr) throw_freed(node_);
  if (saved.stale()) throw_overwritten(node_.origin, saved);

  Tensor tensor = saved.recomputed < 0
                      ? Tensor(saved.get_values())
                      : Tensor(node_.recomputation()->fetch(saved.recomputed, node_.origin));
  if (!tensor.defined()) return tensor;
  TensorState& state = *tensor.state();
  state.name = saved.name;
  if (pass_.create_graph_ && is_floating(saved.array.dtype())) {
    state.edge = saved.output >= 0 ? Edge{NodePtr(&node_), saved.output} : saved.edge;
    state.requires_grad = static_cast<bool>(state.edge);
  }
  return tensor;
}

Tensor Backward::stand_in(int input) const {
  const Input& source = node_.inputs[input];
  Tensor tensor(zeros({}, {source.dtype, source.device}).array().expand(source.shape));
  move_on_tape(*tensor.state(), source.edge);
  return tensor;
}

Array Backward::running_total(int input) {
  if (pass_.create_graph_ || pass_.trace_ != nullptr || context().detect_anomaly) return {};
  Tensor& total = pass_.total_at(links_[input], node_.inputs[input].edge.output);
  if (!total.defined()) return {};
  make_exclusive(total);
  return total.array();
}

void Backward::give(int input, Tensor gradient) {
  if (!needs(input)) return;
  const Input& target = node_.inputs[input];
  if (gradient.shape() != target.shape) gradient = sum_to(gradient, target.shape);
  if (gradient.dtype() != target.dtype) gradient = gradient.to(target.dtype);
  if (gradient.device() != target.device) gradient = gradient.to(target.device);
  if (pass_.trace_ != nullptr) pass_.trace_->given[input] = copy_for_trace(gradient);
  const Tensor& total = pass_.accumulate(links_[input], target.edge.output, std::move(gradient));
  if (context().detect_anomaly) {
    check_gradient_for_nan(total, fmt::format("the gradient of its input {}", input),
                           pass_.infinity_from_);
  }
}

}  // namespace spool::autograd
