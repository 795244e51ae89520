#pragma once

// The transforms of Winograd's F(4, r): four outputs of an r-tap filter from r + 3 products,
//   y = collect(spread(w) * spread(x))
// (Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks", 2016). The weight's
// gradient is the same identity, read from y and x to w.

#include "cpu/simd/product.h"

namespace spool::cpu {

inline constexpr Index winograd_outputs = 4;

/// Where tiles lie. Each point of a tile is a contiguous row of channels.
template <class T>
struct TileRows {
  T* data;
  Index point, tile, block;  ///< Strides.
};

struct TileCounts {
  Index blocks;
  Index tiles;     ///< In a block.
  Index channels;  ///< At least a vector's lanes.
};

struct WinogradTransforms {
  using Transform = void (*)(const TileRows<float>& to, const TileRows<const float>& from,
                             const TileCounts& counts);

  Transform spread_weight, spread_output, spread_input, collect_weight;

  /// It stores no point that is `end` elements or more from the start.
  void (*collect_output)(const TileRows<float>& to, const TileRows<const float>& from,
                         const TileCounts& counts, Index end, const Finish<float>& finish);
};

/// For 3, 4 or 5 taps.
const WinogradTransforms& winograd_transforms(Index taps);

}  // namespace spool::cpu
