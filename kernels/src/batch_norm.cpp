#include "spool/kernels/batch_norm.h"

#include "spool/kernels/optional.h"

namespace spool::kernels {

constinit Kernel batch_norm_kernel{.name = "batch_norm"};
constinit Kernel batch_norm_grad_kernel{.name = "batch_norm_grad"};

bool supports_batch_norm(const Array& x) {
  if (!runs_on(batch_norm_kernel, x.device()) || x.dtype() != DType::Float32 || x.numel() == 0 ||
      x.numel() > max_batch_norm_extent || !x.is_contiguous()) {
    return false;
  }
  // A block reads one channel. Rows shorter than a memory sector waste bandwidth, which matters
  // only in a large input.
  constexpr std::int64_t min_row_length = 8;
  constexpr std::int64_t max_latency_bound_count = 1 << 19;
  return x.numel() >= min_row_length * x.shape()[0] * x.shape()[1] ||
         x.numel() <= max_latency_bound_count;
}

}  // namespace spool::kernels
