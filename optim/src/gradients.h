#pragma once

#include <unordered_set>
#include <vector>

#include "spool/tensor.h"

namespace spool::optim {

/// Those that have a gradient, each once.
inline std::vector<Tensor> with_gradients(std::vector<Tensor> parameters) {
  std::unordered_set<const void*> seen;
  std::erase_if(parameters, [&](const Tensor& parameter) {
    return !parameter.grad().defined() || !seen.insert(parameter.id()).second;
  });
  return parameters;
}

}  // namespace spool::optim
