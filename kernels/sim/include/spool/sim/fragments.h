#pragma once

// How a warp holds matrices. tests/cute checks these against NVIDIA's own descriptions.

#include <cstdint>

namespace spool::sim {

/// Where a lane's values lie in the matrices of an mma. `value` counts a fragment's elements.
struct Cell {
  int row, column;
};

/// `per_word` is 1 for TF32 and 2 for the 16-bit types. The column is the summed index.
constexpr Cell a_cell(int per_word, int lane, int value) {
  const int word = value / per_word;
  return {lane / 4 + word % 2 * 8, (lane % 4 + word / 2 * 4) * per_word + value % per_word};
}

/// The row is the summed index.
constexpr Cell b_cell(int per_word, int lane, int value) {
  return {(lane % 4 + value / per_word * 4) * per_word + value % per_word, lane / 4};
}

constexpr Cell c_cell(int lane, int value) {
  return {lane / 4 + value / 2 * 8, lane % 4 * 2 + value % 2};
}

/// For ldmatrix: the lane that names the row from which `lane` gets `word`, and the place in it.
constexpr Cell matrix_cell(int lane, int word) { return {word * 8 + lane / 4, lane % 4}; }

/// wgmma is modelled for the 128-byte swizzle with no base offset.
constexpr bool is_supported_descriptor(std::uint64_t descriptor) {
  return descriptor >> 46 == 1 << 16;
}

/// Where wgmma reads one of a row's two 16-byte chunks in shared memory. The swizzle acts on the
/// address.
constexpr std::uint32_t get_chunk_address(std::uint64_t descriptor, int row, int chunk) {
  const auto start = static_cast<std::uint32_t>(descriptor & 0x3fff) * 16;
  const auto eight_row_stride = static_cast<std::uint32_t>(descriptor >> 32 & 0x3fff) * 16;
  const std::uint32_t address = start + row / 8 * eight_row_stride + row % 8 * 128 + chunk * 16;
  return address ^ (address >> 3 & 0x70);
}

}  // namespace spool::sim
