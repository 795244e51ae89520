#pragma once

// The convolution kernels multiply padding as zeros, which makes NaN of an infinite factor in
// results that have no such term. These checks find that case, so that padding can be skipped.

#include <memory>

#include "cpu/conv_geometry.h"

namespace spool::cpu {

/// For the forward pass and the input's gradient. It scans each version of the weight once, so
/// the routine's `cached_input` must be the weight.
class PaddingCheck {
 public:
  PaddingCheck(const Launch& launch, const ConvGeometry& geometry);

  /// Whether a window has padding and the weight may have an infinity or a NaN.
  bool must_skip_padding(const Arguments& arguments) const;

 private:
  struct State;

  std::shared_ptr<State> state_;  // Null if no window has padding.
};

/// Runs `fast`, or the direct method where PaddingCheck says so.
Routine add_padding_fallback(const Launch& launch, const ConvGeometry& geometry, Routine fast);

/// Runs `weight_grad`, then computes its NaN results again without their padding.
Routine add_weight_grad_repair(const Launch& launch, const ConvGeometry& geometry,
                               Routine weight_grad);

}  // namespace spool::cpu
