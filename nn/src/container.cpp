#include "spool/nn/container.h"

#include "state.h"

namespace spool::nn {

Tensor Sequential::forward(const Tensor& x) const {
  Tensor value = x;
  for (const Module& layer : children()) value = layer(value);
  return value;
}

ModuleDict::ModuleDict(std::initializer_list<std::pair<std::string, Module>> items) {
  for (const auto& [name, module] : items) add(name, module);
}

bool ModuleDict::contains(std::string_view name) const {
  return state()->child_positions.contains(std::string(name));
}

NamedModules ModuleDict::items() const {
  NamedModules items;
  for (const std::string& name : state()->child_names) items.emplace_back(name, get_module(name));
  return items;
}

}  // namespace spool::nn
