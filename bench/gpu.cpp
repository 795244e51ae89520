#include "gpu.h"

#include <link.h>
#include <spool/context.h>
#include <spool/tuning.h>

#include <algorithm>
#include <cstring>

#ifdef SPOOL_HAS_SIM
#include <spool/sim.h>
#endif

namespace bench {

using namespace spool;

std::map<std::string, Precision> precisions() {
  return {{"float32", Precision::Float32},
          {"tf32", Precision::Tf32},
          {"bf16", Precision::BFloat16},
          {"fp16", Precision::Float16}};
}

std::map<std::string, Contender> contenders() {
  std::map<std::string, Contender> named;
  for (int index = 0; index < static_cast<int>(Contender::Fastest); ++index) {
    named[to_string(static_cast<Contender>(index))] = static_cast<Contender>(index);
  }
  return named;
}

bool misses_a_vendor(const Case& what, Device device) {
  if (device.type() != DeviceType::Cuda || context().products.contender != Contender::Vendor) {
    return false;
  }
  const auto is_named = [](dl_phdr_info* library, std::size_t, void* name) {
    return std::strstr(library->dlpi_name, static_cast<char*>(name)) != nullptr ? 1 : 0;
  };
  return std::ranges::any_of(what.layers, [&](const Layer& layer) {
    std::string name = layer.type == "conv" ? "libcudnn" : "libcublasLt";
    return (layer.type == "conv" || layer.type == "linear") &&
           dl_iterate_phdr(is_named, name.data()) == 0;
  });
}

std::string counts_of([[maybe_unused]] const std::function<void()>& call,
                      [[maybe_unused]] Device device) {
#ifdef SPOOL_HAS_SIM
  // A plan becomes a graph on its second run.
  call();
  call();
  sim::start_counting(device);
  call();
  return sim::to_string(sim::stop_counting(device));
#else
  return {};
#endif
}

}  // namespace bench
