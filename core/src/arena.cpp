#include "arena.h"

#include <algorithm>
#include <numeric>

#include "spool/backend.h"

namespace spool {
namespace {

/// The buffers that lie in one block of memory.
class Tenants {
 public:
  /// The lowest offset at which the buffer meets none that lives at the same time.
  std::size_t first_fit(const Buffer& buffer) const {
    std::size_t offset = 0;
    for (const auto& [start, other] : by_offset_) {
      if (start >= offset + buffer.bytes) break;
      if (other.last_step < buffer.first_step || buffer.last_step < other.first_step) continue;
      const std::size_t end = start + other.bytes + block_alignment - 1;
      offset = std::max(offset, end / block_alignment * block_alignment);
    }
    return offset;
  }

  void add(std::size_t offset, const Buffer& buffer) {
    by_offset_.insert(std::ranges::upper_bound(by_offset_, offset, {}, &Tenant::offset),
                      {offset, buffer});
  }

 private:
  struct Tenant {
    std::size_t offset;
    Buffer buffer;
  };

  std::vector<Tenant> by_offset_;
};

}  // namespace

// The largest go first, so that small ones fill the gaps and never split the room for a large one.
// Buffers of one size then tend to share offsets, which keeps each cache line with its core.
ArenaLayout::ArenaLayout(std::span<const Buffer> buffers, std::span<const Lender> lenders)
    : places(buffers.size()) {
  std::vector<std::size_t> order(buffers.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, [&](std::size_t a, std::size_t b) {
    return buffers[a].bytes != buffers[b].bytes ? buffers[a].bytes > buffers[b].bytes : a < b;
  });

  Tenants in_arena;
  std::vector<Tenants> in_lenders(lenders.size());
  for (const std::size_t index : order) {
    const Buffer& buffer = buffers[index];
    Place place{.offset = in_arena.first_fit(buffer)};
    Tenants* tenants = &in_arena;
    const auto grows_arena = [&] {
      return place.lender < 0 && place.offset + buffer.bytes > bytes;
    };
    for (std::size_t at = 0; at < lenders.size() && grows_arena(); ++at) {
      const Lender& lender = lenders[at];
      if (lender.first_step <= buffer.last_step || lender.bytes < buffer.bytes) continue;
      const std::size_t offset = in_lenders[at].first_fit(buffer);
      if (offset + buffer.bytes > lender.bytes) continue;
      place = {lender.slot, offset};
      tenants = &in_lenders[at];
    }
    if (grows_arena()) bytes = place.offset + buffer.bytes;
    tenants->add(place.offset, buffer);
    places[index] = place;
  }
}

}  // namespace spool
