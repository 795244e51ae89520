#include "sim/address_spaces.h"

#include <fmt/core.h>

#include <cstdlib>
#include <cstring>

#include "spool/backend.h"
#include "spool/error.h"

namespace spool::sim {
namespace {

std::string name_of(int owner) {
  return owner == AddressSpaces::pinned_host ? "pinned host memory"
                                             : to_string(Device(DeviceType::Sim, owner));
}

}  // namespace

void* AddressSpaces::allocate(int owner, std::size_t bytes) {
  void* block = nullptr;
  if (bytes > capacity - used_[owner] || posix_memalign(&block, block_alignment, bytes) != 0) {
    return nullptr;
  }
  std::memset(block, 0xff, bytes);
  blocks_[reinterpret_cast<std::uintptr_t>(block)] = {bytes, owner};
  used_[owner] += bytes;
  return block;
}

void AddressSpaces::release(void* block) {
  const auto entry = blocks_.find(reinterpret_cast<std::uintptr_t>(block));
  used_[entry->second.owner] -= entry->second.bytes;
  blocks_.erase(entry);
  std::free(block);
}

void AddressSpaces::use(const Range& range, int owner, Moment when, const Knowledge& knows,
                        const char* user) {
  const auto address = reinterpret_cast<std::uintptr_t>(range.data);
  const auto after = blocks_.upper_bound(address);
  const auto entry = after != blocks_.begin() ? std::prev(after) : blocks_.end();
  if (entry == blocks_.end() || address + range.bytes > entry->first + entry->second.bytes) {
    throw DeviceError(
        fmt::format("'{}' was given {} bytes that are not all in {}.", user, range.bytes,
                    name_of(owner)),
        {{"fix", "move host data with to(), and keep the memory alive until the work is done"}});
  }
  Block& block = entry->second;
  if (block.owner != owner) {
    throw DeviceError(fmt::format("'{}' needs a pointer into {}, but was given one into {}.", user,
                                  name_of(owner), name_of(block.owner)),
                      {{"fix", "move the data with to() first"}});
  }

  const auto check_after = [&](Timeline* other, std::uint64_t tasks, const char* did) {
    if (other == nullptr || other == when.timeline || other->has_done(tasks)) return;
    if (const auto known = knows.find(other); known != knows.end() && known->second >= tasks)
      return;
    throw DeviceError(
        fmt::format("'{}' uses memory in {} that another stream may still be {}.", user,
                    name_of(owner), did),
        {{"fix", "record an event after that work, and make this stream wait for it"}});
  };
  check_after(block.written.timeline, block.written.tasks, "writing");
  if (!range.written) {
    block.read[when.timeline] = when.tasks;
    return;
  }
  for (const auto& [other, tasks] : block.read) check_after(other, tasks, "reading");
  block.read.clear();
  block.written = when;
}

}  // namespace spool::sim
