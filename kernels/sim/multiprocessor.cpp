#include "sim/multiprocessor.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <string_view>

namespace spool::sim {
namespace {

using gpu::warp_size;

constexpr int poison = 0xff;  // A NaN in every floating type, and -1 as an index.

Index3 index_in(const gpu::Extent& extent, std::int64_t flat) {
  return {static_cast<unsigned>(flat % extent.x), static_cast<unsigned>(flat / extent.x % extent.y),
          static_cast<unsigned>(flat / extent.x / extent.y)};
}

Index3 sizes_of(const gpu::Extent& extent) {
  return {static_cast<unsigned>(extent.x), static_cast<unsigned>(extent.y),
          static_cast<unsigned>(extent.z)};
}

void* pointer_to(std::uintptr_t address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace

constinit thread_local Position position;
constinit thread_local Multiprocessor* Multiprocessor::running_ = nullptr;

std::optional<Misstep> Multiprocessor::run(const gpu::KernelCall& call, std::uint64_t seed,
                                           KernelCounts* counts) {
  running_ = this;
  call_ = &call;
  counts_ = counts;
  shuffler_ = Shuffler(seed);
  misstep_.reset();

  const gpu::Grid& grid = call.grid;
  const auto thread_count = static_cast<int>(grid.threads.count());
  threads_.resize(thread_count);
  for (int thread = 0; thread < thread_count; ++thread) {
    threads_[thread].index = index_in(grid.threads, thread);
  }
  warps_.resize((thread_count + warp_size - 1) / warp_size);
  for (int warp = 0; warp < std::ssize(warps_); ++warp) {
    warps_[warp].size = std::min(warp_size, thread_count - warp * warp_size);
  }
  shared_.resize(std::max(shared_.size(), grid.shared_bytes / sizeof(SharedRow) + 1));
  history_.resize(shared_.size() * sizeof(SharedRow) / 4);
  position.threads = sizes_of(grid.threads);
  position.blocks = sizes_of(grid.blocks);

  // A step that is coprime to the count visits every block once.
  const std::int64_t blocks = grid.blocks.count();
  auto step = static_cast<std::int64_t>(shuffler_.below(blocks));
  while (std::gcd(step, blocks) != 1) ++step;
  auto block = static_cast<std::int64_t>(shuffler_.below(blocks));
  for (std::int64_t done = 0; done < blocks && !misstep_; ++done) {
    position.block = index_in(grid.blocks, block);
    run_block();
    block = (block + step) % blocks;
  }
  return misstep_;
}

void Multiprocessor::run_block() {
  std::memset(shared_.data(), poison, call_->grid.shared_bytes);
  block_synced_ = clock_ += 1 << thread_bits;
  scheduler_.run(*this, static_cast<int>(threads_.size()), shuffler_);
  settle_traffic();
}

void Multiprocessor::enter(int thread) {
  thread_ = thread;
  position.thread = threads_[thread].index;
}

void Multiprocessor::run_thread() {
  threads_[thread_].copies.clear();
  threads_[thread_].warpgroup_queue.operations.clear();
  threads_[thread_].is_early = call_->grid.programmatic;
  if (!misstep_) call_->run_thread(*call_);
  // Otherwise the kernel's successors could overtake its predecessors.
  if (threads_[thread_].is_early) {
    fail("a thread of a programmatic launch ends without wait_for_predecessors()",
         "call it before any return", Site::current());
  }
}

// Threads that have ended count as arrived at a barrier, as they do on a GPU.
void Multiprocessor::stalled() {
  for (Warp& warp : warps_) {
    if (warp.arrived == 0) continue;
    fail(
        fmt::format("only {} lanes of a warp reach an operation that needs them all", warp.arrived),
        "move it out of the branch or loop in which the lanes part", warp.site);
    warp.arrived = 0;
  }
  at_barrier_ = 0;
  outcome_ = std::exchange(votes_, false);
  block_synced_ = clock_ += 1 << thread_bits;
  settle_traffic();

  const auto count = static_cast<int>(warps_.size());
  const auto first = static_cast<int>(shuffler_.below(count));
  const int step = shuffler_.below(2) == 0 ? 1 : count - 1;
  for (int done = 0; done < count; ++done) {
    const int warp = (first + done * step) % count;
    wake_waiting(warp * warp_size, warp * warp_size + warps_[warp].size);
  }
}

void Multiprocessor::wait() {
  threads_[thread_].waiting = true;
  scheduler_.wait();
}

void Multiprocessor::wake_waiting(int first, int last) {
  const auto flipped_bits = static_cast<int>(shuffler_.below(warp_size));
  for (int lane = 0; lane < warp_size; ++lane) {
    const int thread = first + (lane ^ flipped_bits);
    if (thread < last && std::exchange(threads_[thread].waiting, false)) scheduler_.wake(thread);
  }
}

bool Multiprocessor::sync_block(bool vote, Site site) {
  if (at_barrier_++ > 0 && site.line() != barrier_site_.line()) {
    fail(fmt::format("threads wait at two barriers, here and at line {}", barrier_site_.line()),
         "let all threads of a block reach the same __syncthreads()", site);
  }
  barrier_site_ = site;
  votes_ = votes_ || vote;
  wait();
  return outcome_;
}

/// True for the last lane to arrive, which runs on before the others.
bool Multiprocessor::meet_warp(Site site) {
  Warp& mine = warp();
  if (mine.arrived > 0 && site.line() != mine.site.line()) {
    fail(fmt::format("a warp's lanes wait in two places, here and at line {}", mine.site.line()),
         "let all lanes of a warp take the same path to it", site);
  }
  mine.site = site;
  if (++mine.arrived < mine.size) {
    wait();
    return false;
  }
  mine.arrived = 0;
  if (counts_ != nullptr) mine.traffic.settle(*counts_);
  const int first = thread_ - lane();
  wake_waiting(first, first + mine.size);
  return true;
}

void Multiprocessor::sync_warp(Site site) {
  if (meet_warp(site)) warp().synced = clock_ += 1 << thread_bits;
}

void Multiprocessor::with_warp(void (*work)(void* const*), void* mine, Site site) {
  if (warp().size < warp_size) {
    fail("a warp operation runs in a partial warp", "use a multiple of 32 threads", site);
  }
  warp().lanes[lane()] = mine;
  if (meet_warp(site) && !misstep_) work(warp().lanes.data());
}

void Multiprocessor::settle_traffic() {
  if (counts_ == nullptr) return;
  for (Warp& warp : warps_) warp.traffic.settle(*counts_);
}

Place Multiprocessor::shared_memory() const {
  const auto begin = reinterpret_cast<std::uintptr_t>(shared_.data());
  return {begin, begin, begin + call_->grid.shared_bytes};
}

inline bool Multiprocessor::is_allowed(const Place& place, Touch touch, const char* space,
                                       Site site) {
  if (place.address >= place.begin && place.address < place.end &&
      place.end - place.address >= touch.bytes && (place.address & (touch.alignment - 1)) == 0) {
    return true;
  }
  fail_access(place, touch, space, site);
  return false;
}

void Multiprocessor::fail_access(const Place& place, Touch touch, const char* space, Site site) {
  const auto offset = static_cast<std::int64_t>(place.address - place.begin);
  const auto size = static_cast<std::int64_t>(place.end - place.begin);
  const char* kind = touch.writes ? "write" : "read";
  if (offset < 0 || offset > size - touch.bytes) {
    return fail(fmt::format("out-of-bounds {} of {} bytes at byte {} of {} of {} bytes", kind,
                            touch.bytes, offset, space, size),
                "compare the index with the size before using it", site);
  }
  fail(fmt::format("misaligned {} of {} bytes, {} past a multiple of {}", kind, touch.bytes,
                   place.address % touch.alignment, touch.alignment),
       "take the wide path only where the address is aligned", site);
}

void* Multiprocessor::touch_global(const Place& place, Touch touch, Site site) {
  if (!is_allowed(place, touch, "an operand", site)) return harmless_;
  if (threads_[thread_].is_early) {
    fail("a programmatic launch accesses global memory before wait_for_predecessors()",
         "call it before the first access", site);
  }
  if (counts_ != nullptr) warp().traffic.note(lane(), Space::Global, place.address, touch, site);
  return pointer_to(place.address);
}

void* Multiprocessor::touch_shared(const Place& place, Touch touch, Site site) {
  if (!is_allowed(place, touch, "a shared memory", site)) return harmless_;
  if (counts_ != nullptr) warp().traffic.note(lane(), Space::Shared, place.address, touch, site);
  note_shared(place.address, touch, site);
  return pointer_to(place.address);
}

/// Whether another thread made that access, with no barrier since that both have passed.
inline bool Multiprocessor::races_with(Stamp earlier) const {
  if (earlier < block_synced_) return false;
  const auto other = static_cast<unsigned>(earlier % (1 << thread_bits));
  const auto self = static_cast<unsigned>(thread_);
  if (other == self) return false;
  return other / warp_size != self / warp_size || earlier >= warps_[self / warp_size].synced;
}

inline void Multiprocessor::note_shared(std::uintptr_t address, Touch touch, Site site) {
  const Stamp now = clock_ + thread_;
  History* word = &history_[(address - reinterpret_cast<std::uintptr_t>(shared_.data())) / 4];
  for (const History* end = word + touch.bytes / 4; word != end; ++word) {
    const bool other_reader = races_with(word->read);
    if (races_with(word->written) || (touch.writes && other_reader)) {
      fail_race(*word, touch.writes, site);
    }
    if (touch.writes) {
      word->written = now;
      word->writer_fence_count = threads_[thread_].fence_count;
    } else if (!other_reader) {
      word->read = now;
    }
  }
}

void Multiprocessor::read_shared_async(std::uint32_t offset, Site site) {
  Place chunk = shared_memory();
  chunk.address += offset;
  if (!is_allowed(chunk, {16, 16, false}, "a shared memory", site)) return;
  note_shared(chunk.address, {16, 16, false}, site);
  for (const History& word : std::span(history_).subspan(offset / 4, 4)) {
    const std::size_t writer = word.written % (1 << thread_bits);
    if (writer < threads_.size() && threads_[writer].fence_count > word.writer_fence_count)
      continue;
    fail(fmt::format("wgmma reads shared memory that thread {} has not fenced", writer),
         "call fence_shared_stores() between the store and the barrier", site);
  }
}

void Multiprocessor::fail_race(const History& history, bool writes, Site site) {
  const bool after_write = races_with(history.written);
  fail(fmt::format("race in shared memory: this thread {} what thread {} {}, with no barrier "
                   "between",
                   writes ? "writes" : "reads",
                   (after_write ? history.written : history.read) % (1 << thread_bits),
                   after_write ? "wrote" : "read"),
       "put __syncthreads() between the two accesses", site);
}

// The bytes arrive at the last moment, and are poison until then.
void Multiprocessor::copy_async(const Place& target, const Place& source, int bytes, bool wanted,
                                Site site) {
  const auto size = static_cast<std::uint16_t>(bytes);
  void* to = touch_shared(target, {size, size, true}, site);
  const void* from = wanted ? touch_global(source, {size, size, false}, site) : nullptr;
  if (!wanted && counts_ != nullptr) {
    warp().traffic.note(lane(), Space::Global, 0, {size, size, false}, site);
  }
  if (misstep_) return;
  for (int word = 0; word < bytes; word += 4) std::memset(static_cast<char*>(to) + word, poison, 4);
  Thread& thread = threads_[thread_];
  thread.copies.push_back({to, from, bytes, thread.groups});
}

void Multiprocessor::wait_for_copies(int pending, Site site) {
  Thread& thread = threads_[thread_];
  auto copy = thread.copies.begin();
  for (; copy != thread.copies.end() && copy->group < thread.groups - pending; ++copy) {
    const auto size = static_cast<std::uint16_t>(copy->bytes);
    note_shared(reinterpret_cast<std::uintptr_t>(copy->target), {size, size, true}, site);
    constexpr char zeros[16] = {};
    const auto* from = copy->source != nullptr ? static_cast<const char*>(copy->source) : zeros;
    for (int word = 0; word < copy->bytes; word += 4) {
      std::memcpy(static_cast<char*>(copy->target) + word, from + word, 4);
    }
  }
  thread.copies.erase(thread.copies.begin(), copy);
}

void Multiprocessor::fail(const std::string& what, const char* fix, Site site) {
  if (misstep_) return;
  const std::string_view path = site.file_name();
  const Index3 block = position.block;
  misstep_ = {
      what,
      fmt::format("{}:{}, thread {} of block ({}, {}, {})", path.substr(path.rfind('/') + 1),
                  site.line(), thread_, block.x, block.y, block.z),
      fix};
}

Place shared_memory() { return Multiprocessor::running().shared_memory(); }
int lane() { return Multiprocessor::running().lane(); }
bool sync_block(bool vote, Site site) { return Multiprocessor::running().sync_block(vote, site); }
void sync_warp(Site site) { Multiprocessor::running().sync_warp(site); }

void with_warp(void (*work)(void* const*), void* mine, Site site) {
  Multiprocessor::running().with_warp(work, mine, site);
}

void* touch_global(const Place& place, Touch touch, Site site) {
  return Multiprocessor::running().touch_global(place, touch, site);
}

void* touch_shared(const Place& place, Touch touch, Site site) {
  return Multiprocessor::running().touch_shared(place, touch, site);
}

}  // namespace spool::sim
