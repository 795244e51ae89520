// Matrix products.

#include "spool/kernels/matmul.h"

#include "op.h"
#include "sharded.h"

namespace spool {
namespace {

// Of two matrices, or of two equally long batches of them.
Tensor product(const Tensor& a, const Tensor& b) {
  Shape shape = a.shape();
  shape[shape.rank() - 1] = b.shape().back();
  Tensor y = new_result(shape, a);
  kernels::matmul(y.array(), a.array(), b.array(), Array());
  record(y, {a, b}, {Keep(b).only_for(0), Keep(a).only_for(1)}, [](Backward& back) {
    if (back.needs(0)) {
      // For a vector b this is an outer product, which sums nothing.
      const Tensor right = back.saved(0).transpose(-1, -2);
      back.give(0, right.size(-2) == 1 ? back.grad() * right : product(back.grad(), right));
    }
    if (back.needs(1)) back.give(1, product(back.saved(1).transpose(-1, -2), back.grad()));
  });
  return y;
}

Tensor affine(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  Tensor y = new_result({x.shape()[0], weight.shape()[0]}, x);
  kernels::matmul(y.array(), x.array(), weight.array().transpose(0, 1), array_or_absent(bias));
  record(y, {x, weight, bias}, {Keep(weight).only_for(0), Keep(x).only_for(1)}, [](Backward& back) {
    // The input's gradient comes last: the input is then free, and it can take that memory.
    back.give(2, back.grad());
    if (back.needs(1)) back.give(1, product(back.grad().transpose(0, 1), back.saved(1)));
    if (back.needs(0)) back.give(0, product(back.grad(), back.saved(0)));
  });
  return y;
}

Shape without_last(const Shape& shape, int axes) { return {shape.begin(), shape.end() - axes}; }

Shape followed_by(Shape shape, std::initializer_list<std::int64_t> sizes) {
  for (const std::int64_t size : sizes) shape.push_back(size);
  return shape;
}

Tensor as_rows(const Tensor& x) {
  return x.reshape({without_last(x.shape(), 1).numel(), x.shape().back()});
}

Tensor batched_product(const Tensor& a, const Tensor& b) {
  if (a.dim() == 2 && b.dim() == 2) return product(a, b);
  if (b.dim() == 2) {
    return product(as_rows(a), b).reshape(followed_by(without_last(a.shape(), 1), {b.size(1)}));
  }
  const Shape batch = broadcast_shapes(without_last(a.shape(), 2), without_last(b.shape(), 2));
  // One matrix for the whole batch makes one product, and so one gradient of its own size.
  const auto is_shared = [&batch](const Tensor& x) {
    return batch.numel() > 1 && without_last(x.shape(), 2).numel() == 1;
  };
  const auto matrix = [](const Tensor& x) { return x.reshape({x.size(-2), x.size(-1)}); };
  const Shape shape = followed_by(batch, {a.size(-2), b.size(-1)});
  if (is_shared(b)) return batched_product(a, matrix(b)).reshape(shape);
  if (is_shared(a) && b.size(-1) < a.size(-2)) {
    const Tensor transposed = batched_product(b.transpose(-1, -2), matrix(a).transpose(0, 1));
    return transposed.transpose(-1, -2).contiguous().reshape(shape);
  }
  const auto stacked = [&batch](const Tensor& x) {
    return x.expand(followed_by(batch, {x.size(-2), x.size(-1)}))
        .reshape({batch.numel(), x.size(-2), x.size(-1)});
  };
  return product(stacked(a), stacked(b)).reshape(shape);
}

[[noreturn]] void throw_feature_mismatch(const Tensor& x, const Tensor& weight) {
  const std::int64_t features = weight.size(1);
  std::string fix =
      fmt::format("build this layer for {} input features, or make the one before it give {}",
                  x.size(-1), features);
  if (x.dim() > 2 && Shape(x.shape().begin() + 1, x.shape().end()).numel() == features) {
    fix = "join the axes after the batch with flatten(1), or put nn::Flatten before this layer";
  } else if (x.dim() > 1 && x.size(-2) == features) {
    fix = "move the features to the last axis with transpose(-1, -2)";
  }
  throw ShapeError(fmt::format("linear expects {} features on the last axis, but the input has {}.",
                               features, x.size(-1)),
                   {{"input", describe(x.array())},
                    {"expected by", fmt::format("{}, {}", label({"the weight", weight}),
                                                to_string(weight.shape()))},
                    {"fix", fix}});
}

}  // namespace

Tensor matmul(TensorArg a, const Tensor& b) {
  const bool outermost = !context().inside_op;
  const OpScope scope("matmul", a.where);
  check_same_real_type({{"the first operand", *a}, {"the second operand", b}});
  if (outermost && is_split(*a) && is_split(b) && a->dim() == 2 && b.dim() == 2) {
    // Both x x^T and x^T x pair samples with each other.
    const bool on_the_left =
        current_shard->sample_axis(a->array()).axis == 0 || a->size(0) == current_shard->count;
    refuse_if_across_samples(on_the_left ? *a : b, 0);
  }
  if (a->dim() == 0 || b.dim() == 0) {
    throw ShapeError("matmul needs at least one axis in each operand.",
                     {{"fix", "multiply by a single number with *"}});
  }
  const Tensor left = a->dim() == 1 ? a->unsqueeze(0) : *a;
  const Tensor right = b.dim() == 1 ? b.unsqueeze(1) : b;
  if (left.size(-1) != right.size(-2)) {
    throw ShapeError(
        fmt::format("matmul cannot multiply {} by {}: rows of {} meet columns of {}.",
                    to_string(a->shape()), to_string(b.shape()), left.size(-1), right.size(-2)),
        {{"fix", b.dim() > 1 && left.size(-1) == b.size(-1)
                     ? "call transpose(-1, -2) on the second operand"
                     : "make the first operand's last size the second's last but one"}});
  }
  Tensor y = batched_product(left, right);
  if (a->dim() == 1) y = y.squeeze(-2);
  return b.dim() == 1 ? y.squeeze(-1) : y;
}

Tensor linear(TensorArg x, const Tensor& weight, const Tensor& bias) {
  const OpScope scope("linear", x.where);
  check_same_real_type({{"the input", *x}, {"the weight", weight}, {"the bias", bias}});
  if (weight.dim() != 2 || x->dim() == 0) {
    throw ShapeError(
        fmt::format("linear takes an input [..., in] and a weight [out, in], but got {} and {}.",
                    to_string(x->shape()), to_string(weight.shape())));
  }
  if (x->shape().back() != weight.shape()[1]) throw_feature_mismatch(*x, weight);
  check_shape({"the bias", bias}, {weight.shape()[0]});
  if (x->dim() == 2) return affine(*x, weight, bias);
  return affine(as_rows(*x), weight, bias)
      .reshape(followed_by(without_last(x->shape(), 1), {weight.shape()[0]}));
}

}  // namespace spool
