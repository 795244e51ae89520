#include "platform/subprocess.h"
#include "spool/backend.h"
#include "spool/gpu_availability.h"
#include "spool/parallel/world.h"
#include "support/devices.h"
#include "support/expect.h"

namespace spool::test {
namespace {

/// Replaces the CUDA platform by `gpu_count` devices, of which only the first is unsupported.
template <int gpu_count>
void install_mock_gpus() {
  register_platform(DeviceType::Cuda,
                    {.device_count = [] { return gpu_count; },
                     .explain_absence = []() -> std::string { return "no driver"; },
                     .explain_unsupported = [](int index) -> std::string {
                       return index == 0 ? "cuda:0 has capability 7.5" : "";
                     }});
}

using Diagnostics = std::vector<std::string>;

}  // namespace

TEST_CASE("the default device is the first supported GPU") {
  run_in_subprocess([] {
    install_mock_gpus<3>();
    CHECK(to_string(best_device()) == "cuda:1");
    CHECK(to_string(parallel::World().device()) == "cuda:1");
    CHECK(get_gpu_availability().supported_devices == std::vector<Device>{"cuda:1", "cuda:2"});
  });
}

TEST_CASE("the default device is the CPU if no GPU is supported") {
  run_in_subprocess([] {
    install_mock_gpus<1>();
    CHECK(best_device().is_cpu());
    CHECK(parallel::World().device().is_cpu());
    CHECK(get_gpu_availability().diagnostics == Diagnostics{"cuda:0 has capability 7.5"});
    CHECK_ERROR(DeviceError, backend_of("cuda:0"), "capability 7.5", "best_device()");
  });
}

TEST_CASE("the diagnostics say why there is no GPU") {
  run_in_subprocess([] {
    install_mock_gpus<0>();
    CHECK(best_device().is_cpu());
    CHECK(get_gpu_availability().diagnostics == Diagnostics{"no driver"});
  });
}

}  // namespace spool::test
