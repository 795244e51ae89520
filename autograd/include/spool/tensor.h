#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <memory>
#include <source_location>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "spool/array.h"
#include "spool/autograd/edge.h"
#include "spool/context.h"
#include "spool/error.h"
#include "spool/scalar.h"

namespace spool {

/// The caller's file and line. As a defaulted last parameter it fills itself in.
using Where = std::source_location;

class Tensor;
struct TensorArg;
class TensorOrScalar;
template <class T>
class RawData;

namespace autograd {

/// What all copies of one Tensor handle share.
struct TensorState {
  explicit TensorState(Array&& values) : array(std::move(values)) {}
  explicit TensorState(const Array& values) : array(values) {}

  Array array;
  Edge edge;  ///< Read it through edge_of(), which brings a view's up to date.
  bool requires_grad = false;
  const char* name = nullptr;

  /// Set by retain_grad(). A leaf's gradient lives in its node instead.
  std::shared_ptr<Tensor> retained_grad;

  /// For a view: the tensor that owns the elements.
  std::shared_ptr<TensorState> base;

  /// For a base, its recorded writes. For a view, how many of them `edge` accounts for.
  std::atomic<std::uint32_t> recorded_writes = 0;

  /// A view of a tensor on the tape, made under NoGrad, stays off the tape.
  bool unlinked = false;

  /// Set on a value that an accessor computes, such as a weight under weight_norm(), and inherited
  /// by views and detach(). A write would be lost, so it throws with this text as the fix.
  const char* read_only_fix = nullptr;
};

/// Relinks a view whose base has been written since.
void refresh_view(TensorState& view);

}  // namespace autograd

struct BackwardOptions {
  bool retain_graph = false;  ///< Keeps the saved tensors, for another pass over the same tape.
};

/// Gets a tensor's gradient during backward. It returns a replacement, or an undefined tensor.
using Hook = std::function<Tensor(const Tensor& grad)>;

/// Dropping the handle leaves the hook in place.
class HookHandle {
 public:
  HookHandle() = default;
  explicit HookHandle(std::weak_ptr<Hook> hook) : hook_(std::move(hook)) {}
  void remove();

 private:
  std::weak_ptr<Hook> hook_;
};

/// A handle to an array and its place on the tape. Copies share both, so a const handle can still
/// write. Negative axes count from the end. All but defined() and is() throw on an empty handle.
class Tensor {
 public:
  Tensor() = default;

  /// A leaf that shares the array's storage. An undefined array gives an empty handle.
  explicit Tensor(const Array& array);
  explicit Tensor(Array&& array);

  Tensor(const Tensor&) = default;
  Tensor(Tensor&&) noexcept = default;
  ~Tensor() = default;

  /// Assignment to a variable rebinds the handle, and writes no element.
  Tensor& operator=(const Tensor&) & = default;
  Tensor& operator=(Tensor&&) & noexcept = default;

  /// Assignment to a temporary, as in `x.select(0, 0) = y`, is copy_() or fill_(). It throws if no
  /// other tensor shares the temporary's elements.
  Tensor& operator=(TensorArg source) &&;
  Tensor& operator=(Scalar value) &&;

  bool defined() const { return state_ != nullptr; }

  /// Whether the two are handles to one tensor.
  bool is(const Tensor& other) const { return state_ == other.state_; }

  /// Equal for handles to one tensor: a key for maps.
  const void* id() const { return state_.get(); }

  const Array& array() const { return state()->array; }
  const Shape& shape() const { return array().shape(); }
  const Shape& strides() const { return array().strides(); }
  DType dtype() const { return array().dtype(); }
  Device device() const { return array().device(); }
  int dim() const { return array().rank(); }
  std::int64_t numel() const { return array().numel(); }
  std::int64_t size(std::int64_t dim, Where where = Where::current()) const;
  bool is_contiguous() const { return array().is_contiguous(); }

  /// The writes to its storage since it was made. Views and detach() share the count.
  std::int64_t version() const { return array().storage()->version(); }

  /// What errors and pictures of the tape call it, such as "1.weight". Views inherit it.
  std::string_view name() const { return state()->name != nullptr ? state()->name : ""; }
  Tensor set_name(std::string_view name) const;

  // Reading. Each waits for the queued work that it needs, and converts to T.

  template <class T>
  T item(Where where = Where::current()) const;

  /// In row-major order, from any device.
  template <class T>
  std::vector<T> to_vector(Where where = Where::current()) const;

  /// The memory of a contiguous CPU tensor of dtype T, for as long as the result lives.
  /// write() counts as a write, and the tape does not record it.
  template <class T>
  RawData<const T> read(Where where = Where::current()) const;
  template <class T>
  RawData<T> write(Where where = Where::current()) const;

  /// Counts a write that the owner of borrowed memory made.
  void mark_written(Where where = Where::current()) const;

  // Gradients.

  bool requires_grad() const;
  Tensor requires_grad_(bool required = true, Where where = Where::current()) const;

  /// Whether no recorded op made it.
  bool is_leaf() const;

  /// A leaf's accumulated gradient; undefined until a backward pass reaches it.
  Tensor grad() const;

  /// `grad` has this leaf's shape, dtype and device, or is undefined.
  void set_grad(const Tensor& grad, Where where = Where::current()) const;
  void reset_grad() const;

  /// Makes backward keep the gradient of a tensor that is not a leaf, for grad().
  void retain_grad(Where where = Where::current()) const;
  HookHandle register_hook(Hook hook, Where where = Where::current()) const;

  /// Adds this one-element tensor's gradient to the grad() of each leaf that it depends on.
  /// If it throws, no gradient has changed.
  void backward(BackwardOptions options = {}, Where where = Where::current()) const;

  /// As above for any shape, given the gradient with respect to this tensor.
  void backward(const Tensor& gradient, BackwardOptions options = {},
                Where where = Where::current()) const;

  /// The same storage, off the tape.
  Tensor detach() const;

  /// Points this leaf, and so all its handles, at the storage of `data`, which has its shape. Its
  /// gradient moves to the new dtype and device. Backward refuses a tape recorded before.
  void set_data(const Tensor& data, Where where = Where::current()) const;

  // Copies. to() and contiguous() return the tensor itself if there is nothing to change.

  Tensor to(Device device, Where where = Where::current()) const;
  Tensor to(DType dtype, Where where = Where::current()) const;
  Tensor clone(Where where = Where::current()) const;
  Tensor contiguous(Where where = Where::current()) const;

  // Views, which share the storage. reshape() and flatten() copy if strides cannot do it.

  /// One size may be -1.
  Tensor reshape(const Shape& shape, Where where = Where::current()) const;
  Tensor flatten(std::int64_t start_dim = 0, std::int64_t end_dim = -1,
                 Where where = Where::current()) const;
  Tensor transpose(std::int64_t a, std::int64_t b, Where where = Where::current()) const;
  Tensor permute(const Shape& dims, Where where = Where::current()) const;
  Tensor unsqueeze(std::int64_t dim, Where where = Where::current()) const;
  Tensor squeeze(std::int64_t dim, Where where = Where::current()) const;
  Tensor squeeze(Where where = Where::current()) const;

  /// A size of -1 keeps that axis as it is.
  Tensor expand(const Shape& shape, Where where = Where::current()) const;

  /// As Python's start:stop:step, for a positive step.
  Tensor slice(std::int64_t dim, std::int64_t start, std::int64_t stop, std::int64_t step = 1,
               Where where = Where::current()) const;
  Tensor select(std::int64_t dim, std::int64_t index, Where where = Where::current()) const;

  /// Pieces of `size` along the axis; the last may be shorter.
  std::vector<Tensor> split(std::int64_t size, std::int64_t dim = 0,
                            Where where = Where::current()) const;

  /// Pieces of these sizes, which add up to the axis.
  std::vector<Tensor> split_with_sizes(const std::vector<std::int64_t>& sizes, std::int64_t dim = 0,
                                       Where where = Where::current()) const;

  /// split() into at most `count` pieces.
  std::vector<Tensor> chunk(std::int64_t count, std::int64_t dim = 0,
                            Where where = Where::current()) const;

  // Writes. Each returns the tensor. A source that overlaps it is read as if copied first.

  Tensor add_(TensorOrScalar other, Where where = Where::current()) const;
  Tensor sub_(TensorOrScalar other, Where where = Where::current()) const;
  Tensor mul_(TensorOrScalar other, Where where = Where::current()) const;
  Tensor div_(TensorOrScalar other, Where where = Where::current()) const;
  Tensor relu_(Where where = Where::current()) const;
  Tensor fill_(Scalar value, Where where = Where::current()) const;
  Tensor zero_(Where where = Where::current()) const;

  /// Broadcasts and converts `source`, which may be on another device.
  Tensor copy_(const Tensor& source, Where where = Where::current()) const;

  /// For code that works on the tape itself.
  const std::shared_ptr<autograd::TensorState>& state() const {
    if (state_ == nullptr) throw_undefined();
    return state_;
  }

 private:
  [[noreturn]] static void throw_undefined();
  void copy_to_host(void* target, DType dtype, bool single, Where where) const;
  const Array& checked_for_raw(DType dtype, Access access) const;

  std::shared_ptr<autograd::TensorState> state_;
};

/// An op's first tensor. The compiler builds it at the call, which is how even an operator learns
/// the caller's line. Use it only as a parameter.
struct TensorArg {
  TensorArg(const Tensor& value, Where at = Where::current()) : tensor(value), where(at) {}
  const Tensor& operator*() const { return tensor; }
  const Tensor* operator->() const { return &tensor; }

  const Tensor& tensor;
  Where where;
};

/// A parameter that takes a tensor or a number.
class TensorOrScalar {
 public:
  TensorOrScalar(const Tensor& value) : tensor_(&value) {}
  TensorOrScalar(Scalar value) : scalar_(value) {}
  template <class T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
  TensorOrScalar(T value) : scalar_(value) {}

  /// Null for a number.
  const Tensor* tensor() const { return tensor_; }
  Scalar scalar() const { return scalar_; }

 private:
  const Tensor* tensor_ = nullptr;
  Scalar scalar_;
};

/// A tensor's elements as a range, from Tensor::read or Tensor::write.
template <class T>
class RawData {
 public:
  explicit RawData(const Array& array)
      : access_(array.storage(), std::is_const_v<T> ? Access::Read : Access::Write),
        elements_(static_cast<T*>(access_.data()) + array.offset(),
                  static_cast<std::size_t>(array.numel())) {}

  T* data() const { return elements_.data(); }
  std::size_t size() const { return elements_.size(); }
  T& operator[](std::size_t index) const { return elements_[index]; }
  T* begin() const { return data(); }
  T* end() const { return data() + size(); }

 private:
  RawAccess access_;
  std::span<T> elements_;
};

/// As "tensor([1, 2], float32 [2] on cpu)". Long axes show only their ends.
std::string to_string(const Tensor& tensor);
std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

inline bool Tensor::requires_grad() const {
  autograd::TensorState& self = *state();
  if (self.base != nullptr && self.recorded_writes != self.base->recorded_writes) {
    autograd::refresh_view(self);
  }
  return self.requires_grad;
}

namespace detail {

/// T itself if a dtype has it, or else the type through which it is read.
template <class T>
using ElementFor =
    std::conditional_t<std::is_same_v<T, float> || std::is_same_v<T, bool> ||
                           std::is_same_v<T, std::uint8_t> || std::is_same_v<T, std::int32_t>,
                       T, std::conditional_t<std::is_integral_v<T>, std::int64_t, double>>;

}  // namespace detail

template <class T>
T Tensor::item(Where where) const {
  detail::ElementFor<T> value{};
  copy_to_host(&value, dtype_of<decltype(value)>(), true, where);
  return static_cast<T>(value);
}

template <class T>
std::vector<T> Tensor::to_vector(Where where) const {
  using Element = detail::ElementFor<T>;
  const OpScope scope("to_vector", where);
  std::vector<std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, Element>> values(numel());
  copy_to_host(values.data(), dtype_of<Element>(), false, where);
  if constexpr (std::is_same_v<decltype(values), std::vector<T>>) {
    return values;
  } else {
    return {values.begin(), values.end()};
  }
}

template <class T>
RawData<const T> Tensor::read(Where where) const {
  const OpScope scope("read", where);
  return RawData<const T>(checked_for_raw(dtype_of<T>(), Access::Read));
}

template <class T>
RawData<T> Tensor::write(Where where) const {
  const OpScope scope("write", where);
  return RawData<T>(checked_for_raw(dtype_of<T>(), Access::Write));
}

}  // namespace spool
