#include "spool/recycling.h"

#include <new>
#include <utility>

namespace spool {
namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr std::size_t most_kept = 0;  // Reuse would hide a use after free.
#else
constexpr std::size_t most_kept = std::size_t{4} << 20;
#endif
constexpr std::size_t granule = 64;
constexpr std::size_t shelf_count = 32;

struct Block {
  Block* next;
};

// Plain values, so that the destructors of static and thread-local objects can still drop tensors.
struct Shelves {
  Block* first[shelf_count] = {};  // By size, in granules.
  std::size_t room = 0;
};
constinit thread_local Shelves shelves;

struct KeepUntilThreadExit {
  KeepUntilThreadExit() { shelves.room = most_kept; }
  ~KeepUntilThreadExit() {
    shelves.room = 0;
    for (Block*& first : shelves.first) {
      while (first != nullptr) ::operator delete(std::exchange(first, first->next));
    }
  }
};

[[gnu::noinline]] void* new_block(std::size_t bytes) {
  thread_local const KeepUntilThreadExit keep;
  return ::operator new(bytes);
}

std::size_t granules(std::size_t bytes) { return (bytes + granule - 1) / granule; }

}  // namespace

void* take_block(std::size_t bytes) {
  const std::size_t size = granules(bytes);
  if (size >= shelf_count || shelves.first[size] == nullptr) return new_block(size * granule);
  shelves.room += size * granule;
  return std::exchange(shelves.first[size], shelves.first[size]->next);
}

void recycle_block(void* block, std::size_t bytes) noexcept {
  const std::size_t size = granules(bytes);
  if (size >= shelf_count || size * granule > shelves.room) return ::operator delete(block);
  shelves.room -= size * granule;
  shelves.first[size] = new (block) Block{shelves.first[size]};
}

}  // namespace spool
