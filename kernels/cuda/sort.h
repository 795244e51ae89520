#pragma once

// A stable sort of each row of a contiguous matrix, for argsort and scatter_add.

#include "spool/gpu.h"
#include "spool/kernels/order.h"

namespace spool::gpu::inline SPOOL_TARGET {

inline constexpr std::int64_t max_sort_length = (std::int64_t{1} << 31) - (1 << 16);

/// How the bits of an element are ordered.
enum class KeyType : std::uint8_t { Unsigned, Signed, Floating, Float16, BFloat16 };

struct SortProblem {
  std::int64_t row_count;
  int length;
  int output_length;  ///< The first positions of each sorted row that are stored.
  int key_bits;       ///< Higher bits are the same in all encoded keys.
  KeyType key_type = KeyType::Unsigned;
  kernels::Direction direction = kernels::Direction::Up;  ///< Up for Unsigned keys.
  std::int16_t padding = 0;  ///< Graph replay compares parameters as bytes.
};

/// Where a sort writes [row_count, output_length] elements. A null pointer is skipped.
template <class Key>
struct SortOutput {
  Global<Key> keys;  ///< Encoded by kernels::sort_key, unless they are Unsigned.
  Global<std::int32_t> positions;
  Global<std::int64_t> wide_positions;
};

std::size_t get_sort_workspace_bytes(const SortProblem& problem, std::size_t key_bytes);

/// Instantiated for std::uint32_t. The sort uses the start of the workspace. Keys that are
/// stored in fewer bits are zero-extended as they are loaded.
template <class Key, class Stored = Key>
void launch_sort(const Arguments& arguments, const SortProblem& problem,
                 std::type_identity_t<Global<const Stored>> keys, const SortOutput<Key>& output);

}  // namespace spool::gpu::inline SPOOL_TARGET
