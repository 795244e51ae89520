#include "spool_trial.h"

#include <spool/spool.h>

namespace bench {
namespace {

using namespace spool;

Tensor patterned(const Sizes& sizes, std::uint32_t salt, Device device, double scale = 1) {
  return tensor(pattern(count_of(sizes), salt, scale), sizes, {.device = device});
}

nn::Sequential build(const Case& what, Device device) {
  nn::Sequential model;
  std::uint32_t salt = 0;
  const auto add_weighted = [&](const auto& module, const Layer& layer) {
    const NoGrad no_grad;
    for (const Tensor& parameter : module.parameters()) {
      const Sizes sizes(parameter.shape().begin(), parameter.shape().end());
      parameter.copy_(patterned(sizes, salt++, {}, initial_scale(layer)));
    }
    model.add(module);
  };
  for (const Layer& layer : what.layers) {
    if (layer.type == "conv") {
      add_weighted(
          nn::Conv1d(layer.in, layer.out, layer.kernel,
                     {layer.stride, {layer.left, layer.right}, layer.dilation, layer.groups}),
          layer);
    }
    if (layer.type == "linear") add_weighted(nn::Linear(layer.in, layer.out), layer);
    if (layer.type == "bn") model.add(nn::BatchNorm1d(layer.in));
    if (layer.type == "relu") model.add(nn::ReLU());
    if (layer.type == "pool") model.add(nn::MaxPool1d(layer.kernel));
    if (layer.type == "average") model.add(nn::AdaptiveAvgPool1d(1));
    if (layer.type == "average" || layer.type == "flatten") model.add(nn::Flatten());
  }
  model.to(device);
  return model;
}

Trial step(const Case& what, Device device) {
  const std::size_t before = memory_stats(device).in_use;
  const nn::Sequential model = build(what, device);
  const auto adam = std::make_shared<optim::Adam>(model, optim::AdamOptions{.lr = learning_rate});
  const std::int64_t batch = what.input[0];
  Sizes all = what.input;
  all[0] *= batches;
  const Tensor x = patterned(all, Input, device);
  const Tensor y = tensor(targets(all[0], what.output[1]), {.device = device});
  auto train = [=, first = std::int64_t{0}, count = std::int64_t{0}]() mutable {
    Tensor samples = x.slice(0, first, first + batch);
    if (what.lengths > 1) samples = samples.slice(2, ++count % what.lengths, what.input[2]);
    adam->zero_grad();
    const Tensor loss = cross_entropy(model(samples), y.slice(0, first, first + batch));
    loss.backward();
    adam->step();
    first = (first + batch) % (batch * batches);
    return loss.item<float>();
  };
  Trial trial;
  for (int count = 0; count < checked_steps; ++count) {
    reset_peak_memory(device);
    trial.check.push_back(train());
  }
  trial.peak_bytes = static_cast<double>(memory_stats(device).peak_in_use - before);
  trial.call = train;
  return trial;
}

Trial infer(const Case& what, Device device) {
  nn::Sequential model = build(what, device);
  model.eval();
  const auto predict = [model, x = patterned(what.input, Input, device)] {
    const NoGrad no_grad;
    const Tensor y = model(x);
    return y.to_vector<float>();
  };
  Trial trial{predict};
  add_fingerprint(trial.check, predict());
  return trial;
}

/// A trial whose call computes the tensors that `results` gives.
Trial computing(const std::function<std::vector<Tensor>()>& results) {
  Trial trial{[results] {
    const std::vector<Tensor> held = results();
    synchronize();
  }};
  for (const Tensor& result : results()) add_fingerprint(trial.check, result.to_vector<float>());
  return trial;
}

Trial layer(const Case& what, Device device) {
  const nn::Sequential model = build(what, device);
  const Tensor x = patterned(what.input, Input, device).requires_grad_();
  const Tensor dy = patterned(what.output, Gradient, device);
  std::vector<Tensor> inputs = model.parameters();
  inputs.push_back(x);
  return computing([=] {
    // As in training, the weights count as new, so no packed copy is reused.
    for (const Tensor& input : inputs) input.array().storage()->mark_written();
    const Tensor y = model(x);
    std::vector<Tensor> results = grad(y, inputs, {.gradient = dy});
    results.push_back(y);
    return results;
  });
}

Trial chain(const Case& what, Device device) {
  const Tensor x = patterned(what.input, Input, device).requires_grad_();
  const Tensor factor = patterned(what.input, 0, device, 1e-3) + 1;
  const Tensor term = patterned(what.input, 1, device, 1e-3);
  return computing([=] {
    Tensor y = x;
    for (int count = 0; count < chain_length / 2; ++count) y = y * factor + term;
    return std::vector{grad(sum(y), {x})[0], y};
  });
}

}  // namespace

Trial spool_trial(const Case& what, Device device) {
  if (what.kind == "step") return step(what, device);
  if (what.kind == "infer") return infer(what, device);
  return what.kind == "layer" ? layer(what, device) : chain(what, device);
}

}  // namespace bench
