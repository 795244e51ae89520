// The simulator's runtime stands in for the user's cudaMalloc, cudaMemcpyAsync and stream.

#ifdef SPOOL_SIMULATED

#include "spool/autograd.h"
#include "spool/gpu/runtime.h"
#include "spool/interop.h"
#include "support/expect.h"

using namespace spool;
using namespace spool::test;
namespace runtime = spool::gpu::runtime;

namespace {

/// A user's buffer on sim:1, which their stream is still filling with 1, 2, 3.
struct Producer {
  static constexpr std::size_t bytes = 3 * sizeof(float);

  Producer() {
    for (int at = 0; at < 3; ++at) host[at] = static_cast<float>(at + 1);
    runtime::copy_to_device(stream, buffer.get(), host, bytes);
  }

  runtime::Stream& stream = runtime::create_stream(1);
  float* host = static_cast<float*>(runtime::allocate_pinned(bytes));
  std::shared_ptr<void> buffer{runtime::allocate(1, bytes),
                               [](void* block) { runtime::release(1, block); }};
  Tensor tensor = borrow(buffer.get(), DType::Float32, {3}, buffer, "sim:1");
};

}  // namespace

TEST_CASE("a user's pointer and stream keep in order with Spool's work [sim:1]") {
  Producer user;
  for (int round = 0; round < 3; ++round) {  // The later rounds run as a graph.
    const double first = user.host[0];
    wait_for_stream("sim:1", &user.stream);
    const Tensor doubled = user.tensor * 2;
    user.tensor.add_(10);

    runtime::copy_to_host(user.stream, user.host, user.buffer.get(), Producer::bytes);
    runtime::synchronize(user.stream);
    CHECK(user.host[0] == first + 10);
    runtime::copy_to_device(user.stream, user.buffer.get(), user.host, Producer::bytes);
    user.tensor.mark_written();
    CHECK(near(doubled, {2 * first, 2 * first + 2, 2 * first + 4}));
  }
}

TEST_CASE("a user's stream reads a lent result [sim:1]") {
  Producer user;
  const Memory result = lend(arange(3.0, {.device = "sim:1"}) * 7);
  runtime::copy_to_host(user.stream, user.host, result.data, Producer::bytes);
  runtime::synchronize(user.stream);
  CHECK(user.host[2] == 14);
}

TEST_CASE("the simulator reports a stream that was not waited for [sim:1]") {
  Producer user;
  CHECK_ERROR(DeviceError, user.tensor * 2, "another stream may still be writing");
  CHECK_ERROR(DeviceError, wait_for_stream("sim:0", &user.stream), "sim:1");
  wait_for_stream("sim:1", &user.stream);
  CHECK(near(user.tensor * 2, {2, 4, 6}));
}

#endif
