#pragma once

#include "spool/generator.h"
#include "spool/kernels/philox.h"
#include "spool/queue.h"

namespace spool::kernels {

/// Output: contiguous float32 or float64. Attributes: Distribution. Scalars: seed, stream, first.
extern Kernel random_kernel;

// A back end need not have the next two kernels, which save storing a Uniform sample u. Their
// output is contiguous, and their scalars follow the same three.

/// Output: bool, u >= threshold in float32. Scalars: threshold.
extern Kernel random_mask_kernel;

/// Output: int64, low + floor(u * count). Scalars: low, and count, which is under 2^32.
extern Kernel random_integer_kernel;

/// Whether it is one of the three.
inline bool is_random(const Kernel& kernel) {
  return &kernel == &random_kernel || &kernel == &random_mask_kernel ||
         &kernel == &random_integer_kernel;
}

/// Element i gets sample `first + i` of the stream, so a shard can draw its part of a batch.
void random(Distribution distribution, const Array& output, RandomStream stream,
            std::int64_t first = 0);

}  // namespace spool::kernels
