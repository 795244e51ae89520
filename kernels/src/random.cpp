#include "spool/kernels/random.h"

namespace spool::kernels {

constinit Kernel random_kernel{.name = "random"};
constinit Kernel random_mask_kernel{.name = "random_mask"};
constinit Kernel random_integer_kernel{.name = "random_integer"};

void random(Distribution distribution, const Array& output, RandomStream stream,
            std::int64_t first) {
  submit(random_kernel, {}, {&output}, distribution, {stream.seed, stream.index, first});
}

}  // namespace spool::kernels
