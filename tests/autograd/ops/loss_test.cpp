#include <cmath>

#include "autograd/op_record.h"
#include "spool/autograd/grad.h"

namespace spool::test {
namespace {

Reduction any_reduction(Draw& draw) { return static_cast<Reduction>(draw.between(0, 2)); }

Dense reduce(const Dense& losses, Reduction reduction, double divisor) {
  if (reduction == Reduction::None) return losses;
  const bool divides = reduction == Reduction::Mean && divisor != 0;
  return generate({}, [&](At) { return total(losses.values) / (divides ? divisor : 1); });
}

Sample classes(Draw& draw, bool normalises, bool weighted, double smoothing) {
  Shape shape = draw.shape(2, 4);
  shape[1] = draw.between(1, 6);
  Shape rows = shape;
  rows.erase(1);
  const Int ignored = draw.coin() ? -100 : 0;
  Dense targets = draw.indices(rows, shape[1]);
  for (double& target : targets.values) target = draw.coin(0.2) ? ignored : target;
  const Reduction reduction = any_reduction(draw);

  const auto op = [=](In x) {
    const CrossEntropyOptions options{reduction, ignored, weighted ? x[2] : Tensor(), smoothing};
    return normalises ? cross_entropy(x[0], x[1], options) : nll_loss(x[0], x[1], options);
  };
  const auto definition = [=](Ref x) {
    const auto weight = [&](Int label) { return weighted ? x[2][{label}] : 1; };
    double divisor = 0;
    const Dense losses = generate(rows, [&](Position at) {
      const Int target = x[1][at];
      if (target == ignored) return 0.0;
      divisor += weight(target);
      at.insert(1, 0);
      const std::vector<double> scores = line(x[0], at, 1);
      double partition = 0;
      for (const double score : scores) partition += std::exp(score);
      double loss = 0;
      for (Int label = 0; label < shape[1]; ++label) {
        const double share = (label == target) * (1 - smoothing) + smoothing / shape[1];
        loss -= weight(label) * share * (scores[label] - (normalises ? std::log(partition) : 0));
      }
      return loss;
    });
    return reduce(losses, reduction, divisor);
  };
  return {{draw.reals(shape), targets, draw.constants({shape[1]}, 0.2)}, op, definition};
}

// Targets lie between 0 and 1. The third input is a positive weight that broadcasts.
Sample paired(Draw& draw, Tensor (*op)(In, Reduction), double (*loss)(double, double, double)) {
  const Shape shape = draw.nonempty_shape();
  const Reduction reduction = any_reduction(draw);
  return {{draw.reals(shape), draw.reals(shape, 0, 1), draw.constants(draw.smaller(shape), 0.2)},
          [=](In x) { return op(x, reduction); },
          [=](Ref x) {
            return reduce(
                generate(shape, [&](At at) { return loss(x[0][at], x[1][at], x[2][at]); }),
                reduction, shape.numel());
          }};
}

double binary(double logit, double target, double positive) {
  const double p = 1 / (1 + std::exp(-logit));
  return -positive * target * std::log(p) - (1 - target) * std::log(1 - p);
}

}  // namespace

OP_RECORD("cross_entropy") { return classes(draw, true, false, 0); }

OP_RECORD("cross_entropy with weights and smoothing") {
  const bool weighted = draw.coin(0.7);
  return classes(draw, true, weighted, !weighted || draw.coin() ? 0.2 : 0);
}

OP_RECORD("nll_loss") { return classes(draw, false, draw.coin(), 0); }

OP_RECORD("mse_loss") {
  return paired(
      draw, [](In x, Reduction how) { return mse_loss(x[0], x[1], {how}); },
      [](double a, double b, double) { return (a - b) * (a - b); });
}

OP_RECORD("l1_loss") {
  return paired(
      draw, [](In x, Reduction how) { return l1_loss(x[0], x[1], {how}); },
      [](double a, double b, double) { return std::abs(a - b); });
}

OP_RECORD("smooth_l1_loss") {
  return paired(
      draw, [](In x, Reduction how) { return smooth_l1_loss(x[0], x[1], {how, 0.5}); },
      [](double a, double b, double) {
        const double error = std::abs(a - b);
        return error < 0.5 ? error * error : error - 0.25;
      });
}

OP_RECORD("binary_cross_entropy_with_logits") {
  return paired(
      draw,
      [](In x, Reduction how) {
        return binary_cross_entropy_with_logits(x[0], x[1], {how, x[2], x[2] + 1});
      },
      [](double logit, double target, double w) { return w * binary(logit, target, w + 1); });
}

OP_RECORD("sigmoid_focal_loss") {
  return paired(
      draw, [](In x, Reduction how) { return sigmoid_focal_loss(x[0], x[1], {how, 0.25, 1.5}); },
      [](double logit, double t, double) {
        const double p = 1 / (1 + std::exp(-logit));
        return (0.25 * t + 0.75 * (1 - t)) * std::pow(1 - p * t - (1 - p) * (1 - t), 1.5) *
               binary(logit, t, 1);
      });
}

TEST_ON_EACH_DEVICE("a mean cross entropy has the same gradient as the root of backward") {
  const Tensor logits = randn({5, 3}, {.device = device, .requires_grad = true});
  const Tensor targets = tensor<Int>({0, 2, -100, 1, 1}, {.device = device});
  const Tensor expected = grad(cross_entropy(logits, targets) * 1, {logits})[0];
  cross_entropy(logits, targets).backward();
  CHECK(matches(logits.grad(), expected));

  const Tensor loss = cross_entropy(logits, targets);
  loss.register_hook([](const Tensor& g) { return g * 3; });
  CHECK(matches(grad(loss, {logits})[0], expected * 3));
}

TEST_ON_EACH_DEVICE("with every target ignored, the loss and its gradients are 0") {
  for (const double smoothing : {0.0, 0.1}) {
    const Tensor logits = randn({2, 3}, {.device = device, .requires_grad = true});
    const Tensor loss =
        cross_entropy(logits, full({2}, -100, {.device = device}), {.label_smoothing = smoothing});
    loss.backward();
    CHECK(near(loss, {0}, 0));
    CHECK(near(logits.grad(), {0, 0, 0, 0, 0, 0}, 0));
  }
}

TEST_ON_EACH_DEVICE("a target out of range is named with its row, and the device stays usable") {
  const Tensor logits = zeros({2, 3}, {.device = device});
  const Tensor bad = tensor<Int>({1, 3}, {.device = device});
  for (const double smoothing : {0.0, 0.1}) {
    CHECK_ERROR(ValueError,
                cross_entropy(logits, bad, {.label_smoothing = smoothing}).item<float>(), "row 1",
                "target 3", "0 to 2", "cross_entropy", "loss_test.cpp:");
  }
  CHECK_ERROR(ValueError, nll_loss(logits, bad).item<float>(), "row 1", "target 3", "nll_loss");
  CHECK(near(cross_entropy(logits, bad - 1), {std::log(3)}));
}

TEST_ON_EACH_DEVICE("binary losses stay finite for huge logits") {
  const Tensor logits = tensor<float>({-200, 0, 200}, {.device = device, .requires_grad = true});
  const Tensor loss =
      binary_cross_entropy_with_logits(logits, ones_like(logits), {.reduction = Reduction::Sum});
  CHECK(near(loss, {200 + std::log(2)}));
  CHECK(near(grad(loss, {logits})[0], {-1, -0.5, 0}));
  const Tensor focal = sigmoid_focal_loss(logits, ones_like(logits), {.gamma = 0.5});
  CHECK(all(isfinite(grad(focal, {logits})[0])).item<bool>());
}

TEST_CASE("losses refuse bad input") {
  const Tensor logits = ones({4, 3});
  const Tensor targets = zeros({4}, {DType::Int64});
  CHECK_ERROR(ShapeError, mse_loss(ones({3, 1}), ones({3})), "[3, 1]", "[3]", "reshape the target");
  CHECK_ERROR(ShapeError, cross_entropy(logits, logits), "argmax(targets, 1)");
  CHECK_ERROR(ShapeError, cross_entropy(logits, targets.unsqueeze(1)),
              "reshape the targets to [4]");
  CHECK_ERROR(ShapeError, cross_entropy(ones({3}), targets), "[batch, classes, ...]");
  CHECK_ERROR(DTypeError, cross_entropy(logits, ones({4})), "targets as int64");
  CHECK_ERROR(ShapeError, cross_entropy(logits, targets, {.weight = ones({4})}), "shape [3]");
  CHECK_ERROR(ValueError, cross_entropy(logits, targets, {.label_smoothing = 2}),
              "label_smoothing");
  CHECK_ERROR(ValueError, smooth_l1_loss(logits, logits, {.beta = -1}), "beta");
  CHECK_ERROR(ValueError, sigmoid_focal_loss(logits, logits, {.alpha = 2}), "alpha");
  CHECK_ERROR(ShapeError, binary_cross_entropy_with_logits(logits, logits, {.weight = ones({4})}),
              "cannot broadcast weight");
}

}  // namespace spool::test
