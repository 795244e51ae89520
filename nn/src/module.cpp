// Listing and changing all that is in a module.

#include "spool/nn/module.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_set>

#include "spool/runtime.h"
#include "state.h"

namespace spool::nn {
namespace {

using detail::join_names;
using detail::state_of;

enum class Kind : std::uint8_t { Parameter, Buffer };

bool holds(const detail::TensorEntry& entry, Kind kind) {
  return entry.tensor.defined() && entry.is_parameter == (kind == Kind::Parameter);
}

/// Visits a module and then those in it, under every name that they have.
template <class Visit>
void walk(const Module& module, const std::string& path, const Visit& visit) {
  visit(path, module);
  const detail::ModuleState& state = state_of(module);
  for (std::size_t position = 0; position < state.children.size(); ++position) {
    walk(state.children[position], join_names(path, state.child_names[position]), visit);
  }
}

void append_own(NamedTensors& list, const std::string& path, const Module& module, Kind kind) {
  for (const detail::TensorEntry& entry : state_of(module).tensors) {
    if (holds(entry, kind)) {
      list.emplace_back(join_names(path, entry.name), resolved(entry));
    }
  }
}

NamedTensors list_tensors(const Module& root, Kind kind) {
  NamedTensors list;
  walk(root, "", [&](const std::string& path, const Module& module) {
    append_own(list, path, module, kind);
  });
  return list;
}

template <class Named>
Named without_repeats(const Named& items) {
  Named unique;
  std::unordered_set<const void*> seen;
  for (const auto& item : items) {
    if (seen.insert(item.second.id()).second) unique.push_back(item);
  }
  return unique;
}

/// Builds no names, since a training loop may ask at every step.
void collect(const Module& module, Kind kind, std::unordered_set<const void*>& seen,
             std::vector<Tensor>& tensors) {
  for (const detail::TensorEntry& entry : state_of(module).tensors) {
    if (holds(entry, kind) && seen.insert(entry.tensor.id()).second)
      tensors.push_back(resolved(entry));
  }
  for (const Module& child : state_of(module).children) collect(child, kind, seen, tensors);
}

std::vector<Tensor> collect(const Module& module, std::initializer_list<Kind> kinds) {
  std::unordered_set<const void*> seen;
  std::vector<Tensor> tensors;
  for (const Kind kind : kinds) collect(module, kind, seen, tensors);
  return tensors;
}

template <class Convert>
void convert_all(const Module& module, const Convert& convert) {
  const NoGrad no_grad;
  const std::vector<Tensor> tensors = collect(module, {Kind::Parameter, Kind::Buffer});
  std::vector<Tensor> converted(tensors.size());
  std::ranges::transform(tensors, converted.begin(), convert);
  synchronize();  // A failed copy throws here, before any slot has changed.
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    if (!converted[index].is(tensors[index])) tensors[index].set_data(converted[index]);
  }
}

void set_trainable(const NamedTensors& parameters, bool trainable) {
  for (const auto& [name, parameter] : parameters) {
    parameter.requires_grad_(trainable);
    if (!trainable) parameter.reset_grad();
  }
}

}  // namespace

Module::Module() : state_(std::make_shared<detail::ModuleState>()) {}

Module& Module::operator=(const Module& other) & {  // NOLINT(bugprone-unhandled-self-assignment)
  if (layer_ == nullptr) {
    throw ValueError(fmt::format("{} cannot be assigned through a Module&.", description()),
                     {{"fix", "keep it in a variable of type nn::Module"}});
  }
  Module copy(other);  // `other` may be a child that only this handle keeps alive.
  state_ = std::move(copy.state_);
  layer_ = std::move(copy.layer_);
  parent_.reset();
  return *this;
}

void Module::describe(std::string arguments) const { state_->arguments = std::move(arguments); }

std::string Module::description() const {
  const std::string name = detail::type_name(detail::ModuleAccess::type(*this));
  return state_->arguments.empty() ? name : fmt::format("{}({})", name, state_->arguments);
}

void Module::throw_not_callable() const {
  throw ValueError(
      fmt::format("{} has no const forward that takes one tensor and returns one.", description()),
      {{"fix", "call it by its own type, as module.as<Type>()(...), or call its children"}});
}

void Module::throw_not_a(const std::type_info& type) const {
  throw ValueError(
      fmt::format("the module is {}, not {}.", description(), detail::type_name(type)));
}

NamedTensors Module::named_parameters() const {
  return without_repeats(list_tensors(*this, Kind::Parameter));
}
NamedTensors Module::named_buffers() const {
  return without_repeats(list_tensors(*this, Kind::Buffer));
}
std::vector<Tensor> Module::parameters() const { return collect(*this, {Kind::Parameter}); }
std::vector<Tensor> Module::buffers() const { return collect(*this, {Kind::Buffer}); }

NamedTensors Module::state_dict() const {
  NamedTensors list;
  walk(*this, "", [&](const std::string& path, const Module& module) {
    append_own(list, path, module, Kind::Parameter);
    append_own(list, path, module, Kind::Buffer);
  });
  return list;
}

NamedModules Module::named_children() const {
  NamedModules list;
  for (std::size_t position = 0; position < state_->children.size(); ++position) {
    list.emplace_back(state_->child_names[position], state_->children[position]);
  }
  return without_repeats(list);
}

NamedModules Module::named_modules() const {
  NamedModules list;
  walk(*this, "",
       [&](const std::string& path, const Module& module) { list.emplace_back(path, module); });
  return without_repeats(list);
}

NamedTensors Module::select_parameters(const std::vector<std::string>& names) const {
  const NamedTensors all = list_tensors(*this, Kind::Parameter);
  std::vector<std::string> known = detail::names_of(all);
  walk(*this, "", [&](const std::string& path, const Module&) {
    if (!path.empty()) known.push_back(path);
  });
  NamedTensors selected;
  for (const std::string& name : names) {
    if (std::ranges::count(known, name) == 0) {
      detail::throw_unknown_name("module or parameter", name, known);
    }
    for (const auto& item : all) {
      if (item.first == name || item.first.starts_with(name + ".")) selected.push_back(item);
    }
  }
  return without_repeats(selected);
}

void Module::to(Device device, Where where) const {
  const OpScope scope("Module::to", where);
  convert_all(*this, [&](const Tensor& tensor) { return tensor.to(device); });
}

void Module::to(DType dtype, Where where) const {
  const OpScope scope("Module::to", where);
  if (!is_floating(dtype)) {
    throw DTypeError(fmt::format("parameters cannot be {}.", to_string(dtype)),
                     {{"fix", "give a floating-point dtype"}});
  }
  convert_all(*this, [&](const Tensor& tensor) {
    return is_floating(tensor.dtype()) ? tensor.to(dtype) : tensor;
  });
}

void Module::train(bool training) const {
  state_->training = training;
  for (const Module& child : state_->children) child.train(training);
}

bool Module::is_training() const { return state_->training; }

void Module::zero_grad() const {
  for (const detail::TensorEntry& entry : state_->tensors) {
    if (holds(entry, Kind::Parameter)) entry.tensor.reset_grad();
  }
  for (const Module& child : state_->children) child.zero_grad();
}

void Module::freeze(const std::vector<std::string>& names) const {
  set_trainable(select_parameters(names), false);
}
void Module::unfreeze(const std::vector<std::string>& names) const {
  set_trainable(select_parameters(names), true);
}
void Module::freeze() const { set_trainable(named_parameters(), false); }
void Module::unfreeze() const { set_trainable(named_parameters(), true); }

}  // namespace spool::nn
