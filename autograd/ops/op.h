#pragma once

// What the files in this folder are written with.

#include "aliasing.h"
#include "checks.h"
#include "spool/autograd/record.h"
#include "spool/kernels/map.h"
#include "spool/ops.h"

namespace spool {

using autograd::Backward;
using autograd::Keep;
using autograd::record;
using kernels::Formula;

/// A contiguous tensor for a launch to fill, with the dtype and device of `like`.
inline Tensor new_result(const Shape& shape, const Tensor& like) {
  return Tensor(Array::empty(shape, like.dtype(), like.device()));
}

/// The array of an optional tensor.
inline const Array& array_or_absent(const Tensor& tensor) {
  static const Array& absent = *new Array;  // Static destructors may run ops.
  return tensor.defined() ? tensor.array() : absent;
}

/// The dtype that holds both, as in PyTorch.
DType promote(DType a, DType b);

/// The dtype of a formula's result.
enum class Yields : std::uint8_t {
  Promoted,  ///< That of its operands.
  Real,      ///< The same, but float32 for integers.
  Bool,
};

/// Broadcasts, promotes and launches one formula, and records nothing. `into` makes it in place.
Tensor evaluate(Formula formula, std::initializer_list<TensorOrScalar> operands,
                Yields yields = Yields::Promoted, const Tensor& into = {});

/// The tensor itself, or the number as a tensor with no axes and the dtype and device of `like`.
Tensor as_tensor(TensorOrScalar value, const Tensor& like);

/// The gradient of an input that has no effect on the result.
Tensor zero_gradient(const Shape& shape, const Tensor& like);

/// A source that a write to `target` cannot change as it goes: a copy, if the two overlap.
Tensor safe_to_read(const Tensor& source, const Tensor& target);

/// `shape` with all sizes but one set to 1.
Shape only_axis(const Shape& shape, int axis);

}  // namespace spool
