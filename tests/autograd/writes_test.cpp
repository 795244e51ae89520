// In-place writes and the tape.

#include "common.h"

namespace spool::test {

TEST_ON_EACH_DEVICE("an overwritten tensor names its saver and its writer, and the fixes work") {
  const Tensor x = learned({1, -2, 3}, device);
  const Tensor hidden = relu(x);
  const Tensor loss = sum(dropout_(hidden, 0.5));
  const std::string saver = "relu, " + line_here(-2) + ", float32 [3] on " + to_string(device);
  const std::string writer = "by dropout_, " + line_here(-2);
  CHECK_ERROR(InPlaceError, loss.backward(), "backward needs the output of relu",
              saver + ", at version 0", writer + ", now at version 1", "out-of-place dropout");
  CHECK_FALSE(x.grad().defined());
  CHECK_ERROR(InPlaceError, sum(dropout_(x.clone().relu_())).backward(), "the output of relu_");

  const Tensor out_of_place = dropout(relu(x));
  CHECK(matches(grad(sum(out_of_place), {x})[0], out_of_place / x));
  const Tensor cloned = dropout_(relu(x).clone());
  CHECK(matches(grad(sum(cloned), {x})[0], cloned / x));
}

TEST_CASE("a write through raw access is counted") {
  const Tensor x = learned({1, 2}).set_name("x");
  const Tensor loss = sum(x * x);
  for (float& value : x.write<float>()) value = 0;
  CHECK_ERROR(InPlaceError, loss.backward(), "'x'", "by write, " + line_here(-1));
  CHECK(near(loss, {5}));
}

TEST_CASE("a pointer that was out before the forward pass cannot change the gradient") {
  const Tensor x = learned({1, 1});
  const auto raw = x.write<float>();
  const Tensor loss = sum(x * x);
  raw[0] = 5;
  loss.backward();
  CHECK(near(x.grad(), {2, 2}));
}

TEST_ON_EACH_DEVICE("a failed backward changes no gradient and frees nothing") {
  const Tensor a = learned({1}, device);
  const Tensor b = learned({2}, device);
  a.set_grad(full_like(a, 7));
  const Tensor early = exp(b);
  const Tensor late = a * a;
  const Tensor loss = sum(early + late);
  early.detach().zero_();
  CHECK_ERROR(InPlaceError, loss.backward(), "the output of exp", "zero_");
  CHECK(near(a.grad(), {7}));
  CHECK(near(grad(loss, {a})[0], {2}));
}

TEST_ON_EACH_DEVICE("a batch with a bad target adds to no gradient") {
  const Tensor logits = learned({0, 0}, device);
  const auto accumulate = [&](std::int64_t target) {
    const Tensor targets = tensor<std::int64_t>({0, target}, {.device = device});
    cross_entropy(logits.expand({2, 2}), targets).backward();
    synchronize();
  };
  accumulate(0);
  CHECK_ERROR(ValueError, accumulate(2), "target 2");
  CHECK(near(logits.grad(), {-0.5, 0.5}));
}

TEST_ON_EACH_DEVICE("only the tensors that a wanted gradient reads are checked") {
  const Tensor a = learned({2}, device);
  const Tensor b = learned({3}, device);
  const Tensor product = a * b;
  a.detach().zero_();
  CHECK_ERROR(InPlaceError, grad(product, {b}), "an input of mul");
  CHECK(near(grad(product, {a})[0], {3}));

  const Tensor y = b * 1;
  const Tensor scaled = y * ones_like(y);
  y.add_(1);
  CHECK(near(grad(scaled, {b})[0], {1}));
}

TEST_ON_EACH_DEVICE("writes to views give the right gradient") {
  const Tensor x = learned({1, 2, 3, 4}, device);
  const Tensor y = x * 1;
  const Tensor earlier = y.slice(0, 1, 4);
  y.slice(0, 0, 2).mul_(10);
  CHECK(near(grad(sum(y), {x})[0], {10, 10, 1, 1}));
  CHECK(near(grad(sum(earlier), {x})[0], {0, 10, 1, 1}));

  const Tensor buffer = zeros({2, 4}, {.device = device});
  const Tensor column = buffer.select(1, 2);
  buffer.select(0, 1).copy_(x * 3);
  CHECK(near(grad(sum(column), {x})[0], {0, 0, 3, 0}));
}

TEST_ON_EACH_DEVICE("a source that overlaps the target is read as if copied first") {
  const Tensor x = arange(5, {DType::Float32, device});
  x.slice(0, 1, 5).add_(x.slice(0, 0, 4));
  CHECK(near(x, {0, 1, 3, 5, 7}));
  const Tensor square = arange(4, {.device = device}).reshape({2, 2});
  CHECK(near(square.copy_(square.transpose(0, 1)), {0, 2, 1, 3}));

  const Tensor leaf = learned({3}, device);
  const Tensor y = leaf * 1;
  CHECK(near(grad(y.mul_(y), {leaf})[0], {6}));
}

TEST_ON_EACH_DEVICE("writes that would be wrong are refused, and change nothing") {
  const Tensor w = learned({1, 2}, device).set_name("w");
  CHECK_ERROR(InPlaceError, w.add_(1), "add_ cannot write to a leaf that requires grad", "'w'");
  CHECK_ERROR(InPlaceError, w.select(0, 0).zero_(), "a view of a leaf");
  CHECK_ERROR(InPlaceError, w.detach().expand({3, 2}).mul_(2), "elements overlap", "clone()");
  const Tensor y = w * 1;
  const Tensor unlinked = [&] {
    const NoGrad no_grad;
    return y.slice(0, 0, 1);
  }();
  CHECK_ERROR(InPlaceError, unlinked.mul_(2), "made under NoGrad");
  CHECK(w.version() == 0);
  CHECK(near(y, {1, 2}));

  const NoGrad no_grad;
  CHECK(near(w.add_(1), {2, 3}));
  CHECK(near(w.expand({2, 2}).clone().mul_(2), {4, 6, 4, 6}));
}

TEST_ON_EACH_DEVICE("a result computed under NoGrad can join the tape in place") {
  const Tensor w = learned({1, 2}, device);
  const Tensor features = [&] {
    const NoGrad no_grad;
    return linear(ones({1, 3, 1}, {.device = device}), w.unsqueeze(1));
  }();
  CHECK(near(grad(sum(features.add_(w)), {w})[0], {3, 3}));
}

TEST_ON_EACH_DEVICE("set_data moves a leaf and its gradient, and retires older tapes") {
  const Tensor w = learned({1, 2}).set_name("w");
  const Tensor alias = w;  // NOLINT(performance-unnecessary-copy-initialization)
  sum(w * 3).backward();
  const Tensor old_loss = sum(w);
  w.set_data(w.detach().to(device).to(DType::Float64));
  CHECK_ERROR(InPlaceError, old_loss.backward(), "'w' got new storage", line_here(-1));
  sum(alias).backward();
  CHECK(w.grad().device() == device);
  CHECK(w.grad().dtype() == DType::Float64);
  CHECK(near(w.grad(), {4, 4}));
  CHECK_ERROR(ShapeError, w.set_data(ones({3})), "[3]", "[2]");
}

TEST_CASE("a write that feeds a tensor back into itself leaks nothing") {
  const Tensor w = ones({1000}, {.requires_grad = true});
  const std::size_t before = bytes_in_use();
  {
    const Tensor x = w * 1;
    x.add_(x * x);
    x.slice(0, 0, 10).mul_(exp(x).slice(0, 5, 15));
    x.add_(checkpoint([](const Tensor& in) { return tanh(in); }, x));
    x.retain_grad();
    CHECK(bytes_in_use() > before);
  }
  CHECK(bytes_in_use() == before);
}

TEST_CASE("mixed devices are listed, with the move that fixes it" *
          doctest::skip(!has(DeviceType::Sim))) {
  const Tensor x = ones({2, 3}, {.device = "sim:0"});
  const Tensor w = ones({4, 3}).set_name("head.weight");
  CHECK_ERROR(DeviceError, linear(x, w), "on sim:0", "on cpu", "'head.weight'", "to(\"sim:0\")");
  CHECK(near(sum(linear(x, w.to("sim:0"))), {24}));
  CHECK_ERROR(DeviceError, ones({3}) + x, "move the first operand with to(\"sim:0\")");
  CHECK_ERROR(DeviceError, x * x.to("sim:1"), "on sim:1");
  CHECK_ERROR(DeviceError, ones({}).add_(sum(x)), "add_");
  CHECK_ERROR(DeviceError, cat({x, w}), "tensor 1");
  CHECK_ERROR(DeviceError, cross_entropy(x, arange(2)), "move the targets");
  CHECK_ERROR(DeviceError, x.read<float>(), "to_vector()");
}

}  // namespace spool::test
