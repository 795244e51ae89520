// CUDA's side of spool/gpu/runtime.h.

#include <cuda.h>
#include <fmt/core.h>

#include <chrono>
#include <cstdint>
#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "cuda/native/errors.h"
#include "cuda/native/library.h"
#include "cuda/native/native.h"
#include "spool/error.h"

namespace spool::gpu::inline SPOOL_TARGET::runtime {

struct Event {
  int device = 0;
  cudaEvent_t handle = nullptr;
};

namespace {

/// The result of the process's first CUDA calls, which initialise the driver.
struct DeviceList {
  cudaError_t status = cudaSuccess;
  std::vector<std::string> diagnostics;  ///< For each device; empty if it is supported.
};

std::string diagnose_device(int device) {
  int major = 0;
  SPOOL_CUDA_CALL(cudaDeviceGetAttribute, &major, cudaDevAttrComputeCapabilityMajor, device);
  if (major >= 8) return {};
  cudaDeviceProp found = {};
  SPOOL_CUDA_CALL(cudaGetDeviceProperties, &found, device);
  return fmt::format("cuda:{} ({}) has compute capability {}.{}, and Spool's kernels need 8.0",
                     device, found.name, found.major, found.minor);
}

const DeviceList& get_device_list() {
  static const DeviceList& instance = *new DeviceList([] {
    int count = 0;
    DeviceList list{cudaGetDeviceCount(&count)};
    if (list.status != cudaSuccess) {
      cudaGetLastError();
      return list;
    }
    register_fork_handler();
    for (int device = 0; device < count; ++device) {
      list.diagnostics.push_back(diagnose_device(device));
    }
    return list;
  }());
  return instance;
}

// What has been set up once on a device. Static tensors may need it after static objects are gone.
struct Settings {
  std::mutex mutex;
  std::map<std::pair<int, const void*>, FunctionAttributes> loaded_functions;
  std::set<std::pair<int, int>> tried_peers;
};

Settings& settings() {
  static auto& instance = *new Settings;
  return instance;
}

/// The slow path of load_function().
FunctionAttributes find_or_load_function(int device, const void* function) {
  const OnDevice scope(device);
  const std::lock_guard lock(settings().mutex);
  auto& loaded = settings().loaded_functions;
  if (const auto found = loaded.find({device, function}); found != loaded.end()) {
    return found->second;
  }
  cudaFuncAttributes attributes = {};
  SPOOL_CUDA_CALL(cudaFuncGetAttributes, &attributes, function);
  // Static plus dynamic bytes past 48 KiB need this opt-in. A limit reserves no memory.
  int max_shared_bytes = 0;
  SPOOL_CUDA_CALL(cudaDeviceGetAttribute, &max_shared_bytes,
                  cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
  SPOOL_CUDA_CALL(cudaFuncSetAttribute, function, cudaFuncAttributeMaxDynamicSharedMemorySize,
                  max_shared_bytes - static_cast<int>(attributes.sharedSizeBytes));
  return loaded[{device, function}] = {.static_shared_bytes = attributes.sharedSizeBytes,
                                       .virtual_architecture = attributes.ptxVersion,
                                       .max_thread_count = attributes.maxThreadsPerBlock};
}

/// Without direct access a copy still works, through the host. `device` is current.
void try_peer_access(int device, int peer) {
  const std::lock_guard lock(settings().mutex);
  if (!settings().tried_peers.emplace(device, peer).second) return;
  int possible = 0;
  SPOOL_CUDA_CALL(cudaDeviceCanAccessPeer, &possible, device, peer);
  if (possible != 0 && cudaDeviceEnablePeerAccess(peer, 0) != cudaSuccess) cudaGetLastError();
}

/// Whether anything in this process uses the device. Only the driver can tell without opening it.
bool is_open(int device) {
  static const struct Driver : Library {
    Driver() : Library("libcuda", 1) {}
    SPOOL_LIBRARY_FUNCTION(cuDevicePrimaryCtxGetState);
  } driver;
  unsigned flags = 0;
  int active = 0;
  return !driver.complete() ||
         driver.cuDevicePrimaryCtxGetState(device, &flags, &active) != CUDA_SUCCESS || active != 0;
}

}  // namespace

OnDevice::OnDevice(int device) : device_(device) {
  require_usable_cuda();
  SPOOL_CUDA_CALL(cudaGetDevice, &previous_);
  // Even if it is already current, this binds its context to a new thread.
  SPOOL_CUDA_CALL(cudaSetDevice, device);
}

// A thread has device 0 by default. Going back would open it, at a cost in memory.
OnDevice::~OnDevice() {
  if (previous_ != device_ && is_open(previous_)) cudaSetDevice(previous_);
}

int device_count() { return static_cast<int>(get_device_list().diagnostics.size()); }

std::string explain_absence() {
  const cudaError_t status = get_device_list().status;
  if (status == cudaErrorInsufficientDriver) {
    return fmt::format("there is no NVIDIA driver, or it is too old for CUDA {}",
                       CUDART_VERSION / 1000);
  }
  return status == cudaSuccess ? "the driver found no GPU" : cudaGetErrorString(status);
}

std::string explain_unsupported(int device) { return get_device_list().diagnostics.at(device); }

FunctionAttributes load_function(int device, void (*function)()) {
  // A direct-mapped cache for each thread keeps the lock and the map off the launch path.
  struct Entry {
    void (*function)() = nullptr;
    int device = 0;
    FunctionAttributes attributes;
  };
  constexpr int index_bits = 8;
  static constinit thread_local Entry cache[1 << index_bits];
  const std::uint64_t key = reinterpret_cast<std::uintptr_t>(function) + device;
  Entry& entry = cache[key * 0x9E3779B97F4A7C15 >> (64 - index_bits)];  // Fibonacci hashing.
  if (entry.function != function || entry.device != device) {
    entry = {function, device, find_or_load_function(device, reinterpret_cast<void*>(function))};
  }
  return entry.attributes;
}

Properties properties(int device) {
  require_usable_cuda();
  cudaDeviceProp found = {};
  SPOOL_CUDA_CALL(cudaGetDeviceProperties, &found, device);
  return {
      .name = found.name,
      .memory_bytes = found.totalGlobalMem,
      .shared_bytes = found.sharedMemPerBlockOptin,
      .multiprocessors = found.multiProcessorCount,
      // The data-centre cards: A100, H100 and B200, with their kin.
      .fast_tf32 = (found.major == 8 && found.minor == 0) || found.major == 9 || found.major == 10};
}

void* allocate(int device, std::size_t bytes) {
  const OnDevice scope(device);
  void* block = nullptr;
  const cudaError_t status = cudaMalloc(&block, bytes);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    return nullptr;
  }
  check(status, "cudaMalloc");
  return block;
}

void release(int device, void* block) noexcept {
  try {
    const OnDevice scope(device);
    SPOOL_CUDA_CALL(cudaDeviceSynchronize);
    SPOOL_CUDA_CALL(cudaFree, block);
  } catch (const Error&) {
    return;  // A broken device fails the next call too.
  }
}

void* allocate_pinned(std::size_t bytes) {
  require_usable_cuda();
  void* block = nullptr;
  SPOOL_CUDA_CALL(cudaHostAlloc, &block, bytes, cudaHostAllocPortable);
  return block;
}

void* allocate_mapped(int device, std::size_t bytes) {
  const OnDevice scope(device);
  void* block = nullptr;
  SPOOL_CUDA_CALL(cudaHostAlloc, &block, bytes, cudaHostAllocPortable | cudaHostAllocMapped);
  return block;
}

// It fails only once the runtime has shut down or the device is broken.
void Destroy::operator()(Event* event) const noexcept {
  if (is_cuda_usable() && event->handle != nullptr) cudaEventDestroy(event->handle);
  delete event;
}

Stream& create_stream(int device) {
  const OnDevice scope(device);
  cudaStream_t handle = nullptr;
  SPOOL_CUDA_CALL(cudaStreamCreateWithFlags, &handle, cudaStreamNonBlocking);
  return *new Stream{device, handle};
}

void synchronize(Stream& stream) {
  const OnDevice scope(stream.device);
  SPOOL_CUDA_CALL(cudaStreamSynchronize, stream.handle);
}

bool is_idle(Stream& stream) {
  const OnDevice scope(stream.device);
  const cudaError_t status = cudaStreamQuery(stream.handle);
  if (status == cudaErrorNotReady) {
    cudaGetLastError();  // Or the program's next check of its own would find it.
    return false;
  }
  check(status, "cudaStreamQuery");
  return true;
}

void poll(Stream& stream, const std::function<bool()>& is_done) {
  // A query takes microseconds, in which the result could not be seen.
  constexpr auto query_interval = std::chrono::milliseconds(1);
  auto next_query = std::chrono::steady_clock::now() + query_interval;
  while (!is_done()) {
    if (std::chrono::steady_clock::now() < next_query) continue;
    if (is_idle(stream) && !is_done()) {
      throw DeviceError(
          fmt::format("cuda:{} is idle, but a result has not arrived.", stream.device));
    }
    next_query += query_interval;
  }
}

void* lend(Stream& stream) {
  require_usable_cuda();
  SPOOL_CUDA_CALL(cudaSetDevice, stream.device);
  return stream.handle;
}

OwnedEvent create_event(int device) {
  const OnDevice scope(device);
  OwnedEvent event(new Event{device});
  SPOOL_CUDA_CALL(cudaEventCreateWithFlags, &event->handle, cudaEventDisableTiming);
  return event;
}

void record(Event& event, Stream& stream) {
  const OnDevice scope(stream.device);
  SPOOL_CUDA_CALL(cudaEventRecord, event.handle, stream.handle);
}

void wait(Stream& stream, Event& event) {
  const OnDevice scope(stream.device);
  SPOOL_CUDA_CALL(cudaStreamWaitEvent, stream.handle, event.handle, 0);
}

void synchronize(Event& event) {
  const OnDevice scope(event.device);
  SPOOL_CUDA_CALL(cudaEventSynchronize, event.handle);
}

void copy_to_device(Stream& stream, void* target, const void* host, std::size_t bytes) {
  const OnDevice scope(stream.device);
  SPOOL_CUDA_CALL(cudaMemcpyAsync, target, host, bytes, cudaMemcpyHostToDevice, stream.handle);
}

void copy_to_host(Stream& stream, void* host, const void* source, std::size_t bytes) {
  const OnDevice scope(stream.device);
  SPOOL_CUDA_CALL(cudaMemcpyAsync, host, source, bytes, cudaMemcpyDeviceToHost, stream.handle);
}

void copy_from_device(Stream& stream, void* target, int source_device, const void* source,
                      std::size_t bytes) {
  const OnDevice scope(stream.device);
  if (source_device == stream.device) {
    SPOOL_CUDA_CALL(cudaMemcpyAsync, target, source, bytes, cudaMemcpyDeviceToDevice,
                    stream.handle);
    return;
  }
  try_peer_access(stream.device, source_device);
  SPOOL_CUDA_CALL(cudaMemcpyPeerAsync, target, stream.device, source, source_device, bytes,
                  stream.handle);
}

void fill_zeros(Stream& stream, void* target, std::size_t bytes) {
  const OnDevice scope(stream.device);
  SPOOL_CUDA_CALL(cudaMemsetAsync, target, 0, bytes, stream.handle);
}

}  // namespace spool::gpu::inline SPOOL_TARGET::runtime
