// Ops that copy elements into a new pattern, composed from other ops.

#include "op.h"
#include "sharded.h"

namespace spool {
namespace {

// Each element's column less its row. In float32 that fuses with a float32 op that uses it.
Tensor diagonals_of(const Tensor& x) {
  if (x.dim() < 2) {
    throw ShapeError(
        fmt::format("{} needs at least two axes, but got {}.", op_name(), to_string(x.shape())));
  }
  const bool fits = std::max(x.size(-1), x.size(-2)) <= 1 << 24;
  const TensorOptions here{fits ? DType::Float32 : DType::Int64, x.device()};
  return arange(x.size(-1), here) - arange(x.size(-2), here).unsqueeze(1);
}

}  // namespace

Tensor repeat(TensorArg x, const Shape& counts) {
  const OpScope scope("repeat", x.where);
  if (counts.rank() < x->dim()) {
    throw ShapeError(fmt::format("repeat needs a count for each of {} axes, but got {}.", x->dim(),
                                 to_string(counts)));
  }
  checked_numel(counts);
  Tensor y = *x;
  while (y.dim() < counts.rank()) y = y.unsqueeze(0);
  for (int axis = y.dim() - 1; axis >= 0; --axis) {
    if (counts[axis] == 1) continue;
    Shape copies = y.shape();
    copies.insert(axis, counts[axis]);
    y = y.unsqueeze(axis).expand(copies).clone().flatten(axis, axis + 1);
  }
  return y.array().storage() == x->array().storage() ? y.clone() : y;
}

Tensor roll(TensorArg x, std::int64_t shift, std::int64_t dim) {
  const WithinSamples scope("roll", x, dim);
  const std::int64_t size = x->size(dim);
  const std::int64_t moved = size == 0 ? 0 : (shift % size + size) % size;
  const std::vector<Tensor> parts = x->detach().split_with_sizes({size - moved, moved}, dim);
  Tensor y = cat({parts[1], parts[0]}, dim);
  record(y, {*x}, [moved, dim](Backward& back) { back.give(0, roll(back.grad(), -moved, dim)); });
  return y;
}

Tensor tril(TensorArg x, std::int64_t diagonal) {
  const WithinSamples scope("tril", x, {-2, -1});
  return masked_fill(x, diagonals_of(*x) > diagonal, 0);
}

Tensor triu(TensorArg x, std::int64_t diagonal) {
  const WithinSamples scope("triu", x, {-2, -1});
  return masked_fill(x, diagonals_of(*x) < diagonal, 0);
}

}  // namespace spool
