#include "spool/kernels/platforms.h"

#include "cpu/platform.h"
#include "cuda/platform.h"

namespace spool::kernels {

void install_platforms() {
  cpu::install();
#ifdef SPOOL_CUDA
  gpu::install();
#endif
}

}  // namespace spool::kernels
