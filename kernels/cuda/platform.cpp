#include "cuda/platform.h"

#include "cuda/gpu_backend.h"
#include "src/winners.h"

namespace spool::gpu::inline SPOOL_TARGET {

void install() {
  register_platform(device_type, {.device_count = runtime::device_count,
                                  .open = [](int index) -> std::unique_ptr<Backend> {
                                    kernels::load_tuning_from_environment();
                                    return std::make_unique<GpuBackend>(index);
                                  },
                                  .explain_absence = runtime::explain_absence,
                                  .explain_unsupported = runtime::explain_unsupported});
  install_attention();
  install_index();
  install_map();
  install_order();
  install_pools();
  install_positions();
  install_products();
  install_random();
  install_resample();
  install_rows();
  install_side_streams();
  install_user_streams();
}

}  // namespace spool::gpu::inline SPOOL_TARGET
