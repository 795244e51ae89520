#pragma once

#include <cstdint>
#include <type_traits>

namespace spool {

/// A number of any C++ arithmetic type. Integers keep all 64 bits.
class Scalar {
 public:
  constexpr Scalar() = default;

  template <class T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
  constexpr Scalar(T value) : is_integer_(std::is_integral_v<T>) {
    if constexpr (std::is_integral_v<T>) {
      integer_ = static_cast<std::int64_t>(value);
    } else {
      real_ = static_cast<double>(value);
    }
  }

  constexpr bool is_integer() const { return is_integer_; }

  template <class T>
  constexpr T to() const {
    return is_integer_ ? static_cast<T>(integer_) : static_cast<T>(real_);
  }

 private:
  union {
    std::int64_t integer_ = 0;
    double real_;
  };
  bool is_integer_ = true;
};

}  // namespace spool
