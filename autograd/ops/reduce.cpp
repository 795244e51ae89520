// Reductions, and softmax.

#include <algorithm>

#include "op.h"
#include "sharded.h"
#include "spool/kernels/rows.h"

namespace spool {
namespace {

using kernels::Extreme;

// The result's shape with and without the reduced axes, and how many values meet in each element.
struct Reduced {
  Reduced(const Shape& shape, const Dims& dims) : kept(shape) {
    bool chosen[Shape::max_rank] = {};
    for (const std::int64_t dim : dims.list) {
      if (std::exchange(chosen[checked_axis(dim, shape.rank())], true)) {
        throw ShapeError(
            fmt::format("{} got an axis twice in {}.", op_name(), to_string(dims.list)));
      }
    }
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (dims.all || chosen[axis]) {
        count *= std::exchange(kept[axis], 1);
      } else {
        dropped.push_back(shape[axis]);
      }
    }
  }

  Shape kept;
  Shape dropped;
  std::int64_t count = 1;
};

DType get_sum_type(const Tensor& x) { return is_floating(x.dtype()) ? x.dtype() : DType::Int64; }

// Sums x down to `kept`, which broadcasts to it, and gives that the shape `shape`.
Tensor summed(const Tensor& x, const Shape& kept, const Shape& shape, DType dtype) {
  Tensor y(Array::empty(shape, dtype, x.device()));
  kernels::copy(y.array().as_strided(kept, contiguous_strides(kept), 0), x.array());
  record(y, {x},
         [kept](Backward& back) { back.give(0, back.grad().reshape(kept).expand(back.shape(0))); });
  return y;
}

void check_has_values(const Tensor& x, std::int64_t count) {
  if (count > 0) return;
  throw ShapeError(
      fmt::format("{} has no values to choose from in {}.", op_name(), to_string(x.shape())));
}

ValuesAndIndices extreme_along(Extreme which, const Tensor& x, std::int64_t dim, bool keepdim) {
  const int axis = checked_axis(dim, x.dim());
  if (x.dim() == 0) return extreme_along(which, x.unsqueeze(0), 0, false);
  check_has_values(x, x.shape()[axis]);
  const Reduced reduced(x.shape(), axis);
  const Tensor values = new_result(keepdim ? reduced.kept : reduced.dropped, x);
  const Tensor indices(Array::empty(values.shape(), DType::Int64, x.device()));

  Shape order;
  for (int other = 0; other < x.dim(); ++other) {
    if (other != axis) order.push_back(other);
  }
  order.push_back(axis);
  kernels::extreme(which, *values.array().try_reshape(reduced.dropped),
                   *indices.array().try_reshape(reduced.dropped), x.array().permute(order));
  record(values, {x}, {indices}, [axis, kept = reduced.kept](Backward& back) {
    back.give(0, scatter_add(zero_gradient(back.shape(0), back.grad()), axis,
                             back.saved(0).reshape(kept), back.grad().reshape(kept)));
  });
  return {values, indices};
}

Tensor extreme_of_all(Extreme which, const Tensor& x) {
  check_has_values(x, x.numel());
  Tensor y = extreme_along(which, x.detach().flatten(), 0, false).values;
  record(y, {x}, {x, y}, [](Backward& back) {
    // Marks in floating point fuse with each use, so that they are never stored.
    const auto mark_winners = [&] {
      const Tensor input = back.saved(0).to(kernels::compute_type(back.grad().dtype()));
      return evaluate(Formula::Equal, {input, back.saved(1)}) +
             evaluate(Formula::NotEqual, {input, input});
    };
    const Tensor share = back.grad() / sum(mark_winners());
    back.give(0, where(mark_winners() != 0, share, 0));
  });
  return y;
}

Tensor position_among_all(Extreme which, const Tensor& x) {
  check_has_values(x, x.numel());
  return extreme_along(which, x.detach().flatten(), 0, false).indices;
}

Tensor launch_softmax(kernels::SoftmaxForm form, const Tensor& x, std::int64_t dim) {
  check_same_real_type({{"the input", x}});
  const int axis = checked_axis(dim, x.dim());
  const auto rows = [axis](const Array& array) {
    return array.rank() == 0 ? array.unsqueeze(0) : array.transpose(axis, array.rank() - 1);
  };
  Tensor y = new_result(x.shape(), x);
  kernels::softmax(form, rows(y.array()), rows(x.array()));
  return y;
}

}  // namespace

Tensor sum(TensorArg x, const Dims& dims, bool keepdim) {
  const WithinSamples scope("sum", x, dims);
  const Reduced reduced(x->shape(), dims);
  return summed(*x, reduced.kept, keepdim ? reduced.kept : reduced.dropped, get_sum_type(*x));
}

Tensor sum_to(TensorArg x, const Shape& shape) {
  const bool outermost = !context().inside_op;
  const OpScope scope("sum_to", x.where);
  if (!broadcasts_to(shape, x->shape())) {
    throw ShapeError(fmt::format("sum_to needs a shape that broadcasts to {}, but got {}.",
                                 to_string(x->shape()), to_string(shape)));
  }
  for (int axis = 0; outermost && is_split(*x) && axis < x->dim(); ++axis) {
    const int own = axis - (x->dim() - shape.rank());
    if (own < 0 || shape[own] != x->size(axis)) refuse_if_across_samples(*x, axis);
  }
  return summed(*x, shape, shape, get_sum_type(*x));
}

Tensor mean(TensorArg x, const Dims& dims, bool keepdim) {
  const WithinSamples scope("mean", x, dims);
  check_floating({"the input", *x});
  const Reduced reduced(x->shape(), dims);
  // A sum in 16 bits could overflow where the mean does not.
  const Tensor total = summed(*x, reduced.kept, keepdim ? reduced.kept : reduced.dropped,
                              kernels::compute_type(x->dtype()));
  return (total / reduced.count).to(x->dtype());
}

Tensor var(TensorArg x, const Dims& dims, VarOptions options) {
  const WithinSamples scope("var", x, dims);
  check_at_least("a correction", options.correction, 0);
  const std::int64_t count = Reduced(x->shape(), dims).count;
  // Far from zero the mean is rounded coarsely. Centring a second time removes that error.
  const Tensor rough = *x - mean(x->detach(), dims, true);
  return sum(square(rough - mean(rough, dims, true)), dims, options.keepdim) /
         std::max<std::int64_t>(count - options.correction, 0);
}

Tensor any(TensorArg x, const Dims& dims, bool keepdim) {
  const WithinSamples scope("any", x, dims);
  return sum(x->dtype() == DType::Bool ? *x : *x != 0, dims, keepdim) > 0;
}

Tensor all(TensorArg x, const Dims& dims, bool keepdim) {
  const WithinSamples scope("all", x, dims);
  return sum(*x == 0, dims, keepdim) == 0;
}

Tensor logsumexp(TensorArg x, std::int64_t dim, bool keepdim) {
  const WithinSamples scope("logsumexp", x, dim);
  check_floating({"the input", *x});
  if (x->numel() == 0) return log(sum(x, dim, keepdim));
  const Tensor largest = max(x->detach(), dim, true).values;
  const Tensor shift = where(isfinite(largest), largest, 0);
  return log(sum(exp(*x - shift), dim, keepdim)) + (keepdim ? shift : shift.squeeze(dim));
}

Tensor max(TensorArg x) {
  const WithinSamples scope("max", x, {});
  return extreme_of_all(Extreme::Max, *x);
}

Tensor min(TensorArg x) {
  const WithinSamples scope("min", x, {});
  return extreme_of_all(Extreme::Min, *x);
}

ValuesAndIndices max(TensorArg x, std::int64_t dim, bool keepdim) {
  const WithinSamples scope("max", x, dim);
  return extreme_along(Extreme::Max, *x, dim, keepdim);
}

ValuesAndIndices min(TensorArg x, std::int64_t dim, bool keepdim) {
  const WithinSamples scope("min", x, dim);
  return extreme_along(Extreme::Min, *x, dim, keepdim);
}

Tensor argmax(TensorArg x, std::int64_t dim, bool keepdim) {
  const WithinSamples scope("argmax", x, dim);
  return extreme_along(Extreme::Max, x->detach(), dim, keepdim).indices;
}

Tensor argmin(TensorArg x, std::int64_t dim, bool keepdim) {
  const WithinSamples scope("argmin", x, dim);
  return extreme_along(Extreme::Min, x->detach(), dim, keepdim).indices;
}

Tensor argmax(TensorArg x) {
  const WithinSamples scope("argmax", x, {});
  return position_among_all(Extreme::Max, *x);
}

Tensor argmin(TensorArg x) {
  const WithinSamples scope("argmin", x, {});
  return position_among_all(Extreme::Min, *x);
}

Tensor softmax(TensorArg x, std::int64_t dim) {
  const WithinSamples scope("softmax", x, dim);
  Tensor y = launch_softmax(kernels::SoftmaxForm::Plain, *x, dim);
  record(y, {*x}, {y}, [dim](Backward& back) {
    const Tensor p = back.saved(0);
    back.give(0, (back.grad() - sum(back.grad() * p, dim, true)) * p);
  });
  return y;
}

Tensor log_softmax(TensorArg x, std::int64_t dim) {
  const WithinSamples scope("log_softmax", x, dim);
  Tensor y = launch_softmax(kernels::SoftmaxForm::Log, *x, dim);
  record(y, {*x}, {y}, [dim](Backward& back) {
    const Tensor total = sum(back.grad(), dim, true);
    back.give(0, back.grad() - exp(back.saved(0)) * total);
  });
  return y;
}

}  // namespace spool
