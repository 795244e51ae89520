#pragma once

// Eigen matrices as tensors, and tensors as Eigen::Map. Link Eigen3::Eigen yourself.

#include <Eigen/Core>

#include "spool/interop.h"

namespace spool {

/// A tensor over a matrix, array, Map or block of either order, which `owner` keeps alive and
/// nobody resizes. A type that is always a vector gives one axis, and any other two.
template <class Dense>
  requires std::is_base_of_v<Eigen::DenseBase<std::decay_t<Dense>>, std::decay_t<Dense>>
Tensor borrow(Dense&& matrix, std::shared_ptr<void> owner, Where where = Where::current()) {
  using Type = std::decay_t<Dense>;
  static_assert((Type::Flags & Eigen::DirectAccessBit) != 0,
                "this expression has no memory: evaluate it into a matrix first");
  static_assert(!std::is_const_v<std::remove_pointer_t<decltype(matrix.data())>>,
                "a tensor can write, so it cannot borrow a const matrix");
  static_assert(
      std::is_reference_v<Dense> || !std::is_base_of_v<Eigen::PlainObjectBase<Type>, Type>,
      "a temporary matrix would die before the tensor: keep it in the owner");
  Memory memory;
  memory.data = matrix.data();
  memory.dtype = dtype_of<typename Type::Scalar>();
  memory.owner = std::move(owner);
  if constexpr (Type::IsVectorAtCompileTime) {
    memory.shape = {matrix.size()};
    memory.strides = {matrix.innerStride()};
  } else {
    memory.shape = {matrix.rows(), matrix.cols()};
    memory.strides = {matrix.rowStride(), matrix.colStride()};
  }
  return borrow(std::move(memory), where);
}

namespace detail {

template <class T>
using RowMajorMatrix =
    Eigen::Matrix<std::remove_const_t<T>, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

template <class T>
using RowMajorMap =
    Eigen::Map<std::conditional_t<std::is_const_v<T>, const RowMajorMatrix<T>, RowMajorMatrix<T>>>;

/// As a first base, it opens the tensor before the Map needs its address.
template <class T>
struct OpenMatrix {
  OpenMatrix(const Tensor& tensor, Where where) : raw(open(tensor, where)) {}

  static RawData<T> open(const Tensor& tensor, Where where) {
    const OpScope scope(std::is_const_v<T> ? "read_matrix" : "write_matrix", where);
    if (tensor.dim() > 2) {
      throw ShapeError(
          "a matrix has two axes, but the tensor is " + to_string(tensor.shape()) + ".",
          {{"fix", "reshape() it, or select() one matrix"}});
    }
    if constexpr (std::is_const_v<T>) {
      return tensor.read<std::remove_const_t<T>>();
    } else {
      return tensor.write<T>();
    }
  }

  RawData<T> raw;
};

}  // namespace detail

/// A row-major Eigen::Map that is valid for as long as it lives. One axis makes a column.
template <class T>
class MatrixMap : detail::OpenMatrix<T>, public detail::RowMajorMap<T> {
 public:
  MatrixMap(const Tensor& tensor, Where where)
      : detail::OpenMatrix<T>(tensor, where),
        detail::RowMajorMap<T>(this->raw.data(), tensor.dim() > 0 ? tensor.shape()[0] : 1,
                               tensor.dim() > 1 ? tensor.shape()[1] : 1) {}

  /// Assignment copies elements, as for any Map.
  using detail::RowMajorMap<T>::operator=;
  MatrixMap& operator=(const MatrixMap& other) {  // NOLINT(bugprone-unhandled-self-assignment)
    detail::RowMajorMap<T>::operator=(static_cast<const detail::RowMajorMap<T>&>(other));
    return *this;
  }
};

/// As Tensor::read and Tensor::write, for a contiguous CPU tensor with at most two axes.
template <class T>
MatrixMap<const T> read_matrix(TensorArg tensor) {
  return {*tensor, tensor.where};
}
template <class T>
MatrixMap<T> write_matrix(TensorArg tensor) {
  return {*tensor, tensor.where};
}

}  // namespace spool
