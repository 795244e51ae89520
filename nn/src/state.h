#pragma once

// What the handles to one module share.

#include <unordered_map>

#include "spool/nn/module.h"

namespace spool::nn::detail {

struct TensorEntry {
  std::string name;
  Tensor tensor;
  bool is_parameter = false;
};

struct ModuleState : std::enable_shared_from_this<ModuleState> {
  ModuleState() = default;
  ModuleState(const ModuleState&) = delete;
  ModuleState& operator=(const ModuleState&) = delete;
  ~ModuleState();

  std::vector<TensorEntry> tensors;

  // One entry for each child. They stand apart so that a container can iterate over modules.
  std::vector<Module> children;
  std::vector<std::string> child_names;
  std::vector<const std::type_info*> child_types;  // Null where any type will do.
  std::unordered_map<std::string, std::size_t> child_positions;

  std::string arguments;
  const char* path = nullptr;  // Interned: its name under the last of `holders`.
  std::vector<std::pair<const ModuleState*, std::size_t>> holders;  // Each parent, and its slot.
  bool training = true;
  std::size_t weight_norm_at = 0;  // The position of "weight_g", or 0 if there is none.
};

struct ModuleAccess {
  static ModuleState& state(const Module& module) { return *module.state_; }
  static std::size_t add_parameter(const Module& module, std::string_view name,
                                   const Tensor& tensor) {
    return module.add_parameter(name, tensor);
  }
  static const std::type_info& type(const Module& module) {
    const Module& layer = module.layer();
    return typeid(layer);
  }
};

inline ModuleState& state_of(const Module& module) { return ModuleAccess::state(module); }

/// The tensor in a slot. Inside a replica it is the stand-in, so that a loss can use parameters.
inline const Tensor& resolved(const TensorEntry& entry) {
  const SlotResolver* replica = context().slots;
  return replica != nullptr && entry.tensor.defined() ? replica->resolve(entry.tensor)
                                                      : entry.tensor;
}

/// As "a.b", or "b" if there is no prefix.
std::string join_names(std::string_view prefix, std::string_view name);

/// As "Conv1d" for spool::nn::Conv<1>.
std::string type_name(const std::type_info& type);

[[noreturn]] void throw_unknown_name(const char* kind, std::string_view name,
                                     const std::vector<std::string>& candidates);

template <class Named>
std::vector<std::string> names_of(const Named& items) {
  std::vector<std::string> names;
  for (const auto& item : items) {
    if (!item.first.empty()) names.push_back(item.first);
  }
  return names;
}

/// While set, each call of a module on this thread leaves its output's shape here, by Module::id.
using OutputShapes = std::unordered_map<const void*, Shape>;
extern constinit thread_local OutputShapes* output_shapes;

}  // namespace spool::nn::detail
