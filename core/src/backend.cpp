#include "spool/backend.h"

#include <fmt/core.h>

#include <atomic>

#include "spool/error.h"
#include "spool/gpu_availability.h"

namespace spool {
namespace {

constexpr int most_devices = 64;

constinit Platform platforms[device_type_count];

// Back ends are never destroyed, because static tensors release memory after main() returns.
constinit std::atomic<Backend*> opened[device_type_count][most_devices];
constinit std::mutex opening;

std::string explain_missing_gpu() {
  const auto explain = platforms[static_cast<int>(DeviceType::Cuda)].explain_absence;
  return explain != nullptr ? explain() : "Spool was built without CUDA";
}

std::string explain_unsupported(Device device) {
  const auto explain = platforms[static_cast<int>(device.type())].explain_unsupported;
  return explain != nullptr ? explain(device.index()) : "";
}

[[noreturn]] void throw_absent(Device device, int count) {
  Notes notes;
  if (count > 0) {
    notes = {{"fix", fmt::format("the last device of this type is {}",
                                 to_string(Device(device.type(), count - 1)))}};
  } else if (device.type() == DeviceType::Sim) {
    notes = {{"fix", "link the program with spool::sim as well as spool::spool"}};
  } else {
    notes = {{"cause", explain_missing_gpu()},
             {"fix", "use 'cpu', or 'sim:0' to run the GPU code on the simulator"}};
  }
  throw DeviceError(fmt::format("there is no device {}.", to_string(device)), std::move(notes));
}

Backend& open(Device device) {
  const int count = device_count(device.type());
  if (device.index() < 0 || device.index() >= count) throw_absent(device, count);
  if (const std::string reason = explain_unsupported(device); !reason.empty()) {
    throw DeviceError(reason + ".",
                      {{"fix", "use best_device(), which selects a supported device"}});
  }
  const auto type = static_cast<int>(device.type());
  const std::lock_guard lock(opening);
  std::atomic<Backend*>& backend = opened[type][device.index()];
  if (backend == nullptr) backend = platforms[type].open(device.index()).release();
  return *backend;
}

}  // namespace

void register_platform(DeviceType type, Platform platform) {
  platforms[static_cast<int>(type)] = platform;
}

int device_count(DeviceType type) {
  const Platform& platform = platforms[static_cast<int>(type)];
  return platform.device_count != nullptr ? std::min(platform.device_count(), most_devices) : 0;
}

GpuAvailability get_gpu_availability() {
  const int gpu_count = device_count(DeviceType::Cuda);
  if (gpu_count == 0) return {.diagnostics = {explain_missing_gpu()}};
  GpuAvailability availability;
  for (int index = 0; index < gpu_count; ++index) {
    const Device device(DeviceType::Cuda, index);
    if (std::string reason = explain_unsupported(device); reason.empty()) {
      availability.supported_devices.push_back(device);
    } else {
      availability.diagnostics.push_back(std::move(reason));
    }
  }
  return availability;
}

Backend& backend_of(Device device) {
  if (device.index() >= 0 && device.index() < most_devices) {
    Backend* backend =
        opened[static_cast<int>(device.type())][device.index()].load(std::memory_order_acquire);
    if (backend != nullptr) return *backend;
  }
  return open(device);
}

}  // namespace spool
