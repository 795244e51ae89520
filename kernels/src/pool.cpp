#include "spool/kernels/pool.h"

namespace spool::kernels {

constinit Kernel max_pool_kernel{.name = "max_pool", .any_strides = true};
constinit Kernel max_pool_grad_kernel{.name = "max_pool_grad", .any_strides = true};

void max_pool(const Array& y, const Array& winners, const Array& x, const Window& window) {
  submit(max_pool_kernel, {&x}, {&y, &winners}, window);
}

void max_pool_grad(const Array& dx, const Array& dy, const Array& winners, const Window& window) {
  submit(max_pool_grad_kernel, {&dy, &winners}, {&dx}, window);
}

}  // namespace spool::kernels
