#include "snapshot.h"

#include <cstring>

#include "spool/autograd/node.h"
#include "spool/kernels/map.h"
#include "spool/queue.h"

namespace spool::autograd {
namespace {

void copy_unfiltered(const Array& target, const Array& source) {
  const UnfilteredLaunches unfiltered;
  if (target.device() == source.device()) {
    kernels::copy(target, source);
  } else {
    transfer(target, source.is_contiguous() ? source : take_snapshot(source, source.device()));
  }
}

}  // namespace

Array collapse_broadcasts(Array array) {
  for (int axis = 0; axis < array.rank(); ++axis) {
    if (array.strides()[axis] == 0 && array.shape()[axis] > 1) array = array.slice(axis, 0, 1);
  }
  return array;
}

Array Saved::get_values() const {
  if (snapshot == nullptr) return array;
  const Shape shape = collapse_broadcasts(array).shape();
  return Array(snapshot, array.dtype(), shape, contiguous_strides(shape), 0).expand(array.shape());
}

Array take_snapshot(const Array& source, Device device) {
  Array snapshot = Array::empty(source.shape(), source.dtype(), device);
  copy_unfiltered(snapshot, source);
  return snapshot;
}

void restore_snapshot(const Array& target, const Array& snapshot) {
  copy_unfiltered(target, snapshot);
}

bool matches_snapshot(const Array& array, const Array& snapshot) {
  if (array.shape() != snapshot.shape() || array.dtype() != snapshot.dtype()) return false;
  if (array.numel() == 0) return true;
  const RawAccess actual(take_snapshot(array, Device()).storage(), Access::Read);
  const RawAccess expected(snapshot.storage(), Access::Read);
  return std::memcmp(actual.data(), expected.data(), snapshot.storage()->bytes()) == 0;
}

}  // namespace spool::autograd
