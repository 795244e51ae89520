#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace spool {

/// Element types. Float16, BFloat16, Int32 and UInt8 are for storing and converting.
enum class DType : std::uint8_t { Float32, Float64, Int64, Bool, Float16, BFloat16, Int32, UInt8 };

constexpr std::size_t size_of(DType dtype) {
  constexpr std::uint8_t sizes[] = {4, 8, 8, 1, 2, 2, 4, 1};
  return sizes[static_cast<std::size_t>(dtype)];
}

constexpr bool is_floating(DType dtype) {
  return dtype == DType::Float32 || dtype == DType::Float64 || dtype == DType::Float16 ||
         dtype == DType::BFloat16;
}

/// PyTorch's name for the type, such as "float32".
const char* to_string(DType dtype);

/// The dtype whose elements are the C++ type T.
template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, float>) {
    return DType::Float32;
  } else if constexpr (std::is_same_v<T, double>) {
    return DType::Float64;
  } else if constexpr (std::is_same_v<T, bool>) {
    return DType::Bool;
  } else if constexpr (std::is_same_v<T, std::uint8_t>) {
    return DType::UInt8;
  } else {
    static_assert(std::is_integral_v<T> && std::is_signed_v<T> && sizeof(T) >= 4,
                  "tensor elements are float, double, int64_t, int32_t, uint8_t or bool");
    return sizeof(T) == 8 ? DType::Int64 : DType::Int32;
  }
}

}  // namespace spool
