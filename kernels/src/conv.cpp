#include "spool/kernels/conv.h"

#include "spool/kernels/map.h"

namespace spool::kernels {

constinit Kernel conv_kernel{.name = "conv", .any_strides = true};
constinit Kernel conv_input_grad_kernel{.name = "conv_input_grad", .any_strides = true};
constinit Kernel conv_weight_grad_kernel{.name = "conv_weight_grad", .any_strides = true};

void conv(const Array& y, const Array& x, const Array& w, const Array& bias,
          const Convolution& how) {
  if (x.numel() == 0) return bias.defined() ? copy(y.transpose(1, y.rank() - 1), bias) : fill(y, 0);
  const Array absent;
  submit(conv_kernel, {&x, &w, &bias, &absent, &absent}, {&y}, how);
}

void conv_input_grad(const Array& dx, const Array& dy, const Array& w, const Convolution& how) {
  if (dy.numel() == 0) return fill(dx, 0);
  const Array absent;
  submit(conv_input_grad_kernel, {&dy, &w, &absent, &absent, &absent}, {&dx}, how);
}

void conv_weight_grad(const Array& dw, const Array& x, const Array& dy, const Convolution& how) {
  if (x.numel() == 0 || dy.numel() == 0) return fill(dw, 0);
  submit(conv_weight_grad_kernel, {&x, &dy}, {&dw}, how);
}

}  // namespace spool::kernels
