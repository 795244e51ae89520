#include "host_data.h"

#include "snapshot.h"

namespace spool::autograd {
namespace {

Array view_bytes(const std::shared_ptr<Storage>& storage) {
  return {storage, DType::UInt8, {static_cast<std::int64_t>(storage->bytes())}, {1}, 0};
}

}  // namespace

void HostDataLog::record(const std::shared_ptr<Storage>& storage) {
  snapshots_.push_back(take_snapshot(view_bytes(storage), Device()));
  storage_ids_.insert(storage->id());
}

bool HostDataLog::restore(std::size_t index, const std::shared_ptr<Storage>& storage) const {
  const Array bytes = view_bytes(storage);
  if (index >= size() || snapshots_[index].shape() != bytes.shape()) return false;
  if (storage->is_shared() || contains(*storage)) return matches_snapshot(bytes, snapshots_[index]);
  restore_snapshot(bytes, snapshots_[index]);
  return true;
}

}  // namespace spool::autograd
