// Ops that give other sizes and strides to the same storage. They launch nothing.

#include <algorithm>

#include "op.h"

namespace spool {
namespace {

using autograd::make_view;

Shape infer_size(Shape shape, const Shape& from) {
  auto* const unknown = std::find(shape.begin(), shape.end(), -1);
  const Shape asked = shape;
  if (unknown != shape.end()) {
    if (std::count(shape.begin(), shape.end(), -1) > 1) {
      throw ShapeError(
          fmt::format("reshape can work out one -1, but {} has more.", to_string(asked)));
    }
    *unknown = 1;
    const std::int64_t known = checked_numel(shape);
    if (known == 0) {
      throw ShapeError(fmt::format("reshape cannot work out the -1 in {}: any size would fit.",
                                   to_string(asked)),
                       {{"fix", "give that size itself"}});
    }
    *unknown = from.numel() / known;
  }
  if (checked_numel(shape) != from.numel()) {
    throw ShapeError(fmt::format("reshape cannot make {} from {}, which has {} elements.",
                                 to_string(asked), to_string(from), from.numel()),
                     {{"fix", "give sizes whose product is that count; one may be -1"}});
  }
  return shape;
}

// For views that keep the elements in their order.
Tensor regrouped(const Tensor& x, Array array) {
  Tensor y = make_view(x, std::move(array));
  record(y, {x}, [](Backward& back) { back.give(0, back.grad().reshape(back.shape(0))); });
  return y;
}

int axis_to_cut(const Tensor& x, std::int64_t dim) {
  if (x.dim() == 0) throw ShapeError(fmt::format("{} needs a tensor with an axis.", op_name()));
  return checked_axis(dim, x.dim());
}

Tensor sliced(const Tensor& x, int axis, std::int64_t start, std::int64_t stop, std::int64_t step,
              bool drop_axis) {
  const auto cut = [=](const Array& whole) {
    const Array part = whole.slice(axis, start, stop, step);
    return drop_axis ? part.squeeze(axis) : part;
  };
  Tensor y = make_view(x, cut(x.array()));
  record(y, {x}, [cut](Backward& back) {
    // A loop over time steps takes many slices, and must not pay for the whole at each.
    if (const Array total = back.running_total(0); total.defined()) {
      const Array part = cut(total);
      return kernels::map(Formula::Add, kernels::compute_type(part.dtype()), part,
                          {part, back.grad().array()});
    }
    const Array layout(nullptr, DType::Float32, back.shape(0), contiguous_strides(back.shape(0)),
                       0);
    back.give(0, autograd::embed(back.grad(), {layout, cut(layout)}));
  });
  return y;
}

}  // namespace

Tensor Tensor::reshape(const Shape& shape, Where where) const {
  const OpScope scope("reshape", where);
  const Shape sizes = infer_size(shape, this->shape());
  if (auto view = array().try_reshape(sizes)) return regrouped(*this, std::move(*view));
  return clone().reshape(sizes);
}

Tensor Tensor::flatten(std::int64_t start_dim, std::int64_t end_dim, Where where) const {
  const OpScope scope("flatten", where);
  const int first = checked_axis(start_dim, dim());
  const int last = checked_axis(end_dim, dim());
  if (first > last) {
    throw ShapeError(fmt::format("flatten starts at axis {}, after its end at {}.", first, last));
  }
  Shape sizes = dim() == 0 ? Shape{1} : shape();
  for (int axis = last; axis > first; --axis) {
    sizes[axis - 1] *= sizes[axis];
    sizes.erase(axis);
  }
  return reshape(sizes);
}

Tensor Tensor::transpose(std::int64_t a, std::int64_t b, Where where) const {
  const OpScope scope("transpose", where);
  Tensor y = make_view(*this, array().transpose(checked_axis(a, dim()), checked_axis(b, dim())));
  record(y, {*this}, [a, b](Backward& back) { back.give(0, back.grad().transpose(a, b)); });
  return y;
}

Tensor Tensor::permute(const Shape& dims, Where where) const {
  const OpScope scope("permute", where);
  Shape axes;
  Shape inverse = Shape::filled(dim(), -1);
  for (const std::int64_t given : dims) {
    const int axis = checked_axis(given, dim());
    if (dims.rank() == dim()) inverse[axis] = axes.rank();
    axes.push_back(axis);
  }
  if (dims.rank() != dim() || std::count(inverse.begin(), inverse.end(), -1) > 0) {
    throw ShapeError(
        fmt::format("permute needs each of the {} axes once, but got {}.", dim(), to_string(dims)));
  }
  Tensor y = make_view(*this, array().permute(axes));
  record(y, {*this}, [inverse](Backward& back) { back.give(0, back.grad().permute(inverse)); });
  return y;
}

Tensor Tensor::unsqueeze(std::int64_t dim, Where where) const {
  const OpScope scope("unsqueeze", where);
  return regrouped(*this, array().unsqueeze(checked_axis(dim, this->dim() + 1)));
}

Tensor Tensor::squeeze(std::int64_t dim, Where where) const {
  const OpScope scope("squeeze", where);
  const int axis = checked_axis(dim, this->dim());
  return regrouped(*this, this->dim() > 0 && shape()[axis] == 1 ? array().squeeze(axis) : array());
}

Tensor Tensor::squeeze(Where where) const {
  const OpScope scope("squeeze", where);
  Array view = array();
  for (int axis = dim() - 1; axis >= 0; --axis) {
    if (shape()[axis] == 1) view = view.squeeze(axis);
  }
  return regrouped(*this, std::move(view));
}

Tensor Tensor::expand(const Shape& shape, Where where) const {
  const OpScope scope("expand", where);
  Shape sizes = shape;
  for (int from_end = 1; from_end <= std::min(dim(), sizes.rank()); ++from_end) {
    std::int64_t& size = sizes[sizes.rank() - from_end];
    if (size == -1) size = this->shape()[dim() - from_end];
  }
  checked_numel(sizes);
  check_broadcasts_to({"the tensor", *this}, sizes);
  Tensor y = make_view(*this, array().expand(sizes));
  record(y, {*this}, [](Backward& back) { back.give(0, back.grad()); });
  return y;
}

Tensor Tensor::slice(std::int64_t dim, std::int64_t start, std::int64_t stop, std::int64_t step,
                     Where where) const {
  const OpScope scope("slice", where);
  const int axis = axis_to_cut(*this, dim);
  check_at_least("a step", step, 1);
  const auto within = [size = shape()[axis]](std::int64_t index) {
    return std::clamp<std::int64_t>(index < 0 ? index + size : index, 0, size);
  };
  return sliced(*this, axis, within(start), within(stop), step, false);
}

Tensor Tensor::select(std::int64_t dim, std::int64_t index, Where where) const {
  const OpScope scope("select", where);
  const int axis = axis_to_cut(*this, dim);
  const std::int64_t size = shape()[axis];
  if (index < -size || index >= size) {
    throw ShapeError(fmt::format("select got the index {}, but axis {} of {} has size {}.", index,
                                 axis, to_string(shape()), size));
  }
  const std::int64_t start = index < 0 ? index + size : index;
  return sliced(*this, axis, start, start + 1, 1, true);
}

// One node for all pieces, so that backward fills the whole gradient once and not once for each.
std::vector<Tensor> Tensor::split_with_sizes(const std::vector<std::int64_t>& sizes,
                                             std::int64_t dim, Where where) const {
  const OpScope scope("split_with_sizes", where);
  const int axis = axis_to_cut(*this, dim);
  std::int64_t total = 0;
  for (const std::int64_t size : sizes) {
    check_range("sizes", size, 0, shape()[axis]);
    total = checked_numel({total + size});
  }
  if (total != shape()[axis]) {
    throw ShapeError(
        fmt::format("split_with_sizes got sizes that add up to {}, but axis {} has {}.", total,
                    axis, shape()[axis]));
  }
  std::vector<Tensor> pieces;
  std::int64_t start = 0;
  for (const std::int64_t size : sizes) {
    pieces.push_back(make_view(*this, array().slice(axis, start, start + size)));
    start += size;
  }
  record(pieces, {*this}, [axis, sizes](Backward& back) {
    int reached = 0;
    while (!back.grad(reached).defined()) ++reached;
    std::vector<Tensor> grads;
    Shape shape = back.shape(0);
    for (int piece = 0; piece < std::ssize(sizes); ++piece) {
      shape[axis] = sizes[piece];
      const Tensor& grad = back.grad(piece);
      grads.push_back(grad.defined() ? grad : zero_gradient(shape, back.grad(reached)));
    }
    back.give(0, cat(grads, axis));
  });
  return pieces;
}

std::vector<Tensor> Tensor::split(std::int64_t size, std::int64_t dim, Where where) const {
  const OpScope scope("split", where);
  const std::int64_t length = shape()[axis_to_cut(*this, dim)];
  check_at_least("a size", size, 1);
  std::vector<std::int64_t> sizes(length / size, size);
  if (length % size != 0 || sizes.empty()) sizes.push_back(length % size);
  return split_with_sizes(sizes, dim);
}

std::vector<Tensor> Tensor::chunk(std::int64_t count, std::int64_t dim, Where where) const {
  const OpScope scope("chunk", where);
  const std::int64_t length = shape()[axis_to_cut(*this, dim)];
  check_at_least("a count", count, 1);
  return split(length == 0 ? 1 : (length - 1) / count + 1, dim);
}

}  // namespace spool
