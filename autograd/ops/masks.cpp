// Ops that make bool tensors, ops that choose by them, and dropout.

#include <limits>

#include "keep_mask.h"

namespace spool {
namespace {

Tensor compare(const char* name, Where where, Formula formula, TensorOrScalar a, TensorOrScalar b) {
  const OpScope scope(name, where);
  return evaluate(formula, {a, b}, Yields::Bool);
}

Tensor combine(const char* name, Formula formula, TensorArg a, const Tensor& b) {
  const OpScope scope(name, a.where);
  check_dtype({"the first operand", *a}, DType::Bool);
  check_dtype({"the second operand", b}, DType::Bool);
  return evaluate(formula, {*a, b});
}

// x times `scale` where `kept` holds, and 0 elsewhere.
Tensor thin(const Tensor& x, const Tensor& kept, double scale, const Tensor& into = {}) {
  const Tensor scaled = evaluate(Formula::Mul, {x, scale});
  Tensor y = evaluate(Formula::Where, {kept, scaled, 0}, Yields::Promoted, into);
  record(y, {x}, {kept},
         [scale](Backward& back) { back.give(0, thin(back.grad(), back.saved(0), scale)); });
  return y;
}

bool drops_any(const Tensor& x, double p, bool training) {
  check_range("a probability", p, 0, 1);
  check_floating({"the input", x});
  return training && p > 0;
}

Tensor drop(const Tensor& x, double p, const Tensor& into = {}) {
  return thin(x, draw_keep_mask(x, p), p < 1 ? 1 / (1 - p) : 0, into);
}

}  // namespace

Tensor operator==(TensorArg a, TensorOrScalar b) {
  return compare("eq", a.where, Formula::Equal, *a, b);
}
Tensor operator!=(TensorArg a, TensorOrScalar b) {
  return compare("ne", a.where, Formula::NotEqual, *a, b);
}
Tensor operator<(TensorArg a, TensorOrScalar b) {
  return compare("lt", a.where, Formula::Less, *a, b);
}
Tensor operator<=(TensorArg a, TensorOrScalar b) {
  return compare("le", a.where, Formula::LessEqual, *a, b);
}
Tensor operator>(TensorArg a, TensorOrScalar b) {
  return compare("gt", a.where, Formula::Less, b, *a);
}
Tensor operator>=(TensorArg a, TensorOrScalar b) {
  return compare("ge", a.where, Formula::LessEqual, b, *a);
}

Tensor operator==(Scalar a, TensorArg b) { return b == TensorOrScalar(a); }
Tensor operator!=(Scalar a, TensorArg b) { return b != TensorOrScalar(a); }
Tensor operator<(Scalar a, TensorArg b) { return b > TensorOrScalar(a); }
Tensor operator<=(Scalar a, TensorArg b) { return b >= TensorOrScalar(a); }
Tensor operator>(Scalar a, TensorArg b) { return b < TensorOrScalar(a); }
Tensor operator>=(Scalar a, TensorArg b) { return b <= TensorOrScalar(a); }

Tensor isnan(TensorArg x) { return compare("isnan", x.where, Formula::NotEqual, *x, *x); }

Tensor isfinite(TensorArg x) {
  const OpScope scope("isfinite", x.where);
  return abs(x->detach()) < std::numeric_limits<double>::infinity();
}

Tensor operator&(TensorArg a, const Tensor& b) { return combine("and", Formula::Minimum, a, b); }
Tensor operator|(TensorArg a, const Tensor& b) { return combine("or", Formula::Maximum, a, b); }

Tensor operator~(TensorArg x) {
  const OpScope scope("not", x.where);
  check_dtype({"the operand", *x}, DType::Bool);
  return *x == 0;
}

Tensor where(TensorArg condition, TensorOrScalar a, TensorOrScalar b) {
  const OpScope scope("where", condition.where);
  check_dtype({"the condition", *condition}, DType::Bool);
  Tensor y = evaluate(Formula::Where, {*condition, a, b});
  record(y, {a, b}, {*condition}, [](Backward& back) {
    if (back.needs(0)) back.give(0, where(back.saved(0), back.grad(), 0));
    if (back.needs(1)) back.give(1, where(back.saved(0), 0, back.grad()));
  });
  return y;
}

Tensor masked_fill(TensorArg x, const Tensor& mask, Scalar value) {
  const OpScope scope("masked_fill", x.where);
  check_same_device({{"the input", *x}, {"the mask", mask}});
  check_dtype({"the mask", mask}, DType::Bool);
  check_broadcasts_to({"the mask", mask}, x->shape());
  return where(mask, is_floating(x->dtype()) ? TensorOrScalar(value) : as_tensor(value, *x), *x);
}

Tensor dropout(TensorArg x, double p, bool training) {
  const OpScope scope("dropout", x.where);
  return drops_any(*x, p, training) ? drop(*x, p) : *x;
}

Tensor dropout_(TensorArg x, double p, bool training) {
  const OpScope scope("dropout_", x.where);
  if (drops_any(*x, p, training)) {
    autograd::end_write(*x, drop(*x, p, autograd::begin_write(*x, *x)));
  }
  return *x;
}

}  // namespace spool
