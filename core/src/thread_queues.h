#pragma once

#include <cstdint>

#include "spool/storage.h"

namespace spool {

/// Starts the launches, on any thread, that the host must not overtake with this access, and throws
/// this thread's unreported failure.
void finish_work_on(const Storage& storage, Access access);

/// Both cover the queues of all threads.
std::size_t get_cached_plan_bytes(Device device);
void clear_cached_plans(Device device);

/// How many launches this thread has submitted.
std::uint64_t submitted_launches();

}  // namespace spool
