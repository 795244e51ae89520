#pragma once

// Watching the tape.

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "spool/tensor.h"

namespace spool {

/// The ops that led to `root`, oldest first, with the tensors that each saved.
std::string tape_to_string(TensorArg root);

/// The same as a Graphviz picture: `dot -Tsvg tape.dot`. Overwritten tensors are red.
std::string tape_to_dot(TensorArg root);

/// What one node did in a backward pass. Gradients that are absent are undefined.
struct BackwardStep {
  std::string node;  ///< As "%2 = mul(%0, %1)", with the numbers of tape_to_string().
  Origin origin;
  std::vector<Tensor> received;  ///< The whole gradient of each output.
  std::vector<Tensor> given;     ///< This node's share of the gradient of each input.
};

std::string to_string(const BackwardStep& step);
std::ostream& operator<<(std::ostream& out, const BackwardStep& step);

/// backward(), one node at a time:
///
///   BackwardStepper stepper(loss);
///   while (const auto step = stepper.next()) std::cout << *step;
///
/// The leaves get their gradients in the call that returns no step. A pass that is dropped before
/// that, or that throws, changes none.
class BackwardStepper {
 public:
  explicit BackwardStepper(TensorArg root, const Tensor& gradient = {},
                           BackwardOptions options = {});
  ~BackwardStepper();
  BackwardStepper(BackwardStepper&&) noexcept;
  BackwardStepper& operator=(BackwardStepper&&) noexcept;

  std::optional<BackwardStep> next(Where where = Where::current());

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace spool
