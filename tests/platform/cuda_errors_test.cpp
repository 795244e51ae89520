#include "cuda/native/errors.h"
#include "platform/probes.h"
#include "platform/subprocess.h"
#include "spool/ops.h"
#include "support/devices.h"
#include "support/expect.h"

namespace spool::test {

namespace runtime = gpu::runtime;

TEST_CASE("missing machine code is explained with the CMake option") {
  CHECK_ERROR(DeviceError, runtime::check(cudaErrorUnsupportedPtxVersion, "launch"), "(222)",
              "-DCMAKE_CUDA_ARCHITECTURES=native", "update the driver");
  CHECK_ERROR(DeviceError, runtime::check(cudaErrorNoKernelImageForDevice, "launch"),
              "no kernel image", "-DCMAKE_CUDA_ARCHITECTURES=native");
  CHECK(runtime::is_cuda_usable());
}

TEST_CASE("a failed allocation leaves CUDA usable") {
  CHECK_ERROR(OutOfMemoryError, runtime::check(cudaErrorMemoryAllocation, "allocate"), "allocate");
  CHECK(runtime::is_cuda_usable());
}

TEST_CASE("the first sticky error is recorded and rethrown") {
  run_in_subprocess([] {
    CHECK_ERROR(DeviceError, runtime::check(cudaErrorIllegalAddress, "first_call"), "first_call",
                "restart the process");
    CHECK_FALSE(runtime::is_cuda_usable());
    CHECK_ERROR(DeviceError, runtime::check(cudaErrorLaunchFailure, "second_call"), "first_call");
    CHECK_ERROR(DeviceError, runtime::require_usable_cuda(), "first_call",
                "cudaErrorIllegalAddress", "restart the process");
  });
}

TEST_CASE("the fork handler makes CUDA unusable in the child only") {
  run_in_subprocess([] {
    runtime::register_fork_handler();
    CHECK(evaluate_in_forked_child(
        [] { return bool(throws<DeviceError>(runtime::require_usable_cuda, {"fork()"})); }));
    CHECK(runtime::is_cuda_usable());
  });
}

TEST_CASE("an illegal address is reported by every later op [cuda:0]" *
          doctest::skip(!has(DeviceType::Cuda))) {
  run_in_subprocess([] {
    CHECK_ERROR(DeviceError, submit_probe(raw_store_kernel, "cuda:0", 0).item<float>(),
                "cudaErrorIllegalAddress", "restart the process");
    for (int attempt = 0; attempt < 2; ++attempt) {
      CHECK_ERROR(DeviceError, ones({1}, {.device = "cuda:0"}).item<float>(), "first error",
                  "cudaErrorIllegalAddress", "restart the process");
    }
    CHECK(sum(ones({3})).item<float>() == 3);
  });
}

TEST_CASE("a forked child can use the CPU but not the GPU [cuda:0]" *
          doctest::skip(!has(DeviceType::Cuda))) {
  run_in_subprocess([] {
    const Tensor computed = ones({1}, {.device = "cuda:0"});
    synchronize();
    const Tensor pending = computed + 1;
    for (const Tensor& tensor : {computed, pending, computed * 3}) {
      CHECK(evaluate_in_forked_child([&] {
        synchronize();
        return sum(ones({3})).item<float>() == 3 &&
               throws<DeviceError>([&] { tensor.item<float>(); }, {"fork()"});
      }));
    }
    CHECK(pending.item<float>() == 2);
  });
}

}  // namespace spool::test
