#pragma once

#include <vector>

#include "spool/tensor.h"

namespace spool {

struct GradOptions {
  Tensor gradient;            ///< With respect to y. It may be left out if y has one element.
  bool retain_graph = false;  ///< Keeps the saved tensors, for another pass over the same tape.
  bool create_graph = false;  ///< Records the pass itself, for higher derivatives. It also retains.
  bool allow_unused = false;  ///< An input that y does not depend on gets an undefined tensor.
};

/// The gradient of y with respect to each input. No tensor's grad() changes.
std::vector<Tensor> grad(TensorArg y, const std::vector<Tensor>& inputs,
                         const GradOptions& options = {});

}  // namespace spool
