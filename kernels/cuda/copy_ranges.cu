#include "cuda/copy_ranges.h"

#include "cuda/walk.h"
#include "spool/gpu.h"

namespace spool::gpu::inline SPOOL_TARGET {
namespace {

constexpr unsigned thread_count = 256;
constexpr unsigned unroll = 4;

struct Copies {
  struct {
    Global<std::uint32_t> target;
    Global<const std::uint32_t> source;
    unsigned word_count, first_block, end_block;
  } ranges[CopyRange::max_count];
};

__global__ void copy_ranges(SPOOL_CONSTANT(Copies) copies) {
  unsigned index = 0;
  while (blockIdx.x >= copies.ranges[index].end_block) ++index;
  const auto range = copies.ranges[index];
  const unsigned first = (blockIdx.x - range.first_block) * unroll * thread_count + threadIdx.x;
  wait_for_predecessors();
  std::uint32_t words[unroll];
#pragma unroll
  for (unsigned step = 0; step < unroll; ++step) {
    const unsigned word = first + step * thread_count;
    words[step] = word < range.word_count ? range.source[word] : 0;
  }
#pragma unroll
  for (unsigned step = 0; step < unroll; ++step) {
    const unsigned word = first + step * thread_count;
    if (word < range.word_count) range.target[word] = words[step];
  }
}

}  // namespace

KernelCall make_copy_call(std::span<const CopyRange> ranges) {
  Copies copies;
  std::memset(static_cast<void*>(&copies), 0, sizeof(copies));  // Calls are compared as bytes.
  unsigned block_count = 0;
  for (std::size_t index = 0; index < ranges.size(); ++index) {
    const auto [target, source, bytes] = ranges[index];
    auto& range = copies.ranges[index];
    range.target = global(static_cast<std::uint32_t*>(target), bytes);
    range.source = global(static_cast<const std::uint32_t*>(source), bytes);
    range.word_count = bytes / CopyRange::unit;
    range.first_block = block_count;
    range.end_block = block_count += divide_up(range.word_count, unroll * thread_count);
  }
  KernelCall call = detail::make_call(copy_ranges, {block_count, thread_count, 0, true}, copies);
  call.name = "copy_ranges";
  return call;
}

}  // namespace spool::gpu::inline SPOOL_TARGET
