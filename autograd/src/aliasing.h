#pragma once

// Keeps the tape right when tensors share storage and are written in place.
//
// A write to a view is recorded as an op that makes a new base from the old base and the written
// values. Other views of that base then take their gradient through the new one.

#include "spool/autograd/record.h"

namespace spool::autograd {

/// A handle to `array`, which lies in the storage of `parent`. The caller records how.
Tensor make_view(const Tensor& parent, Array array);

/// Where a view lies in its base.
struct Region {
  Region(const Array& base, const Array& view)
      : base_shape(base.shape()),
        base_strides(base.strides()),
        shape(view.shape()),
        strides(view.strides()),
        offset(view.offset() - base.offset()) {}

  Shape base_shape, base_strides, shape, strides;
  std::int64_t offset;
};

/// Zeros in the base's shape, with `values` added into the region: the derivative of any view.
Tensor embed(const Tensor& values, const Region& region);

/// Throws if `target` is a computed value: see TensorState::read_only_fix.
void check_writable(const Tensor& target);

/// Throws if `target` may not be written. Otherwise returns the handle that the op should write
/// and record as its result: it has the elements of `target`.
Tensor begin_write(const Tensor& target, Source source);

/// Makes `target`, its base and their views continue from `result`.
void end_write(const Tensor& target, const Tensor& result);

}  // namespace spool::autograd
