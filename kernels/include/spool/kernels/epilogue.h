#pragma once

#include <cstddef>
#include <cstdint>

namespace spool::kernels {

/// What matmul and convolution do to each sum before they store it, in this order:
/// add the bias, add the addend, apply relu, apply the gate (Formula::ReluGate).
/// Ops give only the bias. Rewrites fill in the rest, from the launches that they absorb.
struct Epilogue {
  /// The kernel's inputs after its two factors. All three are listed, and any may be absent.
  /// The bias has one value for each column or channel; the others have the output's shape.
  static constexpr std::size_t bias = 2;
  static constexpr std::size_t addend = 3;
  static constexpr std::size_t gate = 4;

  std::int64_t relu = 0;
};

}  // namespace spool::kernels
