#pragma once

#include <cstdint>

#include "spool/launch.h"

namespace spool::kernels {

inline constexpr int max_spatial_axes = 3;

/// How a window slides along one axis: tap t of output position o reads input position
/// o * stride + t * dilation - padding, which is padding if it is outside the input.
/// The padding after the input follows from the output's length.
struct WindowAxis {
  std::int64_t size = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t padding = 0;

  constexpr std::int64_t span() const { return (size - 1) * dilation + 1; }
};

/// A convolution's or a pool's window. It always has three axes; with fewer spatial axes the
/// leading ones stay at their defaults, so 1-D uses only the last.
struct Window {
  WindowAxis axes[max_spatial_axes];
};

/// An operand [N, C, spatial...] as [N, C, D, H, W], with unit axes put in to match Window.
Operand with_three_spatial_axes(Operand operand);

}  // namespace spool::kernels
