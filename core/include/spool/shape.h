#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <string>
#include <vector>

namespace spool {

/// Up to eight sizes, held inline. Strides and lists of axes use it too.
class Shape {
 public:
  static constexpr int max_rank = 8;
  using value_type = std::int64_t;

  constexpr Shape() = default;
  Shape(std::initializer_list<std::int64_t> sizes) : Shape(sizes.begin(), sizes.end()) {}
  Shape(const std::vector<std::int64_t>& sizes)
      : Shape(sizes.data(), sizes.data() + sizes.size()) {}
  template <class Iterator>
    requires requires(Iterator at) { *at; }
  Shape(Iterator first, Iterator last) {
    for (; first != last; ++first) push_back(*first);
  }
  static Shape filled(int rank, std::int64_t value);

  std::size_t size() const { return static_cast<std::size_t>(rank_); }
  int rank() const { return static_cast<int>(rank_); }
  bool empty() const { return rank_ == 0; }

  std::int64_t operator[](std::size_t axis) const { return sizes_[axis]; }
  std::int64_t& operator[](std::size_t axis) { return sizes_[axis]; }
  std::int64_t back() const { return sizes_[rank_ - 1]; }
  const std::int64_t* begin() const { return sizes_; }
  const std::int64_t* end() const { return sizes_ + rank_; }
  std::int64_t* begin() { return sizes_; }
  std::int64_t* end() { return sizes_ + rank_; }

  void push_back(std::int64_t value) {
    if (rank_ == max_rank) throw_too_many_axes();
    sizes_[rank_++] = value;
  }
  void insert(int axis, std::int64_t value);
  void erase(int axis);

  /// The product of the sizes. Use checked_numel() on sizes that a user gave.
  std::int64_t numel() const {
    std::int64_t count = 1;
    for (const std::int64_t size : *this) count *= size;
    return count;
  }

  friend bool operator==(const Shape& a, const Shape& b) {
    if (a.rank_ != b.rank_) return false;
    for (std::int64_t axis = 0; axis < a.rank_; ++axis) {
      if (a.sizes_[axis] != b.sizes_[axis]) return false;
    }
    return true;
  }

 private:
  [[noreturn]] static void throw_too_many_axes();

  // Unused entries stay zero, so that equal shapes have equal bytes in a plan's signature.
  std::int64_t rank_ = 0;
  std::int64_t sizes_[max_rank] = {};
};

/// The element count. Throws ShapeError for a negative size or a product past 2^56.
std::int64_t checked_numel(const Shape& shape);

/// Row-major strides, in elements.
Shape contiguous_strides(const Shape& shape);

/// The shape that NumPy's rules give to `a` with `b`. Throws ShapeError if there is none.
Shape broadcast_shapes(const Shape& a, const Shape& b);

/// Strides that walk an array of `shape` and `strides` as if it had the larger shape `target`.
Shape broadcast_strides(const Shape& shape, const Shape& strides, const Shape& target);

/// As "[2, 3]".
std::string to_string(const Shape& shape);
std::ostream& operator<<(std::ostream& out, const Shape& shape);

}  // namespace spool
