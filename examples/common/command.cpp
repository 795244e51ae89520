#include "common/command.h"

#include <CLI/CLI.hpp>
#include <iostream>

namespace examples {
namespace {

/// best_device(), with a notice if that is the CPU.
spool::Device select_default_device() {
  const spool::Device device = spool::best_device();
  if (device.is_cpu()) {
    for (const std::string& diagnostic : spool::get_gpu_availability().diagnostics) {
      std::cerr << "Using the CPU: " << diagnostic << ".\n";
    }
  }
  return device;
}

}  // namespace

int run(int argc, char** argv, const std::string& about, const std::vector<Option>& options,
        const std::function<void(spool::Device device)>& body) {
  try {
    CLI::App app(about);
    app.option_defaults()->always_capture_default();
    for (const Option& option : options) {
      CLI::Option* added =
          std::visit([&](auto* value) { return app.add_option(option.name, *value, option.help); },
                     option.value);
      added->required(option.required);
      if (std::holds_alternative<std::int64_t*>(option.value)) {
        added->check(CLI::Range(1, std::numeric_limits<int>::max()).description(""));
      }
    }
    std::string device;
    std::uint64_t seed = 0;
    int threads = spool::get_num_threads();
    app.add_option("--device", device, "cpu, cuda:N or sim:N; by default the best one present");
    app.add_option("--seed", seed, "Of the random numbers");
    app.add_option("--threads", threads, "For the CPU's kernels");
    CLI11_PARSE(app, argc, argv);

    spool::manual_seed(seed);
    spool::set_num_threads(threads);
    body(device.empty() ? select_default_device() : spool::Device(device));
    return 0;
  } catch (const std::exception& error) {
    std::cout.flush();
    std::cerr << '\n' << error.what() << '\n';
    return 1;
  }
}

}  // namespace examples
