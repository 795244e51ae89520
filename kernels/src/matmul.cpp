#include "spool/kernels/matmul.h"

#include "spool/kernels/map.h"

namespace spool::kernels {

constinit Kernel matmul_kernel{.name = "matmul", .any_strides = true};

void matmul(const Array& output, const Array& a, const Array& b, const Array& bias) {
  if (a.shape().back() == 0) return bias.defined() ? copy(output, bias) : fill(output, 0);
  const Array absent;
  submit(matmul_kernel, {&a, &b, &bias, &absent, &absent}, {&output}, Epilogue{});
}

}  // namespace spool::kernels
