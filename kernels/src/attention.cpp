#include "spool/kernels/attention.h"

#include "spool/kernels/optional.h"

namespace spool::kernels {

constinit Kernel attention_kernel{.name = "attention"};
constinit Kernel attention_grad_kernel{.name = "attention_grad"};

bool has_attention_kernels(Device device, DType dtype, std::int64_t depth) {
  if (!runs_on(attention_kernel, device)) return false;
  return device.is_cpu() ? dtype == DType::Float32 || dtype == DType::Float64
                         : dtype == DType::Float32 && depth <= max_gpu_attention_depth;
}

}  // namespace spool::kernels
