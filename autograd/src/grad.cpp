// The ways to start a backward pass.

#include "checks.h"
#include "pass.h"

namespace spool {

void Tensor::backward(BackwardOptions options, Where where) const {
  backward(Tensor(), options, where);
}

void Tensor::backward(const Tensor& gradient, BackwardOptions options, Where where) const {
  const OpScope scope("backward", where);
  autograd::Pass pass(*this, {.gradient = gradient, .retain_graph = options.retain_graph});
  pass.run();
  pass.commit();
}

std::vector<Tensor> grad(TensorArg y, const std::vector<Tensor>& inputs,
                         const GradOptions& options) {
  const OpScope scope("grad", y.where);
  if (inputs.empty()) return {};
  std::vector<autograd::Edge> targets;
  for (const Tensor& input : inputs) {
    if (!input.requires_grad()) {
      throw AutogradError(fmt::format("input {} of grad does not require grad.", targets.size()),
                          {{"fix", "call requires_grad_() on it before computing y"}});
    }
    targets.push_back(autograd::edge_of(input));
  }

  autograd::Pass pass(*y, options, targets);
  const auto check_used = [&](std::size_t index, bool used) {
    if (used || options.allow_unused) return;
    throw AutogradError(fmt::format("y does not depend on input {} of grad.", index),
                        {{"fix", "leave it out, or pass {.allow_unused = true}"}});
  };
  for (std::size_t index = 0; index < targets.size(); ++index) {
    check_used(index, pass.reaches(targets[index]));
  }
  pass.run();
  std::vector<Tensor> results = pass.take_results();
  for (std::size_t index = 0; index < results.size(); ++index) {
    check_used(index, results[index].defined());
  }
  return results;
}

}  // namespace spool
