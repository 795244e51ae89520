#pragma once

// The argument checks that ops share. Each throws on behalf of the running op.

#include <fmt/core.h>

#include <initializer_list>

#include "spool/tensor.h"

namespace spool {

/// The name of the running op.
const char* op_name();

/// Lets the user's code run in the middle of an op, with errors at its own lines.
class UserCode {
 public:
  UserCode() : was_inside_(std::exchange(context().inside_op, false)) {}
  ~UserCode() { context().inside_op = was_inside_; }
  UserCode(const UserCode&) = delete;
  UserCode& operator=(const UserCode&) = delete;

 private:
  bool was_inside_;
};

/// A tensor and what the op calls it. An undefined tensor passes every check.
struct Named {
  const char* role;
  const Tensor& tensor;
};

/// As "the weight '0.weight'".
std::string label(const Named& named);

/// As "to(DType::Float32)".
std::string conversion_to(DType dtype);

/// The indices of the element with this row-major number.
Shape position_in(const Shape& shape, std::int64_t number);

/// `dim` as an axis from 0. As in PyTorch, a tensor with no axes counts as having one.
int checked_axis(std::int64_t dim, int rank);

[[noreturn]] void throw_mixed_devices(std::span<const Named> tensors);
void check_same_device(std::initializer_list<Named> tensors);

/// For the kernels that do not convert: one device, and all float32 or all float64.
void check_same_real_type(std::initializer_list<Named> tensors);

void check_floating(const Named& named);
void check_dtype(const Named& named, DType dtype);
void check_shape(const Named& named, const Shape& shape);

/// Refuses a value outside [least, most], and NaN.
void check_range(const char* option, double value, double least, double most);
void check_at_least(const char* option, std::int64_t value, std::int64_t least);

bool broadcasts_to(const Shape& shape, const Shape& target);

/// Throws ShapeError unless the tensor broadcasts to `target`.
void check_broadcasts_to(const Named& named, const Shape& target);

/// Explains why x [N, C, ...] does not have the `channels` that `owner` expects.
[[noreturn]] void throw_channel_mismatch(const Tensor& x, const Named& owner,
                                         std::int64_t channels);

}  // namespace spool
