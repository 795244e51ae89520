// backward, grad, hooks and custom functions.

#include "common.h"

namespace spool::test {

TEST_ON_EACH_DEVICE("gradients add up over paths and over passes") {
  const Tensor x = learned({3}, device);
  const Tensor y = x * x;
  (y + y * x).backward();
  CHECK(near(x.grad(), {33}));
  x.backward();
  CHECK(near(x.grad(), {34}));
  CHECK_FALSE(y.grad().defined());
  x.reset_grad();
  CHECK_FALSE(x.grad().defined());
}

TEST_ON_EACH_DEVICE("no two leaves, and no leaf and its caller, share a gradient") {
  const Tensor a = learned({1, 2}, device);
  const Tensor b = learned({1, 2}, device);
  const Tensor given = ones_like(a);
  (a + b).backward(given);
  a.grad().mul_(5);
  CHECK(near(b.grad(), {1, 1}));
  CHECK(near(given, {1, 1}));
  (a + b).backward(b.grad());
  CHECK(near(a.grad(), {6, 6}));
  CHECK(near(b.grad(), {2, 2}));

  const Tensors both = grad(sum(a + b), {a, b, a});
  both[0].zero_();
  CHECK(near(both[1] + both[2], {2, 2}));
}

TEST_ON_EACH_DEVICE("a leaf takes its gradient without a copy") {
  const Tensor w = randn({4, 3}, {.device = device, .requires_grad = true});
  sum(linear(ones({2, 3}, {.device = device}), w)).backward();
  const Origin& maker = w.grad().array().storage()->last_writer();
  CHECK(std::string(maker.op) == "linear");
  CHECK(w.grad().is_contiguous());
  CHECK(w.grad().version() == 0);
}

TEST_ON_EACH_DEVICE("backward frees saved tensors, unless it is told to retain them") {
  const Tensor x = ones({1000}, {.device = device, .requires_grad = true});
  x.set_grad(zeros_like(x));
  const std::size_t before = bytes_in_use(device);
  const Tensor loss = sum(exp(exp(x * 0)));
  loss.backward({.retain_graph = true});
  CHECK(bytes_in_use(device) >= before + 8000);
  loss.backward();
  CHECK(bytes_in_use(device) < before + 4000);
  CHECK_ERROR(AutogradError, loss.backward(), "backward, " + line_here(-2), "retain_graph", "exp");
}

TEST_CASE("a million ops are dropped or differentiated without deep recursion") {
  const Tensor x = learned({1});
  for (const bool differentiate : {false, true}) {
    Tensor y = x;
    for (int step = 0; step < 1'000'000; ++step) y = step % 2 == 0 ? y + 1 : y * x;
    if (differentiate) y.backward();
    CHECK(near(y, {500'001}));
  }
  CHECK(near(x.grad(), {500'000.0 * 500'003 / 2 + 1}, 1e-2));
}

TEST_ON_EACH_DEVICE("a loop over time steps handles the whole gradient only a few times") {
  constexpr int steps = 40;
  const Tensor x = ones({steps, 3}, {.device = device, .requires_grad = true});
  const Tensor out = zeros({steps, 3}, {.device = device});
  for (int step = 0; step < steps; ++step) out.select(0, step).copy_(x.select(0, step) * step);
  sum(out).backward();
  synchronize();
  std::istringstream plan(last_plan(device));
  int whole = 0;
  for (std::string line; std::getline(plan, line);) whole += contains(line, "[40, 3]") ? 1 : 0;
  CHECK(whole < 8);
  CHECK(matches(x.grad(), arange(steps).unsqueeze(1).expand({steps, 3})));
}

TEST_CASE("NoGrad, detach and freezing keep tensors off the tape") {
  const Tensor x = learned({1});
  const Tensor frozen = learned({2});
  const Tensor loss = x * frozen;
  frozen.requires_grad_(false);
  loss.backward();
  CHECK_FALSE(frozen.grad().defined());
  CHECK_FALSE(x.detach().requires_grad());
  CHECK_FALSE((x > 0).requires_grad());
  CHECK(x.is_leaf());
  CHECK_FALSE(loss.is_leaf());
  const NoGrad no_grad;
  CHECK_FALSE((x * 2).requires_grad());
  CHECK_FALSE(x.reshape({1, 1}).requires_grad());
}

TEST_CASE("backward and grad refuse what has no answer") {
  const Tensor x = learned({1, 2});
  const Tensor unused = learned({1});
  const Tensor y = x * x;
  CHECK_ERROR(AutogradError, ones({}).backward(), "not on a tape", line_here());
  CHECK_ERROR(ShapeError, y.backward(), "[2]", "sum()");
  CHECK_ERROR(ShapeError, y.backward(ones({3})), "float32 [3]", "shape [2]");
  CHECK_ERROR(DTypeError, y.backward(arange(2)), "int64");
  CHECK_ERROR(AutogradError, y.requires_grad_(false), "only on a leaf", "mul");
  CHECK_ERROR(ShapeError, x.set_grad(ones({3})), "shape [2]");
  CHECK_ERROR(AutogradError, ones({1}).retain_grad(), "requires grad");
  CHECK_ERROR(AutogradError, grad(sum(y), {x, ones({1})}), "input 1");
  CHECK_ERROR(AutogradError, grad(sum(y), {x, unused}), "does not depend on input 1");
  const Tensors found = grad(sum(y), {x, unused, y}, {.allow_unused = true});
  CHECK(near(found[0], {2, 4}));
  CHECK_FALSE(found[1].defined());
  CHECK(near(found[2], {1, 1}));
  CHECK_FALSE(x.grad().defined());
}

TEST_ON_EACH_DEVICE("create_graph gives derivatives of any order") {
  const Tensor x = learned({2}, device);
  Tensor y = x * x * x * x;
  for (const double expected : {32, 48, 48, 24}) {
    y = grad(y, {x}, {.create_graph = true})[0];
    CHECK(near(y, {expected}));
  }
}

TEST_ON_EACH_DEVICE("a gradient penalty differentiates through conv1d and linear") {
  manual_seed(1);
  const TensorOptions options{DType::Float64, device, true};
  const auto penalty = [](const Tensors& in) {
    const Tensor features = tanh(conv1d(in[0], in[1], {}, {.stride = 2, .padding = 1}));
    const Tensor score = sum(square(linear(features.flatten(1), in[2])));
    return sum(square(grad(score, {in[0]}, {.create_graph = true})[0]));
  };
  CHECK(gradcheck(penalty,
                  {randn({1, 2, 4}, options), randn({2, 2, 3}, options), randn({1, 4}, options)}));
}

TEST_ON_EACH_DEVICE("hooks see and replace gradients, in order, until they are removed") {
  const Tensor x = learned({1}, device);
  const Tensor y = x * 2;
  y.retain_grad();
  std::vector<float> seen;
  HookHandle doubling = y.register_hook([](const Tensor& g) { return g * 2; });
  y.register_hook([&](const Tensor& g) {
    seen.push_back(g.item<float>());
    return Tensor();
  });
  const Tensor loss = y + y * 2;
  loss.backward();
  doubling.remove();
  loss.backward();
  CHECK(seen == std::vector<float>{6, 3});
  CHECK(near(y.grad(), {9}));
  CHECK(near(x.grad(), {18}));
}

TEST_ON_EACH_DEVICE("a hook that writes to its gradient disturbs no other") {
  const Tensor a = learned({1}, device);
  const Tensor b = learned({1}, device);
  b.register_hook([](const Tensor& g) { return g.mul_(5); });
  (a + b).backward();
  CHECK(near(a.grad(), {1}));
  CHECK(near(b.grad(), {5}));
}

TEST_ON_EACH_DEVICE(
    "a hook that fails or overwrites a saved tensor leaves all gradients as they were") {
  const Tensor a = learned({1}, device);
  const Tensor b = learned({1}, device);
  const Tensor early = exp(a);
  const Tensor late = early + b;
  HookHandle hook =
      early.register_hook([=](const Tensor&) { return ones({2}, {.device = device}); });
  CHECK_ERROR(ShapeError, late.backward(), "hook returned");
  hook.remove();
  late.register_hook([values = early.detach()](const Tensor&) { return values.zero_(); });
  CHECK_ERROR(InPlaceError, late.backward(), "the output of exp", "zero_, " + line_here(-1));
  CHECK_FALSE(a.grad().defined());
  CHECK_FALSE(b.grad().defined());
}

TEST_CASE("a leaf's gradient is off the tape, whatever a hook returns") {
  const Tensor x = learned({3});
  HookHandle hook = x.register_hook([&](const Tensor& g) {
    const GradMode recording(true);
    return g * x;
  });
  x.backward();
  hook.remove();
  CHECK(near(x.grad(), {3}));
  CHECK_FALSE(x.grad().requires_grad());
}

TEST_CASE("retain_grad follows a tensor through a write") {
  const Tensor y = learned({1}) * 1;
  y.retain_grad();
  (y.mul_(3) * 2).backward();
  CHECK(near(y.grad(), {2}));
}

namespace {

// (a, b) gives a * b, exp(a) and a mask.
Function product_and_exp() {
  return {"product_and_exp",
          [](FunctionContext& state, const Tensors& in) {
            const Tensor grown = exp(in[0]);
            state.saved = {in[0], in[1], grown};
            return Tensors{in[0] * in[1], grown, in[0] > 0};
          },
          [](FunctionContext& state, const Tensors& g) {
            return Tensors{g[0] * state.saved[1] + g[1] * state.saved[2],
                           state.needs_grad[1] ? g[0] * state.saved[0] : Tensor()};
          }};
}

Function with_backward(Function::Step backward) {
  return {"twice", [](FunctionContext&, const Tensors& in) { return Tensors{in[0] * 2}; },
          std::move(backward)};
}

}  // namespace

TEST_ON_EACH_DEVICE("a custom function has several outputs, and higher derivatives") {
  const Function function = product_and_exp();
  const Tensor a = tensor<double>({0.5, -1}, {.device = device, .requires_grad = true});
  const Tensor b = (a.detach() + 2).requires_grad_();
  CHECK_FALSE(function({a, b})[2].requires_grad());
  for (const int output : {0, 1}) {
    CHECK(gradcheck([&](const Tensors& in) { return function(in)[output]; }, {a, b},
                    {.second_order = true}));
  }
  const Tensor grown = function({a, b})[1];
  CHECK_ERROR(InPlaceError, sum(grown.mul_(2)).backward(), "the output of product_and_exp");
}

TEST_CASE("a custom function that returns its input leaves that input alone") {
  const Function reverse{"reverse", [](FunctionContext&, const Tensors& in) { return in; },
                         [](FunctionContext&, const Tensors& g) { return Tensors{g[0].mul_(-1)}; }};
  const Tensor x = learned({1});
  (reverse({x})[0].mul_(3) + x).backward();
  CHECK(near(x, {1}));
  CHECK(near(x.grad(), {-2}));
}

TEST_CASE("a backward that is not on the tape refuses second derivatives instead of giving 0") {
  const Function by_hand{
      "by_hand",
      [](FunctionContext& state, const Tensors& in) {
        state.saved = {in[0] * 2};
        return Tensors{in[0] * in[0]};
      },
      [](FunctionContext& state, const Tensors& g) { return Tensors{g[0] * state.saved[0]}; }};
  const Tensor x = learned({3});
  const Tensor slope = grad(by_hand({x})[0], {x}, {.create_graph = true})[0];
  CHECK(near(slope, {6}));
  CHECK_ERROR(AutogradError, (slope + x).backward(), "'by_hand' cannot be differentiated");
}

TEST_CASE("an error inside a custom function's forward names its own line") {
  const auto wrong = [](auto&, const Tensors& in) { return Tensors{matmul(in[0], ones({3}))}; };
  const std::string line = line_here(-1);
  const Function function{"f", wrong, wrong};
  CHECK_ERROR(ShapeError, function({ones({2})}), line);
}

TEST_CASE("mistakes in a custom function are named") {
  const Tensors x = {learned({1})};
  const auto run = [&](const Tensors& result) {
    with_backward([&](FunctionContext&, const Tensors&) { return result; })(x)[0].backward();
  };
  CHECK_ERROR(AutogradError, run({}), "'twice' returned 0 gradients for 1 inputs");
  CHECK_ERROR(ShapeError, run({ones({2})}), "[2] for input 0", "sum_to()");
  CHECK_ERROR(ValueError, with_backward(nullptr)(x), "needs both");
  const auto writes = [](FunctionContext&, const Tensors& in) { return Tensors{in[0].add_(1)}; };
  CHECK_ERROR(InPlaceError, (Function{"bad", writes, writes}(x)), "wrote to its input 0");
  CHECK_FALSE(x[0].grad().defined());
}

}  // namespace spool::test
