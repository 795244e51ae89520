#include <fmt/core.h>

#include <random>

#include "case.h"

namespace bench {
namespace {

using Table = std::vector<std::pair<std::string, std::string>>;

struct Model {
  const char* name;
  int batch;
  const char* text;
};

constexpr Model models[] = {
    {"MNIST-1D CNN", 100, "1x40 c25/5/2,p1 relu c25/3/2,p1 relu c25/3/2,p1 relu flatten l10"},
    {"MNIST-1D MLP", 100, "40 l100 relu l100 relu l10"},
    {"Fashion MLP", 128, "784 l256 relu l128 relu l10"},
    {"FCN", 16, "1x150 c128/7,same bn relu c256/5,same bn relu c128/3,same bn relu average l2"},
    {"M5", 32,
     "1x8000 c32/80/16 bn relu pool4 c32/3 bn relu pool4 c64/3 bn relu pool4 c64/3 bn relu pool4 "
     "average l35"},
    {"Dilated", 32,
     "2x400 c30/7,same relu c30/7,same,d2 relu c30/7,same,d4 relu c30/7,same,d8 relu average l2"},
};

Table real_convs() {
  return {{"MNIST-1D", "layer 100x25x19 c25/3/2,p1"},
          {"FCN", "layer 16x128x150 c256/5,p2"},
          {"FCN, first layer", "layer 5x1x150 c128/8,p3:4"},
          {"TCN", "layer 32x30x400 c30/7,p48:0,d8"},
          {"TCN, last level", "layer 32x30x400 c30/7,p768:0,d128"},
          {"InceptionTime", "layer 64x32x427 c32/40,p19:20"},
          {"M5", "layer 32x1x8000 c32/80/16"},
          {"Whisper", "layer 1x80x3000 c384/3,p1"},
          {"wav2vec2, positions", "layer 1x768x781 c768/128,p64:63,g16"},
          {"VideoPose3D", "layer 1024x1024x9 c1024/3/3"},
          {"StridedTransformer", "layer 256x512x13 c256/3/13,p1"},
          {"ActionFormer", "layer 2x2048x2304 c512/3,p1"},
          {"ActionFormer, depthwise", "layer 2x512x2304 c512/3,p1,g512"},
          {"Conformer, depthwise", "layer 16x256x400 c256/31,p15,g256"}};
}

/// Draws the same numbers with every standard library.
class Dice {
 public:
  explicit Dice(unsigned seed) : engine_(seed) {}

  int below(int count) { return static_cast<int>(engine_() % static_cast<unsigned>(count)); }
  int pick(std::initializer_list<int> choices) {
    return choices.begin()[below(static_cast<int>(choices.size()))];
  }

  /// Evenly spread over the orders of magnitude.
  int size(double low, double high) {
    return static_cast<int>(std::lround(low * std::pow(high / low, below(1001) / 1000.0)));
  }

 private:
  std::mt19937 engine_;
};

std::string random_mlp(Dice& dice) {
  std::string text = fmt::format("{}", dice.size(8, 512));
  for (int left = 1 + dice.below(4); left > 0; --left) {
    text += fmt::format(" l{} relu", dice.size(16, 256));
  }
  return text;
}

std::string random_conv_net(Dice& dice, bool strided, bool separable) {
  int channels = dice.size(1, 8);
  int length = dice.size(32, 256);
  std::string text = fmt::format("{}x{}", channels, length);
  const char* norm = dice.below(2) == 0 ? " bn" : "";
  for (int left = 2 + dice.below(3); left > 0; --left) {
    const int out = dice.size(8, 64);
    const int kernel = dice.pick({3, 5, 7, 9});
    if (separable && channels > 8) {
      text += fmt::format(" c{0}/{1},same,g{0} c{2}/1", channels, kernel, out);
    } else {
      text += fmt::format(" c{}/{}/{},same", out, kernel, strided ? 2 : 1);
    }
    text += fmt::format("{} relu", norm);
    const bool pools = !strided && length >= 16 && dice.below(2) == 0;
    if (pools) text += " pool2";
    if (pools || strided) length /= 2;
    channels = out;
  }
  return text + (length <= 16 ? " flatten" : " average");
}

std::string random_model(Dice& dice, int index) {
  const int batch = dice.size(8, 256);
  const int family = index % 4;
  const std::string body =
      family == 0 ? random_mlp(dice) : random_conv_net(dice, family == 2, family == 3);
  return fmt::format("step {}x{} l{}", batch, body, dice.size(2, 40));
}

std::string random_conv(Dice& dice, int index) {
  for (;;) {
    const bool depthwise = index % 5 == 4;
    const int batch = dice.size(1, 128), in = dice.size(depthwise ? 8 : 1, 512);
    const int out = depthwise ? in : dice.size(8, 512), length = dice.size(16, 4096);
    const int kernel = dice.pick({1, 3, 3, 5, 7, 9, 15}), stride = dice.pick({1, 1, 1, 2, 4});
    const int dilation = stride == 1 ? dice.pick({1, 1, 2, 4}) : 1;
    std::string text = fmt::format("layer {}x{}x{} c{}/{}/{},same,d{},g{}", batch, in, length, out,
                                   kernel, stride, dilation, depthwise ? in : 1);
    const Case drawn = parse_case("", "", text);
    if (drawn.flops < 1e10 && drawn.bytes < 1e8) return text;
  }
}

Table table_of(const std::string& suite, unsigned seed) {
  Table table;
  const auto add = [&](const std::string& text) { table.emplace_back(text, text); };
  Dice dice(seed);
  if (suite == "steps" || suite == "inference") {
    for (const auto& [name, batch, text] : models) {
      table.emplace_back(name, suite == "steps" ? fmt::format("step {}x{}", batch, text)
                                                : fmt::format("infer 1x{}", text));
    }
  } else if (suite == "conv") {
    table = real_convs();
  } else if (suite == "linear") {
    for (const char* shape : {"1x784 l256", "100x100 l100", "100x125 l10", "128x784 l256",
                              "1024x1024 l1024", "89856x256 l512"}) {
      add(fmt::format("layer {}", shape));
    }
  } else if (suite == "random-steps" || suite == "random-conv") {
    for (int index = 0; index < 20; ++index) {
      add(suite == "random-conv" ? random_conv(dice, index) : random_model(dice, index));
    }
  } else if (suite == "overhead") {
    table.emplace_back("1,000 ops on 8 floats", "chain 8");
  }
  return table;
}

}  // namespace

const std::vector<std::string>& suite_names() {
  static const std::vector<std::string> names = {"steps",  "random-steps", "conv",    "random-conv",
                                                 "linear", "inference",    "overhead"};
  return names;
}

std::vector<Case> cases_of(const std::string& suite, unsigned seed) {
  std::vector<Case> cases;
  for (const auto& [name, text] : table_of(suite, seed)) {
    cases.push_back(parse_case(suite, name, text));
  }
  return cases;
}

}  // namespace bench
