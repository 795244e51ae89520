#include "common/reference.h"

namespace spool::test {

TEST_ON_EACH_DEVICE("the unscale calls of one step use one scale and update it once") {
  const Tensor a = ones({1}, {.device = device, .requires_grad = true});
  const Tensor b = ones({1}, {.device = device, .requires_grad = true});
  optim::LossScaler scaler({.scale = 1024, .growth_interval = 2});
  struct Case {
    double a_gradient, b_gradient, next_scale;
  };
  constexpr double huge = 1e38;
  for (const Case& step : {Case{2, 3, 1024}, Case{2, 3, 2048}, Case{huge, 3, 1024},
                           Case{huge, huge, 512}, Case{2, 3, 512}, Case{2, huge, 256}}) {
    a.reset_grad();
    b.reset_grad();
    scaler.scale(a * step.a_gradient + b * step.b_gradient).backward();
    for (const auto& [leaf, expected] :
         {std::pair(a, step.a_gradient), std::pair(b, step.b_gradient)}) {
      CHECK(scaler.unscale({leaf}) == (expected != huge));
      if (expected != huge) CHECK(near(leaf.grad(), {expected}, 0));
    }
    CHECK(scaler.current_scale() == step.next_scale);
  }
}

TEST_ON_EACH_DEVICE("unscale throws for a parameter that it has had in this step") {
  const nn::Linear layer(1, 1);
  layer.to(device);
  optim::LossScaler scaler;
  scaler.scale(sum(layer(full({1, 1}, 3.0, {.device = device})))).backward();
  CHECK(scaler.unscale({layer.bias()}));
  optim::clip_grad_value_({layer.bias()}, 10);
  CHECK_ERROR(ValueError, scaler.unscale(layer.parameters()), "'bias'", "already been unscaled");
  CHECK(scaler.unscale({layer.weight()}));
  CHECK(near(layer.weight().grad(), {3}));
  CHECK(near(layer.bias().grad(), {1}));
}

TEST_ON_EACH_DEVICE("unscale drops a gradient that was accumulated across a change of the scale") {
  const Tensor head = ones({1}, {.device = device, .requires_grad = true});
  const Tensor trunk = ones({1}, {.device = device, .requires_grad = true});
  optim::LossScaler scaler({.scale = 4, .growth_interval = 2});
  for (const bool changes_scale : {false, true}) {
    trunk.reset_grad();
    head.reset_grad();
    scaler.scale(head * (changes_scale ? 1e38 : 1) + trunk * 2).backward();
    CHECK(scaler.unscale({head}) == !changes_scale);
    scaler.scale(trunk * 3).backward();
    CHECK(scaler.unscale({trunk}) == !changes_scale);
    CHECK(trunk.grad().defined() == !changes_scale);
    if (!changes_scale) CHECK(near(trunk.grad(), {5}));
  }
}

TEST_ON_EACH_DEVICE("gradients that are zeroed in place stay valid when the scale changes") {
  const Tensor weight = ones({1}, {.device = device, .requires_grad = true});
  optim::LossScaler scaler({.scale = 4, .growth_interval = 1});
  for (int step = 0; step < 3; ++step) {
    scaler.scale(weight * 3).backward();
    REQUIRE(scaler.unscale({weight}));
    CHECK(near(weight.grad(), {3}));
    weight.grad().zero_();
  }
}

}  // namespace spool::test
