// Filling a module's slots, and finding them by name.

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <set>

#include "spool/nn/layer.h"
#include "state.h"

namespace spool::nn {
namespace {

using detail::ModuleState;
using detail::state_of;

std::atomic<std::uint64_t> structure_changes = 0;

std::string path_in(const ModuleState& parent, std::string_view name) {
  return detail::join_names(parent.path != nullptr ? parent.path : "", name);
}

/// Gives a module and all in it the names that errors will use.
void set_paths(ModuleState& state, const std::string& path) {
  state.path = intern(path);
  for (const detail::TensorEntry& entry : state.tensors) {
    if (entry.tensor.defined()) entry.tensor.set_name(path_in(state, entry.name));
  }
  for (std::size_t position = 0; position < state.children.size(); ++position) {
    set_paths(state_of(state.children[position]), path_in(state, state.child_names[position]));
  }
}

// Threads may put one module into containers of their own.
constinit std::mutex holders_mutex;

void hold(const ModuleState& parent, std::size_t position) {
  const std::lock_guard lock(holders_mutex);
  ModuleState& child = state_of(parent.children[position]);
  child.holders.emplace_back(&parent, position);
  set_paths(child, path_in(parent, parent.child_names[position]));
}

/// A child that is still in another model gets its name there back.
void let_go(const ModuleState& parent, std::size_t position) {
  const std::lock_guard lock(holders_mutex);
  ModuleState& child = state_of(parent.children[position]);
  std::erase(child.holders, std::pair(&parent, position));
  if (child.holders.empty()) return;
  const auto [other, slot] = child.holders.back();
  set_paths(child, path_in(*other, other->child_names[slot]));
}

/// Whether the tensor has never been a parameter before this call.
bool becomes_parameter(const Tensor& tensor) {
  static std::mutex mutex;
  static auto& known = *new std::set<std::weak_ptr<void>, std::owner_less<>>;
  static std::size_t size_when_pruned = 0;
  const std::lock_guard lock(mutex);
  if (known.size() > 2 * size_when_pruned) {
    std::erase_if(known, [](const auto& state) { return state.expired(); });
    size_when_pruned = known.size();
  }
  return known.insert(tensor.state()).second;
}

bool contains(const ModuleState& outer, const ModuleState& inner) {
  return &outer == &inner || std::ranges::any_of(outer.children, [&](const Module& child) {
    return contains(state_of(child), inner);
  });
}

void check_new_name(const ModuleState& state, std::string_view name) {
  if (name.empty() || name.find('.') != std::string_view::npos) {
    throw ValueError(fmt::format("'{}' cannot name a part of a module.", name),
                     {{"fix", "give a name that is not empty and has no dot"}});
  }
  if (state.child_positions.contains(std::string(name)) ||
      std::ranges::count(state.tensors, name, &detail::TensorEntry::name) > 0) {
    throw ValueError(fmt::format("the module already has a part named '{}'.", name),
                     {{"fix", "give another name, or replace the part with set_module()"}});
  }
}

void check_no_cycle(const ModuleState& parent, const Module& child) {
  if (contains(state_of(child), parent)) throw ValueError("a module cannot contain itself.");
}

enum class Slot : std::uint8_t { New, Refilled };

void prepare(const ModuleState& owner, const detail::TensorEntry& entry, Slot slot) {
  if (!entry.tensor.defined()) return;
  if (!entry.tensor.is_leaf()) {
    throw AutogradError(
        fmt::format("'{}' cannot hold the result of a recorded op.", path_in(owner, entry.name)),
        {{"fix", "detach() the tensor first"}});
  }
  entry.tensor.state()->read_only_fix = nullptr;  // The slot keeps it, so no write is lost.
  // To tie a frozen weight must not unfreeze it.
  if (entry.is_parameter && (becomes_parameter(entry.tensor) || slot == Slot::New)) {
    entry.tensor.requires_grad_();
  }
  entry.tensor.set_name(path_in(owner, entry.name));
}

std::size_t add_tensor(ModuleState& state, detail::TensorEntry entry) {
  check_new_name(state, entry.name);
  prepare(state, entry, Slot::New);
  state.tensors.push_back(std::move(entry));
  ++structure_changes;
  return state.tensors.size() - 1;
}

void refill(ModuleState& state, std::size_t position, const Tensor& tensor) {
  detail::TensorEntry entry = state.tensors[position];
  if (context().slots != nullptr) {
    throw ValueError(fmt::format("a replica cannot replace '{}'.", path_in(state, entry.name)),
                     {{"fix", "write into the tensor with copy_()"}});
  }
  if (!tensor.defined()) {
    throw ValueError(fmt::format("'{}' cannot be set to an undefined tensor.", entry.name));
  }
  entry.tensor = tensor;
  prepare(state, entry, Slot::Refilled);
  state.tensors[position] = std::move(entry);
  ++structure_changes;
}

void refill(ModuleState& state, std::size_t position, const Module& module) {
  const std::string path = path_in(state, state.child_names[position]);
  const std::type_info* required = state.child_types[position];
  if (required != nullptr && *required != detail::ModuleAccess::type(module)) {
    throw ValueError(fmt::format("'{}' is declared as {}, so it cannot hold {}.", path,
                                 detail::type_name(*required), module.description()),
                     {{"fix", "declare the member as nn::Child<>, which takes any module"}});
  }
  check_no_cycle(state, module);
  let_go(state, position);
  state.children[position] = module;
  hold(state, position);
  ++structure_changes;
}

/// Walks down to the module that would hold a dotted name, and leaves the name's last part.
ModuleState* find_owner(ModuleState* state, std::string_view& name) {
  for (std::size_t dot = name.find('.'); dot != std::string_view::npos; dot = name.find('.')) {
    const auto found = state->child_positions.find(std::string(name.substr(0, dot)));
    if (found == state->child_positions.end()) return nullptr;
    state = &state_of(state->children[found->second]);
    name.remove_prefix(dot + 1);
  }
  return state;
}

std::pair<ModuleState&, std::size_t> find_child(const Module& root, std::string_view name) {
  std::string_view last = name;
  if (ModuleState* owner = find_owner(&state_of(root), last)) {
    const auto found = owner->child_positions.find(std::string(last));
    if (found != owner->child_positions.end()) return {*owner, found->second};
  }
  detail::throw_unknown_name("module", name, detail::names_of(root.named_modules()));
}

std::pair<ModuleState&, std::size_t> find_tensor(const Module& root, std::string_view name) {
  std::string_view last = name;
  if (ModuleState* owner = find_owner(&state_of(root), last)) {
    const auto found = std::ranges::find(owner->tensors, last, &detail::TensorEntry::name);
    if (found != owner->tensors.end() && found->tensor.defined()) {
      return {*owner, found - owner->tensors.begin()};
    }
  }
  detail::throw_unknown_name("parameter or buffer", name, detail::names_of(root.state_dict()));
}

}  // namespace

std::uint64_t structure_version() { return structure_changes.load(std::memory_order_relaxed); }

std::size_t Module::add_parameter(std::string_view name, const Tensor& tensor) const {
  return add_tensor(*state_, {std::string(name), tensor, true});
}

std::size_t Module::add_buffer(std::string_view name, const Tensor& tensor) const {
  return add_tensor(*state_, {std::string(name), tensor, false});
}

std::size_t Module::add_child(std::string_view name, const Module& module) const {
  ModuleState& state = *state_;
  check_new_name(state, name);
  check_no_cycle(state, module);
  const std::size_t position = state.children.size();
  try {
    state.children.push_back(module);
    state.child_names.emplace_back(name);
    state.child_types.push_back(nullptr);
    state.child_positions.emplace(name, position);
  } catch (...) {
    if (state.children.size() > position) state.children.pop_back();
    state.child_names.resize(position);
    state.child_types.resize(position);
    throw;
  }
  hold(state, position);
  ++structure_changes;
  return position;
}

const Tensor& Module::tensor_at(std::size_t position) const {
  return resolved(state_->tensors[position]);
}

const std::vector<Module>& Module::children() const { return state_->children; }

Tensor Module::get_tensor(std::string_view name) const {
  const auto [owner, position] = find_tensor(*this, name);
  return resolved(owner.tensors[position]);
}

Module::Module(ModuleState& parent, std::size_t position) : Module(parent.children[position]) {
  parent_ = parent.weak_from_this();
  position_in_parent_ = position;
}

Module& Module::operator=(const Module& other) && {  // NOLINT(bugprone-unhandled-self-assignment)
  const std::shared_ptr<ModuleState> parent = parent_.lock();
  if (parent == nullptr) {
    throw ValueError(
        "the target of the assignment is a temporary handle, so no model would change.",
        {{"fix", "replace the module with set_module()"}});
  }
  refill(*parent, position_in_parent_, other);
  return *this = other;
}

Module Module::get_module(std::string_view name) const {
  const auto [owner, position] = find_child(*this, name);
  return {owner, position};
}

void Module::set_tensor(std::string_view name, const Tensor& tensor) const {
  const auto [owner, position] = find_tensor(*this, name);
  refill(owner, position, tensor);
}

void Module::set_module(std::string_view name, const Module& module) const {
  const auto [owner, position] = find_child(*this, name);
  refill(owner, position, module);
}

namespace detail {

ModuleState::~ModuleState() {
  for (std::size_t position = 0; position < children.size(); ++position) {
    try {
      let_go(*this, position);
    } catch (...) {  // NOLINT(bugprone-empty-catch): with no memory, the child keeps its old name.
    }
  }
}

const Tensor& SlotRef::tensor() const { return resolved(owner->tensors[position]); }
const Module& SlotRef::module() const { return owner->children[position]; }
void SlotRef::set(const Tensor& tensor) const { refill(*owner, position, tensor); }
void SlotRef::set(const Module& module) const { refill(*owner, position, module); }
void SlotRef::require(const std::type_info& type) const { owner->child_types[position] = &type; }

}  // namespace detail
}  // namespace spool::nn
