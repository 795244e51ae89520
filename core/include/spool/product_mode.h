#pragma once

#include <cstdint>

namespace spool {

/// What a GPU rounds the float32 factors of matmul and convolution to. Sums are float32.
enum class Precision : std::uint8_t { Float32, Tf32, BFloat16, Float16 };

/// Which GPU kernel runs a float32 matmul or convolution. docs/kernels.md describes them.
/// One that cannot take a launch leaves it to Spool's own choice.
enum class Contender : std::uint8_t {
  Default,
  Direct,
  Tiled,
  TensorCores,
  TapReuse,
  LowLatency,
  Warpgroup,
  Vendor,
  Fastest
};

/// The CPU ignores both: it always works in the operands' own type.
struct ProductMode {
  Precision precision = Precision::Float32;
  Contender contender = Contender::Default;
};

}  // namespace spool
