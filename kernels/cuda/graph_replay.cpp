#include "cuda/graph_replay.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "spool/error.h"

namespace spool::gpu::inline SPOOL_TARGET {
namespace {

/// Both call one function. Comparing the vectors would go byte by byte.
bool have_same_arguments(const KernelCall& a, const KernelCall& b) {
  return a.grid == b.grid &&
         (a.parameters.empty() ||
          std::memcmp(a.parameters.data(), b.parameters.data(), a.parameters.size()) == 0);
}

bool try_create_graph(runtime::OwnedGraph& graph, int device, std::span<const KernelCall> calls,
                      std::span<const MemoryAccesses> accesses) {
  try {
    graph = runtime::create_graph(device, calls, find_predecessors(accesses));
    return true;
  } catch (const OutOfMemoryError&) {
    return false;
  }
}

}  // namespace

void GraphReplay::begin_run() {
  ++run_count_;
  next_segment_ = 0;
}

void GraphReplay::flush() {
  if (pending_.empty()) return;
  std::vector<KernelCall> calls = std::exchange(pending_, {});
  const std::vector<MemoryAccesses> accesses = std::exchange(accesses_, {});
  pending_.reserve(calls.size());
  if (next_segment_ == segments_.size()) segments_.emplace_back();
  Segment& segment = segments_[next_segment_++];
  // If this run ends early, the next finds no calls here and builds a new graph.
  const std::vector<KernelCall> previous = std::exchange(segment.calls, {});
  const bool has_same_keys = keys_ == segment.keys;
  segment.keys.swap(keys_);
  keys_.clear();

  const auto is_kernel = [](const KernelCall& call) { return call.name != nullptr; };
  if (has_same_keys &&
      std::ranges::equal(calls, previous, {}, &KernelCall::function, &KernelCall::function)) {
    for (std::size_t node = 0; node < calls.size(); ++node) {
      if (!have_same_arguments(calls[node], previous[node])) {
        runtime::update(*segment.graph, node, calls[node]);
      }
    }
  } else if (!previous.empty() || std::ranges::count_if(calls, is_kernel) <= 1 ||
             !try_create_graph(segment.graph, device_, calls, accesses)) {
    for (const KernelCall& call : calls) runtime::launch(stream_, call);
    return;
  }
  segment.calls = std::move(calls);
  runtime::launch(stream_, *segment.graph);
}

}  // namespace spool::gpu::inline SPOOL_TARGET
