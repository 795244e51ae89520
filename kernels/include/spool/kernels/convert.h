#pragma once

// Element types and the conversions between them, the same on every back end.

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "spool/dtype.h"
#include "spool/kernels/portable.h"

namespace spool::kernels {

template <class To, class From>
SPOOL_HOST_DEVICE inline To bits_as(From from) {
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

/// IEEE binary16.
struct Half {
  std::uint16_t bits;

  /// Rounds to nearest, ties to even.
  SPOOL_HOST_DEVICE static Half from(float value) {
    const auto all = bits_as<std::uint32_t>(value);
    const std::uint32_t size = all & 0x7fffffffU;
    std::uint32_t result = 0x7c00U;
    if (size > 0x7f800000U) {
      result = 0x7e00U;
    } else if (size < 0x38800000U) {
      // Subnormal: floats near 0.5 are as far apart as these halves, so the addition rounds.
      result = bits_as<std::uint32_t>(bits_as<float>(size) + 0.5F) - 0x3f000000U;
    } else if (size < 0x47800000U) {
      result = (size - 0x38000000U + 0xfffU + ((size >> 13) & 1U)) >> 13;
    }
    return {static_cast<std::uint16_t>(((all >> 16) & 0x8000U) | result)};
  }

  SPOOL_HOST_DEVICE float widen() const {
    const std::uint32_t size = bits & 0x7fffU;
    float value = static_cast<float>(size) * 0x1p-24F;
    if (size >= 0x400U)
      value = bits_as<float>((size << 13) + (size >= 0x7c00U ? 0x70000000U : 0x38000000U));
    return (bits & 0x8000U) != 0 ? -value : value;
  }
};

/// The upper half of a float32.
struct BFloat16 {
  std::uint16_t bits;

  SPOOL_HOST_DEVICE static BFloat16 from(float value) {
    const auto all = bits_as<std::uint32_t>(value);
    if ((all & 0x7fffffffU) > 0x7f800000U) return {0x7fc0};
    return {static_cast<std::uint16_t>((all + 0x7fffU + ((all >> 16) & 1U)) >> 16)};
  }

  SPOOL_HOST_DEVICE float widen() const { return bits_as<float>(std::uint32_t{bits} << 16); }
};

template <class T>
inline constexpr bool is_narrow_float = std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>;

/// As a C++ cast, but defined for every value: a real becomes an int64 by truncation, saturating,
/// with NaN as 0, and an int64 wraps into a narrower integer.
template <class To, class From>
SPOOL_HOST_DEVICE inline To convert(From from) {
  if constexpr (std::is_same_v<To, From>) {
    return from;
  } else if constexpr (is_narrow_float<From>) {
    return convert<To>(from.widen());
  } else if constexpr (is_narrow_float<To>) {
    return To::from(static_cast<float>(from));
  } else if constexpr (std::is_same_v<To, bool>) {
    return from != From(0);
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    if (from >= From(0x1p63)) return static_cast<To>(INT64_MAX);
    if (from >= From(-0x1p63)) return static_cast<To>(static_cast<std::int64_t>(from));
    return static_cast<To>(from < From(0) ? INT64_MIN : 0);
  } else {
    return static_cast<To>(from);
  }
}

/// Calls `visit` with a value of the C++ type that stores `dtype`.
template <class Visit>
SPOOL_HOST_DEVICE inline auto with_element_type(DType dtype, Visit visit) {
  switch (dtype) {
    case DType::Float32:
      return visit(float{});
    case DType::Float64:
      return visit(double{});
    case DType::Int64:
      return visit(std::int64_t{});
    case DType::Bool:
      return visit(bool{});
    case DType::Float16:
      return visit(Half{});
    case DType::BFloat16:
      return visit(BFloat16{});
    case DType::Int32:
      return visit(std::int32_t{});
    default:
      return visit(std::uint8_t{});
  }
}

/// The same for a dtype that is known to be float32 or float64.
template <class Visit>
inline auto with_real_type(DType dtype, Visit visit) {
  return dtype == DType::Float64 ? visit(double{}) : visit(float{});
}

/// The same for float32, float64 or int64.
template <class Visit>
inline auto with_compute_type(DType dtype, Visit visit) {
  return dtype == DType::Int64 ? visit(std::int64_t{}) : with_real_type(dtype, visit);
}

/// The type in which long sums of T are kept.
template <class T>
using Total = std::conditional_t<std::is_integral_v<T>, T, double>;

}  // namespace spool::kernels
