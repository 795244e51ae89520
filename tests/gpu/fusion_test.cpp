// Plans of several products, whose kernels may run side by side.

#include "gpu/reference.h"
#include "spool/spool.h"

namespace spool::test {
namespace {

/// A result, and the gradients of its squares.
Tensors with_gradients(const Tensor& y, const Tensors& inputs) {
  Tensors results = grad(y, inputs, {.gradient = y.detach()});
  results.push_back(y);
  return results;
}

}  // namespace

TEST_ON_EACH_GPU("small networks and their gradients agree with float64 when they are fused") {
  Cases cases(1);
  for (const std::int64_t samples : {1, 2, 3, 5, 1, 2, 4, 7, 3, 1, 2, 6, 135, 137}) {
    const std::int64_t widest = samples > 100 ? 3 : 20;
    Tensors values = {cases.values({samples, cases.between(1, widest), cases.between(1, 40)})};
    std::vector<ConvOptions> convolutions(cases.between(0, 3));
    Tensor probe = values[0];
    for (ConvOptions& options : convolutions) {
      const std::int64_t taps = cases.between(1, 4);
      options = {
          .stride = cases.between(1, 3), .padding = taps - 1, .dilation = cases.between(1, 2)};
      values.push_back(cases.values({cases.between(1, widest), probe.shape()[1], taps}, 0.25));
      probe = conv1d(probe, values.back(), {}, options);
    }
    for (std::int64_t in = probe.numel() / samples, layers = cases.between(2, 3); layers-- > 0;) {
      const std::int64_t out = cases.between(1, 6 * widest);
      values.insert(values.end(),
                    {cases.values({out, in}, 1 / std::sqrt(in)), cases.values({out})});
      in = out;
    }
    check_against_float64(device, values, [&](const Tensors& t) {
      Tensor x = t[0];
      std::size_t next = 1;
      for (const ConvOptions& options : convolutions) x = relu(conv1d(x, t[next++], {}, options));
      x = x.flatten(1);
      for (; next + 2 < t.size(); next += 2) x = relu(linear(x, t[next], t[next + 1]));
      return with_gradients(linear(x, t[next], t[next + 1]), t);
    });
  }
}

TEST_ON_EACH_GPU("a plan keeps the activations that a residual or the program reads") {
  Cases cases(2);
  const Tensors values = {cases.values({6, 8, 12}), cases.values({8, 8, 3}, 0.25)};
  const auto layer = [](const Tensor& x, const Tensor& w) {
    return conv1d(x, w, {}, {.padding = 1});
  };
  check_against_float64(device, values, [&](const Tensors& t) {
    const NoGrad no_grad;
    const Tensor first = layer(t[0], t[1]);
    const Tensor second = layer(first, t[1]) + first;
    const Tensor third = relu(layer(second, t[1]));
    return Tensors{third, layer(third, t[1]) + second};
  });
}

TEST_ON_EACH_GPU(
    "products that mix samples, or overwrite an earlier one's operands, keep their order") {
  Cases cases(3);
  const Tensors values = {cases.values({12, 12}), cases.values({12, 12})};
  const std::function<Tensor(const Tensor&, const Tensors&)> followers[] = {
      [](const Tensor& h, const Tensors&) { return matmul(h, h); },
      [](const Tensor& h, const Tensors& t) { return matmul(t[1], h); },
      [](const Tensor& h, const Tensors& t) { return matmul(h.transpose(0, 1), t[1]); },
      [](const Tensor& h, const Tensors& t) { return matmul(h.slice(0, 1, 12), t[1]); },
      [](const Tensor& h, const Tensors& t) { return linear(h, t[1], h.select(0, 3)); },
      [](const Tensor& h, const Tensors& t) { return matmul(h, t[1]) + h.transpose(0, 1); },
      [](const Tensor& h, const Tensors& t) {
        return matmul(h.reshape({24, 6}), t[1].slice(0, 0, 6));
      },
      [](const Tensor& h, const Tensors& t) {
        return t[1].detach().add_(matmul(h, t[0])).relu_();
      }};
  for (const auto& follower : followers) {
    check_against_float64(device, values, [&](const Tensors& t) {
      const NoGrad no_grad;
      return Tensors{follower(matmul(t[0], t[1]), t)};
    });
  }
}

}  // namespace spool::test
