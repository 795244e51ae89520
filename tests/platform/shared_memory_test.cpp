#include "gpu/cases.h"
#include "platform/probes.h"

namespace spool::test {

TEST_ON_EACH_GPU("static plus dynamic shared memory may exceed 48 KiB when neither does alone") {
  // The later iterations build and replay a graph.
  for (int iteration = 0; iteration < 3; ++iteration) {
    const Tensor first = submit_probe(shared_memory_kernel, device, 40 << 10);
    const Tensor second = submit_probe(shared_memory_kernel, device, 64 << 10);
    CHECK(first.item<float>() == probe_result);
    CHECK(second.item<float>() == probe_result);
  }
}

TEST_ON_EACH_GPU("each size of shared memory either runs or fails the check of launch limits") {
  // The steps are smaller than the static array, so one size is too large only with that array.
  constexpr std::int64_t step_bytes = probe_static_bytes / 2;
  std::string message;
  for (std::int64_t bytes = step_bytes; message.empty(); bytes += step_bytes) {
    try {
      REQUIRE(submit_probe(shared_memory_kernel, device, bytes).item<float>() == probe_result);
    } catch (const DeviceError& error) {
      message = error.what();
    }
  }
  INFO(message);
  const std::int64_t expected_bytes = device.type() == DeviceType::Cuda ? probe_static_bytes : 0;
  CHECK(message.find("plus " + std::to_string(expected_bytes) + " static") != std::string::npos);
}

}  // namespace spool::test
