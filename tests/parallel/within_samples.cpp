// Ops that stay within samples are never refused, even if every axis is as long as the shard.

#include "parallel/training.h"

using namespace spool;
using namespace spool::test;

namespace {

// Each takes x [N, S, S] and a shared w [S, S].
using Block = std::function<Tensor(const Tensor& x, const Tensor& w)>;
#define BLOCK(...) \
  {#__VA_ARGS__, [](const Tensor& x, [[maybe_unused]] const Tensor& w) { return __VA_ARGS__; }}

const std::vector<std::pair<std::string, Block>>& blocks() {
  static const std::vector<std::pair<std::string, Block>> all = {
      BLOCK(linear(x, w, w.select(0, 0))),
      BLOCK(linear(x.transpose(0, 1), w).transpose(0, 1)),
      BLOCK(matmul(w, x)),
      BLOCK(matmul(x, x.transpose(1, 2))),
      BLOCK(matmul(w, x.select(1, 0).transpose(0, 1)).transpose(0, 1)),
      BLOCK(matmul(x, w.select(0, 0))),
      BLOCK(conv1d(x, w.unsqueeze(2))),
      BLOCK(conv_transpose1d(x, w.unsqueeze(2))),
      BLOCK(conv2d(x.unsqueeze(1), w.unsqueeze(1).unsqueeze(1))),
      BLOCK(max_pool1d(x, 3, {.stride = 1, .padding = 1})),
      BLOCK(avg_pool1d(x, 3, {.stride = 1, .padding = 1})),
      BLOCK(adaptive_avg_pool1d(x, 3)),
      BLOCK(interpolate(x, 5, {Interpolation::Linear})),
      BLOCK(layer_norm(x, {x.size(2)})),
      BLOCK(layer_norm(x.transpose(0, 1), {x.size(2)}).transpose(0, 1)),
      BLOCK(group_norm(x, 1)),
      BLOCK(softmax(x, 1) + log_softmax(x, 2) + logsumexp(x, 1, true)),
      BLOCK(softmax(x.transpose(0, 2), 0).transpose(0, 2)),
      BLOCK(sum(x, 1) * var(x, 2) + max(x, 1).values + argmin(x, 2)),
      BLOCK(sum(x.transpose(0, 1), 0) + max(x.transpose(0, 1), 0).values),
      BLOCK(cumsum(x, 1) + flip(x, 2) + roll(x, 1, 1) + sort(x, 1).values + tril(x)),
      BLOCK(topk(x, 2, 1).values),
      BLOCK(gather(x, 1, argsort(x, 2))),
      BLOCK(scatter_add(x, 2, argsort(x, 1), x)),
      BLOCK(index_select(x, 1, argsort(w.select(0, 0)))),
      BLOCK(embedding(argmax(x, 2), w)),
      BLOCK(embedding(argmax(x.select(1, 0), 1), w)),
      BLOCK(one_hot(argmax(x, 2), x.size(2)) * x),
      BLOCK(stack(x.chunk(x.size(1), 1)).select(2, 0).transpose(0, 1)),
      BLOCK(cat({x, x}, 1)),
      BLOCK(repeat(x, {1, 2, 1})),
      BLOCK(pad(x, {1, 1}, PadMode::Reflect) + pad(x, {1, 1})),
      BLOCK(nn::attention(x, x, x, x.size(2), {.is_causal = true}, 0.5)),
      BLOCK(cross_entropy(x, argmin(x, 1), {.reduction = Reduction::None})),
      BLOCK(x * rand({x.size(0), 1, 1}) + randn_like(x))};
  return all;
}

// Shows whether the batch axis is still known rightly.
Tensor go_on(const Tensor& y, const Tensor& x) {
  Shape per_sample(y.shape());
  std::fill(per_sample.begin() + 1, per_sample.end(), 1);
  return dropout(y, 0.5) * mean(y, -1, true) + mean(x, {1, 2}).reshape(per_sample);
}

}  // namespace

TEST_CASE("ops within samples give one device's result") {
  const parallel::DataParallel wide(nn::Sequential(), {"cpu", "cpu"});
  for (const auto& named : blocks()) {
    for (const std::int64_t size : {3, 6, 7}) {
      CAPTURE(named.first);
      CAPTURE(size);
      const Block& block = named.second;
      manual_seed(1);
      const Tensor x = randn({size, 3, 3}).requires_grad_();
      const Tensor w = randn({3, 3}).requires_grad_();
      manual_seed(2);
      const Tensor expected = go_on(block(x, w), x);
      manual_seed(2);
      const Tensor y = wide.apply({x, parallel::shared(w)}, [&](const parallel::Part& part) {
        return std::vector{go_on(block(part[0], part[1]), part[0])};
      })[0];
      CHECK(matches(y, expected, 1e-4));
      CHECK(matches(grad(sum(y), {x})[0], grad(sum(expected), {x})[0], 1e-4));
    }
  }
}
