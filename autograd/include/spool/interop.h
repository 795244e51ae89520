#pragma once

// Sharing memory with other code, with no copy. An op on shared memory has finished when it
// returns. After a write that did not go through Spool, call the tensor's mark_written().

#include <span>

#include "spool/ops/create.h"

namespace spool {

/// Strided elements on some device.
struct Memory {
  void* data = nullptr;  ///< The first element.
  DType dtype = DType::Float32;
  Shape shape;
  Shape strides;  ///< In elements, and not negative. Empty means row-major.
  Device device;
  std::shared_ptr<void> owner;  ///< Keeps the elements alive.
};

/// A tensor over the memory. It holds the owner for as long as it, a view or the tape needs it.
Tensor borrow(Memory memory, Where where = Where::current());

/// The same for row-major elements on the CPU. One size may be -1.
template <class T, std::size_t Extent>
Tensor borrow(std::span<T, Extent> values, const Shape& shape, std::shared_ptr<void> owner,
              Where where = Where::current()) {
  static_assert(!std::is_const_v<T>, "a tensor can write, so copy const values with tensor()");
  const OpScope scope("borrow", where);
  const Shape flat = {static_cast<std::int64_t>(values.size())};
  return Tensor(borrow(values.data(), flat, std::move(owner)).reshape(shape).array());
}

/// The tensor's own elements, once all queued work on them is done. They stay shared until the last
/// copy of `owner` is gone. To lend is not a write.
Memory lend(TensorArg tensor);

/// Makes the device's later work wait for all that is now on `stream`, a cudaStream_t of that
/// device. The host does not wait. On the CPU it does nothing.
void wait_for_stream(Device device, void* stream, Where where = Where::current());

}  // namespace spool
