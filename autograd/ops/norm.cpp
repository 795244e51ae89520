// Batch, layer and group norm: their checks, and their running statistics.

#include <algorithm>
#include <limits>

#include "op.h"
#include "sharded.h"
#include "spool/autograd/undo.h"
#include "spool/kernels/batch_norm.h"
#include "standardize.h"

namespace spool {
namespace {

// Under NoGrad.
void move_towards(const Tensor& running, const Tensor& value, double momentum) {
  const Array target = per_group(autograd::begin_write(running, value), value.shape());
  kernels::Map map(target.dtype());
  map.store(target, map.apply(Formula::Lerp,
                              {map.load(target), map.load(value.array()), map.load(momentum)}));
  map.launch_skippable();
}

void update_running(const Moments& moments, const Tensor& running_mean, const Tensor& running_var,
                    double momentum) {
  const NoGrad no_grad;
  const double unbias = static_cast<double>(moments.count) / static_cast<double>(moments.count - 1);
  if (running_mean.defined()) {
    move_towards(running_mean, Tensor(moments.pivot) + Tensor(moments.shift), momentum);
  }
  if (running_var.defined()) move_towards(running_var, Tensor(moments.variance) * unbias, momentum);
}

// These are launches of their own, which the planner fuses, because a checkpointed block must skip
// them when it runs again.
void update_running(const Array& statistics, const Tensor& running_mean, const Tensor& running_var,
                    double momentum) {
  using Row = kernels::BatchStatistics;
  const NoGrad no_grad;
  if (running_mean.defined()) {
    move_towards(running_mean, Tensor(get_statistic(statistics, Row::Mean)), momentum);
  }
  if (running_var.defined()) {
    move_towards(running_var, Tensor(get_statistic(statistics, Row::UnbiasedVariance)), momentum);
  }
}

bool has_batch_norm_kernel(const Tensor& x, std::span<const Named> per_channel) {
  return kernels::supports_batch_norm(x.array()) &&
         std::ranges::all_of(per_channel, [](const Named& named) {
           return !named.tensor.defined() || named.tensor.array().is_contiguous();
         });
}

// Whether record() would do nothing.
bool is_unrecorded(const Tensor& x, std::span<const Named> per_channel) {
  const auto requires_grad = [](const Named& named) {
    return named.tensor.defined() && named.tensor.requires_grad();
  };
  return !context().detect_anomaly &&
         !(context().grad_enabled &&
           (x.requires_grad() || std::ranges::any_of(per_channel, requires_grad)));
}

void derive_normalize(Backward& back) {
  const Tensor& g = back.grad();
  if (back.needs(1)) back.give(1, -g * back.saved(2));
  if (context().grad_enabled || !back.needs(0) || !back.needs(2)) {
    if (back.needs(0)) back.give(0, g * back.saved(2));
    if (back.needs(2)) back.give(2, g * (back.saved(0) - back.saved(1)));
    return back.give(3, g);
  }
  // The same three in one pass.
  const Tensor x = back.saved(0), centre = back.saved(1), scale = back.saved(2);
  const Tensor dx = new_result(x.shape(), x);
  const Tensor dscale = new_result(scale.shape(), x), dshift = new_result(scale.shape(), x);
  kernels::Map map(x.dtype());
  const auto gradient = map.load(g.array());
  map.store(dx.array(), map.apply(Formula::Mul, {gradient, map.load(scale.array())}));
  map.store(dscale.array(), map.apply(Formula::ScaledDifference,
                                      {map.load(x.array()), map.load(centre.array()), gradient}));
  map.store(dshift.array(), gradient);
  map.launch();
  back.give(0, dx);
  back.give(2, dscale);
  back.give(3, dshift);
}

// (x - centre) scale + shift, in one pass that keeps no copy of x.
Tensor normalize(const Tensor& x, const Tensor& centre, const Tensor& scale, const Tensor& shift) {
  Tensor y =
      evaluate(Formula::Normalize, {x, centre, scale, shift.defined() ? TensorOrScalar(shift) : 0});
  // A training pass may move the running mean before this one's backward.
  const Tensor kept = context().grad_enabled && scale.requires_grad() ? centre.clone() : Tensor();
  record(y, {x, centre, scale, shift}, {Keep(x).only_for(2), kept, Keep(scale).only_for(0, 1)},
         derive_normalize);
  return y;
}

void check_eps(double eps) { check_range("eps", eps, 0, std::numeric_limits<double>::infinity()); }

void check_channels(const Tensor& x, std::initializer_list<Named> per_channel) {
  if (x.dim() < 2) {
    throw ShapeError(fmt::format("{} takes [batch, channels, ...], but got {}.", op_name(),
                                 to_string(x.shape())),
                     {{"fix", "make a batch of one with unsqueeze(0)"}});
  }
  for (const Named& named : per_channel) {
    if (named.tensor.defined() && named.tensor.dim() == 1 && named.tensor.size(0) != x.size(1)) {
      throw_channel_mismatch(x, named, named.tensor.size(0));
    }
    check_shape(named, {x.size(1)});
  }
}

}  // namespace

Tensor batch_norm(TensorArg x, const Tensor& running_mean, const Tensor& running_var,
                  const Tensor& weight, const Tensor& bias, bool training, double momentum,
                  double eps) {
  const OpScope scope("batch_norm", x.where);
  const Named named[] = {{"the weight", weight},
                         {"the bias", bias},
                         {"the running mean", running_mean},
                         {"the running variance", running_var}};
  check_same_real_type({{"the input", *x}, named[0], named[1], named[2], named[3]});
  check_channels(*x, {named[0], named[1], named[2], named[3]});
  check_range("a momentum", momentum, 0, 1);
  check_eps(eps);
  const Shape stats = only_axis(x->shape(), 1);

  if (!training) {
    if (!running_mean.defined() || !running_var.defined()) {
      throw ValueError("batch_norm needs a running mean and variance when it is not training.");
    }
    if (has_batch_norm_kernel(*x, named) && is_unrecorded(*x, named)) {
      Tensor y = new_result(x->shape(), *x);
      const Array absent;
      submit(kernels::batch_norm_kernel,
             {&x->array(), &array_or_absent(weight), &array_or_absent(bias), &running_mean.array(),
              &running_var.array()},
             {&y.array(), &absent}, std::int64_t{0}, {eps});
      return y;
    }
    const Tensor inverse = rsqrt(running_var + eps);
    const Tensor scale = weight.defined() ? inverse * weight : inverse;
    return normalize(*x, running_mean.reshape(stats), scale.reshape(stats),
                     bias.defined() ? bias.reshape(stats) : bias);
  }
  if (x->numel() == 0) return scale_and_shift(x->clone(), weight, bias, stats);
  if (has_samples(*x)) {
    const Moments own = moments_of(*x, stats);
    const Moments all = moments_of_all_replicas(own);
    Tensor y = standardize(*x, about(own.pivot, all), weight, bias, eps);
    update_running(all, running_mean, running_var, momentum);
    return y;
  }
  if (x->numel() == stats.numel()) {
    throw ShapeError(
        fmt::format("batch_norm needs two or more values in a channel to train, but got {}.",
                    to_string(x->shape())),
        {{"fix", "drop a last batch of one sample, or call eval() on the model to predict"}});
  }
  const autograd::UndoableWrite mean_write(running_mean, weight);
  const autograd::UndoableWrite variance_write(running_var, weight);
  if (has_batch_norm_kernel(*x, named)) {
    const auto [y, statistics] = standardize_channels(*x, weight, bias, eps);
    update_running(statistics, running_mean, running_var, momentum);
    return y;
  }
  const Moments moments = moments_of(*x, stats);
  Tensor y = standardize(*x, moments, weight, bias, eps);
  update_running(moments, running_mean, running_var, momentum);
  return y;
}

Tensor layer_norm(TensorArg x, const Shape& normalized_shape, const Tensor& weight,
                  const Tensor& bias, double eps) {
  const bool outermost = !context().inside_op;
  const OpScope scope("layer_norm", x.where);
  check_same_real_type({{"the input", *x}, {"the weight", weight}, {"the bias", bias}});
  const int leading = x->dim() - normalized_shape.rank();
  if (leading < 0 || Shape(x->shape().begin() + leading, x->shape().end()) != normalized_shape) {
    const bool channels_first =
        normalized_shape.rank() == 1 && x->dim() > 2 && x->size(1) == normalized_shape[0];
    throw ShapeError(fmt::format("layer_norm expects an input that ends in {}, but got {}.",
                                 to_string(normalized_shape), to_string(x->shape())),
                     {{"fix", channels_first ? "move the channels last with transpose(1, -1)"
                                             : "build this layer for the input's last sizes"}});
  }
  check_shape({"the weight", weight}, normalized_shape);
  check_shape({"the bias", bias}, normalized_shape);
  check_eps(eps);
  if (outermost && leading == 0 && is_split(*x)) refuse_if_across_samples(*x, {});
  const std::int64_t rows = Shape(x->shape().begin(), x->shape().begin() + leading).numel();
  return normalize_groups(*x, {rows, 1, normalized_shape.numel(), 1}, weight, bias, eps);
}

Tensor group_norm(TensorArg x, std::int64_t groups, const Tensor& weight, const Tensor& bias,
                  double eps) {
  const OpScope scope("group_norm", x.where);
  check_same_real_type({{"the input", *x}, {"the weight", weight}, {"the bias", bias}});
  check_channels(*x, {{"the weight", weight}, {"the bias", bias}});
  check_at_least("a group count", groups, 1);
  check_eps(eps);
  if (x->size(1) % groups != 0) {
    throw ShapeError(
        fmt::format("group_norm cannot divide {} channels into {} groups.", x->size(1), groups),
        {{"fix", "choose a group count that divides the channel count"}});
  }
  const std::int64_t points = Shape(x->shape().begin() + 2, x->shape().end()).numel();
  return normalize_groups(*x, {x->size(0), groups, x->size(1) / groups, points}, weight, bias, eps);
}

}  // namespace spool
