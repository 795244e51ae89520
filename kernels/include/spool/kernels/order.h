#pragma once

// Kernels whose results depend on the order along an axis. Operands are contiguous and never empty.
// Values have any dtype.

#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "spool/kernels/portable.h"
#include "spool/queue.h"

namespace spool::kernels {

enum class Direction : std::uint8_t { Up, Down };

/// Input: x [outer, L, inner]. Output: its running sums along L, from the end if the direction is
/// Down. Attributes: Direction. Floating-point values are summed in float64 and keep their dtype.
/// Others give int64.
extern Kernel cumsum_kernel;
void cumsum(Direction direction, const Array& sums, const Array& x);

/// Input: x [rows, L]. Output: int64 [rows, K], for K <= L: where the first K values of each sorted
/// row are. Attributes: Direction. Equal values keep their order, and NaN is the greatest.
extern Kernel argsort_kernel;
void argsort(Direction direction, const Array& positions, const Array& x);

/// An unsigned number that is smaller for a value that sorts earlier.
template <class T>
SPOOL_HOST_DEVICE auto sort_key(T value, Direction direction) {
  using Key = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  constexpr Key sign = Key{1} << (8 * sizeof(Key) - 1);
  Key key = 0;
  if (value != 0) std::memcpy(&key, &value, sizeof(Key));  // -0 equals 0.
  key = std::is_floating_point_v<T> && (key & sign) != 0 ? ~key : key ^ sign;
  if constexpr (std::is_floating_point_v<T>) key = std::isnan(value) ? ~Key{0} : key;
  return direction == Direction::Up ? key : ~key;
}

}  // namespace spool::kernels
