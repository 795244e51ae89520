#include "kernels/arrays.h"

#include <hwy/targets.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>
#include <string_view>

#include "spool/kernels/convert.h"
#include "spool/kernels/platforms.h"
#include "spool/runtime.h"

namespace spool::testing {
namespace {

// SPOOL_TEST_ISA names the best instruction set that the kernels may use.
[[maybe_unused]] const bool installed = [] {
  const char* best = std::getenv("SPOOL_TEST_ISA");
  const std::string_view name = best != nullptr ? best : "";
  if (name == "avx2") hwy::DisableTargets(HWY_AVX2 - 1);
  if (name == "sse4") hwy::DisableTargets(HWY_SSE4 - 1);
  if (name == "scalar") hwy::DisableTargets(HWY_EMU128 - 1);
  kernels::install_platforms();
  return true;
}();

void write(const Array& array, const Values& values) {
  const RawAccess raw(array.storage(), Access::Write);
  kernels::with_element_type(array.dtype(), [&]<class T>(T) {
    std::ranges::transform(values, static_cast<T*>(raw.data()), kernels::convert<T, double>);
  });
}

}  // namespace

std::int64_t Dice::between(std::int64_t low, std::int64_t high) {
  return low + static_cast<std::int64_t>(engine_() % static_cast<std::uint64_t>(high - low + 1));
}

std::int64_t Dice::pick(std::initializer_list<std::int64_t> choices) {
  return choices.begin()[between(0, std::ssize(choices) - 1)];
}

Values Dice::values(std::int64_t count) {
  Values values(count);
  for (double& value : values) value = static_cast<double>(between(-128, 128)) / 64;
  return values;
}

Array Dice::array(const Shape& shape, DType dtype) {
  if (row_major_) return array_of(values(shape.numel()), shape, dtype);
  std::vector<int> order(shape.rank());
  std::iota(order.rbegin(), order.rend(), 0);
  const std::int64_t style = between(0, 3);
  if (style == 1 && shape.rank() > 1) std::rotate(order.begin(), order.end() - 2, order.end() - 1);
  if (style == 2) std::ranges::shuffle(order, engine_);
  Shape strides = shape;
  std::int64_t size = style == 2 && one_in(4) ? 2 : 1;
  for (const int axis : order) {
    strides[axis] = size;
    size *= shape[axis] + (style == 2 && one_in(3) ? 1 : 0);
  }
  const std::int64_t offset = style == 2 ? between(0, 3) : 0;
  return array_of(values(size + offset), {size + offset}, dtype).as_strided(shape, strides, offset);
}

Array array_of(const Values& values, const Shape& shape, DType dtype) {
  Array array = Array::empty(shape, dtype, {});
  write(array, values);
  return array;
}

Values values_of(const Array& array) {
  const RawAccess raw(array.storage(), Access::Read);
  Values values(array.numel());
  kernels::with_element_type(array.dtype(), [&]<class T>(T) {
    const T* data = static_cast<const T*>(raw.data()) + array.offset();
    for (std::int64_t flat = 0; flat < std::ssize(values); ++flat) {
      const Shape at = position_of(flat, array.shape());
      const std::int64_t offset =
          std::inner_product(at.begin(), at.end(), array.strides().begin(), std::int64_t{0});
      values[flat] = kernels::convert<double>(data[offset]);
    }
  });
  return values;
}

double error_between(const Values& actual, const Values& expected) {
  if (actual.size() != expected.size()) return INFINITY;
  double error = 0;
  double scale = 1;
  for (std::size_t at = 0; at < actual.size(); ++at) {
    if (std::isfinite(actual[at]) && std::isfinite(expected[at])) {
      error = std::max(error, std::abs(actual[at] - expected[at]));
      scale = std::max(scale, std::abs(expected[at]));
    } else if (actual[at] != expected[at] &&
               !(std::isnan(actual[at]) && std::isnan(expected[at]))) {
      return INFINITY;
    }
  }
  return error / scale;
}

Shape position_of(std::int64_t flat, const Shape& shape) {
  Shape position = shape;
  for (int axis = shape.rank() - 1; axis >= 0; flat /= shape[axis--]) {
    position[axis] = flat % shape[axis];
  }
  return position;
}

std::int64_t flat_of(const Shape& position, const Shape& shape) {
  std::int64_t flat = 0;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    flat = flat * shape[axis] + position[axis + position.rank() - shape.rank()] % shape[axis];
  }
  return flat;
}

Threads::Threads(std::int64_t count) : before_(get_num_threads()) {
  set_num_threads(static_cast<int>(count));
}
Threads::~Threads() { set_num_threads(before_); }

}  // namespace spool::testing
