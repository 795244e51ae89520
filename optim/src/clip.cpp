#include "spool/optim/clip.h"

#include "gradients.h"
#include "options.h"
#include "spool/kernels/map.h"
#include "spool/ops.h"

namespace spool::optim {
namespace {

// In float64, because the squares of the gradients that most need clipping overflow float32.
Tensor sum_of_squares(const Tensor& gradient) {
  const Array total = Array::empty({}, DType::Float64, gradient.device());
  kernels::Map map(DType::Float64);
  const auto value = map.load(gradient.array());
  map.store(total, map.apply(kernels::Formula::Mul, {value, value}));
  map.launch();
  return Tensor(total);
}

}  // namespace

Tensor clip_grad_norm_(const std::vector<Tensor>& parameters, double max_norm, Where where) {
  const OpScope scope("clip_grad_norm_", where);
  const NoGrad no_grad;
  if (max_norm != std::numeric_limits<double>::infinity()) check_option("max_norm", max_norm);
  const std::vector<Tensor> clipped = with_gradients(parameters);
  if (clipped.empty()) return zeros({});

  Tensor squares;
  for (const Tensor& parameter : clipped) {
    const Tensor part = sum_of_squares(parameter.grad());
    squares = squares.defined() ? squares + part.to(squares.device()) : part;
  }
  const Tensor norm = sqrt(squares);
  const Tensor scale = minimum(max_norm / (norm + 1e-6), 1).to(clipped[0].dtype());
  for (const Tensor& parameter : clipped) {
    parameter.set_grad(parameter.grad() * scale.to(parameter.dtype()).to(parameter.device()));
  }
  return norm.to(clipped[0].dtype());
}

void clip_grad_value_(const std::vector<Tensor>& parameters, double limit, Where where) {
  const OpScope scope("clip_grad_value_", where);
  const NoGrad no_grad;
  check_option("limit", limit);
  for (const Tensor& parameter : with_gradients(parameters)) {
    parameter.set_grad(clamp(parameter.grad(), -limit, limit));
  }
}

}  // namespace spool::optim
