// cat and stack.

#include "op.h"

namespace spool {
namespace {

void check_joinable(const std::vector<Tensor>& tensors, int free_axis) {
  const Tensor& first = tensors.front();
  for (std::size_t index = 1; index < tensors.size(); ++index) {
    const Tensor& tensor = tensors[index];
    if (tensor.device() != first.device()) {
      check_same_device({{"tensor 0", first}, {fmt::format("tensor {}", index).c_str(), tensor}});
    }
    Shape shape = tensor.shape();
    if (free_axis >= 0 && free_axis < shape.rank()) shape[free_axis] = first.shape()[free_axis];
    if (shape == first.shape()) continue;
    throw ShapeError(
        fmt::format("{} cannot join tensor 0, {}, and tensor {}, {}.", op_name(),
                    to_string(first.shape()), index, to_string(tensor.shape())),
        {{"fix", free_axis < 0
                     ? "pad() or slice() them to one shape"
                     : fmt::format("make their sizes equal on every axis but {}", free_axis)}});
  }
}

void check_some(const std::vector<Tensor>& tensors) {
  if (tensors.empty()) throw ValueError(fmt::format("{} needs at least one tensor.", op_name()));
}

}  // namespace

Tensor cat(const std::vector<Tensor>& tensors, std::int64_t dim, Where where) {
  const OpScope scope("cat", where);
  check_some(tensors);
  const Tensor& first = tensors.front();
  if (first.dim() == 0) {
    throw ShapeError("cat needs tensors with an axis.", {{"fix", "join numbers with stack()"}});
  }
  const int axis = checked_axis(dim, first.dim());
  check_joinable(tensors, axis);
  std::vector<std::int64_t> starts = {0};
  DType dtype = first.dtype();
  for (const Tensor& tensor : tensors) {
    starts.push_back(checked_numel({starts.back() + tensor.shape()[axis]}));
    dtype = promote(dtype, tensor.dtype());
  }
  Shape shape = first.shape();
  shape[axis] = starts.back();

  Tensor y(Array::empty(shape, dtype, first.device()));
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    kernels::copy(y.array().slice(axis, starts[index], starts[index + 1]), tensors[index].array());
  }
  autograd::record_many(y, tensors, {}, [axis, starts = std::move(starts)](Backward& back) {
    for (int index = 0; index + 1 < std::ssize(starts); ++index) {
      if (!back.needs(index)) continue;
      back.give(index, back.grad().slice(axis, starts[index], starts[index + 1]));
    }
  });
  return y;
}

Tensor stack(const std::vector<Tensor>& tensors, std::int64_t dim, Where where) {
  const OpScope scope("stack", where);
  check_some(tensors);
  check_joinable(tensors, -1);
  std::vector<Tensor> layers;
  layers.reserve(tensors.size());
  for (const Tensor& tensor : tensors) layers.push_back(tensor.unsqueeze(dim));
  return cat(layers, dim);
}

}  // namespace spool
