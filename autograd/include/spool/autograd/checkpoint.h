#pragma once

// Trading time for memory.

#include <concepts>
#include <functional>
#include <vector>

#include "spool/tensor.h"

namespace spool {

using TensorsToTensors = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;

namespace detail {
std::vector<Tensor> run_checkpointed(TensorsToTensors block, const std::vector<Tensor>& inputs,
                                     Where where);
}

/// Returns block(inputs), but keeps none of the tensors that the block makes: backward runs it
/// again to get them. So the block, and all that it refers to, must live until then and do the same
/// ops.
///
/// Tensors that it captures get their gradients as usual. The second run gets the same random
/// numbers and host data, and skips writes to tensors from outside, such as running statistics.
/// Backward throws if it runs other ops, reads other tensors, or reads one that has been written.
template <class Block>
std::vector<Tensor> checkpoint(Block block, const std::vector<Tensor>& inputs,
                               Where where = Where::current()) {
  return detail::run_checkpointed(std::move(block), inputs, where);
}

/// For a module, or a function, with one input and one output.
template <class Block>
Tensor checkpoint(Block block, const std::same_as<Tensor> auto& input,
                  Where where = Where::current()) {
  auto with_lists = [=, inner = std::move(block)](const std::vector<Tensor>& inputs) mutable {
    if constexpr (requires { inner.parameters(); }) {
      return std::vector<Tensor>{inner(TensorArg(inputs[0], where))};  // Errors name the caller.
    } else {
      return std::vector<Tensor>{inner(inputs[0])};
    }
  };
  return detail::run_checkpointed(std::move(with_lists), {input}, where)[0];
}

}  // namespace spool
