#pragma once

#include <cstddef>
#include <vector>

#include "cuda/graph_edges.h"
#include "spool/gpu/runtime.h"

namespace spool::gpu::inline SPOOL_TARGET {

/// Launches a plan's kernels as CUDA graphs: one, unless copies or vendor calls come between them.
///
/// Each run of the plan hands over its kernel calls as usual. The graph is built from them once,
/// with no stream capture; later runs update only the nodes whose addresses or scalars changed.
class GraphReplay {
 public:
  GraphReplay(int device, runtime::Stream& stream) : device_(device), stream_(stream) {}

  /// Calls with the same function and key have the same accesses, relative to the plan's slots.
  struct NodeKey {
    std::uint32_t step = 0;
    std::uint32_t variant = 0;
    friend bool operator==(const NodeKey&, const NodeKey&) = default;
  };

  void begin_run();

  /// `list_accesses()` gives the call's MemoryAccesses. It is called only for a new graph.
  template <class ListAccesses>
  void add(KernelCall call, NodeKey key, ListAccesses list_accesses) {
    // Many plans run only once, and a graph would cost them more than it saves.
    if (run_count_ == 1) return runtime::launch(stream_, call);
    if (!has_graph()) accesses_.push_back(list_accesses());
    pending_.push_back(std::move(call));
    keys_.push_back(key);
  }

  /// Puts the calls added so far on the stream.
  void flush();

 private:
  struct Segment {
    runtime::OwnedGraph graph;
    std::vector<KernelCall> calls;
    std::vector<NodeKey> keys;
  };

  bool has_graph() const {
    return next_segment_ < segments_.size() && !segments_[next_segment_].calls.empty();
  }

  int device_;
  runtime::Stream& stream_;
  std::size_t run_count_ = 0;
  std::vector<KernelCall> pending_;
  std::vector<NodeKey> keys_;
  std::vector<MemoryAccesses> accesses_;
  std::vector<Segment> segments_;
  std::size_t next_segment_ = 0;
};

}  // namespace spool::gpu::inline SPOOL_TARGET
