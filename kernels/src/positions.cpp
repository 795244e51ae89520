#include "spool/kernels/positions.h"

namespace spool::kernels {

constinit Kernel count_nonzero_kernel{.name = "count_nonzero"};
constinit Kernel nonzero_kernel{.name = "nonzero"};
constinit Kernel arange_kernel{.name = "arange"};

}  // namespace spool::kernels
