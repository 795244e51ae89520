#pragma once

#include <memory>
#include <vector>

#include "cpu/workers.h"

namespace spool::cpu {

/// Keeps a routine's packed slabs of a weight for as long as its version stands. Memory is taken
/// only once the same version has been met twice, so training keeps nothing.
class PackedWeights {
 public:
  PackedWeights() = default;
  PackedWeights(Index slabs, std::size_t bytes_each);

  /// The slab, from an earlier run if possible. Otherwise `pack(memory)` makes it.
  template <class T, class Pack>
  const T* get(Index slab, const Arguments& arguments, const T* weight, T* scratch,
               Pack pack) const {
    const auto [kept, ready] = find(slab, arguments.stamp, weight);
    T* memory = kept != nullptr ? static_cast<T*>(kept) : scratch;
    if (!ready) pack(memory);
    return memory;
  }

 private:
  struct Slab;
  struct Found {
    void* memory;
    bool ready;
  };

  Found find(Index index, Stamp stamp, const void* weight) const;

  std::shared_ptr<std::vector<Slab>> slabs_;
  std::size_t bytes_each_ = 0;
};

}  // namespace spool::cpu
