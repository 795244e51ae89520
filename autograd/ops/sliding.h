#pragma once

// The geometry that convolution and pooling share.

#include "op.h"
#include "spool/kernels/window.h"

namespace spool {

/// Throws unless x is [batch, channels] and `spatial_axes` more. `channels` is -1 if any will do.
void check_spatial_rank(const Tensor& x, int spatial_axes, std::int64_t channels = -1);

/// Refuses a size, stride, dilation or padding that is below `least` or past 2^31 - 1.
void check_window_option(const char* option, std::int64_t value, std::int64_t least);

/// A window over an input, built up one spatial axis at a time.
class Sliding {
 public:
  explicit Sliding(const Shape& input) : input_(input), output_{input[0], input[1]} {}

  /// Checks the options, and that the window fits into the padded input.
  void add_axis(std::int64_t size, std::int64_t stride, std::int64_t dilation, Padding padding,
                bool ceil_mode = false);

  const kernels::Window& window() const { return window_; }

  Shape output(std::int64_t channels) const {
    Shape shape = output_;
    shape[1] = channels;
    return shape;
  }

 private:
  const Shape& input_;
  Shape output_;
  kernels::Window window_;
};

}  // namespace spool
