#pragma once

// Max pooling of float32 with the channels last: all of a point's channels at once.

#include <span>

#include "cpu/workers.h"

namespace spool::cpu {

/// A point that a window covers.
struct PoolTap {
  Index offset;
  std::int32_t position;  ///< What `winners` holds if it wins.
};

/// Windows along the width that differ only in where they start.
struct PoolWindows {
  std::span<const PoolTap> taps;  ///< Those of the first.
  Index count;
  Index x_step, y_step, winners_step;
  std::int32_t position_step;
};

struct PoolLoops {
  Index lanes;  ///< The fewest channels that these take.

  void (*take_maxima)(float* y, std::int32_t* winners, const float* x, PoolWindows windows,
                      Index channels);

  /// Adds dy to the winner's element of dx or, if `overwrite`, stores it there and 0 in the rest.
  void (*return_gradients)(float* dx, const float* dy, const std::int32_t* winners,
                           PoolWindows windows, Index channels, bool overwrite);
};

const PoolLoops& pool_loops();

}  // namespace spool::cpu
