#include "cuda/host_mailbox.h"

#include <algorithm>
#include <cstring>

#include "cuda/staging.h"
#include "spool/gpu.h"

namespace spool::gpu::inline SPOOL_TARGET {
namespace {

constexpr std::size_t word_bytes = sizeof(std::uint32_t);

template <std::size_t count>
struct Sources {
  Global<const std::uint32_t> data[count];
  unsigned ends[count];  // The words in each and in those before it.
};

// A thread for each word. The sequence number travels in the same store as the data, so the host
// needs no flag, and the kernel no fence across the bus.
template <std::size_t count>
__global__ void send_to_host(SPOOL_CONSTANT(Sources<count>) sources, Global<std::uint32_t> sequence,
                             Global<std::uint64_t> words) {
  const unsigned word = threadIdx.x;
  unsigned range = 0;
  while (word >= sources.ends[range]) ++range;
  const unsigned first = range > 0 ? sources.ends[range - 1] : 0;
  wait_for_predecessors();
  const std::uint32_t next = sequence[0] + 1;
  words[word] = std::uint64_t{next} << 32 | sources.data[range][word - first];
  __syncthreads();
  if (word == 0) sequence[0] = next;
}

}  // namespace

HostMailbox::HostMailbox(int device, runtime::Stream& compute)
    : compute_(compute),
      device_sequence_(allocate_to_open(device, word_bytes)),
      words_(static_cast<std::uint64_t*>(
          runtime::allocate_mapped(device, max_words * sizeof(std::uint64_t)))) {
  std::fill_n(words_, max_words, 0);
  runtime::fill_zeros(compute, device_sequence_.get(), word_bytes);
}

bool HostMailbox::can_carry(DeviceRange range) {
  const bool is_aligned =
      (reinterpret_cast<std::uintptr_t>(range.data) | range.bytes) % word_bytes == 0;
  return is_aligned && range.bytes > 0 && range.bytes + sizeof(Fault) <= max_words * word_bytes;
}

void HostMailbox::discard_if_stale() {
  if (is_current_.exchange(true, std::memory_order_relaxed)) return;
  sent_.clear();
  candidates_.clear();
}

void HostMailbox::send(const Submit& submit) {
  Sources<max_ranges> sources = {};
  MemoryAccesses accesses = {{device_sequence_.get(), word_bytes, true}};
  unsigned word_count = 0;
  for (std::size_t index = 0; index < sent_.size(); ++index) {
    const auto [data, bytes] = sent_[index];
    sources.data[index] = global(static_cast<const std::uint32_t*>(data), bytes);
    sources.ends[index] = word_count += bytes / word_bytes;
    accesses.push_back({data, bytes, false});
  }
  KernelCall call = detail::make_call(
      send_to_host<max_ranges>, {.threads = word_count, .programmatic = true}, sources,
      global(static_cast<std::uint32_t*>(device_sequence_.get()), word_bytes),
      global(words_, word_count * sizeof(std::uint64_t)));
  call.name = "send_to_host";
  try {
    submit(std::move(call), accesses);
  } catch (...) {
    sent_.clear();
    throw;
  }
  ++sequence_;
}

void HostMailbox::prefetch(std::span<const DeviceRange> candidates, std::uint32_t selection,
                           const ReadMask& mask, const Submit& submit) {
  // Another thread holds the lock while it waits for a value. Most plans have nothing to send.
  std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock && selection == 0) return;
  if (!lock) lock.lock();
  // A plan that ends with a download has sent what the host needs.
  if (is_current_.load(std::memory_order_relaxed)) return;
  discard_if_stale();
  candidates_.assign(candidates.begin(), candidates.end());
  read_mask_ = mask;
  for (std::size_t index = 0; index < candidates.size() && sent_.size() < max_ranges; ++index) {
    if ((selection >> index & 1) != 0) sent_.push_back(candidates[index]);
  }
  if (!sent_.empty()) send(submit);
}

void HostMailbox::read(void* host, DeviceRange source, DeviceRange companion,
                       const Submit& submit) {
  const std::lock_guard lock(mutex_);
  discard_if_stale();
  if (std::ranges::count(sent_, source) == 0) {
    const auto index = std::ranges::find(candidates_, source) - candidates_.begin();
    if (index < std::ssize(candidates_)) *read_mask_ |= 1U << index;
    sent_ = {source};
    if (companion.bytes > 0) sent_.push_back(companion);
    send(submit);
  }
  std::uint64_t* word = words_;
  for (auto range = sent_.begin(); *range != source; ++range) word += range->bytes / word_bytes;
  auto* target = static_cast<std::byte*>(host);
  const std::byte* const end = target + source.bytes;
  runtime::poll(compute_, [&] {
    for (; target != end; target += word_bytes, ++word) {
      const std::uint64_t received = std::atomic_ref(*word).load(std::memory_order_acquire);
      if (received >> 32 != sequence_) return false;
      std::memcpy(target, &received, word_bytes);
    }
    return true;
  });
}

}  // namespace spool::gpu::inline SPOOL_TARGET
