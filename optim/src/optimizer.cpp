#include "spool/optim/optimizer.h"

#include <fmt/core.h>

#include <unordered_map>
#include <unordered_set>

#include "options.h"
#include "spool/autograd/undo.h"
#include "spool/kernels/map.h"
#include "spool/ops/create.h"
#include "spool/queue.h"
#include "spool/runtime.h"

namespace spool::optim {

Parameters::Parameters(const std::vector<Tensor>& tensors) {
  std::unordered_set<std::string> taken;
  for (const Tensor& tensor : tensors) {
    // Tensors from two models may share a name, and saved state is matched by name.
    std::string name(tensor.name());
    if (name.empty() || !taken.insert(name).second) name += fmt::format("#{}", named.size());
    named.emplace_back(std::move(name), tensor);
  }
}

Optimizer::Optimizer(const char* step_name, Parameters parameters, Group group,
                     std::vector<const char*> moment_names, Where where)
    : step_name_(step_name),
      moment_names_(std::move(moment_names)),
      groups_{group},
      model_(std::move(parameters.model)) {
  const OpScope scope(nullptr, where);
  check_option("lr", group.lr);
  check_option("weight_decay", group.weight_decay);
  if (parameters.named.empty()) {
    throw ValueError("the optimizer was given no parameters.",
                     {{"fix", "register a layer's parts with child() and parameter()"}});
  }
  track(parameters.named);
}

void Optimizer::track(const NamedTensors& parameters) {
  std::unordered_map<const void*, const Entry*> known;
  for (const Entry& entry : entries_) known.emplace(entry.parameter.id(), &entry);
  std::unordered_set<const void*> seen;
  std::vector<Entry> entries;
  for (const auto& [name, parameter] : parameters) {
    if (!parameter.is_leaf()) {
      throw AutogradError(
          fmt::format("'{}' is the result of an op, so it never gets a gradient to follow.", name),
          {{"fix", "call requires_grad_() last, after to() and any other op"}});
    }
    if (parameter.array().overlaps_itself()) {
      throw InPlaceError(fmt::format("'{}' cannot be updated: its elements overlap.", name),
                         {{"fix", "clone() the tensor after expand()"}});
    }
    if (!seen.insert(parameter.id()).second) continue;
    const auto found = known.find(parameter.id());
    entries.push_back(found != known.end() ? *found->second : Entry{.parameter = parameter});
    entries.back().name = name;
  }
  entries_ = std::move(entries);
  untracked_.clear();
}

void Optimizer::refresh() {
  if (model_) track(model_->named_parameters());
}

void Optimizer::check_all_tracked() {
  if (!model_) return;
  if (const std::uint64_t now = nn::structure_version(); now != structure_seen_) {
    std::unordered_set<const void*> tracked;
    for (const Entry& entry : entries_) tracked.insert(entry.parameter.id());
    untracked_ = model_->named_parameters();
    std::erase_if(untracked_, [&](const auto& item) { return tracked.contains(item.second.id()); });
    structure_seen_ = now;
  }
  Notes notes;
  for (const auto& [name, parameter] : untracked_) {
    if (parameter.requires_grad()) notes.push_back({"untracked", fmt::format("'{}'", name)});
  }
  if (notes.empty()) return;
  notes.push_back({"fix", "call the optimizer's refresh() after adding or replacing layers"});
  throw ValueError("the model has parameters that the optimizer does not track.", std::move(notes));
}

/// Makes the moments of parameters that get their first gradient, and moves those of parameters
/// that have moved.
void Optimizer::prepare_moments() {
  if (moment_names_.empty()) return;
  std::vector<std::pair<Entry*, std::vector<Tensor>>> fresh;
  for (Entry& entry : entries_) {
    const Tensor& parameter = entry.parameter;
    const DType dtype = kernels::compute_type(parameter.dtype());
    const bool ready = !entry.moments.empty() && entry.moments[0].dtype() == dtype &&
                       entry.moments[0].device() == parameter.device();
    if (ready || !parameter.grad().defined()) continue;
    std::vector<Tensor>& moments = fresh.emplace_back(&entry, std::vector<Tensor>()).second;
    for (std::size_t index = 0; index < moment_names_.size(); ++index) {
      moments.push_back(entry.moments.empty()
                            ? zeros_like(parameter, {.dtype = dtype})
                            : entry.moments[index].to(parameter.device()).to(dtype));
    }
  }
  if (fresh.empty()) return;
  flush();  // Only moments that exist are kept.
  for (auto& [entry, moments] : fresh) entry->moments = std::move(moments);
}

void Optimizer::zero_grad() {
  for (const Entry& entry : entries_) entry.parameter.reset_grad();
}

void Optimizer::step(Where where) {
  const OpScope scope(step_name_, where);
  using autograd::StepOutcome;
  const auto end_step = [&](StepOutcome outcome) {
    for (const Entry& entry : entries_) autograd::end_undoable_writes(entry.parameter, outcome);
  };
  try {
    update_parameters();
  } catch (...) {
    end_step(StepOutcome::Undo);
    throw;
  }
  end_step(StepOutcome::Keep);
}

void Optimizer::update_parameters() {
  check_all_tracked();
  prepare_moments();
  std::optional<Device> checked;
  for (const Entry& entry : entries_) {
    // A fault stops only its own device's updates.
    if (checked != entry.parameter.device()) flush_all_but(*(checked = entry.parameter.device()));
  }
  LaunchGroup updates;
  for (const Entry& entry : entries_) {
    const Tensor gradient = entry.parameter.grad();
    if (!gradient.defined()) continue;
    update({entry.parameter.array(), gradient.array(), entry.moments, groups_[entry.group],
            entry.steps + 1});
  }
  flush();
  updates.commit();
  for (Entry& entry : entries_) entry.steps += entry.parameter.grad().defined() ? 1 : 0;
}

std::vector<Tensor> Optimizer::prepare_step(Where where) {
  const OpScope scope(step_name_, where);
  check_all_tracked();
  prepare_moments();
  std::vector<Tensor> moments;
  for (const Entry& entry : entries_) {
    if (!entry.parameter.grad().defined()) continue;
    moments.insert(moments.end(), entry.moments.begin(), entry.moments.end());
  }
  return moments;
}

void Optimizer::queue_step_on(const SlotResolver& copies,
                              const std::function<Tensor(const Tensor&)>& gradient_of) {
  const OpScope scope(step_name_, context().origin.where);
  std::vector<Tensor> moments;
  for (const Entry& entry : entries_) {
    if (!entry.parameter.grad().defined()) continue;
    const Tensor gradient = gradient_of(entry.parameter);
    if (!gradient.defined()) continue;
    moments.clear();
    for (const Tensor& moment : entry.moments) moments.push_back(copies.resolve(moment));
    update({copies.resolve(entry.parameter).array(), gradient.array(), moments,
            groups_[entry.group], entry.steps + 1});
  }
}

std::size_t Optimizer::add_group(const Parameters& parameters, const GroupOptions& options,
                                 Where where) {
  const OpScope scope("add_group", where);
  const Group group{options.lr.value_or(groups_[0].lr),
                    options.weight_decay.value_or(groups_[0].weight_decay)};
  check_option("lr", group.lr);
  check_option("weight_decay", group.weight_decay);
  std::unordered_map<const void*, Entry*> known;
  for (Entry& entry : entries_) known.emplace(entry.parameter.id(), &entry);
  for (const auto& [name, parameter] : parameters.named) {
    if (known.contains(parameter.id())) continue;
    throw ValueError(fmt::format("the optimizer does not track '{}'.", name),
                     {{"fix", "build it from the whole model, or call refresh() first"}});
  }
  groups_.push_back(group);
  for (const auto& item : parameters.named) known[item.second.id()]->group = groups_.size() - 1;
  return groups_.size() - 1;
}

void Optimizer::check_group(std::size_t group) const {
  if (group < groups_.size()) return;
  throw ValueError(fmt::format("there is no group {}: the last is {}.", group, groups_.size() - 1));
}

double Optimizer::lr(std::size_t group) const {
  check_group(group);
  return groups_[group].lr;
}

void Optimizer::set_lr(double lr, std::size_t group, Where where) {
  const OpScope scope("set_lr", where);
  check_group(group);
  check_option("lr", lr);
  groups_[group].lr = lr;
}

NamedTensors Optimizer::state_dict() const {
  NamedTensors state;
  for (std::size_t group = 0; group < groups_.size(); ++group) {
    state.emplace_back(fmt::format("group{}/lr", group), tensor(groups_[group].lr));
    state.emplace_back(fmt::format("group{}/weight_decay", group),
                       tensor(groups_[group].weight_decay));
  }
  for (const Entry& entry : entries_) {
    state.emplace_back(entry.name + "/step", tensor(entry.steps));
    state.emplace_back(entry.name + "/group", tensor(static_cast<std::int64_t>(entry.group)));
    for (std::size_t index = 0; entry.steps > 0 && index < entry.moments.size(); ++index) {
      state.emplace_back(entry.name + "/" + moment_names_[index], entry.moments[index]);
    }
  }
  return state;
}

Stateful::Commit Optimizer::prepare_load(SavedState& saved) {
  std::vector<Group> groups;
  for (std::size_t group = 0; group < groups_.size(); ++group) {
    groups.push_back({saved.take_number(fmt::format("group{}/lr", group)),
                      saved.take_number(fmt::format("group{}/weight_decay", group))});
    check_option("the saved lr", groups.back().lr);
    check_option("the saved weight_decay", groups.back().weight_decay);
  }
  std::vector<Entry> entries = entries_;
  for (Entry& entry : entries) {
    const Tensor& parameter = entry.parameter;
    entry.steps = saved.take_count(entry.name + "/step");
    entry.group = saved.take_count(entry.name + "/group", std::ssize(groups) - 1);
    entry.moments.clear();
    if (entry.steps == 0) continue;
    for (const char* moment : moment_names_) {
      entry.moments.push_back(saved.take(entry.name + "/" + moment, parameter.shape(),
                                         kernels::compute_type(parameter.dtype()),
                                         parameter.device()));
    }
  }
  return [this, groups, entries] {
    groups_ = groups;
    entries_ = entries;
  };
}

}  // namespace spool::optim
