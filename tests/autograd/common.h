#pragma once

#include "spool/autograd.h"
#include "support/devices.h"
#include "support/expect.h"

namespace spool::test {

using Tensors = std::vector<Tensor>;

inline Tensor learned(const std::vector<float>& values, Device device = {}) {
  return tensor(values, {.device = device, .requires_grad = true});
}

/// How errors name a line of the calling file.
inline std::string line_here(int offset = 0, Where where = Where::current()) {
  const std::string path = where.file_name();
  return path.substr(path.rfind('/') + 1) + ":" + std::to_string(where.line() + offset);
}

inline std::size_t bytes_in_use(Device device = {}) {
  synchronize();
  return memory_stats(device).in_use;
}

inline bool contains(const std::string& text, const std::string& part) {
  return text.find(part) != std::string::npos;
}

}  // namespace spool::test
