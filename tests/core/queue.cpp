#include <doctest/doctest.h>

#include <thread>

#include "kernels/arrays.h"
#include "spool/error.h"
#include "spool/kernels/index.h"
#include "spool/kernels/map.h"
#include "spool/runtime.h"

namespace spool::testing {
namespace {

using kernels::Formula;

Array plus(const Array& x, double number) {
  Array sum = Array::empty(x.shape(), x.dtype(), x.device());
  kernels::map(Formula::Add, x.dtype(), sum, {x, number});
  return sum;
}

void guarded_fill(const Array& target, double value) {
  kernels::Map map(target.dtype());
  map.store(target, map.load(value));
  map.launch(true);
}

TEST_CASE("a queued write counts at once, on every view, and remembers its op") {
  const Array x = array_of({1, 2, 3}, {3});
  CHECK(x.storage()->version() == 0);
  const OpScope scope("zero_", std::source_location::current());
  kernels::fill(x.slice(0, 1, 2), 0);
  CHECK(x.storage()->version() == 1);
  CHECK(std::string(x.storage()->last_writer().op) == "zero_");
  CHECK(values_of(x) == Values{1, 0, 3});
}

TEST_CASE("raw access for writing first runs the launches that read the storage") {
  const Array x = array_of({1}, {1});
  const Array y = plus(x, 1);
  *static_cast<float*>(RawAccess(x.storage(), Access::Write).data()) = 100;
  CHECK(values_of(y) == Values{2});
}

TEST_CASE("one plan serves other scalars and other slices, with no new memory") {
  const Array data = array_of({0, 1, 2, 3, 4, 5, 6, 7}, {8});
  std::uint64_t allocations = 0;
  for (int step = 0; step < 4; ++step) {
    const Values sums = values_of(plus(plus(data.slice(0, 2 * step, 2 * step + 2), step), 10));
    CHECK(sums == Values{3.0 * step + 10, 3.0 * step + 11});
    if (step == 0) allocations = memory_stats().system_allocations;
  }
  CHECK(memory_stats().system_allocations == allocations);
}

TEST_CASE("a bad index throws once, guarded launches skip, and the device goes on") {
  const Array source = array_of({5, 6}, {2});
  const Array parameter = array_of({1}, {1});
  const Array index = array_of({1, 2}, {2}, DType::Int64);
  kernels::gather(Array::empty({2}, DType::Float32, {}), source, index, 0);
  guarded_fill(parameter, 9);
  CHECK_THROWS_WITH_AS(synchronize(), doctest::Contains("index 2"), ValueError);
  CHECK(values_of(parameter) == Values{1});
  guarded_fill(parameter, 9);
  CHECK(values_of(parameter) == Values{9});
}

TEST_CASE("what a bad index led to cannot be read, and the rest can") {
  const Array source = plus(array_of({5, 6}, {2}), 1);
  const Array picked = Array::empty({1}, DType::Float32, {});
  kernels::gather(picked, source, array_of({2}, {1}, DType::Int64), 0);
  const Array later = plus(picked, 1);
  CHECK_THROWS_AS(synchronize(), ValueError);
  CHECK_THROWS_WITH(values_of(later), doctest::Contains("has no values"));
  CHECK(values_of(source) == Values{6, 7});
}

TEST_CASE("inputs that the program has dropped do not pile up in the queue") {
  const std::vector<float> ones(1 << 22, 1);
  const auto peak_of_stream = [&] {
    const Array total = array_of({0}, {1});
    reset_peak_memory();
    for (int count = 0; count < 12; ++count) {
      const Array batch = Array::from_host(ones.data(), {1 << 22}, DType::Float32);
      kernels::map(Formula::Add, DType::Float32, total, {total, batch.slice(0, 0, 1)});
    }
    CHECK(values_of(total) == Values{12});
    return memory_stats().peak_in_use;
  };
  CHECK(peak_of_stream() < std::size_t{100} << 20);
  set_memory_limit({}, std::size_t{40} << 20);
  CHECK_NOTHROW(peak_of_stream());
  set_memory_limit({}, 0);
}

TEST_CASE("out of memory loses only what could not be made") {
  const Array parameter = array_of({1}, {1});
  const Array wide = parameter.expand({1 << 18});
  empty_cache();
  set_memory_limit({}, memory_stats().reserved + (std::size_t{3} << 19));
  Array first, second;
  const auto overflow = [&] {
    first = plus(wide, 1);
    second = plus(first, 1);
    guarded_fill(parameter, 9);
    synchronize();
  };
  CHECK_THROWS_AS(overflow(), OutOfMemoryError);
  set_memory_limit({}, 0);
  CHECK(values_of(parameter) == Values{1});
  CHECK(values_of(first.slice(0, 7, 8)) == Values{2});
  if (second.defined()) CHECK_THROWS_WITH(values_of(second), doctest::Contains("has no values"));
}

TEST_CASE("ever-changing sizes do not pile up in the cache") {
  const Array one = array_of({1}, {1});
  empty_cache();
  const std::size_t before = memory_stats().reserved;
  for (std::int64_t size = 1 << 16; size < 1 << 21; size += size / 32) {
    const Array held = plus(one.expand({size}), 1);
    synchronize();
  }
  CHECK(memory_stats().reserved - before < std::size_t{64} << 20);
}

TEST_CASE("cached plans are bounded in bytes, counted, and dropped by empty_cache") {
  if (is_eager()) return;
  static constexpr std::size_t table_bytes = std::size_t{10} << 20;
  static constexpr Kernel kernel{.name = "with_table", .implementations = {[](const Launch&) {
                                                         return Routine{
                                                             .run = [](const Arguments&) {},
                                                             .host_bytes = table_bytes};
                                                       }}};
  empty_cache();
  for (std::int64_t size = 1; size <= 20; ++size) {
    const Array output = Array::empty({size}, DType::Float32, {});
    submit(kernel, {}, {&output}, std::int64_t{0});
    synchronize();
    CHECK(memory_stats().cached_plans >= std::min<std::size_t>(size, 6) * table_bytes);
    CHECK(memory_stats().cached_plans <= std::size_t{64} << 20);
  }
  empty_cache();
  CHECK(memory_stats().cached_plans == 0);
}

TEST_CASE("a kernel that throws loses only the results that depend on it") {
  static constexpr Kernel throws_in_prepare{
      .name = "throws_in_prepare",
      .implementations = {[](const Launch&) -> Routine { throw ValueError("planted"); }}};
  static constexpr Kernel throws_in_run{
      .name = "throws_in_run",
      .implementations = {[](const Launch&) {
        return Routine{[](const Arguments&) { throw ValueError("planted"); }};
      }}};
  for (const Kernel* kernel : {&throws_in_prepare, &throws_in_run}) {
    const Array counter = array_of({0}, {1});
    const Array output = Array::empty({2}, DType::Float32, {});
    kernels::map(Formula::Add, DType::Float32, counter, {counter, 1});
    submit(*kernel, {&counter}, {&output}, std::int64_t{0});
    const Array dependent = plus(output, 1);
    kernels::map(Formula::Add, DType::Float32, counter, {counter, 1});
    CHECK_THROWS_WITH_AS(synchronize(), doctest::Contains("planted"), ValueError);
    CHECK(values_of(counter) == Values{2});
    CHECK_THROWS_WITH(values_of(dependent), doctest::Contains("has no values"));
  }
}

TEST_SUITE("threads") {
  TEST_CASE("dropped inputs from another thread do not pile up in the queue") {
    const Array total = array_of({0}, {1});
    const Array zero = array_of({0}, {1});
    const std::size_t before = memory_stats().in_use;
    reset_peak_memory();
    for (int count = 0; count < 16; ++count) {
      Array batch;
      std::thread([&] { batch = plus(zero.expand({1 << 22}), 1); }).join();
      kernels::map(Formula::Add, DType::Float32, total, {total, batch.slice(0, 0, 1)});
    }
    CHECK(values_of(total) == Values{16});
    CHECK(memory_stats().peak_in_use - before < std::size_t{100} << 20);
  }

  TEST_CASE("a thread sees the queued writes of another, also of one that has ended") {
    const Array made_here = plus(array_of({1}, {1}), 1);
    Array made_there;
    std::thread([&] { made_there = plus(made_here, 1); }).join();
    CHECK(values_of(made_there) == Values{3});
  }

  TEST_CASE("the fault of a thread that has ended spoils its results only") {
    const Array source = array_of({5, 6}, {2});
    const Array picked = Array::empty({1}, DType::Float32, {});
    std::thread([&] {
      kernels::gather(picked, source, array_of({7}, {1}, DType::Int64), 0);
    }).join();
    CHECK(values_of(plus(source, 1)) == Values{6, 7});
    CHECK_THROWS_WITH_AS(synchronize(), doctest::Contains("index 7"), ValueError);
    CHECK_THROWS_WITH(plus(picked, 1), doctest::Contains("has no values"));
  }

  TEST_CASE("threads that share the workers get the bits of one that has them alone") {
    const Threads threads(3);
    Dice dice(0);
    const Array x = dice.array({300, 200}, DType::Float32);
    const auto column_sums = [&] {
      const Array sums = Array::empty({200}, DType::Float32, {});
      kernels::map(Formula::Tanh, DType::Float32, sums, {x});
      return values_of(sums);
    };
    const Values expected = column_sums();
    const auto count_matches = [&](int& matches) {
      for (int run = 0; run < 50; ++run) matches += column_sums() == expected ? 1 : 0;
    };
    int here = 0, there = 0;
    std::thread other(count_matches, std::ref(there));
    count_matches(here);
    other.join();
    CHECK(here + there == 100);
  }
}

}  // namespace
}  // namespace spool::testing
