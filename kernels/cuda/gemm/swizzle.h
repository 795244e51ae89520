#pragma once

// The layout in shared memory that wgmma calls K-major with the 128-byte swizzle. Each row is 128
// bytes, and the matrix starts at a multiple of 1,024. tests/cute checks it against CuTe's.

#include <cstdint>

namespace spool::gpu {

inline constexpr int swizzled_row_bytes = 128;

/// The byte offset of a row's 16-byte chunk. Both a row's eight chunks and eight rows' first
/// chunks cover all banks.
constexpr int get_swizzled_offset(int row, int chunk) {
  return row * swizzled_row_bytes + (chunk ^ row % 8) * 16;
}

/// Adding c to it names the columns from chunk c on.
constexpr std::uint64_t make_matrix_descriptor(std::uint32_t shared_address) {
  constexpr std::uint64_t unused_leading_offset = std::uint64_t{1} << 16;
  constexpr std::uint64_t eight_row_stride = std::uint64_t{8 * swizzled_row_bytes / 16} << 32;
  constexpr std::uint64_t swizzle_128_bytes = std::uint64_t{1} << 62;
  return shared_address / 16 | unused_leading_offset | eight_row_stride | swizzle_128_bytes;
}

}  // namespace spool::gpu
