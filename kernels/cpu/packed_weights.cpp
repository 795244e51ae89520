#include "cpu/packed_weights.h"

#include <atomic>
#include <cstdlib>
#include <utility>

namespace spool::cpu {
namespace {

// Over all plans. Past it, weights are packed afresh in each run.
constexpr std::size_t most_kept_bytes = std::size_t{64} << 20;
std::atomic<std::size_t> kept_bytes = 0;

}  // namespace

struct alignas(64) PackedWeights::Slab {
  Slab() = default;
  Slab(const Slab&) = delete;
  Slab& operator=(const Slab&) = delete;
  ~Slab() { drop(); }

  void drop() {
    if (memory != nullptr) kept_bytes -= bytes;
    std::free(std::exchange(memory, nullptr));
  }

  Stamp stamp;
  const void* weight = nullptr;
  void* memory = nullptr;
  std::size_t bytes = 0;
};

PackedWeights::PackedWeights(Index slabs, std::size_t bytes_each)
    : slabs_(std::make_shared<std::vector<Slab>>(slabs)),
      bytes_each_(round_up(static_cast<Index>(bytes_each) + 1, 64)) {}

PackedWeights::Found PackedWeights::find(Index index, Stamp stamp, const void* weight) const {
  Slab& slab = (*slabs_)[index];
  if (stamp == Stamp() || stamp != slab.stamp || weight != slab.weight) {
    slab.drop();
    slab.stamp = stamp;
    slab.weight = weight;
    return {nullptr, false};
  }
  if (slab.memory != nullptr) return {slab.memory, true};
  slab.bytes = bytes_each_;
  const bool fits = kept_bytes.fetch_add(slab.bytes) + slab.bytes <= most_kept_bytes;
  if (fits) slab.memory = std::aligned_alloc(64, slab.bytes);
  if (slab.memory == nullptr) kept_bytes -= slab.bytes;
  return {slab.memory, false};
}

}  // namespace spool::cpu
