#include <spool/spool.h>

#include "support/devices.h"
#include "support/expect.h"

namespace spool::test {
namespace {

/// Attention as its formula has it, a head at a time. `bias` is [N, heads, queries, keys].
Tensor by_formula(const std::vector<Tensor>& in, const Tensor& bias) {
  const std::int64_t depth = in[0].size(2) / bias.size(1);
  std::vector<Tensor> heads;
  for (std::int64_t head = 0; head < bias.size(1); ++head) {
    const auto own = [&](const Tensor& x) { return x.slice(2, head * depth, (head + 1) * depth); };
    const Tensor powers = exp(matmul(own(in[0]), own(in[1]).transpose(1, 2)) / std::sqrt(depth) +
                              bias.select(1, head));
    const Tensor total = sum(powers, 2, true);
    heads.push_back(matmul(powers / where(total == 0, 1, total), own(in[2])));
  }
  return cat(heads, 2);
}

struct Sizes {
  std::int64_t batch, heads, queries, keys, depth;
};

/// The bits of `kinds` choose an additive mask, a padding mask and causality.
void check_attention(const Sizes& sizes, int kinds, Device device) {
  const auto [batch, heads, queries, keys, depth] = sizes;
  const TensorOptions here{.device = device};
  nn::AttentionMasks masks{.is_causal = (kinds & 4) != 0};
  Tensor bias = zeros({batch, heads, queries, keys}, {DType::Float64, device});
  if ((kinds & 1) != 0) {
    masks.attn_mask =
        masked_fill(randn({keys, queries}, here), rand({keys, queries}, here) < 0.2, -INFINITY)
            .transpose(0, 1);
    bias = bias + masks.attn_mask;
  }
  if ((kinds & 2) != 0) {
    masks.key_padding_mask = rand({batch, keys}, here) < 0.4;
    bias = masked_fill(bias, masks.key_padding_mask.reshape({batch, 1, 1, keys}), -INFINITY);
  }
  if (masks.is_causal)
    bias = masked_fill(bias, triu(ones({queries, keys}, here), 1) > 0, -INFINITY);

  std::vector<Tensor> in, exact;
  for (const std::int64_t length : {queries, keys, keys}) {
    in.push_back(randn({batch, heads * depth, length}, here).transpose(1, 2).requires_grad_());
    exact.push_back(in.back().detach().to(DType::Float64).requires_grad_());
  }
  const Tensor dy = randn_like(in[0]);
  const Tensor y = nn::attention(in[0], in[1], in[2], heads, masks);
  const Tensor expected = by_formula(exact, bias);
  CHECK(matches(y, expected));
  const auto wanted =
      grad(expected, exact, {.gradient = dy.to(DType::Float64), .create_graph = true});
  const auto first = grad(y, in, {.gradient = dy, .retain_graph = true});
  const auto recorded = grad(y, in, {.gradient = dy, .create_graph = true});
  const auto size_of_all = [](const std::vector<Tensor>& x) {
    return sum(square(x[0])) + sum(square(x[1])) + sum(square(x[2]));
  };
  const auto second = grad(size_of_all(recorded), in);
  const auto wanted_second = grad(size_of_all(wanted), exact);
  for (int index = 0; index < 3; ++index) {
    CHECK(matches(first[index], wanted[index], 3e-5));
    CHECK(matches(second[index], wanted_second[index], 1e-3));
  }
}

}  // namespace

TEST_ON_EACH_DEVICE("attention and two derivatives follow the formula under all mixes of masks") {
  manual_seed(1);
  for (int kinds = 0; kinds < 8; ++kinds) {
    CAPTURE(kinds);
    check_attention({2, 2, 3, 5, 3}, kinds, device);
    if (!device.is_cpu()) continue;
    check_attention({1, 1, 1, 1, 1}, kinds, device);
    check_attention({2, 3, 101, 37, 20}, kinds, device);   // Several blocks of queries.
    check_attention({1, 1, 100, 333, 40}, kinds, device);  // Several passes over the keys.
  }
}

TEST_CASE("attention on the CPU needs no memory for the scores") {
  const Tensor x = randn({1, 2048, 4}).requires_grad_();
  synchronize();
  reset_peak_memory(Device());
  const std::size_t before = memory_stats(Device()).in_use;
  sum(nn::attention(x, x, x, 2, {.is_causal = true})).backward();
  synchronize();
  CHECK(memory_stats(Device()).peak_in_use - before < 2048 * 2048 * sizeof(float));
}

}  // namespace spool::test
