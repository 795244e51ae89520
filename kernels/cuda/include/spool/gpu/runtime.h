#pragma once

// Every call to the CUDA runtime. cuda/native/runtime.cpp forwards them and sim/runtime.cpp
// simulates them. A call that fails throws DeviceError.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "spool/context.h"
#include "spool/gpu/target.h"

namespace spool::gpu::inline SPOOL_TARGET {

struct Extent {
  constexpr Extent(std::int64_t along_x = 1, std::int64_t along_y = 1, std::int64_t along_z = 1)
      : x(along_x), y(along_y), z(along_z) {}
  constexpr std::int64_t count() const { return x * y * z; }
  friend bool operator==(const Extent&, const Extent&) = default;

  std::int64_t x, y, z;
};

/// What CUDA writes between <<< and >>>.
struct Grid {
  Extent blocks;
  Extent threads;
  std::size_t shared_bytes = 0;
  bool programmatic = false;  ///< Set by launch_programmatic().
  friend bool operator==(const Grid&, const Grid&) = default;
};

/// A __global__ function with its arguments.
struct KernelCall {
  void (*function)() = nullptr;
  Grid grid;
  std::vector<std::byte> parameters;
  std::span<const std::size_t> offsets;  ///< Of each parameter.
  const char* name = nullptr;            ///< Null for the simulator's own housekeeping.
#ifdef SPOOL_SIMULATED
  void (*run_thread)(const KernelCall&) = nullptr;
  std::vector<sim::Range> ranges;
  Origin origin;
#endif
};

namespace runtime {

struct Properties {
  std::string name;
  std::size_t memory_bytes = 0;
  std::size_t shared_bytes = 0;  ///< The most that one block can ask for.
  int multiprocessors = 0;
  bool fast_tf32 = false;  ///< Three TF32 products are quicker than one in float32.
};

struct FunctionAttributes {
  std::size_t static_shared_bytes = 0;
  /// __CUDA_ARCH__ / 10 of the code that runs: 80 where a newer GPU runs the compute_80 PTX.
  int virtual_architecture = 0;
  int max_thread_count = 1024;  ///< In a block.
};

int device_count();
std::string explain_absence();

/// Empty if Spool's kernels can run on `device`.
std::string explain_unsupported(int device);
Properties properties(int device);

/// On first use, loads a __global__ function and lets it use all of a block's shared memory. Later
/// calls are cheap enough for each launch.
FunctionAttributes load_function(int device, void (*function)());

/// Null if the device is full.
void* allocate(int device, std::size_t bytes);

/// Waits for the device first.
void release(int device, void* block) noexcept;

/// Host memory that a copy can use while the host runs on. It lasts as long as the process.
void* allocate_pinned(std::size_t bytes);

/// Host memory that the device's kernels can write. It lasts as long as the process.
void* allocate_mapped(int device, std::size_t bytes);

struct Stream;
struct Event;
struct Graph;

struct Destroy {
  void operator()(Event* event) const noexcept;
  void operator()(Graph* graph) const noexcept;
};
struct Release {
  void operator()(void* block) const noexcept { release(device, block); }
  int device = 0;
};
using OwnedMemory = std::unique_ptr<void, Release>;
using OwnedEvent = std::unique_ptr<Event, Destroy>;
using OwnedGraph = std::unique_ptr<Graph, Destroy>;

/// It lasts as long as the process.
Stream& create_stream(int device);
void synchronize(Stream& stream);

/// Whether all of its work is done. It does not wait.
bool is_idle(Stream& stream);

/// Spins until `is_done`, which work on `stream` will bring about. Throws if that work fails.
void poll(Stream& stream, const std::function<bool()>& is_done);

/// The cudaStream_t, for a library to use. It leaves the stream's device current in this thread.
void* lend(Stream& stream);

/// Until it is first recorded, waiting for it does nothing.
OwnedEvent create_event(int device);
void record(Event& event, Stream& stream);
void wait(Stream& stream, Event& event);
void synchronize(Event& event);

/// Makes `second` wait for all that `first` has been given so far.
inline void order(Stream& first, int first_device, Stream& second) {
  const OwnedEvent event = create_event(first_device);
  record(*event, first);
  wait(second, *event);
}

/// These three queue a copy on `stream`. Their host memory is pinned.
void copy_to_device(Stream& stream, void* target, const void* host, std::size_t bytes);
void copy_to_host(Stream& stream, void* host, const void* source, std::size_t bytes);
void copy_from_device(Stream& stream, void* target, int source_device, const void* source,
                      std::size_t bytes);

void fill_zeros(Stream& stream, void* target, std::size_t bytes);
void launch(Stream& stream, const KernelCall& call);

/// The indices of the earlier nodes that a node waits for.
using Predecessors = std::vector<std::size_t>;

OwnedGraph create_graph(int device, std::span<const KernelCall> calls,
                        std::span<const Predecessors> predecessors);

/// Gives one node new arguments, for later launches only. Its function stays.
void update(Graph& graph, std::size_t node, const KernelCall& call);
void launch(Stream& stream, Graph& graph);

}  // namespace runtime
}  // namespace spool::gpu::inline SPOOL_TARGET
