// The index of borrowed and lent storages by address, which finds those that overlap.

#include <algorithm>
#include <mutex>
#include <set>

#include "spool/storage.h"

namespace spool {
namespace {

struct SharedStorageIndex {
  std::mutex mutex;
  std::set<std::pair<std::uintptr_t, Storage*>> by_address;
  std::size_t max_bytes = 0;  // Bounds how far below an address an overlapping storage starts.
};

SharedStorageIndex& get_index() {
  static auto& index = *new SharedStorageIndex;  // Static tensors use it during exit.
  return index;
}

}  // namespace

void Storage::begin_sharing() {
  SharedStorageIndex& index = get_index();
  const std::lock_guard lock(index.mutex);
  index.by_address.emplace(get_shared_address(), this);
  index.max_bytes = std::max(index.max_bytes, bytes_);
  ++share_count_;
  ++times_shared_;
}

void Storage::end_sharing() {
  SharedStorageIndex& index = get_index();
  const std::lock_guard lock(index.mutex);
  if (--share_count_ == 0) index.by_address.erase({get_shared_address(), this});
  if (index.by_address.empty()) index.max_bytes = 0;
}

void Storage::mark_aliases_written() {
  SharedStorageIndex& index = get_index();
  const std::lock_guard lock(index.mutex);
  count_write();
  const std::uintptr_t begin = get_shared_address();
  const std::uintptr_t min_address = begin - std::min(begin, index.max_bytes);
  for (auto entry = index.by_address.lower_bound({min_address, nullptr});
       entry != index.by_address.end() && entry->first < begin + bytes_; ++entry) {
    const auto [address, other] = *entry;
    if (other != this && address + other->bytes_ > begin) other->count_write();
  }
}

}  // namespace spool
