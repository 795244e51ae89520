// Copies and conversions, to new tensors and into existing ones.

#include "op.h"

namespace spool {
namespace {

// The derivative of all copies: give() converts back to the input's dtype and device.
void record_copy(const Tensor& copy, const Tensor& source) {
  record(copy, {source}, [](Backward& back) { back.give(0, back.grad()); });
}

Tensor converted(const Tensor& source, DType dtype) {
  Tensor copy(Array::empty(source.shape(), dtype, source.device()));
  kernels::copy(copy.array(), source.array());
  record_copy(copy, source);
  return copy;
}

void copy_values(const Tensor& target, const Tensor& source) {
  if (source.device() != target.device() && source.dtype() == target.dtype() &&
      source.shape() == target.shape() && source.is_contiguous() && target.is_contiguous()) {
    return transfer(target.array(), source.array());
  }
  const NoGrad no_grad;
  kernels::copy(target.array(), safe_to_read(source.to(target.device()), target).array());
}

void record_overwrite(const Tensor& result, const Tensor& target, autograd::Source source) {
  record(result, {target, source}, [](Backward& back) {
    if (back.needs(0)) back.give(0, zero_gradient(back.shape(0), back.grad()));
    back.give(1, back.grad());
  });
  autograd::end_write(target, result);
}

}  // namespace

Tensor Tensor::to(Device device, Where where) const {
  const OpScope scope("to", where);
  if (device == this->device()) return *this;
  Tensor copy(Array::empty(shape(), dtype(), device));
  transfer(copy.array(), is_contiguous() ? array() : detach().clone().array());
  record_copy(copy, *this);
  return copy;
}

Tensor Tensor::to(DType dtype, Where where) const {
  const OpScope scope("to", where);
  return dtype == this->dtype() ? *this : converted(*this, dtype);
}

Tensor Tensor::clone(Where where) const {
  const OpScope scope("clone", where);
  return converted(*this, dtype());
}

Tensor Tensor::contiguous(Where where) const {
  const OpScope scope("contiguous", where);
  return is_contiguous() ? *this : clone();
}

Tensor Tensor::copy_(const Tensor& source, Where where) const {
  const OpScope scope("copy_", where);
  check_broadcasts_to({"the source", source}, shape());
  const Tensor result = autograd::begin_write(*this, source);
  copy_values(*this, source);
  record_overwrite(result, *this, source);
  return *this;
}

Tensor Tensor::fill_(Scalar value, Where where) const {
  const OpScope scope("fill_", where);
  const TensorOrScalar source = value;
  const Tensor result = autograd::begin_write(*this, source);
  kernels::fill(array(), value);
  record_overwrite(result, *this, source);
  return *this;
}

Tensor Tensor::zero_(Where where) const {
  const OpScope scope("zero_", where);
  return fill_(0);
}

}  // namespace spool
