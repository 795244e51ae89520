// The members of Tensor that make a handle and read its values.

#include "spool/tensor.h"

#include <cstring>

#include "aliasing.h"
#include "checks.h"
#include "spool/kernels/platforms.h"
#include "spool/recycling.h"

namespace spool {
namespace {

// Every program that makes a Tensor links this file. The priority puts it before static tensors.
[[gnu::constructor(101)]] void install_platforms() { kernels::install_platforms(); }

template <class Values>
std::shared_ptr<autograd::TensorState> state_of(Values&& array) {
  using State = autograd::TensorState;
  if (!array.defined()) return nullptr;
  return std::allocate_shared<State>(Recycling<State>(), std::forward<Values>(array));
}

}  // namespace

Tensor::Tensor(const Array& array) : state_(state_of(array)) {}
Tensor::Tensor(Array&& array) : state_(state_of(std::move(array))) {}

void Tensor::throw_undefined() {
  throw ValueError("this Tensor is an empty handle.",
                   {{"cause",
                     "it was never assigned, or it is the grad() of a tensor that is not a leaf "
                     "or that no backward pass has reached"},
                    {"fix", "test it with defined(); for a non-leaf, call retain_grad() first"}});
}

std::int64_t Tensor::size(std::int64_t dim, Where where) const {
  const OpScope scope("size", where);
  if (this->dim() == 0) throw ShapeError("size got an axis, but this tensor has none.");
  return shape()[checked_axis(dim, this->dim())];
}

void Tensor::mark_written(Where where) const {
  const OpScope scope("mark_written", where);
  array().storage()->mark_written();
}

void Tensor::copy_to_host(void* target, DType dtype, bool single, Where where) const {
  const OpScope scope("item", where);
  if (single && numel() != 1) {
    throw ShapeError(
        fmt::format("item needs one element, but the tensor has the shape {}.", to_string(shape())),
        {{"fix", "reduce it with sum() or mean(), or read it all with to_vector()"}});
  }
  const NoGrad no_grad;
  // A GPU may have sent a scalar to the host already, which a conversion there would waste.
  const Tensor host = (single ? to(Device()) : *this).to(dtype).contiguous().to(Device());
  const RawAccess raw(host.array().storage(), Access::Read);
  if (numel() == 0) return;
  const std::size_t element = size_of(dtype);
  std::memcpy(target, static_cast<const std::byte*>(raw.data()) + host.array().offset() * element,
              numel() * element);
}

const Array& Tensor::checked_for_raw(DType dtype, Access access) const {
  if (access == Access::Write) autograd::check_writable(*this);
  if (!device().is_cpu()) {
    throw DeviceError(
        fmt::format("{} needs a tensor on the cpu, not on {}.", op_name(), to_string(device())),
        {{"fix", "read it with to_vector(), or write it with copy_()"}});
  }
  check_dtype({"the tensor", *this}, dtype);
  if (!is_contiguous()) {
    throw ShapeError(fmt::format("{} needs a contiguous tensor, but {} has the strides {}.",
                                 op_name(), to_string(shape()), to_string(strides())),
                     {{"fix", "read its contiguous(), or write it with copy_()"}});
  }
  return array();
}

}  // namespace spool
