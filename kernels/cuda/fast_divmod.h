#pragma once

#include <bit>
#include <cstdint>

#include "spool/gpu/target.h"

namespace spool::gpu::inline SPOOL_TARGET {

/// Division by a multiplication and a shift, since GPUs have no integer divider.
/// The divisor is in [1, 2^31) and the dividend in [0, 2^31).
class FastDivmod {
 public:
  FastDivmod() = default;
  explicit FastDivmod(std::int64_t divisor) : divisor_(static_cast<std::int32_t>(divisor)) {
    const auto wide = static_cast<std::uint64_t>(divisor);
    shift_ = static_cast<std::uint32_t>(std::bit_width(wide - 1));
    multiplier_ =
        static_cast<std::uint32_t>((((std::uint64_t{1} << shift_) - wide) << 32) / wide + 1);
  }

  constexpr std::int32_t get_divisor() const { return divisor_; }

  constexpr std::int32_t divide(std::int32_t dividend) const {
    const auto value = static_cast<std::uint32_t>(dividend);
    const auto high = static_cast<std::uint32_t>(std::uint64_t{value} * multiplier_ >> 32);
    return static_cast<std::int32_t>((high + value) >> shift_);
  }

  /// Replaces `index` by the quotient, and returns the remainder.
  constexpr std::int32_t divmod(std::int32_t& index) const {
    const std::int32_t dividend = index;
    index = divide(dividend);
    return dividend - index * divisor_;
  }

 private:
  std::int32_t divisor_ = 1;
  std::uint32_t multiplier_ = 0;
  std::uint32_t shift_ = 0;
};

}  // namespace spool::gpu::inline SPOOL_TARGET
