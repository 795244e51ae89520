#include "spool/kernels/resample.h"

#include <algorithm>

namespace spool::kernels {

constinit Kernel resample_kernel{.name = "resample", .any_strides = true};

std::int64_t Resampling::estimate_tap_count() const {
  const std::int64_t result_count = transposed != 0 ? from : to;
  std::int64_t count = 0;
  for (const std::int64_t result : {(result_count - 1) / 2, result_count / 2}) {
    const Span span = sources(result);
    count = std::max(count, span.end - span.begin);
  }
  return count;
}

}  // namespace spool::kernels
