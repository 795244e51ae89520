#pragma once

#include "spool/ops/conv.h"

namespace spool {

/// Linear on two or three axes is PyTorch's bilinear and trilinear.
enum class Interpolation : std::uint8_t { Nearest, Linear };

struct InterpolateOptions {
  Interpolation mode = Interpolation::Nearest;
  bool align_corners = false;  ///< For Linear: the first and last samples stay where they are.
};

/// Resizes the spatial axes of x [N, C, ...] to `size`.
Tensor interpolate(TensorArg x, const PerAxis& size, InterpolateOptions options = {});

}  // namespace spool
