#pragma once

// Every op makes a storage, a tensor and a node, and a step drops them all again. Each thread keeps
// a few megabytes of such blocks, which it reuses several times faster than malloc does.

#include <cstddef>

namespace spool {

/// Like operator new and sized delete. Any thread may recycle a block.
void* take_block(std::size_t bytes);
void recycle_block(void* block, std::size_t bytes) noexcept;

/// The same as an allocator, for std::allocate_shared.
template <class T>
struct Recycling {
  using value_type = T;

  Recycling() = default;
  template <class Other>
  Recycling(Recycling<Other> /*other*/) {}

  T* allocate(std::size_t count) { return static_cast<T*>(take_block(count * sizeof(T))); }
  void deallocate(T* block, std::size_t count) { recycle_block(block, count * sizeof(T)); }

  friend bool operator==(Recycling, Recycling) { return true; }
};

}  // namespace spool
