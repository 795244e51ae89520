#include "spool/kernels/window.h"

namespace spool::kernels {

Operand with_three_spatial_axes(Operand operand) {
  while (operand.present() && operand.shape.rank() < 2 + max_spatial_axes) {
    operand.shape.insert(2, 1);
    operand.strides.insert(2, 0);
  }
  return operand;
}

}  // namespace spool::kernels
