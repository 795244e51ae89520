#pragma once

// Modules that hold modules.

#include <initializer_list>

#include "spool/nn/layer.h"

namespace spool::nn {

/// Children named by their positions: what Sequential and ModuleList share.
template <class Self>
class Numbered : public BuiltIn<Self> {
 public:
  void add(const Module& module) const { this->add_child(std::to_string(size()), module); }

  /// A negative index counts from the end.
  void set(std::int64_t index, const Module& module) const {
    this->set_module(name_of(index), module);
  }
  Module operator[](std::int64_t index) const { return this->get_module(name_of(index)); }

  std::size_t size() const { return this->children().size(); }
  auto begin() const { return this->children().begin(); }
  auto end() const { return this->children().end(); }

 private:
  std::string name_of(std::int64_t index) const {
    const auto count = static_cast<std::int64_t>(size());
    return std::to_string(index < 0 && index >= -count ? index + count : index);
  }
};

/// Feeds each child the output of the one before.
class Sequential : public Numbered<Sequential> {
 public:
  Sequential() = default;
  template <class... Modules>
    requires(std::is_base_of_v<Module, Modules> && ...)
  explicit Sequential(const Modules&... modules) {
    (add(modules), ...);
  }

  Tensor forward(const Tensor& x) const;
};

/// Registers its children, and leaves calling them to you.
class ModuleList : public Numbered<ModuleList> {
 public:
  ModuleList() = default;
  template <class... Modules>
    requires(std::is_base_of_v<Module, Modules> && ...)
  explicit ModuleList(const Modules&... modules) {
    (add(modules), ...);
  }
};

/// Named children in the order of their adding: `for (auto& [name, module] : dict.items())`.
class ModuleDict : public BuiltIn<ModuleDict> {
 public:
  ModuleDict() = default;
  ModuleDict(std::initializer_list<std::pair<std::string, Module>> items);

  void add(std::string_view name, const Module& module) const { add_child(name, module); }
  void set(std::string_view name, const Module& module) const { set_module(name, module); }
  Module operator[](std::string_view name) const { return get_module(name); }
  bool contains(std::string_view name) const;
  std::size_t size() const { return children().size(); }
  NamedModules items() const;
};

}  // namespace spool::nn
