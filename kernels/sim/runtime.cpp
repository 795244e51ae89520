// The simulator's side of spool/gpu/runtime.h.

#include "spool/gpu/runtime.h"

#include <fmt/core.h>

#include <cstdlib>
#include <cstring>
#include <exception>

#include "cuda/platform.h"
#include "sim/address_spaces.h"
#include "sim/graph_order.h"
#include "sim/multiprocessor.h"
#include "spool/backend.h"
#include "spool/error.h"
#include "spool/runtime.h"
#include "spool/sim.h"

namespace spool::gpu::inline SPOOL_TARGET::runtime {

struct Stream {
  int device = 0;
  sim::Timeline timeline;
  sim::Knowledge knows;
  sim::Multiprocessor multiprocessor;
};

struct Event {
  int device = 0;
  sim::Moment moment;
  sim::Knowledge knows;
};

struct Graph {
  int device = 0;
  sim::GraphOrder order;
  std::vector<std::shared_ptr<const KernelCall>> nodes;
  std::vector<std::size_t> unchecked_nodes;
};

namespace {

constexpr int simulated_devices = 8;

struct DeviceState {
  std::vector<std::unique_ptr<Stream>> streams;
  std::exception_ptr error;  // From delayed work, for the next wait to throw.
  bool counting = false;
  sim::Counts counts;
  std::uint64_t kernels_started = 0;
};

std::uint64_t initial_seed() {
  const char* text = std::getenv("SPOOL_SIM_SEED");
  return text != nullptr ? std::strtoull(text, nullptr, 10) : 0;
}

// `mutex` guards all of this and each Knowledge. No task runs while it is held.
struct System {
  std::mutex mutex;
  sim::AddressSpaces memory;
  DeviceState devices[simulated_devices];
  std::uint64_t seed = initial_seed();
};

System& system() {
  static auto& instance = *new System;  // Static tensors outlive static objects.
  return instance;
}

/// Counts an event, if the device is counting. The caller holds the system's lock.
void count(int device, std::int64_t sim::Counts::* counter) {
  DeviceState& state = system().devices[device];
  if (state.counting) ++(state.counts.*counter);
}

void use(Stream& stream, const sim::Range& range, int owner, const char* user) {
  const sim::Moment when{&stream.timeline, stream.timeline.end().tasks + 1};
  system().memory.use(range, owner, when, stream.knows, user);
}

void throw_delayed_error(int device) {
  std::unique_lock lock(system().mutex);
  const std::exception_ptr error = std::exchange(system().devices[device].error, nullptr);
  lock.unlock();
  if (error) std::rethrow_exception(error);
}

void copy(Stream& stream, void* target, int target_owner, const void* source, int source_owner,
          std::size_t bytes) {
  stream.timeline.limit_backlog();
  const std::lock_guard lock(system().mutex);
  use(stream, {source, bytes, false}, source_owner, "copy");
  use(stream, {target, bytes, true}, target_owner, "copy");
  stream.timeline.add([=] { std::memcpy(target, source, bytes); });
}

void run_kernel(Stream& stream, const KernelCall& call, std::uint64_t seed, bool counted) {
  const char* name = call.name != nullptr ? call.name : "";
  sim::KernelCounts counts{.name = name};
  const auto misstep = stream.multiprocessor.run(call, seed, counted ? &counts : nullptr);
  if (!counted && !misstep) return;

  const std::lock_guard lock(system().mutex);
  DeviceState& state = system().devices[stream.device];
  if (counted) state.counts.kernels.push_back(counts);
  if (!misstep || state.error) return;
  const OpScope scope(call.origin);
  state.error = std::make_exception_ptr(DeviceError(
      fmt::format("kernel '{}' failed on sim:{}: {}.", name, stream.device, misstep->what),
      {{"at", misstep->where}, {"fix", misstep->fix}}));
}

/// The caller holds the system's lock.
void queue_kernel(Stream& stream, const std::shared_ptr<const KernelCall>& call) {
  const OpScope scope(call->origin);
  for (const sim::Range& range : call->ranges) {
    use(stream, range, stream.device, call->name != nullptr ? call->name : "allocate");
  }
  DeviceState& state = system().devices[stream.device];
  const std::uint64_t seed = system().seed * 1000003 + state.kernels_started++;
  const bool counted = state.counting && call->name != nullptr;
  stream.timeline.add([&stream, call, seed, counted] { run_kernel(stream, *call, seed, counted); });
}

void require_same_device(int device, const Stream& stream, const char* what) {
  if (device == stream.device) return;
  throw DeviceError(
      fmt::format("{} of sim:{} was given to a stream of sim:{}.", what, device, stream.device));
}

DeviceState& quiet_state_of(Device device) {
  if (device.type() != DeviceType::Sim) {
    throw DeviceError(
        fmt::format("only simulated devices count, and {} is not one.", to_string(device)),
        {{"fix", "use 'sim:0'"}});
  }
  spool::synchronize();
  backend_of(device).synchronize();
  return system().devices[device.index()];
}

}  // namespace

int device_count() { return simulated_devices; }
std::string explain_absence() { return {}; }
std::string explain_unsupported(int /*device*/) { return {}; }

// A static __shared__ array is a thread_local variable here, and takes none of the block's memory.
FunctionAttributes load_function(int /*device*/, void (* /*function*/)()) {
  return {.virtual_architecture = 90};
}

Properties properties(int /*device*/) {
  return {.name = "simulator",
          .memory_bytes = sim::AddressSpaces::capacity,
          .shared_bytes = sim::Multiprocessor::shared_capacity,
          .multiprocessors = 132,
          .fast_tf32 = true};
}

void* allocate(int device, std::size_t bytes) {
  const std::lock_guard lock(system().mutex);
  return system().memory.allocate(device, bytes);
}

void release(int device, void* block) noexcept {
  std::unique_lock lock(system().mutex);
  const auto& streams = system().devices[device].streams;
  // NOLINTNEXTLINE(modernize-loop-convert): it may grow while the lock is released.
  for (std::size_t index = 0; index < streams.size(); ++index) {
    const sim::Moment end = streams[index]->timeline.end();
    lock.unlock();
    end.timeline->run_until(end.tasks);
    lock.lock();
  }
  system().memory.release(block);
}

void* allocate_pinned(std::size_t bytes) {
  void* block = allocate(sim::AddressSpaces::pinned_host, bytes);
  if (block == nullptr) throw OutOfMemoryError("the host has no room for a copy's staging buffer.");
  return block;
}

void* allocate_mapped(int device, std::size_t bytes) {
  void* block = allocate(device, bytes);
  if (block == nullptr) throw OutOfMemoryError("the host has no room for a mapped buffer.");
  return block;
}

void Destroy::operator()(Event* event) const noexcept { delete event; }
void Destroy::operator()(Graph* graph) const noexcept { delete graph; }

Stream& create_stream(int device) {
  const std::lock_guard lock(system().mutex);
  Stream& stream = *system().devices[device].streams.emplace_back(std::make_unique<Stream>());
  stream.device = device;
  return stream;
}

void synchronize(Stream& stream) {
  stream.timeline.run_until(stream.timeline.end().tasks);
  throw_delayed_error(stream.device);
}

bool is_idle(Stream& stream) {
  synchronize(stream);  // Simulated work runs only when something waits for it.
  return true;
}

void poll(Stream& stream, const std::function<bool()>& is_done) {
  synchronize(stream);
  if (!is_done()) {
    throw DeviceError(fmt::format("sim:{} is idle, but a result has not arrived.", stream.device));
  }
}

void* lend(Stream& stream) { return &stream; }

OwnedEvent create_event(int device) { return OwnedEvent(new Event{device}); }

void record(Event& event, Stream& stream) {
  require_same_device(event.device, stream, "an event");
  const std::lock_guard lock(system().mutex);
  event.moment = stream.timeline.end();
  event.knows = stream.knows;
  event.knows[&stream.timeline] = event.moment.tasks;
}

void wait(Stream& stream, Event& event) {
  const std::lock_guard lock(system().mutex);
  for (const auto& [timeline, tasks] : event.knows) {
    stream.knows[timeline] = std::max(stream.knows[timeline], tasks);
  }
  stream.timeline.add(nullptr, event.moment);
}

void synchronize(Event& event) {
  if (event.moment.timeline != nullptr) event.moment.timeline->run_until(event.moment.tasks);
  throw_delayed_error(event.device);
}

void copy_to_device(Stream& stream, void* target, const void* host, std::size_t bytes) {
  copy(stream, target, stream.device, host, sim::AddressSpaces::pinned_host, bytes);
}

void copy_to_host(Stream& stream, void* host, const void* source, std::size_t bytes) {
  copy(stream, host, sim::AddressSpaces::pinned_host, source, stream.device, bytes);
}

void copy_from_device(Stream& stream, void* target, int source_device, const void* source,
                      std::size_t bytes) {
  copy(stream, target, stream.device, source, source_device, bytes);
}

void fill_zeros(Stream& stream, void* target, std::size_t bytes) {
  const std::lock_guard lock(system().mutex);
  use(stream, {target, bytes, true}, stream.device, "fill");
  stream.timeline.add([=] { std::memset(target, 0, bytes); });
}

void launch(Stream& stream, const KernelCall& call) {
  stream.timeline.limit_backlog();
  const std::lock_guard lock(system().mutex);
  queue_kernel(stream, std::make_shared<KernelCall>(call));
  if (call.name != nullptr) count(stream.device, &sim::Counts::single_launches);
}

OwnedGraph create_graph(int device, std::span<const KernelCall> calls,
                        std::span<const Predecessors> predecessors) {
  OwnedGraph graph(new Graph{device, sim::GraphOrder(predecessors)});
  for (const KernelCall& call : calls) {
    graph->unchecked_nodes.push_back(graph->nodes.size());
    graph->nodes.push_back(std::make_shared<KernelCall>(call));
  }
  const std::lock_guard lock(system().mutex);
  count(device, &sim::Counts::graphs_created);
  return graph;
}

void update(Graph& graph, std::size_t node, const KernelCall& call) {
  if (graph.nodes.at(node)->function != call.function) {
    throw DeviceError("a graph's node was updated with another function.");
  }
  graph.nodes[node] = std::make_shared<KernelCall>(call);
  graph.unchecked_nodes.push_back(node);
  const std::lock_guard lock(system().mutex);
  if (call.name != nullptr) count(graph.device, &sim::Counts::node_updates);
}

void launch(Stream& stream, Graph& graph) {
  require_same_device(graph.device, stream, "a graph");
  for (const std::size_t node : graph.unchecked_nodes) graph.order.check_hazards(graph.nodes, node);
  graph.unchecked_nodes.clear();
  stream.timeline.limit_backlog();
  const std::lock_guard lock(system().mutex);
  const sim::Shuffler shuffler(system().seed + system().devices[stream.device].kernels_started);
  for (const std::size_t node : graph.order.shuffle(shuffler))
    queue_kernel(stream, graph.nodes[node]);
  count(stream.device, &sim::Counts::graph_launches);
}

}  // namespace spool::gpu::inline SPOOL_TARGET::runtime

namespace spool::sim {

using gpu::runtime::system;

void set_seed(std::uint64_t seed) {
  const std::lock_guard lock(system().mutex);
  system().seed = seed;
  for (auto& device : system().devices) device.kernels_started = 0;
}

void start_counting(Device device) {
  auto& state = gpu::runtime::quiet_state_of(device);
  const std::lock_guard lock(system().mutex);
  state.counting = true;
  state.counts = {};
}

Counts stop_counting(Device device) {
  auto& state = gpu::runtime::quiet_state_of(device);
  const std::lock_guard lock(system().mutex);
  state.counting = false;
  return std::exchange(state.counts, {});
}

}  // namespace spool::sim

// spool::sim tells the linker that this name is needed, so linking the target is enough.
// It runs before the constructors of the program's static tensors.
extern "C" [[gnu::constructor(101)]] void spool_install_sim() { spool::gpu::install(); }
