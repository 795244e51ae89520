#include "common/reference.h"

using namespace spool;
using namespace spool::test;

TEST_ON_EACH_DEVICE("layers give PyTorch's names, outputs, gradients and buffers") {
  const nn::NamedModules layers = {
      {"linear", nn::Linear(4, 3)},
      {"conv1d", nn::Conv1d(4, 6, 3, {.stride = 2, .padding = 1, .dilation = 2, .groups = 2})},
      {"conv2d", nn::Conv2d(2, 3, {3, 2}, {.stride = 2, .padding = {1, 0}, .bias = false})},
      {"conv3d", nn::Conv3d(2, 2, 2, {.groups = 2})},
      {"transposed",
       nn::ConvTranspose1d(4, 2, 3, {.stride = 2, .padding = 1, .output_padding = 1, .groups = 2})},
      {"batch_norm", nn::BatchNorm1d(3, {.momentum = 0.3})},
      {"batch_norm_bare", nn::BatchNorm1d(3, {.affine = false, .track_running_stats = false})},
      {"batch_norm2d", nn::BatchNorm2d(2)},
      {"layer_norm", nn::LayerNorm({2, 3})},
      {"group_norm", nn::GroupNorm(2, 4)},
      {"weight_norm", nn::weight_norm(nn::Conv1d(2, 3, 2))},
      {"embedding", nn::Embedding(5, 3)},
      {"max_pool1d", nn::MaxPool1d(3, {.stride = 2, .padding = 1})},
      {"max_pool2d", nn::MaxPool2d(3, {.stride = 2, .padding = 1})},
      {"max_pool3d", nn::MaxPool3d(2)},
      {"avg_pool2d", nn::AvgPool2d({2, 3}, {.stride = 1, .padding = {1, 0}})},
      {"mean_pool1d", nn::AdaptiveAvgPool1d(3)},
      {"mean_pool2d", nn::AdaptiveAvgPool2d(2)},
      {"upsample", nn::Upsample(2)},
      {"activations", nn::Sequential(nn::GELU(), nn::SiLU(), nn::LeakyReLU(0.2), nn::Tanh(),
                                     nn::Sigmoid(), nn::Softmax(1), nn::Flatten())}};
  for (const auto& [name, layer] : layers) check_against_pytorch(name, layer, device);
}

TEST_ON_EACH_DEVICE("attention matches PyTorch under each kind of mask") {
  const nn::MultiheadAttention masked(4, 2);
  check_against_pytorch("attention_masked", masked, device, [&](const std::vector<Tensor>& in) {
    return masked(in[0], in[1], in[2],
                  nn::AttentionMasks{.key_padding_mask = in[3], .is_causal = true});
  });
  const nn::MultiheadAttention biased(4, 1, {.bias = false});
  check_against_pytorch("attention_biased", biased, device, [&](const std::vector<Tensor>& in) {
    return biased(in[0], nn::AttentionMasks{.attn_mask = in[1]});
  });
}

TEST_CASE("a query that can see no key gets zeros, and so does its gradient") {
  const Tensor x = randn({1, 2, 2}).requires_grad_();
  for (const Tensor& mask : {tensor({true}), tensor({-INFINITY})}) {
    const Tensor y = nn::attention(x, x, x, 1, {.attn_mask = mask});
    CHECK(near(y, {0, 0, 0, 0}));
    CHECK(near(grad(sum(y), {x})[0], {0, 0, 0, 0}));
  }
}

TEST_CASE("weights start as PyTorch's do, and initialisers have their stated spread") {
  manual_seed(1);
  const auto spread = [](const Tensor& x) { return sqrt(mean(square(x))); };
  const nn::Conv1d conv(40, 500, 5, {.groups = 2});  // fan_in is 100.
  for (const Tensor& values : {conv.weight(), conv.bias()}) {
    CHECK(near(max(values), {0.1}, 2e-3));
    CHECK(near(min(values), {-0.1}, 2e-3));
  }
  CHECK(near(max(abs(nn::Linear(25, 400).weight())), {0.2}, 1e-3));

  const Tensor weight = conv.weight();  // fan_out is 2,500.
  CHECK(near(spread(nn::init::kaiming_normal_(weight)), {std::sqrt(2.0 / 100)}, 2e-3));
  CHECK(near(spread(nn::init::kaiming_uniform_(weight, {1, nn::init::Fan::Out})), {0.02}, 3e-4));
  CHECK(near(spread(nn::init::xavier_normal_(weight, 2)), {2 * std::sqrt(2.0 / 2600)}, 1e-3));
  CHECK(near(max(nn::init::xavier_uniform_(weight)), {std::sqrt(6.0 / 2600)}, 1e-4));
  CHECK(near(mean(nn::init::normal_(weight, 3, 0.1)), {3}, 1e-3));
  CHECK(near(max(nn::init::constant_(weight, -2)), {-2}));
  CHECK(weight.is_leaf());
  CHECK_ERROR(ShapeError, nn::init::xavier_uniform_(conv.bias()), "[500]");
}

TEST_CASE("Dropout works only while training") {
  const nn::Dropout dropout(0.25);
  const Tensor x = ones({10000});
  CHECK(near(mean((dropout(x) == 0).to(DType::Float32)), {0.25}, 0.02));
  dropout.eval();
  CHECK(matches(dropout(x), x, 0));
}

TEST_CASE("layers refuse bad options at the line that builds them") {
  CHECK_ERROR(ValueError, nn::Linear(0, 3), "in_features", "layers.cpp:");
  CHECK_ERROR(ValueError, nn::Conv1d(3, 4, 3, {.groups = 2}), "in_channels (3)", "groups (2)");
  CHECK_ERROR(ValueError, nn::Conv1d(3, 4, 3, {.groups = 0}), "groups");
  CHECK_ERROR(ValueError, nn::Conv1d(3, 4, 3, {.stride = 0}), "stride");
  CHECK_ERROR(ValueError, nn::Conv1d(3, 4, 3, {.padding = -1}), "padding");
  CHECK_ERROR(ValueError, nn::Conv2d(3, 4, {3, 3, 3}), "kernel_size");
  CHECK_ERROR(ValueError, nn::Dropout(1.5), "1.5");
  CHECK_ERROR(ValueError, nn::MultiheadAttention(6, 4), "num_heads");
  CHECK_ERROR(ValueError, nn::weight_norm(nn::weight_norm(nn::Linear(2, 2))), "no plain weight");
  CHECK_ERROR(ShapeError, nn::BatchNorm2d(3)(ones({2, 3, 4})), "[N, C, H, W]", "[2, 3, 4]");
}

TEST_ON_EACH_DEVICE("a shape error names the layer, the user's line and the likely cause") {
  const nn::Sequential model(nn::ReLU(),
                             nn::Sequential(nn::Conv1d(3, 4, 3, {.stride = 2}), nn::ReLU()));
  model.to(device);
  const TensorOptions here{.device = device};
  const std::string line = "layers.cpp:" + std::to_string(__LINE__ + 1);
  CHECK_ERROR(ShapeError, model(ones({4, 100, 3}, here)), "'1.0'", line, "transpose");
  CHECK_ERROR(ShapeError, model(ones({4, 3, 2}, here)), "'1.0'", "length 2", "kernel", "dilation");
  CHECK(model(ones({4, 100, 3}, here).transpose(1, 2)).shape() == Shape{4, 4, 49});
}
