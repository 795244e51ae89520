#include <cstdio>
#include <cstdlib>
#include <latch>
#include <thread>

#include "common/files.h"
#include "gpu/cases.h"
#include "platform/probes.h"
#include "platform/subprocess.h"
#include "spool/spool.h"

namespace spool::test {
namespace {

/// An assertion for exit handlers, which run after doctest has ended.
void require_at_exit(bool condition, const char* description) {
  if (condition) return;
  std::fprintf(stderr, "Failed during exit: %s\n", description);
  std::_Exit(1);
}

Tensor pending_result;

void submit_pending_work(Device device) {
  set_eager(false);
  pending_result = submit_probe(shared_memory_kernel, device, 1024);
}

void check_pending_work() {
  require_at_exit(probe_launch_count == 0, "exit launches no kernel");
  require_at_exit(pending_result.item<float>() == probe_result, "a read runs the pending kernel");
}

}  // namespace

TEST_ON_EACH_GPU("exit launches the pending work of the main thread only on demand") {
  run_in_subprocess([device] {
    submit_pending_work(device);
    REQUIRE(std::atexit(check_pending_work) == 0);
  });
}

TEST_ON_EACH_GPU("synchronize in an exit handler runs the pending work") {
  run_in_subprocess([device] {
    submit_pending_work(device);
    const auto handler = [] {
      synchronize();
      require_at_exit(probe_launch_count == 1, "synchronize() runs the pending kernel");
    };
    REQUIRE(std::atexit(handler) == 0);
  });
}

TEST_ON_EACH_GPU("a thread that is joined during exit launches its work only on demand") {
  run_in_subprocess([device] {
    static std::latch submitted(1);
    static std::latch exiting(1);
    static std::thread worker([device] {
      submit_pending_work(device);
      submitted.count_down();
      exiting.wait();
    });
    submitted.wait();
    const auto handler = [] {
      exiting.count_down();
      worker.join();
      check_pending_work();
    };
    REQUIRE(std::atexit(handler) == 0);
  });
}

TEST_ON_EACH_GPU("a thread that ends before exit launches its pending work") {
  const int initial_count = probe_launch_count;
  Tensor result;
  std::thread([&] { result = submit_probe(shared_memory_kernel, device, 1024); }).join();
  CHECK(probe_launch_count == initial_count + 1);
}

TEST_CASE("an exit handler can draw random numbers and use files") {
  run_in_subprocess([] {
    static const TempFolder directory;
    static const nn::Linear model(2, 2);
    static std::vector<float> expected;
    // Registered first, so it runs after the destructors of statics that the calls below create.
    const auto handler = [] {
      io::save_checkpoint(model, {}, directory / "run");
      require_at_exit(rand({4}).to_vector<float>() == expected, "the random stream continues");
      io::load_checkpoint(model, {}, directory / "run");
      require_at_exit(rand({4}).to_vector<float>() == expected, "the random state is restored");
      require_at_exit(io::read_series(directory / "table.csv").y.numel() == 2, "a table is read");
    };
    REQUIRE(std::atexit(handler) == 0);
    io::read_series(directory.write("table.csv", "label,a,b\nup,1,2\ndown,2,1\n"));
    io::save_checkpoint(model, {}, directory / "run");
    manual_seed(42);
    expected = rand({4}).to_vector<float>();
    manual_seed(42);
  });
}

TEST_CASE("a thread_local destructor draws from its thread's generator") {
  struct SeedReader {
    ~SeedReader() { *seed = generator().draw().seed; }
    std::uint64_t* seed;
  };
  std::uint64_t seed = 0;
  std::thread([&] {
    thread_local const SeedReader reader{&seed};
    manual_seed(42);
    std::thread([] { manual_seed(0); }).join();
  }).join();
  CHECK(seed == 42);
}

}  // namespace spool::test
