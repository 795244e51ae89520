// Kernels with one mistake each, which a flag mends. Only the simulator builds them.

#include <cstring>
#include <set>

#include "gpu/cases.h"
#include "spool/gpu.h"
#include "spool/sim.h"

namespace spool::test {
namespace {

using namespace gpu;

constexpr int threads = 64;
using Planted = void (*)(Global<const float>, Global<float>, bool);

__global__ void reverse(Global<const float> x, Global<float> y, bool mended) {
  const Shared<float> staged = shared_memory<float>();
  staged[threadIdx.x] = x[threadIdx.x];
  if (mended) __syncthreads();
  y[threadIdx.x] = staged[threads - 1 - threadIdx.x];
}

__global__ void reverse_in_plain_array(Global<const float> x, Global<float> y, bool mended) {
  __shared__ float staged[threads];
  staged[threadIdx.x] = 0;
  __syncthreads();
  staged[threadIdx.x] = x[threadIdx.x];
  if (mended) __syncthreads();
  y[threadIdx.x] = staged[threads - 1 - threadIdx.x];
}

__global__ void reverse_after_async_copy(Global<const float> x, Global<float> y, bool mended) {
  const Shared<float> staged = shared_memory<float>();
  copy_async<float>(staged + threadIdx.x, x + threadIdx.x);
  commit_copies();
  if (mended) wait_for_copies<0>();
  __syncthreads();
  y[threadIdx.x] = staged[threads - 1 - threadIdx.x];
}

__global__ void reverse_off_by_one(Global<const float> x, Global<float> y, bool mended) {
  y[threads - (mended ? 1 : 0) - threadIdx.x] = x[threadIdx.x];
}

__global__ void reverse_by_packs(Global<const float> x, Global<float> y, bool mended) {
  const int from = threads - 1 - static_cast<int>(threadIdx.x);
  const int lane = mended || from < 4 ? from % 4 : 3;
  y[threadIdx.x] = cast<const Pack<float>>(x + (from - lane))[0].values[lane];
}

__global__ void reverse_by_shuffle(Global<const float> x, Global<float> y, bool mended) {
  float value = x[threadIdx.x ^ 32];
  if (mended || threadIdx.x % 2 == 0) value = __shfl_xor_sync(0xffffffffU, value, 31);
  y[threadIdx.x] = value;
}

__global__ void reverse_through_one_bank(Global<const float> x, Global<float> y, bool mended) {
  const int pitch = mended ? 33 : 32;
  const Shared<float> staged = shared_memory<float>();
  const unsigned mine = mended ? threadIdx.x : threadIdx.x % 32 * 2 + threadIdx.x / 32;
  staged[threadIdx.x * pitch] = x[mine];
  y[threads - 1 - mine] = static_cast<float>(staged[threadIdx.x * pitch]);
}

__global__ void reverse_too_early(Global<const float> x, Global<float> y, bool mended) {
  if (mended) wait_for_predecessors();
  y[threadIdx.x] = x[threads - 1 - threadIdx.x];
  wait_for_predecessors();
}

// The test sets it just before the launch, which runs at once.
std::function<void(const Arguments&)> body;

constinit Kernel planted_kernel{.name = "planted"};
const Implementation implementation(planted_kernel, [](const Launch&) {
  return Routine{[](const Arguments& arguments) { body(arguments); }};
});

Verdict reverses(std::function<void(const Arguments&)> routine) {
  const Tensor x = arange(threads, {DType::Float32, "sim:0"});
  // A neighbour of the output, in the same storage, is out of bounds too.
  const Tensor y = zeros({threads + 1}, {.device = "sim:0"}).slice(0, 0, threads);
  synchronize();
  body = std::move(routine);
  submit(planted_kernel, {&x.array()}, {&y.array()}, std::int64_t{0});
  synchronize();
  return matches(y, arange(threads - 1, -1, -1));
}

Verdict reverses(Planted kernel, bool mended, Grid grid = {1, threads, threads * sizeof(float)}) {
  return reverses([=](const Arguments& arguments) {
    launch(arguments, kernel, grid, input<float>(arguments, 0), output<float>(arguments, 0),
           mended);
  });
}

}  // namespace

TEST_CASE("the simulator catches a missing __syncthreads") {
  CHECK_ERROR(DeviceError, reverses(reverse, false), "kernel 'planted'", "race in shared memory",
              "planted_faults.cu:", "__syncthreads");
  CHECK(reverses(reverse, true));
}

TEST_CASE("reordering exposes a missing __syncthreads over an unchecked array, for any seed") {
  for (int seed = 0; seed < 8; ++seed) {
    sim::set_seed(seed);
    CHECK_FALSE(reverses(reverse_in_plain_array, false));
    CHECK(reverses(reverse_in_plain_array, true));
  }
}

TEST_CASE("an asynchronous copy is poison until it is waited for") {
  CHECK(reverses(reverse_after_async_copy, false).complaint.find("nan") != std::string::npos);
  CHECK(reverses(reverse_after_async_copy, true));
}

TEST_CASE("the simulator catches an out-of-bounds write") {
  CHECK_ERROR(DeviceError, reverses(reverse_off_by_one, false),
              "out-of-bounds write of 4 bytes at byte 256 of an operand of 256 bytes", "thread 0");
  CHECK(reverses(reverse_off_by_one, true));
  CHECK_ERROR(DeviceError, reverses(reverse, true, {1, threads, 128}), "out-of-bounds",
              "shared memory");
}

TEST_CASE("the simulator catches an access before a programmatic launch's wait") {
  const Grid grid{.threads = threads, .programmatic = true};
  CHECK_ERROR(DeviceError, reverses(reverse_too_early, false, grid),
              "before wait_for_predecessors");
  CHECK(reverses(reverse_too_early, true, grid));
}

TEST_CASE("the simulator catches a hazard between a graph's branches, and runs them in any order") {
  const Tensor x = arange(threads, {DType::Float32, "sim:0"});
  const Tensor outputs[] = {zeros_like(x), zeros_like(x)};
  synchronize();
  std::vector<KernelCall> calls;
  for (const int target : {0, 1, 0}) {
    const RawAccess source(x.array().storage(), Access::Read);
    const RawAccess result(outputs[target].array().storage(), Access::Write);
    constexpr std::size_t bytes = threads * sizeof(float);
    KernelCall& call = calls.emplace_back(gpu::detail::make_call(
        reverse_off_by_one, {1, threads}, global(static_cast<const float*>(source.data()), bytes),
        global(static_cast<float*>(result.data()), bytes), true));
    call.name = target == 0 ? "first" : "second";
  }
  runtime::Stream& stream = runtime::create_stream(0);
  const std::vector<runtime::Predecessors> unordered(3);
  CHECK_ERROR(DeviceError, runtime::launch(stream, *runtime::create_graph(0, calls, unordered)),
              "'first' and 'first' may run at once");

  const std::vector<runtime::Predecessors> ordered = {{}, {}, {0}};
  const runtime::OwnedGraph graph = runtime::create_graph(0, calls, ordered);
  std::set<std::string> last_names;
  for (int round = 0; round < 16; ++round) {
    sim::start_counting("sim:0");
    runtime::launch(stream, *graph);
    runtime::synchronize(stream);
    last_names.insert(sim::stop_counting("sim:0").kernels.back().name);
  }
  CHECK(last_names.size() == 2);
}

TEST_CASE("the simulator catches a misaligned vector load") {
  CHECK_ERROR(DeviceError, reverses(reverse_by_packs, false), "misaligned read of 16 bytes");
  CHECK(reverses(reverse_by_packs, true));
}

TEST_CASE("the simulator catches a shuffle that some lanes skip") {
  CHECK_ERROR(DeviceError, reverses(reverse_by_shuffle, false), "only 16 lanes");
  CHECK(reverses(reverse_by_shuffle, true));
}

TEST_CASE("the simulator counts strided sectors and bank conflicts") {
  for (const bool mended : {false, true}) {
    sim::start_counting("sim:0");
    CHECK(reverses(reverse_through_one_bank, mended, {1, threads, threads * 33 * sizeof(float)}));
    const std::vector<sim::KernelCounts> all = sim::stop_counting("sim:0").kernels;
    const sim::KernelCounts& counts = *std::ranges::find(all, "planted", &sim::KernelCounts::name);
    // Each of two warps makes two requests of each kind.
    CHECK(counts.global_bytes == 4 * 128);
    CHECK(counts.global_sectors == (mended ? 4 * 4 : 4 * 8));
    CHECK(counts.shared_requests == 4);
    CHECK(counts.bank_conflicts == (mended ? 0 : 4 * 31));
  }
}

TEST_CASE("launch limits are checked") {
  CHECK_ERROR(DeviceError, reverses(reverse, true, {{1, 65536}, threads, 256}), "launch limits");
  CHECK_ERROR(DeviceError, reverses(reverse, true, {1, 1025, 256}), "launch limits");
  CHECK_ERROR(DeviceError, reverses(reverse, true, {1, threads, 100 << 10}), "launch limits");
}

TEST_CASE("the simulator catches another device's pointer, and the host's") {
  const Tensor elsewhere = ones({threads}, {.device = "sim:1"});
  const RawAccess access(elsewhere.array().storage(), Access::Read);
  const float on_host[threads] = {};
  const auto reading = [](const void* data) {
    return reverses([data](const Arguments& arguments) {
      launch(arguments, reverse, {1, threads, 256}, global(static_cast<const float*>(data), 256),
             output<float>(arguments, 0), true);
    });
  };
  CHECK_ERROR(DeviceError, reading(access.data()), "needs a pointer into sim:0", "one into sim:1");
  CHECK_ERROR(DeviceError, reading(on_host), "not all in sim:0");
}

TEST_CASE("the simulator delays copies, and catches a missing stream wait") {
  runtime::Stream& producer = runtime::create_stream(0);
  runtime::Stream& consumer = runtime::create_stream(0);
  void* middle = runtime::allocate(0, sizeof(int));
  auto* sent = static_cast<int*>(runtime::allocate_pinned(sizeof(int)));
  auto* received = static_cast<int*>(runtime::allocate_pinned(sizeof(int)));
  *sent = 7;
  runtime::copy_to_device(producer, middle, sent, sizeof(int));
  CHECK_ERROR(DeviceError, runtime::copy_to_host(consumer, received, middle, sizeof(int)),
              "another stream may still be writing");

  const runtime::OwnedEvent written = runtime::create_event(0);
  runtime::record(*written, producer);
  runtime::wait(consumer, *written);
  runtime::copy_to_host(consumer, received, middle, sizeof(int));
  CHECK_ERROR(DeviceError, runtime::copy_to_device(producer, middle, sent, sizeof(int)),
              "another stream may still be reading");
  CHECK(*received == -1);
  runtime::synchronize(consumer);
  CHECK(*received == 7);
  runtime::release(0, middle);
}

TEST_CASE("memory that a kernel leaves unwritten is NaN, though its block was used before") {
  ones({threads}, {.device = "sim:0"}).to_vector<float>();
  const Tensor y(Array::empty({threads}, DType::Float32, "sim:0"));
  body = [](const Arguments&) {};
  submit(planted_kernel, {}, {&y.array()}, std::int64_t{0});
  CHECK(near(y, std::vector<double>(threads, NAN)));
}

}  // namespace spool::test
