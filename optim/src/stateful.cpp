#include "spool/optim/stateful.h"

#include <fmt/core.h>

namespace spool {

Tensor SavedState::take(const std::string& name) {
  auto entry = tensors_.extract(name);
  if (entry.empty()) {
    throw FileError(fmt::format("the saved {} has no '{}'.", owner_, name),
                    {{"fix", fmt::format("build the {} as it was when it was saved", owner_)}});
  }
  return entry.mapped();
}

Tensor SavedState::take(const std::string& name, const Shape& shape, DType dtype, Device device) {
  const Tensor saved = take(name);
  const bool converts =
      saved.dtype() == dtype || (is_floating(saved.dtype()) && is_floating(dtype));
  if (saved.shape() != shape || !converts) {
    throw FileError(fmt::format("the saved {} has '{}' as {} {}, but {} {} is needed.", owner_,
                                name, to_string(saved.dtype()), to_string(saved.shape()),
                                to_string(dtype), to_string(shape)));
  }
  return saved.to(dtype).to(device);
}

double SavedState::take_number(const std::string& name) {
  return take(name, {}, DType::Float64).item<double>();
}

std::int64_t SavedState::take_count(const std::string& name, std::int64_t most) {
  const auto count = take(name, {}, DType::Int64).item<std::int64_t>();
  if (count >= 0 && count <= most) return count;
  throw FileError(fmt::format("the saved {} has '{}' = {}, but it must be from 0 to {}.", owner_,
                              name, count, most));
}

}  // namespace spool
