#include "spool/kernels/order.h"

namespace spool::kernels {

constinit Kernel cumsum_kernel{.name = "cumsum"};
constinit Kernel argsort_kernel{.name = "argsort"};

void cumsum(Direction direction, const Array& sums, const Array& x) {
  submit(cumsum_kernel, {&x}, {&sums}, direction);
}

void argsort(Direction direction, const Array& positions, const Array& x) {
  submit(argsort_kernel, {&x}, {&positions}, direction);
}

}  // namespace spool::kernels
