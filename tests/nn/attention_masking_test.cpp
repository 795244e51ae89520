// A position that a mask hides contributes no term, whatever it holds.

#include "spool/spool.h"
#include "support/devices.h"
#include "support/expect.h"

namespace spool::test {
namespace {

enum Operand : std::uint8_t { Query, Key, Value, Gradient };

/// Returns the gradients of the query, the key and the value, and then the output.
std::vector<Tensor> run_attention(const std::vector<Tensor>& operands,
                                  const nn::AttentionMasks& masks, Device device) {
  std::vector<Tensor> inputs;
  for (const Operand operand : {Query, Key, Value}) {
    inputs.push_back(operands[operand].to(device).detach().requires_grad_());
  }
  const Tensor y = nn::attention(inputs[Query], inputs[Key], inputs[Value], 2, masks);
  std::vector<Tensor> results = grad(y, inputs, {.gradient = operands[Gradient].to(device)});
  results.push_back(y);
  return results;
}

std::vector<Tensor> draw_operands() {
  manual_seed(1);
  return {randn({1, 45, 24}), randn({1, 45, 24}), randn({1, 45, 24}), randn({1, 45, 24})};
}

}  // namespace

TEST_ON_EACH_DEVICE("attention ignores infinities and NaN in padded keys and values") {
  const nn::AttentionMasks masks{.key_padding_mask = (arange(45) >= 37).unsqueeze(0).to(device)};
  const std::vector<Tensor> operands = draw_operands();
  const std::vector<Tensor> expected = run_attention(operands, masks, device);
  for (const Operand operand : {Key, Value}) {
    operands[operand].select(1, 38).fill_(INFINITY);
    operands[operand].select(1, 44).fill_(NAN);
  }
  const std::vector<Tensor> actual = run_attention(operands, masks, device);
  for (std::size_t index = 0; index < actual.size(); ++index) {
    CHECK(matches(actual[index], expected[index]));
  }
}

TEST_ON_EACH_DEVICE("attention built from ops ignores infinities and NaN in padding") {
  std::vector<Tensor> operands = draw_operands();
  const Tensor padding = (arange(45) >= 37).unsqueeze(0);
  const Tensor bias = randn({45, 45});
  std::vector<Tensor> wide_operands;
  wide_operands.reserve(operands.size());
  for (const Tensor& operand : operands) wide_operands.push_back(operand.to(DType::Float64));
  const std::vector<Tensor> expected = run_attention(wide_operands, {bias, padding}, Device());
  for (const Operand operand : {Key, Value}) {
    operands[operand].select(1, 38).fill_(INFINITY);
    operands[operand].select(1, 44).fill_(NAN);
  }
  const nn::AttentionMasks masks{bias.to(device).detach().requires_grad_(), padding.to(device)};
  const std::vector<Tensor> actual = run_attention(operands, masks, device);
  for (std::size_t index = 0; index < actual.size(); ++index) {
    CHECK(matches(actual[index], expected[index], 3e-5));
  }
  const Tensor with_dropout = nn::attention(operands[Query].to(device), operands[Key].to(device),
                                            operands[Value].to(device), 2,
                                            {.key_padding_mask = masks.key_padding_mask}, 0.5);
  CHECK(all(abs(with_dropout) < INFINITY).item<bool>());
}

TEST_ON_EACH_DEVICE("an infinity does not cross a causal attention mask") {
  const std::vector<Tensor> expected = run_attention(draw_operands(), {.is_causal = true}, device);
  for (const Operand operand : {Query, Key, Value, Gradient}) {
    CAPTURE(operand);
    const std::vector<Tensor> operands = draw_operands();
    operands[operand].select(1, 20).fill_(INFINITY);
    const std::vector<Tensor> actual = run_attention(operands, {.is_causal = true}, device);
    // Earlier queries do not see position 20, and query 20 does not see later keys.
    for (const std::size_t index : {0, 3}) {
      CHECK(matches(actual[index].slice(1, 0, 20), expected[index].slice(1, 0, 20)));
    }
    if (operand == Key || operand == Value) continue;
    for (const std::size_t index : {1, 2}) {
      CHECK(matches(actual[index].slice(1, 21, 45), expected[index].slice(1, 21, 45)));
    }
  }
}

}  // namespace spool::test
