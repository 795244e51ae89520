#include "case.h"

#include <numeric>
#include <regex>
#include <sstream>

namespace bench {
namespace {

void require(bool holds, const std::string& word, const std::string& problem) {
  if (!holds) throw std::invalid_argument("'" + word + "' " + problem);
}

double count_of(const Sizes& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), 1.0, std::multiplies());
}

Sizes parse_sizes(const std::string& word) {
  static const std::regex form("[1-9]\\d{0,8}(x[1-9]\\d{0,8}){0,2}");
  require(std::regex_match(word, form), word, "is not a shape such as 100x1x40");
  Sizes sizes;
  std::istringstream parts(word);
  for (std::string part; std::getline(parts, part, 'x');) sizes.push_back(std::stoll(part));
  return sizes;
}

Layer parse_conv(const std::string& word, Sizes& shape) {
  static const std::regex form(
      R"(c(\d{1,9})/(\d{1,9})(?:/(\d{1,9}))?(?:,p(\d{1,9})(?::(\d{1,9}))?|,(same))?)"
      R"((?:,d(\d{1,9}))?(?:,g(\d{1,9}))?)");
  std::smatch match;
  require(std::regex_match(word, match, form), word, "is not a conv such as c25/5/2,p1,d1,g1");
  require(shape.size() == 3, word, "needs an input of batch x channels x length");
  const auto number = [&](int group, std::int64_t otherwise) -> std::int64_t {
    return match[group].matched ? std::stoll(match[group]) : otherwise;
  };
  Layer conv{"conv",
             shape[1],
             number(1, 0),
             number(2, 0),
             number(3, 1),
             number(4, 0),
             number(5, number(4, 0)),
             number(7, 1),
             number(8, 1)};
  require(std::min({conv.out, conv.kernel, conv.stride, conv.dilation, conv.groups}) > 0, word,
          "has a size of 0");
  require(conv.in % conv.groups == 0 && conv.out % conv.groups == 0, word,
          "has groups that do not divide its channels");
  const std::int64_t reach = (conv.kernel - 1) * conv.dilation;
  if (match[6].matched) {
    conv.left = reach / 2;
    conv.right = reach - conv.left;
  }
  const std::int64_t padded = shape[2] + conv.left + conv.right;
  require(padded > reach, word, "is wider than its input");
  shape = {shape[0], conv.out, (padded - reach - 1) / conv.stride + 1};
  return conv;
}

Layer parse_layer(const std::string& word, Sizes& shape) {
  static const std::regex numbered("(l|pool)([1-9]\\d{0,8})");
  require(shape.size() > 1, word, "needs an input with a batch axis");
  if (word[0] == 'c') return parse_conv(word, shape);
  Layer layer{word, shape[1], shape[1]};
  std::smatch match;
  if (std::regex_match(word, match, numbered) && match[1] == "l") {
    require(shape.size() == 2, word, "needs flatten or average before it");
    layer.type = "linear";
    layer.out = shape[1] = std::stoll(match[2]);
  } else if (!match.empty()) {
    layer.type = "pool";
    layer.kernel = std::stoll(match[2]);
    require(shape.size() == 3 && shape[2] >= layer.kernel, word, "is wider than its input");
    shape[2] /= layer.kernel;
  } else if (word == "flatten" || word == "average") {
    require(shape.size() == 3, word, "needs an input of batch x channels x length");
    shape = {shape[0], word == "flatten" ? shape[1] * shape[2] : shape[1]};
  } else {
    require(word == "bn" || word == "relu", word,
            "is not a layer; use cK/T/S, lK, bn, relu, poolT, average or flatten");
  }
  return layer;
}

}  // namespace

Case parse_case(const std::string& suite, const std::string& name, const std::string& text) {
  Case result{suite, name, text};
  std::istringstream words(text);
  std::string word;
  words >> result.kind >> word;
  const std::string& kind = result.kind;
  require(kind == "step" || kind == "infer" || kind == "layer" || kind == "chain", kind,
          "is not step, infer, layer or chain");
  result.output = result.input = parse_sizes(word);
  double weights = 0;
  while (words >> word) {
    const Layer& layer = result.layers.emplace_back(parse_layer(word, result.output));
    if (layer.type != "conv" && layer.type != "linear") continue;
    const double terms = static_cast<double>(layer.in) * layer.kernel / layer.groups;
    // A step wants no gradient for its input.
    const int passes = kind == "infer" ? 1 : kind == "step" && weights == 0 ? 2 : 3;
    result.flops += 2 * passes * terms * count_of(result.output);
    weights += terms * layer.out;
  }
  require(kind == "chain" || weights > 0, text, "has no conv or linear layer");
  require(kind != "step" || result.output.size() == 2, text, "must end in a linear layer");
  const double elements = count_of(result.input) + count_of(result.output) + weights;
  result.bytes = 4 * elements * (kind == "layer" ? 2 : 1) + (kind == "step" ? 20 * weights : 0);
  return result;
}

}  // namespace bench
