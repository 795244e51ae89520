#pragma once

// Runs of a map's steps that are common enough to have a float32 loop of their own. Values then
// pass from step to step in registers, and the waits for memory overlap the arithmetic.
// To add one, add it to `chains`.

#include <array>
#include <span>

#include "cpu/workers.h"
#include "spool/kernels/map.h"

namespace spool::cpu {

struct Chain {
  static constexpr int most_links = 4;

  /// An argument is the result of the link with that index, or one of these.
  enum Outside : std::int8_t { Tile = -1, Number = -2 };

  struct Link {
    kernels::Formula formula;
    std::array<int, 4> arguments;
    bool stored = true;  ///< If not, nothing past the chain may need its result.
  };

  int length;
  Link links[most_links];
};

inline constexpr auto chains = [] {
  using enum kernels::Formula;
  constexpr int tile = Chain::Tile;
  constexpr int number = Chain::Number;
  return std::to_array<Chain>({
      // Adam.
      {4,
       {{Lerp, {tile, tile, number}},
        {LerpSquare, {tile, tile, number}},
        {AdamDirection, {0, 1, number, number}, false},
        {MulAdd, {2, number, tile}}}},
      // SGD with momentum.
      {2, {{MulAdd, {tile, number, tile}}, {MulAdd, {0, number, tile}}}},
      // BatchNorm before relu, and the gradient of its input.
      {2, {{Normalize, {tile, tile, tile, tile}, false}, {Relu, {0}}}},
      {2, {{Normalize, {tile, tile, tile, tile}, false}, {MulAdd, {tile, tile, 0}}}},
  });
}();

/// Runs the steps from `first` on, over `values`, which has a tile for each of the program's. It
/// takes whole vectors only, and returns how many of the `count` points that makes.
using ChainLoop = Index (*)(const kernels::MapProgram& program, int first, float* const* values,
                            Index count);

/// For chains[index].
ChainLoop chain_loop(std::size_t index);

/// The index of a chain that starts at this step, or -1. `last_use` gives the last step that needs
/// each value, which for a result of the map is past all steps.
int find_chain(const kernels::MapProgram& program, int first, std::span<const int> last_use);

}  // namespace spool::cpu
