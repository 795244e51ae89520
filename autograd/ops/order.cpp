// Running sums, sorting and flip.

#include "spool/kernels/order.h"

#include "gather.h"
#include "resample.h"
#include "sharded.h"

namespace spool {
namespace {

using kernels::Direction;

Tensor running_sums(const Tensor& input, int axis, Direction direction) {
  const Tensor x = input.contiguous();
  const Shape& shape = x.shape();
  const Shape lines = {Shape(shape.begin(), shape.begin() + axis).numel(), shape[axis],
                       Shape(shape.begin() + axis + 1, shape.end()).numel()};
  Tensor y(Array::empty(shape, is_floating(x.dtype()) ? x.dtype() : DType::Int64, x.device()));
  kernels::cumsum(direction, *y.array().try_reshape(lines), *x.array().try_reshape(lines));
  record(y, {x}, [axis, direction](Backward& back) {
    back.give(0, running_sums(back.grad(), axis,
                              direction == Direction::Up ? Direction::Down : Direction::Up));
  });
  return y;
}

Tensor first_positions(const Tensor& x, std::int64_t count, int axis, bool descending) {
  if (x.dim() == 0) return zeros_like(x, {.dtype = DType::Int64});
  const Tensor rows = x.detach().transpose(axis, -1).contiguous();
  Shape shape = rows.shape();
  shape[x.dim() - 1] = count;
  const std::int64_t row_count = Shape(shape.begin(), shape.end() - 1).numel();
  const Array positions = Array::empty(shape, DType::Int64, x.device());
  kernels::argsort(descending ? Direction::Down : Direction::Up,
                   *positions.try_reshape({row_count, count}),
                   *rows.array().try_reshape({row_count, x.size(axis)}));
  return Tensor(positions.transpose(axis, x.dim() - 1)).contiguous();
}

ValuesAndIndices first_values(const Tensor& x, std::int64_t count, int axis, bool descending) {
  Tensor positions = first_positions(x, count, axis, descending);
  return {x.dim() == 0 ? x.clone() : gather(x, axis, positions, kernels::Indices::Distinct),
          positions};
}

std::int64_t length_of(const Tensor& x, int axis) { return x.dim() == 0 ? 1 : x.shape()[axis]; }

}  // namespace

Tensor cumsum(TensorArg x, std::int64_t dim) {
  const WithinSamples scope("cumsum", x, dim);
  const int axis = checked_axis(dim, x->dim());
  return x->dim() == 0 ? sum(x) : running_sums(*x, axis, Direction::Up);
}

ValuesAndIndices sort(TensorArg x, std::int64_t dim, bool descending) {
  const WithinSamples scope("sort", x, dim);
  const int axis = checked_axis(dim, x->dim());
  return first_values(*x, length_of(*x, axis), axis, descending);
}

Tensor argsort(TensorArg x, std::int64_t dim, bool descending) {
  const WithinSamples scope("argsort", x, dim);
  const int axis = checked_axis(dim, x->dim());
  return first_positions(*x, length_of(*x, axis), axis, descending);
}

ValuesAndIndices topk(TensorArg x, std::int64_t k, std::int64_t dim, bool largest) {
  const WithinSamples scope("topk", x, dim);
  const int axis = checked_axis(dim, x->dim());
  check_range("k", k, x->dim() == 0 ? 1 : 0, length_of(*x, axis));
  return first_values(*x, k, axis, largest);
}

Tensor flip(TensorArg x, std::int64_t dim) {
  const WithinSamples scope("flip", x, dim);
  const int axis = checked_axis(dim, x->dim());
  if (x->dim() == 0) return x->clone();
  const std::int64_t length = x->size(axis);
  return resample(*x, {Resampling::Kind::Reverse, axis, length, length});
}

}  // namespace spool
