#include "spool/kernels/norm.h"

#include <algorithm>

#include "spool/kernels/optional.h"

namespace spool::kernels {

constinit Kernel norm_kernel{.name = "norm"};
constinit Kernel norm_grad_kernel{.name = "norm_grad"};

bool supports_norm(const Array& x, const Shape& sizes) {
  if (x.numel() == 0 || !runs_on(norm_kernel, x.device())) return false;
  constexpr std::int64_t max_gpu_count = std::int64_t{1} << 30;
  return x.device().is_cpu() || (x.dtype() == DType::Float32 && x.numel() <= max_gpu_count &&
                                 sizes[2] * sizes[3] <= max_gpu_norm_length);
}

std::int64_t count_norm_partials(Device device, const Shape& sizes) {
  if (device.is_cpu()) return 0;
  // Enough threads to fill a GPU, with partial sums that fit its L2 cache.
  constexpr std::int64_t max_elements = 1 << 20;
  const std::int64_t max_count =
      std::max<std::int64_t>(max_elements / (sizes.numel() / sizes[0]), 1);
  const std::int64_t samples_per_partial = (sizes[0] + max_count - 1) / max_count;
  return (sizes[0] + samples_per_partial - 1) / samples_per_partial;
}

}  // namespace spool::kernels
