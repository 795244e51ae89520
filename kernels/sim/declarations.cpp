#include "sim/declarations.h"

#include <fmt/core.h>

#include <cstring>
#include <utility>

#include "spool/error.h"

namespace spool::sim {
namespace {

// Not a vector, since a thread's last launches may come after its objects are destroyed.
constexpr std::size_t most_ranges = 256;
constinit thread_local Range declared[most_ranges];
constinit thread_local std::size_t declared_count = 0;

}  // namespace

Place declare(Range range) {
  if (range.data == nullptr) return {};
  if (declared_count == most_ranges) {
    declared_count = 0;
    throw DeviceError(fmt::format("a simulated kernel takes at most {} pointers.", most_ranges),
                      {{"fix", "split its work among several launches"}});
  }
  if (range.bytes > 0) declared[declared_count++] = range;
  const auto begin = reinterpret_cast<std::uintptr_t>(range.data);
  return {begin, begin, begin + range.bytes};
}

std::vector<Range> take_declared() {
  return {declared, declared + std::exchange(declared_count, 0)};
}

gpu::KernelCall poison_call(void* data, std::size_t bytes) {
  gpu::KernelCall call;
  call.ranges = {{data, bytes, true}};
  // A graph updates a node only if its parameters change.
  call.parameters.resize(sizeof(data) + sizeof(bytes));
  std::memcpy(call.parameters.data(), static_cast<void*>(&data), sizeof(data));
  std::memcpy(call.parameters.data() + sizeof(data), &bytes, sizeof(bytes));
  call.run_thread = [](const gpu::KernelCall& self) {
    std::memset(const_cast<void*>(self.ranges[0].data), 0xff, self.ranges[0].bytes);
  };
  return call;
}

}  // namespace spool::sim
