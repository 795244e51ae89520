#include <numbers>

#include "common/reference.h"

using namespace spool;
using namespace spool::test;

namespace {

/// The rate before each of `count` steps.
Tensor rates(const optim::Optimizer& optimizer, int count, const std::function<void(int)>& step) {
  std::vector<double> seen;
  for (int index = 0; index < count; ++index) {
    seen.push_back(optimizer.lr(optimizer.group_count() - 1));
    step(index);
  }
  return tensor(seen);
}

}  // namespace

TEST_CASE("schedules give their stated rates, in every group") {
  const nn::Linear model(1, 1);
  optim::SGD sgd(model, {.lr = 1});
  sgd.add_group({model.bias()}, {.lr = 8});

  SUBCASE("step") {
    optim::StepLR schedule(sgd, 2, 0.5);
    CHECK(near(rates(sgd, 5, [&](int) { schedule.step(); }), {8, 8, 4, 4, 2}));
    CHECK(sgd.lr() == 0.25);
  }
  SUBCASE("exponential") {
    optim::ExponentialLR schedule(sgd, 0.5);
    CHECK(near(rates(sgd, 3, [&](int) { schedule.step(); }), {8, 4, 2}));
  }
  SUBCASE("warm-up and cosine") {
    optim::WarmupCosineLR schedule(sgd, 5, {.warmup_steps = 2, .min_lr = 0.8});
    CHECK(near(rates(sgd, 7, [&](int) { schedule.step(); }), {4, 8, 8, 6.2, 2.6, 0.8, 0.8}));
    sgd.add_group({model.weight()}, {});
    CHECK_ERROR(ValueError, schedule.step(), "add_group()");
  }
  SUBCASE("plateau") {
    for (const double sign : {1, -1}) {
      sgd.set_lr(8, 1);
      optim::ReduceLROnPlateau schedule(
          sgd, {.factor = 0.5, .patience = 1, .threshold = 0.1, .min_lr = 3, .maximize = sign < 0});
      const std::vector<double> metrics = {10, 9.5, 9.1, 5, NAN, 4, 4, 4, 4};
      CHECK(near(rates(sgd, 9, [&](int at) { schedule.step(sign * metrics[at]); }),
                 {8, 8, 8, 4, 4, 4, 4, 4, 3}));
    }
  }
  SUBCASE("bad options") {
    CHECK_ERROR(ValueError, optim::StepLR(sgd, 0), "step_size");
    CHECK_ERROR(ValueError, optim::WarmupCosineLR(sgd, 3, {.warmup_steps = 3}), "warmup_steps");
    CHECK_ERROR(ValueError, optim::ReduceLROnPlateau(sgd, {.factor = 2}), "factor");
  }
}

// The expected rates follow the recursive formulas of PyTorch's LinearLR and CosineAnnealingLR.
TEST_CASE("a cosine schedule keeps the changes of other schedules and of set_lr") {
  constexpr int warmup_steps = 3;
  constexpr int cosine_steps = 20;
  constexpr double min_lr = 1e-3;
  optim::SGD sgd(nn::Linear(1, 1), {.lr = 0.6});
  optim::WarmupCosineLR cosine(sgd, warmup_steps + cosine_steps, {warmup_steps, min_lr});
  optim::ExponentialLR exponential(sgd, 0.9);
  const auto compute_cosine = [](int step) {
    return 1 + std::cos(std::numbers::pi * (step - warmup_steps) / cosine_steps);
  };
  double expected = 0.2;
  for (int step = 1; step < warmup_steps + cosine_steps + 3; ++step) {
    if (step == 7) sgd.set_lr(expected = 0.05);
    cosine.step();
    exponential.step();
    if (step < warmup_steps) {
      expected *= (step + 1.0) / step;
    } else if (step > warmup_steps && step <= warmup_steps + cosine_steps) {
      expected = min_lr + (expected - min_lr) * compute_cosine(step) / compute_cosine(step - 1);
    }
    expected *= 0.9;
    CHECK(std::abs(sgd.lr() / expected - 1) < 1e-12);
  }
}

TEST_CASE("a long cosine schedule does not drift from its closed form") {
  constexpr int total_steps = 100'000;
  optim::SGD sgd(nn::Linear(1, 1), {.lr = 1});
  optim::WarmupCosineLR cosine(sgd, total_steps);
  for (int step = 0; step < total_steps / 2; ++step) cosine.step();
  CHECK(std::abs(sgd.lr() - 0.5) < 1e-11);
  for (int step = 0; step < total_steps / 2; ++step) cosine.step();
  CHECK(sgd.lr() == 0);
}

TEST_CASE("a schedule follows its optimizer through moves and throws once it is destroyed") {
  const nn::Linear model(1, 1);
  std::vector<optim::SGD> optimizers;
  optimizers.emplace_back(model, optim::SGDOptions{.lr = 1});
  optim::ExponentialLR exponential(optimizers[0], 0.5);
  optim::WarmupCosineLR cosine(optimizers[0], 10);
  optim::ReduceLROnPlateau plateau(optimizers[0]);
  optimizers.insert(optimizers.begin(), optim::SGD(model, {.lr = 4}));
  exponential.step();
  std::swap(optimizers[0], optimizers[1]);
  exponential.step();
  CHECK(optimizers[0].lr() == 0.25);
  CHECK(optimizers[1].lr() == 4);

  SUBCASE("destroyed") { optimizers.clear(); }
  SUBCASE("assigned to") { optimizers[0] = optim::SGD(model); }
  CHECK_ERROR(ValueError, exponential.step(), "optimizer has been destroyed", "schedules.cpp");
  CHECK_ERROR(ValueError, cosine.step(), "optimizer has been destroyed");
  CHECK_ERROR(ValueError, plateau.step(1), "optimizer has been destroyed");
  CHECK_ERROR(ValueError, cosine.state_dict(), "optimizer has been destroyed");
}

TEST_CASE("a schedule whose rate overflows changes no group") {
  const nn::Linear model(1, 1);
  optim::SGD sgd(model, {.lr = 1});
  sgd.add_group({model.bias()}, {.lr = 1e300});
  CHECK_ERROR(ValueError, optim::ExponentialLR(sgd, 1e10).step(), "lr", "inf");
  CHECK(sgd.lr() == 1);
}
