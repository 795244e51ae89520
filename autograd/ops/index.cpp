// Reading and adding at indices, and selecting by masks.

#include "spool/kernels/index.h"

#include <algorithm>

#include "gather.h"
#include "spool/kernels/optional.h"
#include "spool/kernels/order.h"
#include "spool/kernels/positions.h"

namespace spool {
namespace {

using kernels::Indices;

// The part of x that `index` covers on all axes but `axis`.
Tensor covered_by(Tensor x, const Tensor& index, int axis, const char* role) {
  const Shape shape = x.shape();
  for (int other = 0; other < index.dim(); ++other) {
    if (other != axis && x.dim() == index.dim() && index.size(other) < shape[other]) {
      x = x.slice(other, 0, index.size(other));
    }
  }
  Shape expected = index.shape();
  if (axis >= 0 && axis < x.dim() && x.dim() == index.dim()) expected[axis] = shape[axis];
  if (x.shape() == expected && x.dim() > 0) return x;
  throw ShapeError(
      fmt::format("{} cannot use an index of {} with {} of {}.", op_name(),
                  to_string(index.shape()), role, to_string(shape)),
      {{"fix", "give both the same number of axes, at least one, and the index no larger sizes"}});
}

void check_index(const Tensor& x, int axis, const Tensor& index) {
  check_same_device({{"the input", x}, {"the index", index}});
  check_dtype({"the index", index}, DType::Int64);
  if (x.dim() > 0 && x.shape()[axis] == 0 && index.numel() > 0) {
    throw ShapeError(fmt::format("{} cannot index axis {} of {}, which is empty.", op_name(), axis,
                                 to_string(x.shape())));
  }
}

Tensor find_positions_on_host(const Tensor& mask, const Shape& shape) {
  const auto flags = mask.to_vector<std::uint8_t>();
  const std::int64_t count = std::ssize(flags) - std::ranges::count(flags, 0);
  const int rank = shape.rank();
  std::vector<std::int64_t> positions((count + 1) * rank);
  std::int64_t* next = positions.data();
  Shape line = Shape::filled(rank, 0);
  const std::int64_t length = rank > 0 ? shape.back() : 0;
  for (std::int64_t start = 0; length > 0 && start < std::ssize(flags); start += length) {
    // Each position is written, and kept only if its flag is set: a branch would often be
    // mispredicted.
    std::int64_t* const first = next;
    const std::uint8_t* const set = flags.data() + start;
    for (std::int64_t at = 0; at < length; ++at) {
      next[rank - 1] = at;
      next += static_cast<int>(set[at] != 0) * rank;
    }
    bool carries = true;
    for (int axis = rank - 2; axis >= 0; --axis) {
      const std::int64_t index = line[axis];
      for (std::int64_t* found = first; found < next; found += rank) found[axis] = index;
      if (!carries) continue;
      carries = index + 1 == shape[axis];
      line[axis] = carries ? 0 : index + 1;
    }
  }
  positions.resize(count * rank);
  return tensor(positions, {count, rank}, {.device = mask.device()});
}

// Only the count comes to the host, which needs it for the result's shape.
Tensor find_positions_on_device(const Tensor& mask, const Shape& shape) {
  const Array flags = mask.contiguous().reshape(shape).array();
  const std::int64_t tile_count = (flags.numel() - 1) / kernels::nonzero_tile_length + 1;
  const Array counts = Array::empty({1, tile_count, 1}, DType::Int64, mask.device());
  const Array scanned_counts = Array::empty(counts.shape(), DType::Int64, mask.device());
  submit(kernels::count_nonzero_kernel, {&flags}, {&counts}, std::int64_t{});
  kernels::cumsum(kernels::Direction::Up, scanned_counts, counts);
  const Tensor total(scanned_counts.slice(1, tile_count - 1, tile_count));
  const Array positions =
      Array::empty({total.item<std::int64_t>(), shape.rank()}, DType::Int64, mask.device());
  submit(kernels::nonzero_kernel, {&flags, &scanned_counts}, {&positions}, std::int64_t{});
  return Tensor(positions);
}

// [count, axes]: the coordinates of the set flags, if `mask` is read as having `shape`.
Tensor find_positions(const Tensor& mask, const Shape& shape) {
  return mask.numel() > 0 && kernels::runs_on(kernels::nonzero_kernel, mask.device())
             ? find_positions_on_device(mask, shape)
             : find_positions_on_host(mask, shape);
}

Tensor scatter_add(TensorArg x, std::int64_t dim, const Tensor& index, const Tensor& source,
                   Indices indices) {
  const OpScope scope("scatter_add", x.where);
  const int axis = checked_axis(dim, x->dim());
  check_index(*x, axis, index);
  check_same_device({{"the input", *x}, {"the source", source}});
  check_dtype({"the source", source}, x->dtype());
  const Tensor values = covered_by(source, index, -1, "a source");
  Tensor y = x->detach().clone();
  kernels::scatter_add(covered_by(y, index, axis, "an input").array(), values.array(),
                       index.array(), axis, indices);
  record(y, {*x, values}, {Keep(index).only_for(1)}, [axis, indices](Backward& back) {
    back.give(0, back.grad());
    if (back.needs(1)) back.give(1, gather(back.grad(), axis, back.saved(0), indices));
  });
  return y;
}

}  // namespace

Tensor gather(TensorArg x, std::int64_t dim, const Tensor& index) {
  return gather(x, dim, index, Indices::MayRepeat);
}

Tensor gather(TensorArg x, std::int64_t dim, const Tensor& index, Indices indices) {
  const OpScope scope("gather", x.where);
  const int axis = checked_axis(dim, x->dim());
  check_index(*x, axis, index);
  const Tensor source = covered_by(*x, index, axis, "an input");
  Tensor y = new_result(index.shape(), source);
  kernels::gather(y.array(), source.array(), index.array(), axis);
  record(y, {source}, {index}, [axis, indices](Backward& back) {
    back.give(0, scatter_add(zero_gradient(back.shape(0), back.grad()), axis, back.saved(0),
                             back.grad(), indices));
  });
  return y;
}

Tensor index_select(TensorArg x, std::int64_t dim, const Tensor& index) {
  const OpScope scope("index_select", x.where);
  const int axis = checked_axis(dim, x->dim());
  if (index.dim() > 1 || x->dim() == 0) {
    throw ShapeError(
        fmt::format("index_select takes an input with axes and a 1-D index, but got {} and {}.",
                    to_string(x->shape()), to_string(index.shape())),
        {{"fix", "flatten() the index, and reshape() the result"}});
  }
  Shape shape = x->shape();
  shape[axis] = index.numel();
  return gather(x, axis, index.reshape(only_axis(shape, axis)).expand(shape));
}

Tensor scatter_add(TensorArg x, std::int64_t dim, const Tensor& index, const Tensor& source) {
  return scatter_add(x, dim, index, source, Indices::MayRepeat);
}

Tensor embedding(TensorArg indices, const Tensor& weight) {
  const OpScope scope("embedding", indices.where);
  check_same_device({{"the indices", *indices}, {"the weight", weight}});
  if (weight.dim() != 2) {
    throw ShapeError(fmt::format("embedding needs a weight [count, features], but got {}.",
                                 to_string(weight.shape())));
  }
  Shape shape = indices->shape();
  shape.push_back(weight.size(1));
  return index_select(weight, 0, indices->flatten()).reshape(shape);
}

Tensor one_hot(TensorArg indices, std::int64_t classes) {
  const OpScope scope("one_hot", indices.where);
  check_dtype({"the indices", *indices}, DType::Int64);
  check_at_least("a class count", classes, 1);
  Shape shape = indices->shape();
  shape.push_back(classes);
  const Tensor index = indices->unsqueeze(-1);
  return scatter_add(zero_gradient(shape, index), -1, index, ones_like(index));
}

Tensor masked_select(TensorArg x, const Tensor& mask) {
  const OpScope scope("masked_select", x.where);
  check_same_device({{"the input", *x}, {"the mask", mask}});
  check_dtype({"the mask", mask}, DType::Bool);
  const Shape shape = broadcast_shapes(x->shape(), mask.shape());
  const Tensor positions = find_positions(mask.expand(shape), {shape.numel()});
  return gather(x->expand(shape).flatten(), 0, positions.flatten(), Indices::Distinct);
}

Tensor nonzero(TensorArg x) {
  const OpScope scope("nonzero", x.where);
  return find_positions(x->dtype() == DType::Bool ? *x : *x != 0, x->shape());
}

}  // namespace spool
