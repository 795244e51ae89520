#include <fmt/core.h>

#include "spool/nn/norm.h"
#include "spool/ops/elementwise.h"
#include "spool/ops/reduce.h"
#include "state.h"

namespace spool::nn {
namespace {

/// The 2-norm over all axes but the first.
Tensor lengths_of(const Tensor& weight) {
  Shape axes;
  for (int axis = 1; axis < weight.dim(); ++axis) axes.push_back(axis);
  return sqrt(sum(square(weight), axes, true));
}

}  // namespace

void detail::apply_weight_norm(const Module& layer, Where where) {
  const OpScope scope("weight_norm", where);
  ModuleState& state = state_of(layer);
  const Tensor weight = state.tensors[0].tensor;
  if (!weight.defined() || weight.dim() < 2) {
    throw ValueError(
        fmt::format("{} has no plain weight of two or more axes.", layer.description()));
  }
  const Tensor length = lengths_of(weight.detach());
  state.weight_norm_at = ModuleAccess::add_parameter(layer, "weight_g", length);
  ModuleAccess::add_parameter(layer, "weight_v", weight);
  state.tensors[0].tensor = Tensor();
}

Tensor Module::effective_weight() const {
  const std::size_t position = state_->weight_norm_at;
  if (position == 0) return tensor_at(0);
  const Tensor& direction = tensor_at(position + 1);
  Tensor weight = direction * (tensor_at(position) / lengths_of(direction));
  weight.state()->read_only_fix =
      "initialise the weight before weight_norm(), or change the parameters 'weight_g' and "
      "'weight_v'; to compute with it, use its clone()";
  return weight;
}

}  // namespace spool::nn
