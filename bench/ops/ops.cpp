// Every op, forward and backward. This file is built against Spool and against LibTorch.
// With no argument it lists the ops. With a thread count and a device it serves compare_ops.py.

#include <map>

#include "library.h"

namespace bench {
namespace {

/// All have the N x C x L elements of the case's input, but for weights and targets.
struct Inputs {
  explicit Inputs(const Sizes& sizes) : n(sizes.at(0)), c(sizes.at(1)), l(sizes.at(2)) {}

  Tensor values(const Sizes& shape, double scale = 1) {
    return from_values(pattern(count_of(shape), ++salt, scale), shape);
  }
  Tensor leaf(const Tensor& tensor) { return leaves.emplace_back(tensor.requires_grad_()); }

  std::int64_t n, c, l;
  std::int64_t rows = n * c;
  std::int64_t side = std::lround(std::sqrt(l));
  std::uint32_t salt = 0;
  std::vector<Tensor> leaves;

  Tensor x = leaf(values({rows, l}, 3)), y = leaf(values({rows, l}, 3));
  Tensor positive = leaf(values({rows, l}) + 1.5);
  Tensor fractions = values({rows, l}, 0.5) + 0.5;
  Tensor mask = values({rows, l}) > 0, other_mask = values({rows, l}) > 0;
  Tensor gain = leaf(values({l})), shift = leaf(values({l}));
  Tensor square = leaf(values({l, l})), class_weights = values({l}) + 1.5;
  Tensor index = from_values(targets(rows * l, l), {rows, l});
  Tensor classes = from_values(targets(rows, l), {rows});
  Tensor columns = from_values(targets(l, l), {l});

  Tensor signal = leaf(values({n, c, l}, 3)), keys = leaf(values({n, c, l}));
  Tensor image = leaf(values({n, c, side, side}));
  Tensor volume = leaf(values({n, c, 4, side / 2, side / 2}));
  Tensor channel_gain = leaf(values({c})), bias = leaf(values({c}));
  Tensor running_mean = values({c}), running_var = values({c}) + 1.5;
  Tensor filter = leaf(values({c, c, 3})), filter2 = leaf(values({c, c, 3, 3}));
  Tensor filter3 = leaf(values({c, c, 3, 3, 3}));

  Tensor tokens = leaf(values({n, l, c}, 3)), token_keys = leaf(values({n, l, c}));
  Tensor binary_classes = from_values(targets(rows, 2), {rows});
  Tensor depthwise = leaf(values({c, 1, 7})), depthwise_long = leaf(values({c, 1, 127}));
  Tensor depthwise2 = leaf(values({c, 1, 3, 3})), depthwise2_large = leaf(values({c, 1, 7, 7}));
  Tensor depthwise3 = leaf(values({c, 1, 3, 3, 3}));
};

#ifdef BENCH_LIBTORCH
Tensor attend(const Tensor& query, const Tensor& key, bool causal) {
  const auto split_heads = [](const Tensor& x) { return x.unflatten(2, {4, -1}).transpose(1, 2); };
  const Tensor keys = split_heads(key);
  return scaled_dot_product_attention(split_heads(query), keys, keys, {}, 0, causal)
      .transpose(1, 2)
      .reshape(query.sizes());
}

// LibTorch has no focal loss of its own.
Tensor focal(const Tensor& logits, const Tensor& target) {
  const Tensor p = sigmoid(logits);
  const Tensor losses = binary_cross_entropy_with_logits(logits, target, {}, {}, 0);
  return mean(losses * square(p + target - 2 * p * target) * (0.75 - 0.5 * target));
}
#endif

struct Op {
  const char* name;
  Tensor (*call)(const Inputs&);
  bool random = false;  ///< The two libraries draw different numbers.
};

#define OP(name, ...) \
  {name, []([[maybe_unused]] const Inputs& in) -> Tensor { return __VA_ARGS__; }}
#define OPS(name, in_spool, in_libtorch) OP(name, EITHER(in_spool, in_libtorch))
#define RANDOM(name, ...) {name, [](const Inputs& in) -> Tensor { return __VA_ARGS__; }, true}
#define DEPTHWISE(name, conv, input, weight, step, margin)                                     \
  OPS(name,                                                                                    \
      conv(in.input, in.weight, in.bias, {.stride = step, .padding = margin, .groups = in.c}), \
      conv(in.input, in.weight, in.bias, step, margin, 1, in.c))
#define UNARY(function, input) OP(#function, function(in.input))

const Op ops[] = {
    OP("add", (in.x + in.y)),
    OP("add_row", (in.x + in.shift)),
    OP("add_number", (in.x + 2)),
    OP("add_", (in.x * 2).add_(in.y)),
    OP("sub", (in.x - in.y)),
    OP("mul", (in.x * in.y)),
    OP("mul_row", (in.x * in.gain)),
    OP("div", (in.x / in.positive)),
    OP("neg", -in.x),
    OP("pow", pow(in.positive, in.y)),
    OP("pow_number", pow(in.positive, 1.7)),
    OP("maximum", maximum(in.x, in.y)),
    OP("minimum", minimum(in.x, in.y)),
    OP("lerp", lerp(in.x, in.y, 0.3)),
    OP("clamp", clamp(in.x, -1, 1)),
    UNARY(abs, x),
    UNARY(sign, x),
    UNARY(floor, x),
    UNARY(square, x),
    UNARY(sqrt, positive),
    UNARY(rsqrt, positive),
    UNARY(exp, x),
    UNARY(log, positive),
    UNARY(log1p, positive),
    UNARY(erf, x),
    UNARY(sin, x),
    UNARY(cos, x),
    UNARY(relu, x),
    UNARY(leaky_relu, x),
    UNARY(tanh, x),
    UNARY(sigmoid, x),
    UNARY(softplus, x),
    UNARY(silu, x),
    UNARY(gelu, x),

    OP("less", (in.x < in.y)),
    OP("equal", (in.x == in.y)),
    UNARY(isnan, x),
    UNARY(isfinite, x),
    OP("and", (in.mask & in.other_mask)),
    OP("or", (in.mask | in.other_mask)),
    OP("not", ~in.mask),
    OP("where", where(in.mask, in.x, in.y)),
    OP("masked_fill", masked_fill(in.x, in.mask, 0)),
    OP("masked_select", masked_select(in.x, in.mask)),
    UNARY(nonzero, mask),
    UNARY(tril, x),
    UNARY(triu, x),

    UNARY(ones_like, fractions),
    OPS("arange", arange(in.rows* in.l, {.device = selected_device}),
        torch::arange(in.rows* in.l, selected_device)),
    RANDOM("rand", rand_like(in.fractions)),
    RANDOM("randn", randn_like(in.fractions)),
    RANDOM("randint", EITHER(randint(0, 100, {in.rows, in.l}, {.device = selected_device}),
                             torch::randint(0, 100, {in.rows, in.l}, selected_device))),
    RANDOM("dropout", dropout(in.x, 0.1, true)),
    OP("clone", in.x.clone()),
    OP("to_float64", in.x.to(EITHER(DType::Float64, torch::kFloat64))),
    OP("to_bfloat16", in.x.to(EITHER(DType::BFloat16, torch::kBFloat16))),

    OP("reshape", (in.x.reshape({in.l, in.rows}) * 2)),
    OP("transpose", in.x.transpose(0, 1).contiguous()),
    OP("permute", in.image.permute({0, 2, 3, 1}).contiguous()),
    OP("slice", in.x.slice(1, 0, in.l / 2).contiguous()),
    OP("split", in.x.split(in.l / 2, 1)[1].contiguous()),
    OP("cat", cat(std::vector{in.x, in.y}, 1)),
    OP("stack", stack(std::vector{in.x, in.y}, 1)),
    OP("pad", pad(in.signal, {2, 2})),
    OP("pad_reflect", pad(in.signal, {2, 2}, EITHER(PadMode::Reflect, "reflect"))),
    OP("pad_replicate", pad(in.signal, {2, 2}, EITHER(PadMode::Replicate, "replicate"))),
    OP("pad_circular", pad(in.signal, {2, 2}, EITHER(PadMode::Circular, "circular"))),
    OPS("repeat", repeat(in.x, {1, 2}), in.x.repeat({1, 2})),
    OP("roll", roll(in.x, 3, 1)),
    OP("flip", flip(in.x, 1)),
    OP("flip_axis0", flip(in.x, 0)),
    OP("gather", gather(in.x, 1, in.index)),
    OP("scatter_add", scatter_add(in.x, 1, in.index, in.y)),
    OP("scatter_add_1d", scatter_add(in.gain, 0, in.index.flatten(), in.y.flatten())),
    OP("index_select", index_select(in.x, 1, in.columns)),
    OP("index_select_axis0", index_select(in.x, 0, in.classes)),
    OPS("embedding", embedding(in.classes, in.square), embedding(in.square, in.classes)),
    OPS("embedding_two_rows", embedding(in.binary_classes, in.square),
        embedding(in.square, in.binary_classes)),
    OP("one_hot", one_hot(in.classes, in.l)),

    OP("sum", sum(in.x, 1)),
    OP("sum_axis0", sum(in.x, 0)),
    OP("sum_all", sum(in.positive)),
    OP("mean", mean(in.x, 1)),
    OP("var", var(in.x, 1)),
    OP("any", any(in.mask, 1)),
    OP("all", all(in.mask, 1)),
    OP("logsumexp", logsumexp(in.x, 1)),
    OPS("max", max(in.x, 1).values, std::get<0>(max(in.x, 1))),
    OPS("max_axis0", max(in.x, 0).values, std::get<0>(max(in.x, 0))),
    OP("max_all", max(in.x)),
    OPS("min", min(in.x, 1).values, std::get<0>(min(in.x, 1))),
    OP("argmax", argmax(in.x, 1)),
    OP("argmin_all", argmin(in.x)),
    OP("cumsum", cumsum(in.x, 1)),
    OP("cumsum_axis0", cumsum(in.x, 0)),
    OP("cumsum_1d", cumsum(in.x.flatten(), 0)),
    OPS("sort", sort(in.x, 1).values, std::get<0>(sort(in.x, std::optional(true), 1))),
    OPS("sort_1d", sort(in.x.flatten(), 0).values,
        std::get<0>(sort(in.x.flatten(), std::optional(true), 0))),
    OPS("argsort", argsort(in.x, 1), argsort(in.x, true, 1, false)),
    OPS("topk", topk(in.x, 5).values, std::get<0>(topk(in.x, 5))),
    OP("softmax", softmax(in.x, 1)),
    OP("softmax_axis0", softmax(in.x, 0)),
    OP("log_softmax", log_softmax(in.x, 1)),

    OP("matmul", matmul(in.x, in.square)),
    OP("matmul_vector", matmul(in.x, in.gain)),
    OP("matmul_batched", matmul(in.signal, in.keys.transpose(1, 2))),
    OP("linear", linear(in.x, in.square, in.shift)),
    OPS("attention", nn::attention(in.signal, in.keys, in.keys, 4),
        attend(in.signal, in.keys, false)),
    OPS("attention_causal", nn::attention(in.signal, in.keys, in.keys, 4, {.is_causal = true}),
        attend(in.signal, in.keys, true)),
    OPS("attention_long", nn::attention(in.tokens, in.token_keys, in.token_keys, 4),
        attend(in.tokens, in.token_keys, false)),
    OPS("attention_long_causal",
        nn::attention(in.tokens, in.token_keys, in.token_keys, 4, {.is_causal = true}),
        attend(in.tokens, in.token_keys, true)),
    OPS("conv1d", conv1d(in.signal, in.filter, in.bias, {.padding = 1}),
        conv1d(in.signal, in.filter, in.bias, 1, 1)),
    OPS("conv2d", conv2d(in.image, in.filter2, in.bias, {.padding = 1}),
        conv2d(in.image, in.filter2, in.bias, 1, 1)),
    OPS("conv3d", conv3d(in.volume, in.filter3, in.bias, {.padding = 1}),
        conv3d(in.volume, in.filter3, in.bias, 1, 1)),
    OPS("conv_transpose1d", conv_transpose1d(in.signal, in.filter, in.bias, {.stride = 2}),
        conv_transpose1d(in.signal, in.filter, in.bias, 2)),
    DEPTHWISE("depthwise_conv1d", conv1d, signal, depthwise, 1, 3),
    DEPTHWISE("depthwise_conv1d_long", conv1d, signal, depthwise_long, 1, 63),
    DEPTHWISE("depthwise_conv2d", conv2d, image, depthwise2, 1, 1),
    DEPTHWISE("depthwise_conv2d_strided", conv2d, image, depthwise2, 2, 1),
    DEPTHWISE("depthwise_conv2d_large", conv2d, image, depthwise2_large, 1, 3),
    DEPTHWISE("depthwise_conv3d", conv3d, volume, depthwise3, 1, 1),

    OP("layer_norm", layer_norm(in.x, {in.l}, in.gain, in.shift)),
    OP("group_norm", group_norm(in.signal, 4, in.channel_gain, in.bias)),
    OPS("batch_norm", batch_norm(in.signal, {}, {}, in.channel_gain, in.bias, true),
        batch_norm(in.signal, in.channel_gain, in.bias, {}, {}, true, 0.1, 1e-5, true)),
    OPS("batch_norm_eval",
        batch_norm(in.signal, in.running_mean, in.running_var, in.channel_gain, in.bias),
        batch_norm(in.signal, in.channel_gain, in.bias, in.running_mean, in.running_var, false, 0.1,
                   1e-5, true)),

    OP("max_pool1d", max_pool1d(in.signal, 4)),
    OP("max_pool2d", max_pool2d(in.image, 2)),
    OPS("max_pool2d_overlap", max_pool2d(in.image, 3, {2, 1}), max_pool2d(in.image, 3, 2, 1)),
    OP("max_pool3d", max_pool3d(in.volume, 2)),
    OP("avg_pool1d", avg_pool1d(in.signal, 2)),
    OP("avg_pool2d", avg_pool2d(in.image, 2)),
    OPS("avg_pool2d_overlap", avg_pool2d(in.image, 3, {2, 1}), avg_pool2d(in.image, 3, 2, 1)),
    OP("avg_pool3d", avg_pool3d(in.volume, 2)),
    OP("adaptive_avg_pool1d", adaptive_avg_pool1d(in.signal, 1)),
    OP("adaptive_avg_pool1d_uneven", adaptive_avg_pool1d(in.signal, 7)),
    OP("adaptive_avg_pool2d_uneven", adaptive_avg_pool2d(in.image, {3, 3})),
    OP("adaptive_avg_pool3d", adaptive_avg_pool3d(in.volume, {2, 2, 2})),
    OPS("interpolate_nearest", interpolate(in.image, 2 * in.side),
        upsample_nearest2d(in.image, {2 * in.side, 2 * in.side})),
    OPS("interpolate_linear", interpolate(in.signal, 3 * in.l / 2, {Interpolation::Linear}),
        upsample_linear1d(in.signal, 3 * in.l / 2, false)),
    OPS("interpolate_bilinear", interpolate(in.image, 2 * in.side, {Interpolation::Linear}),
        upsample_bilinear2d(in.image, {2 * in.side, 2 * in.side}, false)),

    OP("cross_entropy", EITHER(cross_entropy, cross_entropy_loss)(in.x, in.classes)),
    OPS("cross_entropy_weighted", cross_entropy(in.x, in.classes, {.weight = in.class_weights}),
        cross_entropy_loss(in.x, in.classes, in.class_weights)),
    OPS("cross_entropy_smoothed", cross_entropy(in.x, in.classes, {.label_smoothing = 0.1}),
        cross_entropy_loss(in.x, in.classes, {}, at::Reduction::Mean, -100, 0.1)),
    OP("nll_loss", nll_loss(in.positive, in.classes)),
    OP("mse_loss", mse_loss(in.x, in.fractions)),
    OP("l1_loss", l1_loss(in.x, in.fractions)),
    OP("smooth_l1_loss", smooth_l1_loss(in.x, in.fractions)),
    OP("binary_cross_entropy", binary_cross_entropy_with_logits(in.x, in.fractions)),
    OP("sigmoid_focal_loss", EITHER(sigmoid_focal_loss, focal)(in.x, in.fractions)),
};

/// pattern() as a tensor. It is cached on the device: making and uploading a large one takes far
/// longer than timing an op on a GPU.
Tensor get_pattern(const Sizes& shape, Salt salt) {
  // Never destroyed, because the device's runtime may shut down before static objects do.
  static auto& cache = *new std::map<Salt, Tensor>;
  const std::int64_t count = count_of(shape);
  Tensor& cached = cache[salt];
  if (!cached.defined() || cached.numel() < count) {
    cached = from_values(pattern(count, salt), {count});
  }
  return cached.slice(0, 0, count).reshape(shape).clone();
}

/// add_fingerprint() from sums that the result's device computes.
void add_device_fingerprint(std::vector<double>& check, const Tensor& result) {
  const Tensor values = result.detach().to(EITHER(DType::Float64, torch::kFloat64));
  add_fingerprint(check, sum(values * get_pattern(sizes_of(result), Probe)).item<double>(),
                  sum(values * values).item<double>());
}

/// A call gives the result, and the gradient of each input that has one.
Trial set_up(const Case& what) {
  const auto* op = std::ranges::find(ops, what.name, &Op::name);
  if (op == std::end(ops)) throw std::invalid_argument("There is no op '" + what.name + "'.");
  static auto& made = *new std::map<Sizes, Inputs>;
  const Inputs& in = made.try_emplace(what.input, what.input).first->second;

  std::ranges::for_each(in.leaves, start_afresh);
  Tensor dy;
  std::vector<Tensor> used;
  if (const Tensor y = op->call(in); y.requires_grad()) {
    dy = get_pattern(sizes_of(y), Gradient).to(y.dtype());
    y.backward(dy);
    std::ranges::copy_if(in.leaves, std::back_inserter(used),
                         [](const Tensor& leaf) { return leaf.grad().defined(); });
  }
  const auto call = [op, &in, dy, used] {
    std::ranges::for_each(used, start_afresh);
    Tensor y = op->call(in);
    if (dy.defined()) y.backward(dy);
    synchronize();
    return y;
  };
  Trial trial{call};
  std::vector<Tensor> results = {call()};
  for (const Tensor& leaf : used) results.push_back(leaf.grad());
  for (const Tensor& result : results) {
    trial.check.push_back(static_cast<double>(result.numel()));
    if (!op->random) add_device_fingerprint(trial.check, result);
  }
  return trial;
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  if (argc == 1) {
    for (const bench::Op& op : bench::ops) std::cout << op.name << '\n';
    return 0;
  }
  bench::set_num_threads(std::stoi(argv[1]));
  if (argc > 2) bench::select_device(argv[2]);
  bench::serve(bench::set_up);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
