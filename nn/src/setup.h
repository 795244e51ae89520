#pragma once

// What the constructors of layers share.

#include "spool/ops/conv.h"

namespace spool::nn::detail {

/// Throws ValueError unless `value` is at least `least`.
void check_at_least(const char* name, std::int64_t value, std::int64_t least = 1);

/// Throws ValueError unless `value` is from 0 to 1.
void check_fraction(const char* name, double value);
void check_not_negative(const char* name, double value);

void check_divides(const char* divisor_name, std::int64_t divisor, const char* name,
                   std::int64_t value);

/// A size for each axis. Throws ValueError if one is below `least`.
Shape checked_sizes(const char* name, const PerAxis& sizes, int axes, std::int64_t least = 1);

/// As "3" if all sizes are equal, or else as "[3, 5]".
std::string brief(const Shape& sizes);

/// PyTorch's default for weights and biases: uniform within 1 / sqrt(fan_in) of zero.
Tensor default_weights(const Shape& shape, std::int64_t fan_in);

}  // namespace spool::nn::detail
