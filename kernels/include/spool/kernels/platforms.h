#pragma once

namespace spool::kernels {

/// Makes "cpu" available, and "cuda:N" if it was built. Any program that has a Tensor has called
/// it.
void install_platforms();

}  // namespace spool::kernels
