// SPOOL_FUZZ_PROGRAMS sets the count of programs, and SPOOL_FUZZ_SEED the first.

#include <cstdlib>
#include <optional>

#include "program.h"

namespace spool::test {
namespace {

std::uint64_t setting(const char* name, std::uint64_t otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoull(text) : otherwise;
}

// Programs come in fours with the same steps. The second has other numbers, so it reuses the
// first's plans; the third has other sizes, so it must not; the fourth is the first again, run
// eagerly.
void run_programs(Device device, bool injects_faults) {
  const std::uint64_t first = setting("SPOOL_FUZZ_SEED", 0);
  const std::uint64_t count = setting("SPOOL_FUZZ_PROGRAMS", device.is_cpu() ? 3000 : 300);
  std::optional<Worker> worker(std::in_place);
  const bool was_eager = is_eager();
  synchronize();
  const std::size_t memory_before = memory_stats(device).in_use;
  Outcomes outcomes;
  int failures = 0;
  for (std::uint64_t seed = first; seed < first + count && failures < 5; ++seed) {
    const std::uint64_t variant = seed % 4;
    const std::uint64_t steps = seed - variant;
    // An eager op would run before the allocation that is to fail.
    set_eager(variant == 3 && !injects_faults);
    worker->run([&] { set_eager(variant == 3); });
    Program program(steps, steps + (variant == 2), steps + (variant == 1), device, outcomes);
    if (injects_faults) program.inject_faults(*worker);
    try {
      program.run();
    } catch (const std::exception& error) {
      ++failures;
      FAIL_CHECK("seed ", seed, ": ", program.log(), "\n", std::string(error.what()));
    }
  }
  worker.reset();
  set_eager(was_eager);
  synchronize();
  // The device's fault word may be new. Anything more is a tape that keeps itself alive.
  CHECK(memory_stats(device).in_use <= memory_before + 512);

  if (count < 300) return;
  INFO(outcomes.gradients, " gradients, ", outcomes.stale_tapes, " stale, ", outcomes.freed_tapes,
       " freed, ", outcomes.recorded_writes, " recorded and ", outcomes.refused_writes, " refused");
  CHECK(outcomes.gradients > count / 2);
  CHECK(outcomes.recorded_writes > count / 2);
  CHECK(std::min({outcomes.stale_tapes, outcomes.freed_tapes, outcomes.refused_writes}) >
        count / 100);
  if (!injects_faults) return;
  MESSAGE(outcomes.bad_indices, " bad indices, ", outcomes.failed_allocations,
          " failed allocations, ", outcomes.thrown_hooks, " thrown hooks, ", outcomes.lost_tensors,
          " lost tensors");
  CHECK(std::min({outcomes.bad_indices, outcomes.failed_allocations, outcomes.thrown_hooks,
                  outcomes.lost_tensors}) > count / 20);
}

}  // namespace

TEST_ON_EACH_DEVICE("fuzz: random programs agree with an interpreter that copies everything") {
  run_programs(device, false);
}

TEST_ON_EACH_DEVICE("fuzz: an injected failure spoils only what depends on it") {
  run_programs(device, true);
}

}  // namespace spool::test
