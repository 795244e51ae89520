#include "cuda/gpu_backend.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "cuda/plan_recorder.h"
#include "cuda/rewrites.h"
#include "spool/array.h"
#include "spool/error.h"

#ifdef SPOOL_SIMULATED
#include "sim/declarations.h"
#endif

namespace spool::gpu::inline SPOOL_TARGET {
namespace {

/// The plan that this thread is running.
struct Recording {
  const GpuBackend* backend = nullptr;
  PlanRecorder* recorder = nullptr;
};
constinit thread_local Recording recording;

/// Null outside a plan.
PlanRecorder* get_recorder(const GpuBackend* backend) {
  return recording.backend == backend ? recording.recorder : nullptr;
}

bool is_transfer(const Launch& launch) {
  return launch.inputs.size() == 1 && launch.outputs.size() == 1 &&
         launch.inputs[0].device != launch.outputs[0].device;
}

bool within(const Extent& extent, const Extent& most) {
  return std::min({extent.x, extent.y, extent.z}) >= 1 && extent.x <= most.x &&
         extent.y <= most.y && extent.z <= most.z;
}

}  // namespace

std::size_t extent_in_bytes(const Operand& operand) {
  if (!operand.present()) return 0;
  return static_cast<std::size_t>(extent_of(operand.shape, operand.strides)) *
         size_of(operand.dtype);
}

#ifdef SPOOL_SIMULATED
void detail::attach_declarations(KernelCall& call) {
  call.ranges = sim::take_declared();
  call.origin = context().origin;
}
#endif

void detail::start(const Arguments& arguments, KernelCall call) {
  call.name = arguments.launch->kernel->name;
  GpuBackend::of(arguments).start(std::move(call), arguments);
}

GpuBackend::GpuBackend(int index)
    : Backend(Device(device_type, index)),
      index_(index),
      properties_(runtime::properties(index)),
      arrivals_(allocate_to_open(index, counter_pool_size * sizeof(unsigned))),
      compute_(runtime::create_stream(index)),
      staging_(index, compute_),
      mailbox_(index, compute_),
      uploads_(index, compute_) {
  runtime::fill_zeros(compute_, arrivals_.get(), counter_pool_size * sizeof(unsigned));
}

GpuBackend& GpuBackend::of(const Launch& launch) {
  const auto output = std::find_if(launch.outputs.begin(), launch.outputs.end(),
                                   [](const Operand& operand) { return operand.present(); });
  return static_cast<GpuBackend&>(backend_of(output->device));
}

runtime::Stream& GpuBackend::stream() {
  mailbox_.invalidate();
  if (PlanRecorder* recorder = get_recorder(this)) recorder->flush();
  return compute_;
}

Global<unsigned> GpuBackend::reserve_counters(std::int64_t count) const {
  auto* first = static_cast<unsigned*>(arrivals_.get());
  if (PlanRecorder* recorder = get_recorder(this)) {
    first = recorder->reserve_counters({first, counter_pool_size}, count);
  }
  return global(first, count * sizeof(unsigned));
}

void GpuBackend::run(const Launch& launch, const Routine& routine, const Arguments& arguments) {
  // A routine shared with the CPU, such as a collective, may let other threads at our results.
  // A transfer orders itself.
  if (is_host_routine(*launch.kernel, device()) && !is_transfer(launch)) stream();
  if (PlanRecorder* recorder = get_recorder(this)) recorder->begin_step(routine, arguments);
  routine.run(arguments);
}

void GpuBackend::run_plan(std::unique_ptr<Replay>& replay, const std::function<void()>& steps) {
  if (replay == nullptr)
    replay = std::make_unique<PlanRecorder>(index_, compute_, mailbox_, uploads_);
  auto& recorder = static_cast<PlanRecorder&>(*replay);
  recorder.begin_run();
  const Recording outer = std::exchange(recording, {this, &recorder});
  std::exception_ptr failure;
  try {
    steps();
    recorder.prefetch_scalars();
  } catch (...) {
    failure = std::current_exception();
  }
  recording = outer;
  recorder.end_run();
  if (failure) std::rethrow_exception(failure);
}

void GpuBackend::copy_ranges(std::span<const CopyRange> ranges) {
  mailbox_.invalidate();
  for (const CopyRange& range : ranges) get_recorder(this)->add_copy(range);
}

void GpuBackend::mark_scalar_result(const void* data, std::size_t bytes) {
  get_recorder(this)->add_scalar_result({data, bytes});
}

// Reuse would order a weight gradient before the next input gradient. Larger kernels fill the GPU
// alone, and their memory matters more.
int GpuBackend::get_reuse_delay(std::size_t bytes) const {
  return bytes <= (std::size_t{4} << 20) ? 6 : 0;
}

void GpuBackend::start(KernelCall call, const Arguments& arguments) {
  check_limits(call);
  mailbox_.invalidate();
  PlanRecorder* recorder = get_recorder(this);
  if (recorder == nullptr) return runtime::launch(compute_, call);
  recorder->add_kernel(std::move(call), arguments);
}

void GpuBackend::check_limits(const KernelCall& call) const {
  const auto& [blocks, threads, shared_bytes, programmatic] = call.grid;
  const std::size_t static_bytes =
      runtime::load_function(index_, call.function).static_shared_bytes;
  if (within(blocks, {INT32_MAX, 65535, 65535}) && within(threads, {1024, 1024, 64}) &&
      threads.count() <= 1024 && shared_bytes <= properties_.shared_bytes - static_bytes) {
    return;
  }
  throw DeviceError(
      fmt::format("kernel '{}' is past the launch limits of {}.", call.name, to_string(device())),
      {{"blocks", fmt::format("({}, {}, {}), where the range is 1 to (2147483647, 65535, 65535)",
                              blocks.x, blocks.y, blocks.z)},
       {"threads", fmt::format("({}, {}, {}), where the range is 1 to 1024 in all, and 64 along z",
                               threads.x, threads.y, threads.z)},
       {"shared", fmt::format("{} dynamic plus {} static bytes of {}", shared_bytes, static_bytes,
                              properties_.shared_bytes)},
       {"fix", "use a smaller grid, and let each thread loop over several items"}});
}

void GpuBackend::mark_uninitialized([[maybe_unused]] void* data,
                                    [[maybe_unused]] std::size_t bytes) {
#ifdef SPOOL_SIMULATED
  if (bytes == 0) return;
  PlanRecorder* recorder = get_recorder(this);
  if (recorder == nullptr) return runtime::launch(compute_, sim::poison_call(data, bytes));
  recorder->add_poison(sim::poison_call(data, bytes), {data, bytes, true});
#endif
}

void GpuBackend::upload(void* target, const void* host, std::size_t bytes) {
  mailbox_.invalidate();
  PlanRecorder* recorder = get_recorder(this);
  if (recorder != nullptr && recorder->try_upload(target, host, bytes)) return;
  stream();
  staging_.upload(target, host, bytes);
}

void GpuBackend::download(void* host, const void* source, std::size_t bytes) {
  if (!HostMailbox::can_carry({source, bytes})) {
    stream();
    return staging_.download(host, source, bytes);
  }
  if (PlanRecorder* recorder = get_recorder(this)) return recorder->download(host, {source, bytes});
  mailbox_.read(host, {source, bytes}, {}, [this](const KernelCall& call, const MemoryAccesses&) {
    runtime::launch(compute_, call);
  });
}

void GpuBackend::copy_from(Backend& peer, void* target, const void* source, std::size_t bytes) {
  auto& other = static_cast<GpuBackend&>(peer);
  runtime::order(other.stream(), other.index_, stream());
  runtime::copy_from_device(compute_, target, other.index_, source, bytes);
  // The peer may reuse the source as soon as this returns.
  runtime::order(compute_, index_, other.compute_);
}

std::span<const Rewrite> GpuBackend::rewrites() const { return gpu_rewrites(); }

}  // namespace spool::gpu::inline SPOOL_TARGET
