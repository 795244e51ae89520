#pragma once

// A benchmark case is one line of text, which every contender gets as JSON. docs/performance.md
// gives the syntax.

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace bench {

using Sizes = std::vector<std::int64_t>;

struct Layer {
  std::string type;  ///< conv, linear, bn, relu, pool, average or flatten.
  std::int64_t in = 0, out = 0, kernel = 1, stride = 1, left = 0, right = 0, dilation = 1,
               groups = 1;
};

struct Case {
  std::string suite, name, text;
  std::string kind;  ///< step, infer, layer or chain.
  Sizes input, output;
  std::vector<Layer> layers;
  std::int64_t lengths =
      1;             ///< For Spool alone: each step drops 0 to lengths - 1 positions in turn.
  double flops = 0;  ///< Of the direct algorithm.
  double bytes = 0;  ///< The least that must be read and written.
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Layer, type, in, out, kernel, stride, left, right, dilation,
                                   groups)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Case, suite, name, text, kind, input, output, layers, flops,
                                   bytes)

/// Throws std::invalid_argument, naming the word at fault.
Case parse_case(const std::string& suite, const std::string& name, const std::string& text);

/// The cases of one suite. Those drawn at random depend on `seed` alone.
std::vector<Case> cases_of(const std::string& suite, unsigned seed);

const std::vector<std::string>& suite_names();

}  // namespace bench
