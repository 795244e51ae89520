// Losses.

#include <algorithm>
#include <limits>

#include "op.h"
#include "sharded.h"
#include "spool/kernels/index.h"
#include "spool/kernels/rows.h"

namespace spool {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

Tensor reduced(const Tensor& losses, Reduction reduction) {
  if (reduction == Reduction::None) return losses;
  if (is_split(losses)) return reduction == Reduction::Sum ? batch_sum(losses) : batch_mean(losses);
  return reduction == Reduction::Sum ? sum(losses) : mean(losses);
}

// The mean over the whole batch, of which nothing may count.
Tensor weighted_mean(const Tensor& losses, const Tensor& weights) {
  Tensor total = sum(losses);
  Tensor weight = sum(weights).to(total.dtype());
  if (is_split(losses)) {
    const Tensor both = sum_over_replicas(stack({total, weight})).values;
    total = both.select(0, 0);
    weight = both.select(0, 1);
  }
  return total / where(weight == 0, 1, weight);
}

void check_pair(const Tensor& prediction, const Tensor& target) {
  check_same_device({{"the prediction", prediction}, {"the target", target}});
  check_floating({"the prediction", prediction});
  if (prediction.shape() == target.shape()) return;
  throw ShapeError(
      fmt::format("{} needs equal shapes, but the prediction is {} and the target is {}.",
                  op_name(), to_string(prediction.shape()), to_string(target.shape())),
      {{"fix", prediction.numel() == target.numel()
                   ? "reshape the target to " + to_string(prediction.shape())
                   : "give one target for each predicted value; expand() one that is shared"}});
}

void check_classes(const Tensor& scores, const Tensor& targets,
                   const CrossEntropyOptions& options) {
  check_same_device({{"the input", scores}, {"the targets", targets}});
  check_same_real_type({{"the input", scores}, {"the class weights", options.weight}});
  if (scores.dim() < 2 || scores.shape()[1] == 0) {
    throw ShapeError(
        fmt::format("{} takes [batch, classes, ...] with at least one class, but got {}.",
                    op_name(), to_string(scores.shape())),
        {{"fix", "for a single sample, call unsqueeze(0) on the input and on the target"}});
  }
  Shape expected = scores.shape();
  expected.erase(1);
  if (targets.shape() != expected) {
    std::string fix = "give one class number for each row of the input";
    if (targets.shape() == scores.shape()) {
      fix = "turn one-hot targets into class numbers with argmax(targets, 1)";
    } else if (targets.shape() == Shape(scores.shape().begin(), scores.shape().end() - 1)) {
      fix = scores.dim() == 3 ? "move the input's classes to axis 1 with transpose(1, 2)"
                              : "move the input's classes to axis 1 with permute()";
    } else if (targets.numel() == expected.numel()) {
      fix = "reshape the targets to " + to_string(expected);
    }
    throw ShapeError(
        fmt::format("{} needs targets of {} for an input of {}, but got {}.", op_name(),
                    to_string(expected), to_string(scores.shape()), to_string(targets.shape())),
        {{"fix", fix}});
  }
  check_dtype({"the targets", targets}, DType::Int64);
  check_shape({"the class weights", options.weight}, {scores.shape()[1]});
  check_range("label_smoothing", options.label_smoothing, 0, 1);
}

Array classes_last(Array scores) {
  for (int axis = 1; axis + 1 < scores.rank(); ++axis) scores = scores.transpose(axis, axis + 1);
  return scores;
}

// Sums the losses into `loss`. For a mean, it divides by the count of targets, and returns that.
Tensor total_over_targets(const Tensor& loss, const Array& losses, const Tensor& targets,
                          const CrossEntropyOptions& options, std::int64_t classes) {
  if (options.reduction == Reduction::Sum) {
    kernels::copy(loss.array(), losses);
    return {};
  }
  const Tensor total = new_result({}, loss);
  const Tensor count = new_result({}, loss);
  // float32 tells a class from the ignored number only up to 2^24.
  kernels::Map sums(classes < (1 << 24) ? loss.dtype() : DType::Float64);
  sums.store(total.array(), sums.load(losses));
  sums.store(count.array(), sums.apply(Formula::NotEqual, {sums.load(targets.array()),
                                                           sums.load(options.ignore_index)}));
  sums.launch();

  Tensor divisor = new_result({}, loss);
  kernels::Map mean(loss.dtype());
  const auto at_least_one = mean.apply(Formula::Maximum, {mean.load(count.array()), mean.load(1)});
  mean.store(divisor.array(), at_least_one);
  mean.store(loss.array(), mean.apply(Formula::Div, {mean.load(total.array()), at_least_one}));
  mean.launch();
  return divisor;
}

// Fills `loss` and, if it is defined, `slopes`. For a mean it returns the divisor.
Tensor launch_cross_entropy(const Tensor& loss, const Array& slopes, const Tensor& logits,
                            const Tensor& targets, const CrossEntropyOptions& options) {
  const bool per_row = options.reduction == Reduction::None;
  if (!per_row && kernels::supports_reduced_cross_entropy(logits.array(), targets.array())) {
    Tensor divisor = options.reduction == Reduction::Mean ? new_result({}, loss) : Tensor();
    submit(kernels::reduced_cross_entropy_kernel, {&logits.array(), &targets.array()},
           {&loss.array(), &slopes, &array_or_absent(divisor)}, std::int64_t{0},
           {options.ignore_index});
    return divisor;
  }
  const Tensor losses = per_row ? loss : new_result(targets.shape(), logits);
  kernels::cross_entropy(losses.array(), slopes, classes_last(logits.array()), targets.array(),
                         options.ignore_index);
  if (per_row) return {};
  return total_over_targets(loss, losses.array(), targets, options, logits.shape()[1]);
}

// The kernel gives each row's derivative along with its loss. Those slopes are a second output of
// the node, so that they have a derivative in turn.
Tensor plain_cross_entropy(const Tensor& logits, const Tensor& targets,
                           const CrossEntropyOptions& options) {
  const bool per_row = options.reduction == Reduction::None;
  const Tensor results[] = {new_result(per_row ? targets.shape() : Shape(), logits),
                            new_result(logits.shape(), logits)};
  const bool records =
      (context().grad_enabled && logits.requires_grad()) || context().detect_anomaly;
  const Tensor divisor = launch_cross_entropy(
      results[0], records ? classes_last(results[1].array()) : Array(), logits, targets, options);
  if (!records) return results[0];

  record(results, {logits}, {results[1], divisor}, [per_row](Backward& back) {
    const Tensor slopes = back.saved(0);
    if (const Tensor& g = back.grad(0); g.defined()) {
      const Tensor scaled = back.grad_is_one() ? slopes : slopes * (per_row ? g.unsqueeze(1) : g);
      const Tensor count = back.saved(1);
      back.give(0, count.defined() ? scaled / count : scaled);
    }
    if (const Tensor& g = back.grad(1); g.defined()) {
      const Tensor p = slopes + (slopes < 0);  // Only the target's slope, p - 1, is negative.
      back.give(0, (g - sum(g * p, 1, true)) * p);
    }
  });
  return results[0];
}

// gather() along the class axis, but a bad index gets the error of a bad target, which names its
// row.
Tensor scores_of(const Tensor& scores, const Tensor& classes) {
  static const Kernel kernel{.name = "gather",
                             .throw_fault = kernels::cross_entropy_kernel.throw_fault,
                             .any_strides = true,
                             .implementations = kernels::gather_kernel.implementations};
  const Tensor index = classes.unsqueeze(1);
  const Tensor y = new_result(index.shape(), scores);
  submit(kernel, {&scores.array(), &index.array()}, {&y.array()}, std::int64_t{1});
  record(y, {scores}, {index}, [](Backward& back) {
    back.give(
        0, scatter_add(zero_gradient(back.shape(0), back.grad()), 1, back.saved(0), back.grad()));
  });
  return y.squeeze(1);
}

Tensor weighted_nll(const Tensor& log_p, const Tensor& targets,
                    const CrossEntropyOptions& options) {
  const Tensor counted = targets != options.ignore_index;
  const Tensor classes = where(counted, targets, 0);
  const Tensor chosen = scores_of(log_p, classes);
  Tensor weights = counted.to(log_p.dtype());
  if (options.weight.defined()) {
    weights = weights * index_select(options.weight, 0, classes.flatten()).reshape(classes.shape());
  }
  // Choosing comes before multiplying, because an ignored row may hold -inf.
  Tensor losses = -where(counted, chosen, 0) * weights;
  if (options.label_smoothing > 0) {
    const Tensor all = options.weight.defined()
                           ? log_p * options.weight.reshape(only_axis(log_p.shape(), 1))
                           : log_p;
    losses = losses * (1 - options.label_smoothing) -
             where(counted, mean(all, 1), 0) * options.label_smoothing;
  }
  if (options.reduction != Reduction::Mean) return reduced(losses, options.reduction);
  return weighted_mean(losses, weights);
}

Tensor binary_losses(const Tensor& logits, const Tensor& target, const Tensor& pos_weight) {
  if (pos_weight.defined()) {
    return target * pos_weight * softplus(-logits) + (1 - target) * softplus(logits);
  }
  // softplus(x) - x t, with the large terms cancelled before the small one is added.
  const Tensor x = logits.detach();
  Tensor y = softplus(-abs(x)) + (relu(x) - x * target.detach());
  record(y, {logits, target}, {logits, Keep(target).only_for(0)}, [](Backward& back) {
    if (back.needs(0)) back.give(0, (sigmoid(back.saved(0)) - back.saved(1)) * back.grad());
    if (back.needs(1)) back.give(1, -back.saved(0) * back.grad());
  });
  return y;
}

Tensor huber_losses(const Tensor& error, double beta) {
  Tensor y = evaluate(Formula::Huber, {error, beta, 1 / beta});
  record(y, {error}, {error}, [beta](Backward& back) {
    const Tensor clipped = clamp(back.saved(0), -beta, beta);
    back.give(0, (beta == 1 ? clipped : clipped * (1 / beta)) * back.grad());
  });
  return y;
}

}  // namespace

Tensor cross_entropy(TensorArg logits, const Tensor& targets, const CrossEntropyOptions& options) {
  const OpScope scope("cross_entropy", logits.where);
  check_classes(*logits, targets, options);
  if (!options.weight.defined() && options.label_smoothing == 0) {
    if (!is_split(*logits)) return plain_cross_entropy(*logits, targets, options);
    CrossEntropyOptions per_row = options;
    per_row.reduction = Reduction::None;
    const Tensor losses = plain_cross_entropy(*logits, targets, per_row);
    return options.reduction == Reduction::Mean
               ? weighted_mean(losses, targets != options.ignore_index)
               : reduced(losses, options.reduction);
  }
  return weighted_nll(log_softmax(logits, 1), targets, options);
}

Tensor nll_loss(TensorArg log_probabilities, const Tensor& targets,
                const CrossEntropyOptions& options) {
  const OpScope scope("nll_loss", log_probabilities.where);
  check_classes(*log_probabilities, targets, options);
  return weighted_nll(*log_probabilities, targets, options);
}

Tensor mse_loss(TensorArg prediction, const Tensor& target, LossOptions options) {
  const OpScope scope("mse_loss", prediction.where);
  check_pair(*prediction, target);
  return reduced(square(*prediction - target), options.reduction);
}

Tensor l1_loss(TensorArg prediction, const Tensor& target, LossOptions options) {
  const OpScope scope("l1_loss", prediction.where);
  check_pair(*prediction, target);
  return reduced(abs(*prediction - target), options.reduction);
}

Tensor smooth_l1_loss(TensorArg prediction, const Tensor& target, SmoothL1Options options) {
  const OpScope scope("smooth_l1_loss", prediction.where);
  check_pair(*prediction, target);
  const double beta = options.beta;
  check_range("beta", beta, 0, infinity);
  if (beta == 0) return l1_loss(prediction, target, {options.reduction});
  return reduced(huber_losses(*prediction - target, beta), options.reduction);
}

Tensor binary_cross_entropy_with_logits(TensorArg logits, const Tensor& target,
                                        const BinaryCrossEntropyOptions& options) {
  const OpScope scope("binary_cross_entropy_with_logits", logits.where);
  check_pair(*logits, target);
  for (const Named& named : {Named{"weight", options.weight}, {"pos_weight", options.pos_weight}}) {
    check_same_device({{"the prediction", *logits}, named});
    if (named.tensor.defined()) check_broadcasts_to(named, logits->shape());
  }
  const Tensor losses = binary_losses(*logits, target.to(logits->dtype()), options.pos_weight);
  return reduced(options.weight.defined() ? losses * options.weight : losses, options.reduction);
}

Tensor sigmoid_focal_loss(TensorArg logits, const Tensor& target, FocalOptions options) {
  const OpScope scope("sigmoid_focal_loss", logits.where);
  check_pair(*logits, target);
  if (options.alpha != -1) check_range("alpha (unless it is -1)", options.alpha, 0, 1);
  check_range("gamma", options.gamma, 0, infinity);
  const Tensor t = target.to(logits->dtype());
  // Kept above 0, where a gamma below 1 has an infinite slope.
  const Tensor missed = clamp(t * sigmoid(-*logits) + (1 - t) * sigmoid(logits), 1e-30);
  Tensor losses = binary_losses(*logits, t, {}) * pow(missed, options.gamma);
  if (options.alpha != -1) losses = losses * (t * (2 * options.alpha - 1) + (1 - options.alpha));
  return reduced(losses, options.reduction);
}

}  // namespace spool
