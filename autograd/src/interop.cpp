#include "spool/interop.h"

#include "checks.h"
#include "spool/backend.h"
#include "spool/outside.h"

namespace spool {
namespace {

/// Strides that are safe to compute with: an axis that is never stepped along may come with any.
Shape checked_strides(const Shape& shape, const Shape& given) {
  Shape strides = contiguous_strides(shape);
  if (given.empty()) return strides;
  if (given.rank() != shape.rank()) {
    throw ShapeError(fmt::format("{} needs a stride for each axis of {}, but got {}.", op_name(),
                                 to_string(shape), to_string(given)));
  }
  if (shape.numel() == 0) return strides;
  constexpr std::int64_t most_reach = std::int64_t{1} << 56;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == 1) continue;
    if (given[axis] < 0) {
      throw ValueError(
          fmt::format("{} takes no negative stride, but got {}.", op_name(), to_string(given)),
          {{"fix", "share the array before it is reversed and flip() it, or share a copy"}});
    }
    if (given[axis] > most_reach / shape[axis]) {
      throw ValueError(fmt::format("{} got the strides {}, with which {} reaches past any memory.",
                                   op_name(), to_string(given), to_string(shape)));
    }
    strides[axis] = given[axis];
  }
  return strides;
}

}  // namespace

Tensor borrow(Memory memory, Where where) {
  const OpScope scope("borrow", where);
  checked_numel(memory.shape);
  const Shape strides = checked_strides(memory.shape, memory.strides);
  const Tensor flat = borrow(memory.data, memory.dtype, {extent_of(memory.shape, strides)},
                             std::move(memory.owner), memory.device);
  return Tensor(flat.array().as_strided(memory.shape, strides, 0));
}

Memory lend(TensorArg tensor) {
  const OpScope scope("lend", tensor.where);
  const Array& array = tensor->array();
  std::shared_ptr<RawAccess> access = expose(array.storage());
  auto* first = static_cast<std::byte*>(access->data());
  if (array.numel() > 0) first += array.offset() * size_of(array.dtype());
  return {first, array.dtype(), array.shape(), array.strides(), array.device(), std::move(access)};
}

void wait_for_stream(Device device, void* stream, Where where) {
  const OpScope scope("wait_for_stream", where);
  backend_of(device);  // Explains a device that is not there.
  const auto wait = stream_waits[static_cast<std::size_t>(device.type())];
  if (wait != nullptr) wait(device.index(), stream);
}

}  // namespace spool
