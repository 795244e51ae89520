#include "spool/allocator.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "spool/backend.h"
#include "spool/error.h"

namespace spool {
namespace {

// Sixteen classes between powers of two: nearby sizes share blocks and waste at most 6%.
std::size_t size_class(std::size_t bytes) {
  const std::size_t step = std::max(std::bit_floor(bytes) / 16, block_alignment);
  return (bytes + step - 1) / step * step;
}

std::string readable(std::size_t bytes) {
  constexpr const char* units[] = {"KiB", "MiB", "GiB", "TiB", "PiB"};
  double amount = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < std::size(units); ++unit) amount /= 1024;
  return fmt::format("{:.1f} {}", amount, units[unit]);
}

}  // namespace

void* CachingAllocator::allocate(std::size_t bytes) {
  const std::size_t size = size_class(bytes);
  void* block = nullptr;
  {
    const std::lock_guard lock(mutex_);
    std::vector<void*>& blocks = cached_[size];
    if (blocks.empty()) {
      block = reserve(size);
    } else {
      block = blocks.back();
      blocks.pop_back();
      cached_bytes_ -= size;
    }
    count_in_use(bytes);
  }
  backend_.mark_uninitialized(block, bytes);
  return block;
}

bool CachingAllocator::try_reuse(void* block, std::size_t bytes) {
  constexpr std::ptrdiff_t max_searched = 64;
  const std::size_t size = size_class(bytes);
  {
    const std::lock_guard lock(mutex_);
    std::vector<void*>& blocks = cached_[size];
    const auto found =
        std::find(blocks.end() - std::min(std::ssize(blocks), max_searched), blocks.end(), block);
    if (found == blocks.end()) return false;
    blocks.erase(found);
    cached_bytes_ -= size;
    count_in_use(bytes);
  }
  backend_.mark_uninitialized(block, bytes);
  return true;
}

void CachingAllocator::count_in_use(std::size_t bytes) {
  stats_.in_use += bytes;
  stats_.peak_in_use = std::max(stats_.peak_in_use, stats_.in_use);
  most_in_use_ = std::max(most_in_use_, stats_.reserved - cached_bytes_);
}

void CachingAllocator::release(void* block, std::size_t bytes) noexcept {
  const std::size_t size = size_class(bytes);
  const std::lock_guard lock(mutex_);
  stats_.in_use -= bytes;
  try {
    cached_[size].push_back(block);
    cached_bytes_ += size;
  } catch (const std::bad_alloc&) {
    backend_.unreserve(block);
    stats_.reserved -= size;
  }
}

void* CachingAllocator::reserve(std::size_t bytes) {
  // Ever-changing sizes would otherwise leave a block behind in every class.
  constexpr std::size_t always_kept = std::size_t{32} << 20;
  const bool hoarding = cached_bytes_ > std::max(most_in_use_, always_kept);
  if (hoarding || stats_.reserved + bytes > limit()) release_cached();
  if (stats_.reserved + bytes > limit()) throw_out_of_memory(bytes);

  void* block = backend_.reserve(bytes);
  if (block == nullptr) {
    release_cached();
    block = backend_.reserve(bytes);
  }
  if (block == nullptr) throw_out_of_memory(bytes);
  stats_.reserved += bytes;
  ++stats_.system_allocations;
  return block;
}

void CachingAllocator::release_cached() {
  for (auto& [size, blocks] : cached_) {
    for (void* block : blocks) backend_.unreserve(block);
    blocks.clear();
  }
  stats_.reserved -= std::exchange(cached_bytes_, 0);
}

void CachingAllocator::check_possible(std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  if (bytes > limit()) throw_out_of_memory(bytes);
}

std::size_t CachingAllocator::limit() const {
  return user_limit_ != 0 ? user_limit_ : backend_.capacity();
}

void CachingAllocator::throw_out_of_memory(std::size_t bytes) const {
  throw OutOfMemoryError(
      fmt::format("{} is out of memory: {} more is needed.", to_string(backend_.device()),
                  readable(bytes)),
      {{"in use",
        fmt::format("{} of {}{}", readable(stats_.reserved - cached_bytes_), readable(limit()),
                    user_limit_ != 0 ? ", the limit from set_memory_limit()" : "")},
       {"fix",
        "use a smaller batch, drop tensors that are no longer needed, or evaluate under "
        "NoGrad"}});
}

MemoryStats CachingAllocator::stats() {
  const std::lock_guard lock(mutex_);
  return stats_;
}

void CachingAllocator::reset_peak() {
  const std::lock_guard lock(mutex_);
  stats_.peak_in_use = stats_.in_use;
}

void CachingAllocator::empty_cache() {
  const std::lock_guard lock(mutex_);
  release_cached();
}

void CachingAllocator::set_limit(std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  user_limit_ = bytes;
  release_cached();
}

}  // namespace spool
