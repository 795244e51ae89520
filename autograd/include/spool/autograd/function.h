#pragma once

// Ops of your own.

#include <functional>
#include <string>
#include <vector>

#include "spool/tensor.h"

namespace spool {

/// Carries tensors from a Function's forward to its backward.
struct FunctionContext {
  /// forward fills it. Backward refuses to run if one has been overwritten since.
  std::vector<Tensor> saved;

  /// For each input, whether its gradient is wanted.
  std::vector<bool> needs_grad;
};

/// An op with a derivative that you write. `forward` runs under NoGrad, so it may queue kernels or
/// use raw access; it must not write to its inputs. `backward` gets a gradient for each output and
/// returns one for each input, undefined for none. If it uses only ops, and saves only inputs and
/// outputs, higher derivatives work too.
struct Function {
  using Step = std::function<std::vector<Tensor>(FunctionContext&, const std::vector<Tensor>&)>;

  std::string name;
  Step forward;
  Step backward;

  std::vector<Tensor> operator()(const std::vector<Tensor>& inputs,
                                 Where where = Where::current()) const;
};

}  // namespace spool
