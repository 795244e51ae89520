#pragma once

// Making tensors.

#include <initializer_list>
#include <optional>

#include "spool/tensor.h"

namespace spool {

/// The defaults are float32 (or the type of the values given) on the CPU; for the _like functions,
/// those of the tensor given.
struct TensorOptions {
  std::optional<DType> dtype;
  std::optional<Device> device;
  bool requires_grad = false;
};

Tensor zeros(const Shape& shape, const TensorOptions& options = {}, Where where = Where::current());
Tensor ones(const Shape& shape, const TensorOptions& options = {}, Where where = Where::current());

/// An integer value gives int64, unless the options say otherwise.
Tensor full(const Shape& shape, Scalar value, const TensorOptions& options = {},
            Where where = Where::current());

/// Uniform in [0, 1), and standard normal. A seed gives the same numbers on every device.
Tensor rand(const Shape& shape, const TensorOptions& options = {}, Where where = Where::current());
Tensor randn(const Shape& shape, const TensorOptions& options = {}, Where where = Where::current());

/// Uniform int64 in [low, high).
Tensor randint(std::int64_t low, std::int64_t high, const Shape& shape,
               const TensorOptions& options = {}, Where where = Where::current());

/// start, start + step, ... up to but without stop. Integers give int64.
Tensor arange(Scalar stop, const TensorOptions& options = {}, Where where = Where::current());
Tensor arange(Scalar start, Scalar stop, Scalar step = 1, const TensorOptions& options = {},
              Where where = Where::current());

Tensor zeros_like(TensorArg x, const TensorOptions& options = {});
Tensor ones_like(TensorArg x, const TensorOptions& options = {});
Tensor full_like(TensorArg x, Scalar value, const TensorOptions& options = {});
Tensor rand_like(TensorArg x, const TensorOptions& options = {});
Tensor randn_like(TensorArg x, const TensorOptions& options = {});

/// A copy of `count` row-major elements of type `dtype` in host memory.
Tensor from_host(const void* data, std::size_t count, DType dtype, const Shape& shape,
                 const TensorOptions& options = {}, Where where = Where::current());

/// A copy of row-major values.
template <class T>
Tensor tensor(const std::vector<T>& values, const Shape& shape, const TensorOptions& options = {},
              Where where = Where::current()) {
  if constexpr (std::is_same_v<T, bool>) {
    const std::vector<std::uint8_t> bytes(values.begin(), values.end());
    return from_host(bytes.data(), bytes.size(), DType::Bool, shape, options, where);
  } else {
    return from_host(values.data(), values.size(), dtype_of<T>(), shape, options, where);
  }
}

/// With one axis.
template <class T>
Tensor tensor(const std::vector<T>& values, const TensorOptions& options = {},
              Where where = Where::current()) {
  return tensor(values, Shape{static_cast<std::int64_t>(values.size())}, options, where);
}

template <class T>
Tensor tensor(std::initializer_list<T> values, const TensorOptions& options = {},
              Where where = Where::current()) {
  return tensor(std::vector<T>(values), options, where);
}

/// With no axes.
template <class T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
Tensor tensor(T value, const TensorOptions& options = {}, Where where = Where::current()) {
  return from_host(&value, 1, dtype_of<T>(), Shape(), options, where);
}

/// A tensor over row-major memory that `owner` keeps alive; nothing is copied. After a write that
/// did not go through Spool, call mark_written().
Tensor borrow(void* data, DType dtype, const Shape& shape, std::shared_ptr<void> owner,
              Device device = {}, Where where = Where::current());

template <class T>
Tensor borrow(T* data, const Shape& shape, std::shared_ptr<void> owner, Device device = {},
              Where where = Where::current()) {
  return borrow(data, dtype_of<T>(), shape, std::move(owner), device, where);
}

}  // namespace spool
