#pragma once

// Max pooling of float32 or float64 x [N, C, spatial...]. Operands have any strides.
// `winners` is int32 in y's shape: where each maximum is in its row-major spatial plane of x, which
// has under 2^31 elements. The first of equal values wins, and the first NaN beats all. A window
// with nothing but padding gives -inf and the winner -1.

#include "spool/kernels/window.h"
#include "spool/queue.h"

namespace spool::kernels {

extern Kernel max_pool_kernel;       ///< Input: x. Outputs: y, winners. Attributes: Window.
extern Kernel max_pool_grad_kernel;  ///< Inputs: dy, winners. Output: dx. Attributes: Window.

void max_pool(const Array& y, const Array& winners, const Array& x, const Window& window);

/// Writes all of dx: the sum of dy over the windows that each element won.
void max_pool_grad(const Array& dx, const Array& dy, const Array& winners, const Window& window);

}  // namespace spool::kernels
