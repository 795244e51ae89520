// Pictures of the tape, stepping, anomaly mode, gradcheck and the profiler.

#include <nlohmann/json.hpp>

#include "common.h"
#include "spool/nn.h"

namespace spool::test {

TEST_ON_EACH_DEVICE("the tape prints as a program, with what each op saved") {
  const Tensor w = learned({1, 2}, device).set_name("w");
  const Tensor y = relu(w * ones({2}, {.device = device}));
  const std::string line = line_here(-1);
  const std::string form = device.is_cpu() ? "float32 [2]" : "float32 [2] on " + to_string(device);
  const auto saves = [&](const std::string& what) {
    return "     saves " + what + ", " + form + ", version 0\n";
  };
  CHECK(tape_to_string(y) == "%0 = leaf 'w'    " + form + "\n%1 = mul(%0, _)  " + form + "  " +
                                 line + "\n" + saves("a constant") + "%2 = relu(%1)    " + form +
                                 "  " + line + "\n" + saves("its output"));
  CHECK(contains(tape_to_string(y.split(1)[1] * 2), "%4 = mul(%3.1)"));
  CHECK(contains(tape_to_string(ones({1}, {.device = device})), "no tape"));

  CHECK_FALSE(contains(tape_to_dot(y), "STALE"));
  y.mul_(2);
  CHECK(contains(tape_to_dot(y), "STALE: version 1 by mul_, " + line_here(-1)));
  const Tensor loss = sum(exp(w));
  loss.backward();
  CHECK(contains(tape_to_string(loss), "freed by backward, " + line_here(-1)));
}

TEST_CASE("a name stays text in DOT") {
  const std::string dot = tape_to_dot(learned({1}).set_name("a\"]; b\\N &lt;\tc"));
  CHECK(contains(dot, R"(label="%0 = leaf 'a\"]; b\\N &amp;lt; c'\nfloat32 [1]"];)"));
}

TEST_ON_EACH_DEVICE("a stepper shows each node's gradients, and commits only at the end") {
  const Tensor x = learned({3}, device);
  const Tensor loss = x * x + x;
  BackwardStepper stepper(loss);
  const auto add = stepper.next();
  CHECK(add->node == "%2 = add(%1, %0)");
  add->given[1].zero_();
  const auto mul = stepper.next();
  CHECK(near(mul->received[0], {1}));
  CHECK(near(cat(mul->given), {3, 3}));
  CHECK(contains(to_string(*mul), "gives 1  tensor([3]"));
  CHECK(near(stepper.next()->received[0], {7}));
  CHECK_FALSE(x.grad().defined());
  CHECK_FALSE(stepper.next());
  CHECK_FALSE(stepper.next());
  CHECK(near(x.grad(), {7}));

  BackwardStepper spoiled(x * x);
  x.detach().zero_();
  CHECK_ERROR(InPlaceError, spoiled.next(), "an input of mul");
  CHECK_FALSE(spoiled.next());
  CHECK(near(x.grad(), {7}));
}

TEST_ON_EACH_DEVICE("anomaly mode names the first op to make a NaN, forward or backward") {
  const Tensor x = learned({1, 0}, device);
  const Tensor earlier = sqrt(x - 1);
  const DetectAnomaly detect;
  CHECK_ERROR(ValueError, exp(log(x - 0.5)), "log made a NaN", "1 of 2", "first at [1]",
              line_here());
  CHECK_ERROR(ValueError, x.clone().div_(x), "div_ made a NaN");
  CHECK_ERROR(ValueError, x + earlier, "add was given a NaN in input 1", "sqrt, " + line_here(-5));
  CHECK_ERROR(ValueError, cross_entropy(1 / x.detach().unsqueeze(0), arange(1, {.device = device})),
              "cross_entropy made a NaN");

  const Tensor loss = sum(where(x > 0, sqrt(x), 0));
  CHECK_ERROR(ValueError, loss.backward(), "the derivative of sqrt made a NaN", line_here(-1));
  CHECK_FALSE(x.grad().defined());
  const Tensor norm = sqrt(sum(square(x * 0)));
  CHECK_ERROR(ValueError, norm.backward(),
              "infinity  from the derivative of sqrt, " + line_here(-1));
  sum(where(x > 0, sqrt(x + 1e-12), 0)).backward();
  CHECK(near(x.grad(), {0.5, 0}));
}

TEST_ON_EACH_DEVICE("gradcheck finds a wrong first or second derivative") {
  const auto cube = [](double factor, bool detaches) {
    return [=](const Tensors& in) {
      const auto forward = [](FunctionContext& state, const Tensors& x) {
        state.saved = x;
        return Tensors{pow(x[0], 3)};
      };
      const auto backward = [=](FunctionContext& state, const Tensors& g) {
        const Tensor& x = state.saved[0];
        return Tensors{g[0] * x * (detaches ? x.detach() : x) * factor};
      };
      return Function{"cube", forward, backward}(in)[0];
    };
  };
  const Tensor x = tensor<double>({0, 2}, {.device = device, .requires_grad = true});
  CHECK(gradcheck(cube(3, false), {x}, {.second_order = true}));
  CHECK_ERROR(AutogradError, gradcheck(cube(2, false), {x}), "the result at [1]", "input 0 at [1]",
              "backward    8", "difference  12");
  CHECK(gradcheck(cube(3, true), {x}));
  CHECK_ERROR(AutogradError, gradcheck(cube(3, true), {x}, {.second_order = true}),
              "the gradient of input 0");
  CHECK_ERROR(DTypeError, gradcheck(cube(3, false), {learned({1}, device)}), "to(DType::Float64)");
  CHECK_ERROR(AutogradError, gradcheck(cube(3, false), {x.detach()}), "no input requires grad");
  CHECK_ERROR(ValueError, gradcheck(cube(3, false), {ones({5000}, {DType::Float64, {}, true})}),
              "2^24");
  CHECK(x.version() == 0);
  CHECK_FALSE(x.grad().defined());
}

TEST_ON_EACH_DEVICE("the profiler attributes kernels to ops and modules, forward and backward") {
  nn::Sequential model(nn::Conv1d(1, 2, 3), nn::ReLU(), nn::Flatten(), nn::Linear(8, 2));
  model.to(device);
  const Tensor x = randn({2, 1, 6}, {.device = device});
  Profiler profiler;
  CHECK_ERROR(ValueError, Profiler(), "another Profiler");
  const Tensor loss = sum(model(x));
  loss.backward();
  {
    const OpScope scope("odd \"name\"\\\n", Where::current());
    CHECK(near(ones({1}, {.device = device}), {1}));
  }
  profiler.stop();
  const std::size_t recorded = profiler.events().size();
  CHECK(near(x * 0 + 1, std::vector<double>(12, 1)));
  CHECK(profiler.events().size() == recorded);

  const auto find = [](const std::vector<Profiler::Total>& totals, const std::string& name) {
    const auto at = std::ranges::find(totals, name, &Profiler::Total::name);
    return at != totals.end() ? *at : Profiler::Total();
  };
  const Profiler::Total conv = find(profiler.by_op(), "conv1d");
  CHECK(conv.forward_us > 0);
  CHECK(conv.backward_us > 0);
  CHECK(find(profiler.by_module(), "0").kernels == conv.kernels);
  CHECK(find(profiler.by_op(), "randn").kernels == 0);
  CHECK(contains(profiler.table(), "linear"));

  const auto events = nlohmann::json::parse(profiler.chrome_trace()).at("traceEvents");
  REQUIRE(events.size() == recorded);
  CHECK(events.front().at("name") == "conv1d");
  CHECK(events.front().at("args").at("device") == to_string(device));
  CHECK(events.back().at("name") == "odd \"name\"\\\n");
}

}  // namespace spool::test
