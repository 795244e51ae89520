#include "thread_queues.h"

#include <fmt/core.h>
#include <pthread.h>

#include <cstdlib>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "device_queue.h"
#include "process_exit.h"
#include "spool/error.h"
#include "spool/failures.h"
#include "spool/shard.h"
#include "spool/watch.h"

namespace spool {
namespace {

using Queues = std::vector<std::shared_ptr<Queue>>;

struct AllThreads {
  std::mutex mutex;
  Queues queues;

  std::mutex orphans_mutex;
  FailureList orphaned_failures;  // Of threads that ended before they could be told.
};

AllThreads& all_threads() {
  static auto& all = *new AllThreads;  // Threads may end after static objects are gone.
  return all;
}

bool eager_by_default() {
  static const bool eager = [] {
    const char* value = std::getenv("SPOOL_EAGER");
    return value != nullptr && std::string_view(value) == "1";
  }();
  return eager;
}

// Plain values, so that the destructors of static and thread-local objects can still run ops.
constinit thread_local Queues* own_queues = nullptr;
constinit thread_local std::uint64_t launch_count = 0;
constinit thread_local LaunchFilter* launch_filter = nullptr;
constinit thread_local bool is_in_group = false;
enum class Mode : std::uint8_t { Default, Eager, Planned };
constinit thread_local Mode mode = Mode::Default;

void retire_queue(const std::shared_ptr<Queue>& queue) {
  try {
    queue->start();
  } catch (...) {
    return;  // Its work stays queued for whichever thread needs it.
  }
  AllThreads& all = all_threads();
  {
    const std::lock_guard lock(all.orphans_mutex);
    queue->copy_failures_to(all.orphaned_failures);
  }
  const std::lock_guard lock(all.mutex);
  std::erase(all.queues, queue);
}

struct FlushAtThreadExit {
  ~FlushAtThreadExit() {
    // CUDA calls after main() are undefined, so a GPU's queue then stays pending. It still runs if
    // a static destructor reads one of its results or calls synchronize().
    const bool process_exiting = is_main_thread() || has_exit_begun();
    std::erase_if(*own_queues, [&](const auto& queue) {
      if (process_exiting && !queue->backend().device().is_cpu()) return false;
      retire_queue(queue);
      return true;
    });
    if (!is_main_thread() || own_queues->empty()) delete std::exchange(own_queues, nullptr);
  }
};

// A forked child cannot use CUDA, and its flush() and synchronize() must still serve the CPU. The
// queues stay in all_threads(), so that touching one of their results throws.
void detach_cuda_queues() {
  if (own_queues == nullptr) return;
  std::erase_if(*own_queues, [](const auto& queue) {
    return queue->backend().device().type() == DeviceType::Cuda;
  });
}

Queues& queues_of_this_thread() {
  if (own_queues == nullptr) {
    own_queues = new Queues;
    thread_local const FlushAtThreadExit flush_at_exit;
  }
  return *own_queues;
}

[[gnu::noinline]] Queue& add_queue(Device device) {
  [[maybe_unused]] static const int status = pthread_atfork(nullptr, nullptr, detach_cuda_queues);
  Queues& queues = queues_of_this_thread();
  queues.push_back(std::make_shared<Queue>(backend_of(device)));
  const std::lock_guard lock(all_threads().mutex);
  all_threads().queues.push_back(queues.back());
  return *queues.back();
}

Queue& queue_for(Device device) {
  if (own_queues == nullptr) return add_queue(device);
  for (const auto& queue : *own_queues) {
    if (queue->backend().device() == device) return *queue;
  }
  return add_queue(device);
}

// A copy, because no thread may wait for a queue while it holds the list's lock.
Queues list_all_queues() {
  const std::lock_guard lock(all_threads().mutex);
  return all_threads().queues;
}

// The caller holds no queue's lock, so two threads that need each other's work cannot deadlock.
void make_way(const Storage& storage, Access access, const Queue* except) {
  for (const auto& queue : list_all_queues()) {
    if (queue.get() != except) queue->make_way(storage, access);
  }
}

void throw_orphaned_failure() {
  const std::lock_guard lock(all_threads().orphans_mutex);
  if (const auto failure = all_threads().orphaned_failures.claim_oldest())
    std::rethrow_exception(failure->error);
}

// A copy to the host runs on the device that it comes from; all else runs where it writes.
Device device_of(const Request& request) {
  for (const Array* array : request.outputs) {
    if (array->defined() && !array->device().is_cpu()) return array->device();
  }
  for (const Array* array : request.inputs) {
    if (array->defined() && !array->device().is_cpu()) return array->device();
  }
  return {};
}

void check_runnable(const Request& request, Device device) {
  const Kernel& kernel = *request.kernel;
  if (kernel.implementations[static_cast<std::size_t>(device.type())] == nullptr) {
    throw DeviceError(
        fmt::format("kernel '{}' has no implementation for {}.", kernel.name, to_string(device)),
        {{"fix", "give it one with Kernel::implement, or move its tensors to another device"}});
  }
  if (request.inputs.size() + request.outputs.size() > max_operands ||
      request.scalars.size() > max_scalars) {
    throw ValueError(fmt::format("kernel '{}' is past the limit of {} arrays and {} scalars.",
                                 kernel.name, max_operands, max_scalars));
  }
}

void enqueue(const Request& request) {
  ++launch_count;
  if (current_shard != nullptr) current_shard->pass_on_split(request);
  bool writes_anything = false;
  for (const Array* output : request.outputs) {
    writes_anything = writes_anything || (output->defined() && output->numel() > 0);
  }
  if (!writes_anything) {
    for (const Array* output : request.outputs) {
      if (output->defined()) output->storage()->mark_written();
    }
    return;
  }

  const Device device = device_of(request);
  check_runnable(request, device);
  Queue& queue = queue_for(device);
  while (!queue.try_append(request, is_in_group)) {
    for (const Array* input : request.inputs) {
      if (input->defined()) make_way(*input->storage(), Access::Read, &queue);
    }
    for (const Array* output : request.outputs) {
      if (output->defined()) make_way(*output->storage(), Access::Write, &queue);
    }
  }
}

}  // namespace

void submit(const Request& request) {
  if (launch_filter == nullptr) return enqueue(request);
  Request filtered = request;
  if (launch_filter->admit(filtered)) enqueue(filtered);
}

LaunchFilter* exchange_launch_filter(LaunchFilter* filter) {
  return std::exchange(launch_filter, filter);
}

void finish_work_on(const Storage& storage, Access access) {
  for (const auto& queue : queues_of_this_thread()) queue->make_way(storage, access);
  make_way(storage, access, nullptr);
  for (const auto& queue : queues_of_this_thread()) queue->throw_unreported_failure();
}

std::size_t get_cached_plan_bytes(Device device) {
  std::size_t bytes = 0;
  for (const auto& queue : list_all_queues()) {
    if (queue->backend().device() == device) bytes += queue->get_plan_bytes();
  }
  return bytes;
}

void clear_cached_plans(Device device) {
  for (const auto& queue : list_all_queues()) {
    if (queue->backend().device() == device) queue->try_clear_plans();
  }
}

std::uint64_t submitted_launches() { return launch_count; }

void flush() {
  for (const auto& queue : queues_of_this_thread()) queue->flush();
}

void flush_all_but(Device device) {
  for (const auto& queue : queues_of_this_thread()) {
    if (queue->backend().device() != device) queue->flush();
  }
}

void start_queued_work() {
  for (const auto& queue : queues_of_this_thread()) queue->start();
}

void start_queued_checks() {
  for (const auto& queue : queues_of_this_thread()) queue->start_if_can_fault();
}

void adopt_failure(const Storage& storage) { queue_for(storage.device()).adopt_failure(storage); }

LaunchGroup::LaunchGroup() {
  queues_of_this_thread();  // The destructor must not allocate.
  is_in_group = true;
}

LaunchGroup::~LaunchGroup() {
  is_in_group = false;
  if (is_committed_) return;
  for (const auto& queue : *own_queues) queue->cancel_group();
}

void LaunchGroup::commit() {
  for (const auto& queue : *own_queues) queue->commit_group();
  is_committed_ = true;
}

void synchronize() {
  flush();
  for (const auto& queue : queues_of_this_thread()) queue->backend().synchronize();
  throw_orphaned_failure();
}

void set_eager(bool eager) {
  flush();
  mode = eager ? Mode::Eager : Mode::Planned;
}

bool is_eager() { return mode == Mode::Default ? eager_by_default() : mode == Mode::Eager; }

std::string last_plan(Device device) { return queue_for(device).last_plan(); }

}  // namespace spool
