#pragma once

// Convolution (as in PyTorch, a cross-correlation) over one to three spatial axes, with
//   x [N, C, spatial...], w [K, C / groups, window...] and y [N, K, spatial...].
// Each of the three kernels is linear in both inputs, and its derivatives are the other two.
// Operands are all float32 or all float64, have any strides, and are never empty.

#include "spool/kernels/epilogue.h"
#include "spool/kernels/window.h"
#include "spool/queue.h"

namespace spool::kernels {

/// The attributes of all three kernels.
struct Convolution {
  Window window;
  std::int64_t groups = 1;
  Epilogue epilogue;
};

extern Kernel conv_kernel;              ///< Inputs: x, w and the epilogue's. Output: y.
extern Kernel conv_input_grad_kernel;   ///< Inputs: dy, w and the epilogue's. Output: dx.
extern Kernel conv_weight_grad_kernel;  ///< Inputs: x, dy. Output: dw.

/// `bias` may be undefined. The bias's gradient is a sum, which copy() gives.
void conv(const Array& y, const Array& x, const Array& w, const Array& bias,
          const Convolution& how);
void conv_input_grad(const Array& dx, const Array& dy, const Array& w, const Convolution& how);
void conv_weight_grad(const Array& dw, const Array& x, const Array& dy, const Convolution& how);

}  // namespace spool::kernels
