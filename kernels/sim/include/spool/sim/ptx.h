#pragma once

// The functions of spool/gpu/ptx.h, which includes this file and describes them.

#include <cstdint>

#include "spool/kernels/convert.h"
#include "spool/sim/builtins.h"

namespace spool::sim {

void copy_async(const Place& target, const Place& source, int bytes, bool wanted, Site site);
void wait_for_predecessors();
void commit_copies();
void wait_for_copies(int pending, Site site);
void load_matrices(std::uint32_t* words, const Place& row, Site site);
void mma(gpu::MmaInput input, int count, float* c, const std::uint32_t* a, const std::uint32_t* b,
         Site site);

}  // namespace spool::sim

namespace spool::gpu::inline SPOOL_TARGET {

template <class T>
void copy_async(Shared<T> target, Global<const T> source, bool wanted = true, SPOOL_SITE) {
  static_assert(sizeof(T) == 4 || sizeof(T) == 8 || sizeof(T) == 16);
  sim::copy_async(target.place(), source.place(), sizeof(T), wanted, site);
}

inline void wait_for_predecessors() { sim::wait_for_predecessors(); }

inline void commit_copies() { sim::commit_copies(); }

template <int pending>
void wait_for_copies(SPOOL_SITE) {
  sim::wait_for_copies(pending, site);
}

template <class T>
void load_matrices(std::uint32_t (&words)[4], Shared<T> row, SPOOL_SITE) {
  sim::load_matrices(words, row.place(), site);
}

inline std::uint32_t round_to_tf32(float value) {
  const auto bits = kernels::bits_as<std::uint32_t>(value);
  return value != value ? 0x7fffe000U : (bits + 0x1000U) & 0xffffe000U;
}

template <MmaInput input>
std::uint32_t round_pair(float low, float high) {
  using Narrow = std::conditional_t<input == MmaInput::BFloat16, kernels::BFloat16, kernels::Half>;
  return Narrow::from(low).bits | std::uint32_t{Narrow::from(high).bits} << 16;
}

template <MmaInput input>
float widen_low(std::uint32_t word) {
  using Narrow = std::conditional_t<input == MmaInput::BFloat16, kernels::BFloat16, kernels::Half>;
  return Narrow{static_cast<std::uint16_t>(word)}.widen();
}

template <MmaInput input, int count>
void mma(float (&c)[count][4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[count][2],
         SPOOL_SITE) {
  sim::mma(input, count, c[0], a, b[0], site);
}

}  // namespace spool::gpu::inline SPOOL_TARGET
