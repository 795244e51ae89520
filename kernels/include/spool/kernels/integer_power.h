#pragma once

#include <cstdint>

#include "spool/kernels/portable.h"

namespace spool::kernels {

/// base^exponent modulo 2^64. A negative exponent gives the real result, truncated towards zero.
SPOOL_HOST_DEVICE inline std::int64_t compute_integer_power(std::int64_t base,
                                                            std::int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  std::uint64_t result = 1;
  auto factor = static_cast<std::uint64_t>(base);
  for (auto bits = static_cast<std::uint64_t>(exponent); bits != 0; bits >>= 1) {
    if ((bits & 1) != 0) result *= factor;
    factor *= factor;
  }
  return static_cast<std::int64_t>(result);
}

}  // namespace spool::kernels
