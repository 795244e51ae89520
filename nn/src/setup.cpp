#include "setup.h"

#include <fmt/core.h>

#include <cmath>

#include "spool/ops/create.h"
#include "spool/ops/elementwise.h"

namespace spool::nn::detail {

void check_at_least(const char* name, std::int64_t value, std::int64_t least) {
  if (value >= least) return;
  throw ValueError(fmt::format("{} must be at least {}, but is {}.", name, least, value));
}

void check_fraction(const char* name, double value) {
  if (value >= 0 && value <= 1) return;
  throw ValueError(fmt::format("{} must be from 0 to 1, but is {}.", name, value));
}

void check_not_negative(const char* name, double value) {
  if (value >= 0) return;
  throw ValueError(fmt::format("{} must be at least 0, but is {}.", name, value));
}

void check_divides(const char* divisor_name, std::int64_t divisor, const char* name,
                   std::int64_t value) {
  check_at_least(divisor_name, divisor);
  if (value % divisor == 0) return;
  throw ValueError(
      fmt::format("{} ({}) must be a multiple of {} ({}).", name, value, divisor_name, divisor));
}

Shape checked_sizes(const char* name, const PerAxis& sizes, int axes, std::int64_t least) {
  const Shape each = sizes.for_axes(axes, name);
  for (const std::int64_t size : each) check_at_least(name, size, least);
  return each;
}

std::string brief(const Shape& sizes) {
  return sizes == Shape::filled(sizes.rank(), sizes[0]) ? std::to_string(sizes[0])
                                                        : to_string(sizes);
}

Tensor default_weights(const Shape& shape, std::int64_t fan_in) {
  const double bound = 1 / std::sqrt(static_cast<double>(fan_in));
  return rand(shape) * (2 * bound) - bound;
}

}  // namespace spool::nn::detail
