#pragma once

// A convolution that BatchNorm follows sums its results while they are still in the cache.

#include "cpu/product_output.h"
#include "spool/graph.h"

namespace spool::cpu {

/// Gives such a convolution a second output, and derives BatchNorm's sums from that.
void fuse_conv_moments(Graph& graph);

/// The second output: for each part of the work and each channel, the count, the sum and the sum of
/// squares, in float64. It does nothing for a launch that has no such output.
class ConvMoments {
 public:
  explicit ConvMoments(const Launch& launch);

  void clear(const Arguments& arguments) const;
  void add(const Arguments& arguments, int part, const ProductOutput<float>::Block& block) const;

 private:
  Index parts_ = 0;
  Index channels_ = 0;
};

}  // namespace spool::cpu
