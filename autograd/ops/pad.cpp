// Padding with a constant, or with the tensor's own values.

#include <algorithm>

#include "op.h"
#include "sharded.h"

namespace spool {
namespace {

Shape padded_axes(const Tensor& x, const std::vector<std::int64_t>& amounts) {
  Shape axes;
  for (int pair = 0; pair < std::min<std::int64_t>(std::ssize(amounts) / 2, x.dim()); ++pair) {
    if (amounts[2 * pair] != 0 || amounts[2 * pair + 1] != 0) axes.push_back(x.dim() - 1 - pair);
  }
  return axes;
}

void check_pad_amounts(const Tensor& x, const std::vector<std::int64_t>& amounts) {
  if (amounts.size() % 2 != 0 || std::ssize(amounts) > 2 * x.dim()) {
    throw ShapeError(fmt::format("pad needs a pair of amounts for each of up to {} axes, not {}.",
                                 x.dim(), amounts.size()));
  }
  for (const std::int64_t amount : amounts) check_range("amounts", amount, -0x1p56, 0x1p56);
}

Tensor pad_axis(const Tensor& x, int axis, std::int64_t before, std::int64_t after, PadMode mode) {
  const std::int64_t size = x.size(axis);
  const std::int64_t most = mode == PadMode::Reflect                 ? size - 1
                            : mode == PadMode::Circular || size == 0 ? size
                                                                     : std::int64_t{1} << 56;
  for (const std::int64_t amount : {before, after}) check_range("amounts", amount, 0, most);
  if (mode == PadMode::Reflect) {
    return cat({flip(x.slice(axis, 1, before + 1), axis), x,
                flip(x.slice(axis, size - 1 - after, size - 1), axis)},
               axis);
  }
  if (mode == PadMode::Circular) {
    return cat({x.slice(axis, size - before, size), x, x.slice(axis, 0, after)}, axis);
  }
  const auto copies = [&](std::int64_t position, std::int64_t count) {
    Shape shape = x.shape();
    shape[axis] = count;
    return x.slice(axis, position, position + 1).expand(shape);
  };
  return cat({copies(0, before), x, copies(size - 1, after)}, axis);
}

}  // namespace

Tensor pad(TensorArg x, const std::vector<std::int64_t>& amounts, Scalar value) {
  const WithinSamples scope("pad", x, padded_axes(*x, amounts));
  check_pad_amounts(*x, amounts);
  Shape shape = x->shape();
  for (std::size_t pair = 0; 2 * pair < amounts.size(); ++pair) {
    std::int64_t& size = shape[shape.size() - 1 - pair];
    size += amounts[2 * pair] + amounts[2 * pair + 1];
    if (size < 0) {
      throw ShapeError(fmt::format("pad cuts more than {} has.", to_string(x->shape())));
    }
  }

  Tensor y = new_result(shape, *x);
  Array from = x->array();
  Array to = y.array();
  for (std::size_t pair = 0; 2 * pair < amounts.size(); ++pair) {
    const int axis = x->dim() - 1 - static_cast<int>(pair);
    const std::int64_t before = amounts[2 * pair];
    const std::int64_t start = std::max<std::int64_t>(before, 0);
    const std::int64_t stop = std::min(before + from.shape()[axis], shape[axis]);
    from = from.slice(axis, start - before, stop - before);
    const std::int64_t end = std::max<std::int64_t>(stop, 0);
    if (start > 0) kernels::fill(to.slice(axis, 0, std::min(start, shape[axis])), value);
    if (end < shape[axis]) kernels::fill(to.slice(axis, end, shape[axis]), value);
    to = to.slice(axis, start, stop);
  }
  kernels::copy(to, from);
  record(y, {*x}, [amounts](Backward& back) {
    std::vector<std::int64_t> undo = amounts;
    for (std::int64_t& amount : undo) amount = -amount;
    back.give(0, pad(back.grad(), undo));
  });
  return y;
}

Tensor pad(TensorArg x, const std::vector<std::int64_t>& amounts, PadMode mode) {
  const WithinSamples scope("pad", x, padded_axes(*x, amounts));
  check_pad_amounts(*x, amounts);
  Tensor y = *x;
  for (std::size_t at = 0; at < amounts.size(); at += 2) {
    if (amounts[at] == 0 && amounts[at + 1] == 0) continue;
    y = pad_axis(y, x->dim() - 1 - static_cast<int>(at / 2), amounts[at], amounts[at + 1], mode);
  }
  return y.is(*x) ? y.clone() : y;
}

}  // namespace spool
