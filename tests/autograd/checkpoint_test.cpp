#include "common.h"
#include "spool/nn.h"

namespace spool::test {

TEST_ON_EACH_DEVICE("a checkpointed module gives the same gradients, masks and statistics") {
  const auto run = [&](bool checkpointed) {
    manual_seed(2);
    nn::Sequential block(nn::Conv1d(2, 3, 3), nn::BatchNorm1d(3), nn::ReLU(), nn::Dropout(0.3),
                         nn::MaxPool1d(2));
    block.to(device);
    const Tensor x = randn({2, 2, 8}, {.device = device});
    const Tensor y = checkpointed ? checkpoint(block, x) : block(x);
    sum(square(y) * rand_like(y)).backward();
    Tensors all = {rand({3})};
    for (const Tensor& parameter : block.parameters()) all.push_back(parameter.grad());
    for (const Tensor& buffer : block.buffers()) all.push_back(buffer);
    return all;
  };
  const Tensors plain = run(false);
  const Tensors checkpointed = run(true);
  for (std::size_t index = 0; index < plain.size(); ++index) {
    CHECK(matches(checkpointed[index], plain[index]));
  }
}

TEST_ON_EACH_DEVICE("a checkpoint repeats masks and integers whose streams have changed since") {
  const Tensor x = ones({64}, {.device = device, .requires_grad = true});
  std::uint64_t seed = 0;
  const auto block = [&](const Tensor& input) {
    manual_seed(++seed);
    return dropout(input, 0.5) * randint(1, 9, {64}, {.device = device});
  };
  const Tensor y = checkpoint(block, x);
  CHECK(matches(grad(sum(y), {x})[0], y.detach()));
  CHECK(seed == 2);
}

TEST_CASE("a checkpoint holds no activations, and runs its block once more in each pass") {
  const Tensor x = ones({10'000}, {.requires_grad = true});
  int runs = 0;
  const auto block = [&](Tensor y) {
    ++runs;
    for (int layer = 0; layer < 20; ++layer) y = tanh(y);
    return y;
  };
  const std::size_t before = bytes_in_use();
  const Tensor loss = sum(checkpoint(block, x));
  CHECK(bytes_in_use() < before + 40'000);
  CHECK(contains(tape_to_string(loss), "to be recomputed"));
  const Tensor first = sum(grad(loss, {x}, {.retain_graph = true})[0]);
  CHECK(bytes_in_use() < before + 40'000);
  CHECK(matches(sum(grad(loss, {x})[0]), first));
  CHECK(runs == 3);
  CHECK_ERROR(AutogradError, loss.backward(), "freed");
}

TEST_ON_EACH_DEVICE("checkpoints nest, capture tensors and have second derivatives") {
  const auto function = [](const Tensors& in) {
    const auto inner = [w = in[1]](const Tensor& x) { return sin(x * w).mul_(x); };
    const auto outer = [inner](const Tensors& x) {
      return Tensors{exp(checkpoint(inner, tanh(x[0]))), square(x[0] * 2)};
    };
    const Tensors both = checkpoint(outer, {in[0]});
    return both[0] * both[1];
  };
  const TensorOptions options{DType::Float64, device, true};
  CHECK(gradcheck(function, {randn({2}, options), randn({2}, options)}, {.second_order = true}));
}

TEST_ON_EACH_DEVICE("a checkpoint refuses to recompute from other values or with other ops") {
  const Tensor x = learned({1, 2}, device);
  const Tensor shift = zeros({2}, {.device = device});
  bool longer = false;
  const auto block = [&](const Tensor& in) { return longer ? sin(exp(in)) : exp(in + shift); };

  const Tensor first = sum(checkpoint(block, x));
  shift.add_(1);
  CHECK_ERROR(InPlaceError, first.backward(), "an input of add", "add_, " + line_here(-1));
  const Tensor second = sum(checkpoint(block, x));
  longer = true;
  CHECK_ERROR(AutogradError, second.backward(), "did other ops", line_here(-2));

  double factor = 2;
  const Tensor scaled = sum(checkpoint([&](const Tensor& in) { return exp(in * factor); }, x));
  factor = 3;
  CHECK_ERROR(AutogradError, scaled.backward(), "did other ops");

  const Tensor third = sum(checkpoint([](const Tensor& in) { return exp(in).mul_(2); }, x));
  CHECK_ERROR(InPlaceError, third.backward(), "the output of exp", "mul_");
  const Tensor y = x * 1;
  CHECK_ERROR(InPlaceError, checkpoint([](const Tensor& in) { return in.relu_(); }, y), "outside");
  CHECK(y.version() == 0);
  CHECK_FALSE(x.grad().defined());
}

TEST_ON_EACH_DEVICE("a checkpoint recomputes with the host data of its first run") {
  const Tensor x = learned({1, 1}, device);
  float counter = 0;
  Tensor cached;
  const std::function<Tensor()> sources[] = {
      [&] { return tensor({++counter, 5.0F}, {.device = device}); },
      [&] {
        const Tensor values = ones({2});
        values.write<float>()[0] = ++counter;
        return values.to(device);
      },
      [&] {
        if (!cached.defined()) cached = tensor({2.0F, 3.0F});
        return cached.to(device);
      }};
  for (const auto& make_factor : sources) {
    const auto inner = [&](const Tensor& input) { return input * make_factor(); };
    const auto outer = [&](const Tensor& input) { return checkpoint(inner, input) * input; };
    const Tensor y = checkpoint(inner, x);
    CHECK(matches(grad(sum(y), {x})[0], y.detach()));
    const Tensor nested = checkpoint(outer, x);
    CHECK(matches(grad(sum(nested), {x})[0], nested.detach() * 2));
  }
}

TEST_CASE("a checkpoint refuses memory that its block borrows and that has changed") {
  const Tensor x = learned({1});
  const auto factor = std::make_shared<float>(2.0F);
  const auto block = [&](const Tensor& input) { return input * borrow(factor.get(), {1}, factor); };
  CHECK(near(grad(sum(checkpoint(block, x)), {x})[0], {2}));
  const Tensor loss = sum(checkpoint(block, x));
  *factor = 3;
  CHECK_ERROR(AutogradError, loss.backward(), "checkpointed block");
  CHECK(*factor == 3);
}

TEST_ON_EACH_DEVICE("a checkpoint refuses a block that reads another tensor or slice") {
  const Tensor x = learned({1, 2}, device);
  Tensor table = randn({2, 2}, {.device = device});
  int row = 0;
  const auto block = [&](const Tensor& input) { return exp(input + table.select(0, row)); };
  const Tensor first = sum(checkpoint(block, x));
  row = 1;
  CHECK_ERROR(AutogradError, first.backward(), "checkpointed block");
  const Tensor second = sum(checkpoint(block, x));
  table = table * 2;
  CHECK_ERROR(AutogradError, second.backward(), "checkpointed block");
}

}  // namespace spool::test
