// Prints the devices and libraries that Spool finds, and sends a known pattern over every link.

#include <spool/spool.h>

#include <iostream>

using namespace spool;

namespace {

bool check_links(const char* title, const std::function<parallel::DataParallel()>& connect) {
  try {
    std::cout << title << ": " << connect().report().transport << " links are good\n";
    return true;
  } catch (const Error& error) {
    std::cout << error.what() << '\n';
    return false;
  }
}

}  // namespace

int main() try {
  const parallel::World world;
  const nn::Linear model(1, 1);
  const std::chrono::seconds timeout(30);
  if (world.size() > 1) {
    model.to(world.device());
    return check_links("ranks",
                       [&] { return parallel::DataParallel(model, world, {.timeout = timeout}); })
               ? 0
               : 1;
  }
  const GpuAvailability gpus = get_gpu_availability();
  std::cout << "CPU threads: " << get_num_threads()
            << "\nCUDA devices: " << device_count(DeviceType::Cuda) << '\n';
  for (const std::string& diagnostic : gpus.diagnostics) std::cout << "  " << diagnostic << '\n';
  std::cout << "Default device: " << to_string(best_device())
            << "\nNCCL: " << parallel::nccl_version() << "\nMPI: " << parallel::mpi_version()
            << '\n';
  bool good = check_links("cpu", [&] { return parallel::DataParallel(model, {"cpu", "cpu"}); });
  std::vector<Device> simulated_devices;
  simulated_devices.reserve(device_count(DeviceType::Sim));
  for (int index = 0; index < device_count(DeviceType::Sim); ++index) {
    simulated_devices.emplace_back(DeviceType::Sim, index);
  }
  for (const std::vector<Device>& devices : {simulated_devices, gpus.supported_devices}) {
    if (devices.size() < 2) continue;
    const DeviceType type = devices[0].type();
    model.to(devices[0]);
    for (const auto transport : {parallel::Transport::Copy, parallel::Transport::Nccl}) {
      if (type == DeviceType::Sim && transport == parallel::Transport::Nccl) continue;
      good &= check_links(type == DeviceType::Sim ? "sim" : "cuda", [&] {
        return parallel::DataParallel(model, devices, {transport, timeout});
      });
    }
  }
  return good ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
