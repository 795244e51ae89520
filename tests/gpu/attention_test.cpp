#include "spool/nn/attention.h"

#include "gpu/cases.h"
#include "spool/autograd.h"

namespace spool::test {
namespace {

struct AttentionCase {
  std::int64_t sample_count, head_count, query_count, key_count, depth;
};

/// The output and the three gradients. `inputs` are query, key, value and the output's gradient.
std::vector<Tensor> run_attention(const std::vector<Tensor>& inputs, std::int64_t head_count,
                                  const nn::AttentionMasks& masks) {
  std::vector<Tensor> leaves(3);
  for (int i = 0; i < 3; ++i) leaves[i] = inputs[i].detach().requires_grad_();
  const Tensor output = nn::attention(leaves[0], leaves[1], leaves[2], head_count, masks);
  std::vector<Tensor> results = grad(output, leaves, {.gradient = inputs[3]});
  results.push_back(output.detach());
  return results;
}

void check_attention(Cases& cases, const AttentionCase& sizes, bool is_causal, bool has_bias,
                     Device device, DType dtype = DType::Float32) {
  const auto [sample_count, head_count, query_count, key_count, depth] = sizes;
  INFO(query_count, " queries, ", key_count, " keys, depth ", depth, ", causal ", is_causal,
       ", bias ", has_bias);
  std::vector<Tensor> host_inputs, device_inputs;
  for (const std::int64_t length : {query_count, key_count, key_count, query_count}) {
    host_inputs.push_back(cases.values({sample_count, length, head_count * depth}, 2));
    device_inputs.push_back(cases.place(host_inputs.back(), dtype, device));
  }
  Tensor bias;
  if (has_bias) {
    bias = cases.values({sample_count, 1, query_count, key_count}, 3);
    const Tensor sees_nothing = (arange(query_count) == 2).unsqueeze(1);
    bias = masked_fill(bias, (bias < -1) | sees_nothing, -INFINITY);
  }
  const auto expected =
      run_attention(host_inputs, head_count, {.attn_mask = bias, .is_causal = is_causal});
  const auto actual =
      run_attention(device_inputs, head_count,
                    {.attn_mask = cases.place(bias, dtype, device), .is_causal = is_causal});
  for (std::size_t i = 0; i < expected.size(); ++i) {
    CAPTURE(i);
    CHECK(matches(actual[i], expected[i], tolerance_for(dtype)));
  }
}

}  // namespace

TEST_ON_EACH_GPU("attention and its gradients agree with float64 across tiles and masks") {
  Cases cases(1);
  const AttentionCase all_sizes[] = {{1, 1, 1, 1, 1},
                                     {2, 2, 70, 37, 12},
                                     {1, 1, 35, 130, 64},
                                     {1, 2, 65, 66, 33},
                                     {1, 1, 20, 40, 128}};
  for (const AttentionCase& sizes : all_sizes) {
    for (int variant = 0; variant < 4; ++variant) {
      cases.keep_dense = variant == 0;
      check_attention(cases, sizes, variant % 2 == 1, variant >= 2, device);
    }
  }
}

TEST_ON_EACH_GPU("attention with float64 or a deep head runs as separate ops") {
  Cases cases(2);
  check_attention(cases, {1, 1, 5, 7, 129}, true, true, device);
  check_attention(cases, {1, 2, 5, 7, 4}, true, true, device, DType::Float64);
}

TEST_ON_EACH_GPU("attention keeps float32 accuracy over many keys") {
  Cases cases(3);
  const Tensor query = cases.values({1, 2, 8});
  const Tensor key = cases.values({1, 4000, 8});
  const Tensor value = cases.values({1, 4000, 8}).to(DType::Float32) + 2;
  const auto upload = [&](const Tensor& x) { return x.to(DType::Float32).to(device); };
  CHECK(matches(nn::attention(upload(query), upload(key), upload(value), 1),
                nn::attention(query, key, value.to(DType::Float64), 1), 1e-6));
}

TEST_ON_EACH_GPU("attention keeps an infinite value, and gives no weight to a score of -infinity") {
  const Tensor query = tensor<float>({1, 1}, {1, 1, 2}).to(device);
  const Tensor key = tensor<float>({0, 0, 0, 0, -INFINITY, 0}, {1, 3, 2}).to(device);
  const Tensor value = tensor<float>({INFINITY, 1, 0, 3, 5, 100}, {1, 3, 2}).to(device);
  CHECK(near(nn::attention(query, key, value, 1), {INFINITY, 2}));
}

TEST_ON_EACH_GPU("attention needs no memory for the scores") {
  constexpr std::int64_t length = 256;
  const Tensor x = randn({1, length, 4}, {.device = device});
  synchronize();
  reset_peak_memory(device);
  const std::size_t bytes_before = memory_stats(device).in_use;
  const auto results = run_attention({x, x, x, x}, 1, {.is_causal = true});
  synchronize();
  CHECK(memory_stats(device).peak_in_use - bytes_before < length * length * sizeof(float) / 4);
}

}  // namespace spool::test
