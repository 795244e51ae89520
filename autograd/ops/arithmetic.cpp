// + - * /, in place and out of place, and the other ops of two or three operands.

#include "op.h"

namespace spool {
namespace {

Tensor add(TensorOrScalar a, TensorOrScalar b, const Tensor& into = {}) {
  Tensor y = evaluate(Formula::Add, {a, b}, Yields::Promoted, into);
  record(y, {a, b}, [](Backward& back) {
    back.give(0, back.grad());
    back.give(1, back.grad());
  });
  return y;
}

void check_not_all_bool(TensorOrScalar a, TensorOrScalar b) {
  const auto is_bool = [](const Tensor* x) { return x != nullptr && x->dtype() == DType::Bool; };
  if (!is_bool(a.tensor()) || !is_bool(b.tensor())) return;
  throw DTypeError(fmt::format("{} does not work on bool tensors.", op_name()),
                   {{"fix", "use ~ to invert a mask, or convert with to(DType::Int64)"}});
}

Tensor subtract(TensorOrScalar a, TensorOrScalar b, const Tensor& into = {}) {
  check_not_all_bool(a, b);
  Tensor y = evaluate(Formula::Sub, {a, b}, Yields::Promoted, into);
  record(y, {a, b}, [](Backward& back) {
    back.give(0, back.grad());
    if (back.needs(1)) back.give(1, -back.grad());
  });
  return y;
}

Tensor multiply(const Tensor& a, TensorOrScalar other, const Tensor& into = {}) {
  Tensor y = evaluate(Formula::Mul, {a, other}, Yields::Promoted, into);
  if (other.tensor() == nullptr) {
    record(y, {a}, [b = other.scalar()](Backward& back) { back.give(0, back.grad() * b); });
    return y;
  }
  const Tensor& b = *other.tensor();
  record(y, {a, b}, {Keep(b).only_for(0), Keep(a).only_for(1)}, [](Backward& back) {
    if (back.needs(0)) back.give(0, back.grad() * back.saved(0));
    if (back.needs(1)) back.give(1, back.grad() * back.saved(1));
  });
  return y;
}

Tensor divide(const Tensor& a, TensorOrScalar other, const Tensor& into = {}) {
  Tensor y = evaluate(Formula::Div, {a, other}, Yields::Real, into);
  if (other.tensor() == nullptr) {
    record(y, {a}, [b = other.scalar()](Backward& back) { back.give(0, back.grad() / b); });
    return y;
  }
  record(y, {a, other}, {*other.tensor(), Keep(a).only_for(1)}, [](Backward& back) {
    const Tensor b = back.saved(0);
    if (back.needs(0)) back.give(0, back.grad() / b);
    if (back.needs(1)) back.give(1, -back.grad() * (back.saved(1) / b / b));
  });
  return y;
}

enum class OldValues : std::uint8_t { Unused, NeededForOther };

// Runs op(target, other, into), with copies of whatever the write would destroy too early.
template <class Op>
Tensor update(const Tensor& target, TensorOrScalar other, OldValues old_values, Op op) {
  const Tensor result = autograd::begin_write(target, other);
  if (other.tensor() == nullptr) {
    op(target, other, result);
  } else {
    const Tensor source = safe_to_read(*other.tensor(), target);
    const bool keeps_old =
        old_values == OldValues::NeededForOther && !result.is(target) && source.requires_grad();
    op(keeps_old ? target.clone() : target, source, result);
  }
  autograd::end_write(target, result);
  return target;
}

// An integer result cannot represent a negative power, so this waits for the exponent's values.
void check_integer_exponent(const Tensor& exponent) {
  const Array count = Array::empty({}, DType::Int64, exponent.device());
  kernels::map(Formula::Less, DType::Int64, count, {exponent.array(), 0});
  const auto negative_count = Tensor(count).item<std::int64_t>();
  if (negative_count == 0) return;
  throw ValueError(
      fmt::format(
          "pow needs exponents of at least 0 for an integer base, but {} of {} are negative.",
          negative_count, exponent.numel()),
      {{"fix", "convert the base or the exponent with to(DType::Float32)"}});
}

Tensor compute_integer_power(TensorOrScalar base, const Tensor& exponent) {
  check_integer_exponent(exponent);
  return evaluate(Formula::Pow, {base, exponent});
}

Tensor power_of_number(const Tensor& x, Scalar exponent) {
  if (!is_floating(x.dtype()) && exponent.is_integer()) {
    check_at_least("for an integer base an exponent", exponent.to<std::int64_t>(), 0);
    return evaluate(Formula::Pow, {x, exponent});
  }
  const auto p = exponent.to<double>();
  if (is_floating(x.dtype())) {
    if (p == 1) return x.clone();
    if (p == 2) return square(x);
    if (p == 3) return square(x) * x;
  }
  Tensor y = evaluate(Formula::Pow, {x, p}, Yields::Real);
  record(y, {x}, {x}, [p](Backward& back) {
    back.give(0, p == 0 ? zero_gradient(back.shape(0), back.grad())
                        : back.grad() * (pow(back.saved(0), p - 1) * p));
  });
  return y;
}

Tensor power(const Tensor& base, const Tensor& exponent) {
  if (!is_floating(base.dtype()) && !is_floating(exponent.dtype())) {
    return compute_integer_power(base, exponent);
  }
  Tensor y = evaluate(Formula::Pow, {base, exponent});
  record(y, {base, exponent}, {base, exponent}, [](Backward& back) {
    const Tensor a = back.saved(0).to(back.grad().dtype());
    const Tensor b = back.saved(1).to(back.grad().dtype());
    // At a base of 0 the formulas give 0 * inf where the limit is 0. A base of 1 gives that 0.
    if (back.needs(0)) {
      back.give(0, back.grad() * b * pow(where((a == 0) & (b == 0), 1, a), b - 1));
    }
    if (back.needs(1)) {
      const Tensor safe = where((a == 0) & (b >= 0), 1, a);
      back.give(1, back.grad() * pow(safe, b) * log(safe));
    }
  });
  return y;
}

// Equal operands share the gradient.
Tensor pick(Formula formula, const Tensor& a, TensorOrScalar b) {
  Tensor y = evaluate(formula, {a, b});
  record(y, {a, b}, {a, as_tensor(b, y)}, [formula](Backward& back) {
    const Tensor first = back.saved(0);
    const Tensor second = back.saved(1);
    const Tensor share = where(first == second, back.grad() * 0.5, back.grad());
    const bool larger = formula == Formula::Maximum;
    if (back.needs(0)) back.give(0, where(larger ? first < second : first > second, 0, share));
    if (back.needs(1)) back.give(1, where(larger ? first > second : first < second, 0, share));
  });
  return y;
}

}  // namespace

Tensor operator+(TensorArg a, TensorOrScalar b) {
  const OpScope scope("add", a.where);
  return add(*a, b);
}

Tensor operator-(TensorArg a, TensorOrScalar b) {
  const OpScope scope("sub", a.where);
  return subtract(*a, b);
}

Tensor operator*(TensorArg a, TensorOrScalar b) {
  const OpScope scope("mul", a.where);
  return multiply(*a, b);
}

Tensor operator/(TensorArg a, TensorOrScalar b) {
  const OpScope scope("div", a.where);
  return divide(*a, b);
}

Tensor operator+(Scalar a, TensorArg b) { return b + TensorOrScalar(a); }
Tensor operator*(Scalar a, TensorArg b) { return b * TensorOrScalar(a); }

Tensor operator-(Scalar a, TensorArg b) {
  const OpScope scope("sub", b.where);
  return subtract(a, *b);
}

Tensor operator/(Scalar a, TensorArg b) {
  const OpScope scope("div", b.where);
  Tensor y = evaluate(Formula::Div, {a, *b}, Yields::Real);
  record(y, {*b}, {*b}, [a](Backward& back) {
    const Tensor x = back.saved(0);
    back.give(0, -back.grad() * (a / x / x));
  });
  return y;
}

Tensor operator-(TensorArg x) {
  const OpScope scope("neg", x.where);
  check_not_all_bool(*x, *x);
  Tensor y = evaluate(Formula::Neg, {*x});
  record(y, {*x}, [](Backward& back) { back.give(0, -back.grad()); });
  return y;
}

Tensor Tensor::add_(TensorOrScalar other, Where where) const {
  const OpScope scope("add_", where);
  return update(*this, other, OldValues::Unused, add);
}

Tensor Tensor::sub_(TensorOrScalar other, Where where) const {
  const OpScope scope("sub_", where);
  return update(*this, other, OldValues::Unused, subtract);
}

Tensor Tensor::mul_(TensorOrScalar other, Where where) const {
  const OpScope scope("mul_", where);
  return update(*this, other, OldValues::NeededForOther, multiply);
}

Tensor Tensor::div_(TensorOrScalar other, Where where) const {
  const OpScope scope("div_", where);
  return update(*this, other, OldValues::NeededForOther, divide);
}

Tensor pow(TensorArg base, TensorOrScalar exponent) {
  const OpScope scope("pow", base.where);
  return exponent.tensor() != nullptr ? power(*base, *exponent.tensor())
                                      : power_of_number(*base, exponent.scalar());
}

Tensor pow(Scalar base, TensorArg exponent) {
  const OpScope scope("pow", exponent.where);
  if (base.is_integer() && !is_floating(exponent->dtype())) {
    return compute_integer_power(base, *exponent);
  }
  const Tensor real = is_floating(exponent->dtype()) ? *exponent : exponent->to(DType::Float32);
  return power(as_tensor(base, real), real);
}

Tensor maximum(TensorArg a, TensorOrScalar b) {
  const OpScope scope("maximum", a.where);
  return pick(Formula::Maximum, *a, b);
}

Tensor minimum(TensorArg a, TensorOrScalar b) {
  const OpScope scope("minimum", a.where);
  return pick(Formula::Minimum, *a, b);
}

Tensor lerp(TensorArg a, const Tensor& b, TensorOrScalar weight) {
  const OpScope scope("lerp", a.where);
  Tensor y = evaluate(Formula::Lerp, {*a, b, weight}, Yields::Real);
  record(y, {*a, b, weight},
         {Keep(as_tensor(weight, y)).only_for(0, 1), Keep(*a).only_for(2), Keep(b).only_for(2)},
         [](Backward& back) {
           if (back.needs(0)) back.give(0, back.grad() * (1 - back.saved(0)));
           if (back.needs(1)) back.give(1, back.grad() * back.saved(0));
           if (back.needs(2)) back.give(2, back.grad() * (back.saved(2) - back.saved(1)));
         });
  return y;
}

Tensor clamp(TensorArg x, std::optional<Scalar> min, std::optional<Scalar> max) {
  const OpScope scope("clamp", x.where);
  if (!min && !max) throw ValueError("clamp needs a lower bound, an upper bound or both.");
  Tensor y = min ? evaluate(Formula::Maximum, {*x, *min}) : *x;
  if (max) y = evaluate(Formula::Minimum, {y, *max});
  record(y, {*x}, {*x}, [min, max](Backward& back) {
    const Tensor input = back.saved(0).detach();
    back.give(0, where(clamp(input, min, max) == input, back.grad(), 0));
  });
  return y;
}

}  // namespace spool
