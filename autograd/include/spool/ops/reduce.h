#pragma once

// Reductions, and the ops that work along one axis.

#include <initializer_list>

#include "spool/tensor.h"

namespace spool {

/// One axis, a list of them or, by default, all.
struct Dims {
  Dims() = default;
  Dims(std::int64_t dim) : list{dim}, all(false) {}
  Dims(std::initializer_list<std::int64_t> dims) : list(dims), all(false) {}
  Dims(const Shape& dims) : list(dims), all(false) {}

  Shape list;
  bool all = true;
};

/// Integers and bools sum to int64.
Tensor sum(TensorArg x, const Dims& dims = {}, bool keepdim = false);
Tensor mean(TensorArg x, const Dims& dims = {}, bool keepdim = false);

struct VarOptions {
  std::int64_t correction = 1;  ///< The divisor is the count less this.
  bool keepdim = false;
};
Tensor var(TensorArg x, const Dims& dims = {}, VarOptions options = {});

/// Whether any element, or every element, is not 0.
Tensor any(TensorArg x, const Dims& dims = {}, bool keepdim = false);
Tensor all(TensorArg x, const Dims& dims = {}, bool keepdim = false);

/// log(sum(exp(x))) without overflow.
Tensor logsumexp(TensorArg x, std::int64_t dim, bool keepdim = false);

/// Sums x down to a shape that broadcasts to its own: the reverse of expand().
Tensor sum_to(TensorArg x, const Shape& shape);

struct ValuesAndIndices {
  Tensor values;
  Tensor indices;
};

/// Over all elements. Equal extremes share the gradient.
Tensor max(TensorArg x);
Tensor min(TensorArg x);

/// Along one axis. The first of equal values wins, and NaN beats all.
ValuesAndIndices max(TensorArg x, std::int64_t dim, bool keepdim = false);
ValuesAndIndices min(TensorArg x, std::int64_t dim, bool keepdim = false);
Tensor argmax(TensorArg x, std::int64_t dim, bool keepdim = false);
Tensor argmin(TensorArg x, std::int64_t dim, bool keepdim = false);

/// The row-major position among all elements.
Tensor argmax(TensorArg x);
Tensor argmin(TensorArg x);

Tensor softmax(TensorArg x, std::int64_t dim);
Tensor log_softmax(TensorArg x, std::int64_t dim);

}  // namespace spool
