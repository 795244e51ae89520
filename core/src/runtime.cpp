#include "spool/runtime.h"

#include <fmt/core.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "spool/backend.h"
#include "spool/error.h"
#include "spool/gpu_availability.h"
#include "thread_queues.h"

namespace spool {
namespace {

constexpr int most_threads = 1024;

int default_thread_count() {
  const char* setting = std::getenv("OMP_NUM_THREADS");
  const long asked = setting != nullptr ? std::strtol(setting, nullptr, 10) : 0;
  if (asked > 0) return static_cast<int>(std::min<long>(asked, most_threads));
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

std::atomic<int>& thread_count() {
  static std::atomic<int> count = default_thread_count();
  return count;
}

}  // namespace

Device best_device() {
  const std::vector<Device> gpus = get_gpu_availability().supported_devices;
  return gpus.empty() ? Device() : gpus.front();
}

void set_num_threads(int count) {
  if (count < 1 || count > most_threads) {
    throw ValueError(
        fmt::format("set_num_threads takes 1 to {} threads, not {}.", most_threads, count));
  }
  synchronize();
  thread_count() = count;
}

int get_num_threads() { return thread_count().load(std::memory_order_relaxed); }

MemoryStats memory_stats(Device device) {
  MemoryStats stats = backend_of(device).memory().stats();
  stats.cached_plans = get_cached_plan_bytes(device);
  return stats;
}

void reset_peak_memory(Device device) { backend_of(device).memory().reset_peak(); }

void empty_cache(Device device) {
  clear_cached_plans(device);
  backend_of(device).memory().empty_cache();
}

void set_memory_limit(Device device, std::size_t bytes) {
  backend_of(device).memory().set_limit(bytes);
}

}  // namespace spool
