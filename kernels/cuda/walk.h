#pragma once

// From a flat index to an offset in each of several strided arrays.

#include <array>
#include <bit>
#include <cstdint>

#include "spool/gpu/target.h"
#include "spool/launch.h"

namespace spool::gpu::inline SPOOL_TARGET {

constexpr std::int64_t divide_up(std::int64_t count, std::int64_t unit) {
  return (count + unit - 1) / unit;
}

/// The least power of two that is at least `count`, but no more than `most`.
constexpr int power_of_two_for(std::int64_t count, int most) {
  return count >= most ? most : static_cast<int>(std::bit_ceil(static_cast<unsigned>(count)));
}

/// GPUs have no divider. Below 2^31 a multiplication and a shift do the same.
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(std::int64_t value) : value_(value) {
    if (value > INT32_MAX) return;
    const auto wide = static_cast<std::uint64_t>(value);
    shift_ = static_cast<std::uint32_t>(std::bit_width(wide - 1));
    magic_ = static_cast<std::uint32_t>((((std::uint64_t{1} << shift_) - wide) << 32) / wide + 1);
  }

  constexpr std::int64_t value() const { return value_; }

  /// Divides `rest`, which is not negative, and returns the remainder.
  constexpr std::int64_t take_digit(std::int64_t& rest) const {
    const std::int64_t before = rest;
    if ((rest | value_) >> 31 == 0) {
      const auto low = static_cast<std::uint32_t>(rest);
      rest = (static_cast<std::uint32_t>(std::uint64_t{low} * magic_ >> 32) + low) >> shift_;
    } else {
      rest /= value_;
    }
    return before - rest * value_;
  }

 private:
  std::int64_t value_ = 1;
  std::uint32_t magic_ = 0;
  std::uint32_t shift_ = 0;
};

/// Nested loops as one. Each of its `tracks` is a sum of the loop counters times strides.
template <int tracks>
struct Walk {
  using Offsets = std::array<std::int64_t, tracks>;

  /// Wraps the loops so far in another.
  void add_outer(std::int64_t size, const Offsets& steps) {
    if (size == 1) return;
    count *= size;
    bool continues = rank > 0;
    for (int track = 0; continues && track < tracks; ++track) {
      continues = steps[track] == strides[rank - 1][track] * sizes[rank - 1].value();
    }
    if (continues) {
      sizes[rank - 1] = Divisor(sizes[rank - 1].value() * size);
      return;
    }
    sizes[rank] = Divisor(size);
    strides[rank++] = steps;
  }

  constexpr Offsets at(std::int64_t index) const {
    Offsets offsets = {};
#pragma unroll 1
    for (int axis = 0; axis < rank; ++axis) {
      const std::int64_t digit = axis + 1 < rank ? sizes[axis].take_digit(index) : index;
#pragma unroll
      for (int track = 0; track < tracks; ++track) offsets[track] += digit * strides[axis][track];
    }
    return offsets;
  }

  std::int64_t count = 1;
  std::int64_t rank = 0;
  Divisor sizes[Shape::max_rank];  ///< Innermost first.
  Offsets strides[Shape::max_rank] = {};
};

/// 0 for an absent operand.
inline std::int64_t stride_of(const Operand& operand, int axis) {
  return operand.present() ? operand.strides[axis] : 0;
}

inline bool is_aligned(const void* address, std::size_t bytes = 16) {
  return reinterpret_cast<std::uintptr_t>(address) % bytes == 0;
}

}  // namespace spool::gpu::inline SPOOL_TARGET
