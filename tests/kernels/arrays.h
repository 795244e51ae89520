#pragma once

// Random arrays in random layouts, read and written without the kernels under test.

#include <cstdint>
#include <random>
#include <vector>

#include "spool/array.h"

namespace spool::testing {

using Values = std::vector<double>;

class Dice {
 public:
  explicit Dice(int seed) : engine_(seed) {}

  /// Both ends included.
  std::int64_t between(std::int64_t low, std::int64_t high);
  bool one_in(int count) { return between(1, count) == 1; }
  std::int64_t pick(std::initializer_list<std::int64_t> choices);
  DType real_dtype() { return one_in(4) ? DType::Float64 : DType::Float32; }

  /// Multiples of 1/64 in [-2, 2], which every real dtype holds exactly.
  Values values(std::int64_t count);

  /// Filled with such values. Its axes may be in any order in memory, with gaps.
  Array array(const Shape& shape, DType dtype);

  /// From now on, its arrays are contiguous.
  void keep_row_major() { row_major_ = true; }

 private:
  std::mt19937_64 engine_;
  bool row_major_ = false;
};

/// A row-major float32, float64, int64 or int32 array.
Array array_of(const Values& values, const Shape& shape, DType dtype = DType::Float32);

/// In row-major order.
Values values_of(const Array& array);

/// The greatest difference, over the greatest expected size if that is above 1. Values that are
/// not finite must be equal.
double error_between(const Values& actual, const Values& expected);

/// The position of element `flat` of a row-major array.
Shape position_of(std::int64_t flat, const Shape& shape);

/// The other way round. Axes are aligned at the end, and those of size 1 broadcast.
std::int64_t flat_of(const Shape& position, const Shape& shape);

/// Sets the number of threads for its lifetime.
class Threads {
 public:
  explicit Threads(std::int64_t count);
  ~Threads();

 private:
  int before_;
};

}  // namespace spool::testing
