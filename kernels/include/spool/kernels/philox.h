#pragma once

// Philox4x32-10 (Salmon et al., "Parallel Random Numbers: As Easy as 1, 2, 3", 2011).

#include <cmath>
#include <cstdint>

#include "spool/kernels/portable.h"

namespace spool::kernels {

struct PhiloxBlock {
  std::uint32_t words[4];
};

/// Numbers 4 * block to 4 * block + 3 of a stream.
SPOOL_HOST_DEVICE inline PhiloxBlock philox(std::uint64_t seed, std::uint64_t stream,
                                            std::uint64_t block) {
  const auto low = [](std::uint64_t value) { return static_cast<std::uint32_t>(value); };
  PhiloxBlock x = {{low(block), low(block >> 32), low(stream), low(stream >> 32)}};
  std::uint32_t key0 = low(seed);
  std::uint32_t key1 = low(seed >> 32);
  for (int round = 0; round < 10; ++round, key0 += 0x9e3779b9U, key1 += 0xbb67ae85U) {
    const std::uint64_t p0 = std::uint64_t{0xd2511f53U} * x.words[0];
    const std::uint64_t p1 = std::uint64_t{0xcd9e8d57U} * x.words[2];
    x = {{low(p1 >> 32) ^ x.words[1] ^ key0, low(p1), low(p0 >> 32) ^ x.words[3] ^ key1, low(p0)}};
  }
  return x;
}

enum class Distribution : std::uint8_t { Uniform, Normal };

/// In [0, 1), with 24 random bits, so that float32 and float64 get the same number.
SPOOL_HOST_DEVICE inline float unit_interval(std::uint32_t word) {
  return static_cast<float>(word >> 8) * 0x1p-24F;
}

/// Turns a block into four samples. Normal ones come in pairs, by the Box-Muller transform.
template <class T>
SPOOL_HOST_DEVICE inline void sample(Distribution distribution, const PhiloxBlock& block, T* out) {
  for (int lane = 0; lane < 4; ++lane) out[lane] = unit_interval(block.words[lane]);
  if (distribution == Distribution::Uniform) return;
  for (int pair = 0; pair < 4; pair += 2) {
    const T radius = std::sqrt(T(-2) * std::log(T(1) - out[pair]));
    const T angle = T(6.283185307179586) * out[pair + 1];
    out[pair] = radius * std::cos(angle);
    out[pair + 1] = radius * std::sin(angle);
  }
}

}  // namespace spool::kernels
