// Assignment to a temporary tensor, which writes its elements.

#include "op.h"

namespace spool {
namespace {

// Whether a write to `temporary` can be read through another tensor.
bool has_other_handle(const Tensor& temporary) {
  const auto& state = temporary.state();
  // An op's result may be a view of a tensor that no longer has a handle.
  if (state.use_count() == 1 && state->base.use_count() == 1) state->base = nullptr;
  if (state->base != nullptr || state.use_count() > 1) return true;
  // A result that only the tape shares is not a leaf, unlike the result of detach().
  return temporary.is_leaf() && !Storage::is_unshared(state->array.storage());
}

void check_assignable(const Tensor& temporary) {
  if (!temporary.defined()) {
    throw ValueError("the target of the assignment is a temporary empty handle.",
                     {{"fix", "to set a gradient, call set_grad()"}});
  }
  autograd::check_writable(temporary);
  if (has_other_handle(temporary)) return;
  throw InPlaceError(
      "the target of the assignment is a temporary copy, so the values would be lost.",
      {{"target", describe(temporary.array())},
       {"fix", "assign to a view, such as select() or slice(), or use where() or masked_fill()"}});
}

}  // namespace

Tensor& Tensor::operator=(TensorArg source) && {
  const OpScope scope("assignment", source.where);
  check_assignable(*this);
  if (!source->defined()) {
    throw ValueError(
        "the source of the assignment is an empty handle, which has no values to copy.",
        {{"fix", "to drop a gradient, call reset_grad()"}});
  }
  copy_(*source);
  return *this;
}

Tensor& Tensor::operator=(Scalar value) && {
  const OpScope scope("assignment", Where());
  check_assignable(*this);
  fill_(value);
  return *this;
}

}  // namespace spool
