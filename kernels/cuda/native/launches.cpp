// CUDA's side of the launches and graphs in spool/gpu/runtime.h.

#include "cuda/native/errors.h"
#include "cuda/native/native.h"

namespace spool::gpu::inline SPOOL_TARGET::runtime {

struct Graph {
  int device = 0;
  cudaGraph_t recipe = nullptr;  // Updates name its nodes, so it lives as long as `executable`.
  cudaGraphExec_t executable = nullptr;
  std::vector<cudaGraphNode_t> nodes;
};

namespace {

/// A call in CUDA's terms. It points into the KernelCall, and its device is current.
class NativeCall {
 public:
  NativeCall(int device, const KernelCall& call) {
    pointers_.reserve(call.offsets.size());
    for (const std::size_t offset : call.offsets) {
      pointers_.push_back(const_cast<std::byte*>(call.parameters.data()) + offset);
    }
    node_.func = reinterpret_cast<void*>(call.function);
    node_.gridDim = make_dim3(call.grid.blocks);
    node_.blockDim = make_dim3(call.grid.threads);
    node_.sharedMemBytes = static_cast<unsigned>(call.grid.shared_bytes);
    node_.kernelParams = pointers_.data();
    // Code for an older architecture has no wait in it, even on a newer card.
    const int architecture = load_function(device, call.function).virtual_architecture;
    is_programmatic_ = call.grid.programmatic && architecture >= 90;
  }

  const cudaKernelNodeParams& get_node() const { return node_; }
  bool is_programmatic() const { return is_programmatic_; }

 private:
  static dim3 make_dim3(const Extent& extent) {
    return {static_cast<unsigned>(extent.x), static_cast<unsigned>(extent.y),
            static_cast<unsigned>(extent.z)};
  }

  std::vector<void*> pointers_;
  cudaKernelNodeParams node_ = {};
  bool is_programmatic_;
};

void add_edge(Graph& graph, cudaGraphNode_t from, cudaGraphNode_t to,
              [[maybe_unused]] bool is_programmatic) {
#if CUDART_VERSION >= 13000
  cudaGraphEdgeData edge = {};
  if (is_programmatic) {
    edge.from_port = cudaGraphKernelNodePortProgrammatic;
    edge.type = cudaGraphDependencyTypeProgrammatic;
  }
  SPOOL_CUDA_CALL(cudaGraphAddDependencies, graph.recipe, &from, &to, &edge, 1);
#else
  // A program built with CUDA 12 may find a driver that has no programmatic edges.
  SPOOL_CUDA_CALL(cudaGraphAddDependencies, graph.recipe, &from, &to, 1);
#endif
}

}  // namespace

// These fail only once the runtime has shut down or the device is broken.
void Destroy::operator()(Graph* graph) const noexcept {
  if (graph->executable != nullptr) cudaGraphExecDestroy(graph->executable);
  if (graph->recipe != nullptr) cudaGraphDestroy(graph->recipe);
  delete graph;
}

void launch(Stream& stream, const KernelCall& call) {
  const OnDevice scope(stream.device);
  const NativeCall native(stream.device, call);
  const cudaKernelNodeParams& node = native.get_node();
  cudaLaunchAttribute attribute = {.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  attribute.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config = {node.gridDim,        node.blockDim,
                                     node.sharedMemBytes, stream.handle,
                                     &attribute,          native.is_programmatic() ? 1U : 0U};
  SPOOL_CUDA_CALL(cudaLaunchKernelExC, &config, node.func, node.kernelParams);
}

OwnedGraph create_graph(int device, std::span<const KernelCall> calls,
                        std::span<const Predecessors> predecessors) {
  const OnDevice scope(device);
  OwnedGraph graph(new Graph{device});
  SPOOL_CUDA_CALL(cudaGraphCreate, &graph->recipe, 0);
  for (std::size_t index = 0; index < calls.size(); ++index) {
    const NativeCall native(device, calls[index]);
    cudaGraphNode_t node = nullptr;
    SPOOL_CUDA_CALL(cudaGraphAddKernelNode, &node, graph->recipe, nullptr, 0, &native.get_node());
    for (const std::size_t earlier : predecessors[index]) {
      add_edge(*graph, graph->nodes[earlier], node, native.is_programmatic());
    }
    graph->nodes.push_back(node);
  }
  SPOOL_CUDA_CALL(cudaGraphInstantiateWithFlags, &graph->executable, graph->recipe, 0);
  return graph;
}

void update(Graph& graph, std::size_t node, const KernelCall& call) {
  const OnDevice scope(graph.device);
  const NativeCall native(graph.device, call);
  SPOOL_CUDA_CALL(cudaGraphExecKernelNodeSetParams, graph.executable, graph.nodes[node],
                  &native.get_node());
}

void launch(Stream& stream, Graph& graph) {
  const OnDevice scope(stream.device);
  SPOOL_CUDA_CALL(cudaGraphLaunch, graph.executable, stream.handle);
}

}  // namespace spool::gpu::inline SPOOL_TARGET::runtime
