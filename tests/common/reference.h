#pragma once

// Comparing with the values that reference/generate.py got from PyTorch.

#include <spool/spool.h>

#include <cstdlib>

#include "support/devices.h"
#include "support/expect.h"

namespace spool::test {

inline std::string reference_file(const std::string& name) {
  const char* moved = std::getenv("SPOOL_TESTS");  // A GPU bundle carries its own copy.
  return std::string(moved != nullptr ? moved : SPOOL_TESTS) + "/reference/" + name;
}

inline const io::TensorMap& expected_values() {
  static const io::TensorMap values = io::load_tensors(reference_file("expected.safetensors"));
  return values;
}

using Call = std::function<Tensor(const std::vector<Tensor>& inputs)>;

/// Loads PyTorch's weights, and compares names, outputs, gradients and buffers.
inline void check_against_pytorch(const std::string& name, const nn::Module& module, Device device,
                                  Call call = {}) {
  CAPTURE(name);
  const auto has = [&](const std::string& key) {
    return expected_values().contains(name + "/" + key);
  };
  const auto expected = [&](const std::string& key) {
    return expected_values().at(name + "/" + key);
  };
  if (!call) call = [&](const std::vector<Tensor>& inputs) { return module(inputs[0]); };

  module.to(device);
  if (!module.state_dict().empty()) {
    io::load(module, reference_file("expected.safetensors"), {.strip_prefix = name + "/state."});
  }
  std::vector<Tensor> inputs;
  while (has("input" + std::to_string(inputs.size()))) {
    inputs.push_back(expected("input" + std::to_string(inputs.size())).clone().to(device));
  }
  if (has("input_grad")) inputs[0].requires_grad_();

  const Tensor output = call(inputs);
  CHECK(matches(output, expected("output"), 1e-4));
  output.backward(expected("upstream").to(device));
  if (has("input_grad")) CHECK(matches(inputs[0].grad(), expected("input_grad"), 1e-4));
  std::string order;
  for (const auto& item : module.named_parameters()) {
    CAPTURE(item.first);
    CHECK(matches(item.second.grad(), expected("grad." + item.first), 1e-4));
    order += (order.empty() ? "" : " ") + item.first;
  }
  const auto letters = expected("order").to_vector<std::uint8_t>();
  CHECK(order == std::string(letters.begin(), letters.end()));
  for (const auto& item : module.named_buffers()) {
    CAPTURE(item.first);
    CHECK(matches(item.second, expected("buffer." + item.first), 1e-4));
  }
  module.eval();
  CHECK(matches(call(inputs), expected("eval_output"), 1e-4));
}

/// Every value of a model, for comparing bit for bit.
inline std::vector<double> values_of(const nn::Module& model) {
  std::vector<double> all;
  for (const auto& item : model.state_dict()) {
    for (const double value : item.second.to_vector<double>()) all.push_back(value);
  }
  return all;
}

}  // namespace spool::test
