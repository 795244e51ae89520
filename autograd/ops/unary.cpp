// Functions of one tensor, element by element.

#include <numbers>

#include "op.h"

namespace spool {
namespace {

using Slope = Tensor (*)(const Tensor& grad, const Tensor& saved);
enum class Saves : std::uint8_t { Input, Output };

Tensor unary(const char* name, TensorArg x, Formula formula, Saves saves, Slope slope) {
  const OpScope scope(name, x.where);
  Tensor y = evaluate(formula, {*x}, kernels::is_exact(formula) ? Yields::Promoted : Yields::Real);
  record(y, {*x}, {saves == Saves::Input ? *x : y},
         [slope](Backward& back) { back.give(0, slope(back.grad(), back.saved(0))); });
  return y;
}

Tensor step_function(const Tensor& x, Formula formula) {
  Tensor y = evaluate(formula, {x});
  record(y, {x}, [](Backward& back) { back.give(0, zero_gradient(back.shape(0), back.grad())); });
  return y;
}

// The gradient where relu let its input through, and 0 elsewhere.
Tensor gate(const Tensor& grad, const Tensor& relu_output) {
  Tensor y = evaluate(Formula::ReluGate, {grad, relu_output});
  record(y, {grad}, {relu_output},
         [](Backward& back) { back.give(0, gate(back.grad(), back.saved(0))); });
  return y;
}

// `values`, times the slope where `input` is not positive.
Tensor leaky_gate(const Tensor& values, const Tensor& input, double slope) {
  Tensor y = evaluate(Formula::LeakyGate, {values, input, slope}, Yields::Real);
  record(y, {values}, {input},
         [slope](Backward& back) { back.give(0, leaky_gate(back.grad(), back.saved(0), slope)); });
  return y;
}

Tensor rectify(const Tensor& x, const Tensor& into = {}) {
  Tensor y = evaluate(Formula::Relu, {x}, Yields::Promoted, into);
  record(y, {x}, {y}, [](Backward& back) { back.give(0, gate(back.grad(), back.saved(0))); });
  return y;
}

// Computes `value` off the tape, so that a function of many steps keeps only its input.
Tensor composite(const char* name, TensorArg x, Tensor (*value)(const Tensor&), Slope slope) {
  const OpScope scope(name, x.where);
  Tensor y = value(x->detach());
  record(y, {*x}, {*x},
         [slope](Backward& back) { back.give(0, slope(back.grad(), back.saved(0))); });
  return y;
}

using In = const Tensor&;

}  // namespace

Tensor abs(TensorArg x) {
  return unary("abs", x, Formula::Abs, Saves::Input, [](In g, In v) { return g * sign(v); });
}

Tensor sqrt(TensorArg x) {
  return unary("sqrt", x, Formula::Sqrt, Saves::Output, [](In g, In y) { return g / (y * 2); });
}

Tensor rsqrt(TensorArg x) {
  return unary("rsqrt", x, Formula::Rsqrt, Saves::Output,
               [](In g, In y) { return g * (pow(y, 3) * -0.5); });
}

Tensor exp(TensorArg x) {
  return unary("exp", x, Formula::Exp, Saves::Output, [](In g, In y) { return g * y; });
}

Tensor log(TensorArg x) {
  return unary("log", x, Formula::Log, Saves::Input, [](In g, In v) { return g / v; });
}

Tensor log1p(TensorArg x) {
  return unary("log1p", x, Formula::Log1p, Saves::Input, [](In g, In v) { return g / (v + 1); });
}

Tensor erf(TensorArg x) {
  return unary("erf", x, Formula::Erf, Saves::Input,
               [](In g, In v) { return g * (exp(-square(v)) * (2 * std::numbers::inv_sqrtpi)); });
}

Tensor sin(TensorArg x) {
  return unary("sin", x, Formula::Sin, Saves::Input, [](In g, In v) { return g * cos(v); });
}

Tensor cos(TensorArg x) {
  return unary("cos", x, Formula::Cos, Saves::Input, [](In g, In v) { return g * -sin(v); });
}

Tensor tanh(TensorArg x) {
  return unary("tanh", x, Formula::Tanh, Saves::Output,
               [](In g, In y) { return g * (1 - square(y)); });
}

Tensor sigmoid(TensorArg x) {
  return unary("sigmoid", x, Formula::Sigmoid, Saves::Output,
               [](In g, In y) { return g * (y * (1 - y)); });
}

Tensor square(TensorArg x) {
  return composite("square", x, [](In v) { return v * v; }, [](In g, In v) { return g * (v * 2); });
}

Tensor softplus(TensorArg x) {
  return unary("softplus", x, Formula::Softplus, Saves::Input,
               [](In g, In v) { return g * sigmoid(v); });
}

Tensor silu(TensorArg x) {
  return composite(
      "silu", x, [](In v) { return v * sigmoid(v); },
      [](In g, In v) {
        const Tensor s = sigmoid(v);
        return g * (s * (v * (1 - s) + 1));
      });
}

Tensor gelu(TensorArg x) {
  return unary("gelu", x, Formula::Gelu, Saves::Input, [](In g, In v) {
    const Tensor z = v * (1 / std::numbers::sqrt2);
    if (!context().grad_enabled) return evaluate(Formula::GeluGate, {g, z});
    return g * ((erf(z) + 1) * 0.5 + z * exp(-square(z)) * std::numbers::inv_sqrtpi);
  });
}

Tensor sign(TensorArg x) {
  const OpScope scope("sign", x.where);
  return step_function(*x, Formula::Sign);
}

Tensor floor(TensorArg x) {
  const OpScope scope("floor", x.where);
  return step_function(*x, is_floating(x->dtype()) ? Formula::Floor : Formula::Copy);
}

Tensor relu(TensorArg x) {
  const OpScope scope("relu", x.where);
  return rectify(*x);
}

Tensor Tensor::relu_(Where where) const {
  const OpScope scope("relu_", where);
  autograd::end_write(*this, rectify(*this, autograd::begin_write(*this, *this)));
  return *this;
}

Tensor leaky_relu(TensorArg x, double negative_slope) {
  const OpScope scope("leaky_relu", x.where);
  return leaky_gate(*x, *x, negative_slope);
}

}  // namespace spool
