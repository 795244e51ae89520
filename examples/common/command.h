#pragma once

#include <spool/spool.h>

#include <variant>

namespace examples {

/// A command-line option such as "--epochs", or without dashes a positional argument.
struct Option {
  std::string name;
  std::variant<std::int64_t*, double*, std::string*, std::vector<std::string>*> value;
  std::string help;
  bool required = false;
};

/// An example's main(). It parses the options and also --device, --seed and --threads, runs `body`,
/// and prints any error. Integers must be positive.
int run(int argc, char** argv, const std::string& about, const std::vector<Option>& options,
        const std::function<void(spool::Device device)>& body);

}  // namespace examples
