#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "spool/dtype.h"
#include "spool/shape.h"
#include "spool/storage.h"

namespace spool {

/// A strided view of a Storage. It knows nothing of autograd, and may be undefined.
/// Its view functions take valid, non-negative axes: ops check what users give them.
class Array {
 public:
  Array() = default;
  Array(std::shared_ptr<Storage> storage, DType dtype, const Shape& shape, const Shape& strides,
        std::int64_t offset)
      : storage_(std::move(storage)),
        shape_(shape),
        strides_(strides),
        offset_(offset),
        dtype_(dtype) {}

  /// A row-major array on a new storage, for a launch to fill.
  static Array empty(const Shape& shape, DType dtype, Device device);

  /// A CPU array that holds a copy of row-major `data`.
  static Array from_host(const void* data, const Shape& shape, DType dtype);

  bool defined() const { return storage_ != nullptr; }
  const std::shared_ptr<Storage>& storage() const { return storage_; }
  DType dtype() const { return dtype_; }
  Device device() const { return storage_->device(); }
  const Shape& shape() const { return shape_; }
  const Shape& strides() const { return strides_; }  ///< In elements, never negative.
  std::int64_t offset() const { return offset_; }    ///< In elements.
  int rank() const { return shape_.rank(); }
  std::int64_t numel() const { return shape_.numel(); }

  bool is_contiguous() const;

  /// Whether two of its elements may share an address, as after expand().
  bool overlaps_itself() const;

  /// Whether the two may share an element.
  bool overlaps(const Array& other) const;

  Array as_strided(const Shape& shape, const Shape& strides, std::int64_t offset) const {
    return {storage_, dtype_, shape, strides, offset};
  }
  Array transpose(int a, int b) const;
  Array permute(const Shape& axes) const;
  Array slice(int axis, std::int64_t start, std::int64_t stop, std::int64_t step = 1) const;
  Array expand(const Shape& shape) const;
  Array unsqueeze(int axis) const;
  Array squeeze(int axis) const;

  /// The same elements in a shape of equal count, if strides can express that.
  std::optional<Array> try_reshape(const Shape& shape) const;

 private:
  Array(std::shared_ptr<Storage> storage, DType dtype, const Shape& shape)
      : storage_(std::move(storage)),
        shape_(shape),
        strides_(contiguous_strides(shape)),
        dtype_(dtype) {}

  std::shared_ptr<Storage> storage_;
  Shape shape_;
  Shape strides_;
  std::int64_t offset_ = 0;
  DType dtype_ = DType::Float32;
};

/// As "float32 [128, 1024] on cuda:0".
std::string describe(const Array& array);

/// Elements from the first that a view touches to just past the last; 0 if it has none.
std::int64_t extent_of(const Shape& shape, const Shape& strides);

}  // namespace spool
