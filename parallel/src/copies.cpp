#include "copies.h"

#include <fmt/core.h>

namespace spool::parallel {

Inventory::Inventory(const nn::Module& model) {
  const auto add = [&](const NamedTensors& list) {
    for (const auto& [name, tensor] : list) {
      if (!positions.emplace(tensor.id(), tensors.size()).second) continue;
      tensors.push_back(tensor);
      names.push_back(name);
    }
  };
  add(model.named_parameters());
  parameter_count = tensors.size();
  add(model.named_buffers());
}

Tensor copy_to(const Tensor& tensor, Device device) {
  Tensor copy = tensor.device() == device ? tensor.detach().clone() : tensor.detach().to(device);
  copy.state()->name = tensor.state()->name;
  return copy;
}

Copies::Change Copies::update(const Tensor& original, bool in_place) {
  if (entries_.size() > 2 * size_when_pruned_) {
    std::erase_if(entries_, [](const auto& item) { return item.second.original.expired(); });
    size_when_pruned_ = entries_.size();
  }
  Entry& entry = entries_[original.id()];
  const bool replaced = entry.storage != original.array().storage()->id();
  if (!replaced && entry.original_version == original.version() && !written(original)) {
    return Change::None;
  }
  // New storage, because an earlier call's tape may still need the old values.
  entry.copy = in_place ? original.detach() : copy_to(original, device_);
  if (!in_place) copied_bytes_ += original.numel() * size_of(original.dtype());
  entry.original = original.state();
  accept(original);
  return replaced ? Change::Replaced : Change::Written;
}

bool Copies::written(const Tensor& original) const {
  const Entry& entry = entries_.at(original.id());
  return entry.copy.version() != entry.copy_version;
}

void Copies::accept(const Tensor& original) {
  Entry& entry = entries_.at(original.id());
  entry.storage = original.array().storage()->id();
  entry.original_version = original.version();
  entry.copy_version = entry.copy.version();
}

StandIns::StandIns(std::shared_ptr<const Inventory> inventory, const Copies& copies)
    : inventory_(std::move(inventory)), used_(inventory_->tensors.size()) {
  values_.reserve(used_.size());
  for (const Tensor& tensor : inventory_->tensors) values_.push_back(copies.resolve(tensor));
}

const Tensor& StandIns::resolve(const Tensor& registered) const {
  const auto found = inventory_->positions.find(registered.id());
  if (found == inventory_->positions.end()) {
    throw ValueError(
        fmt::format("a replica uses '{}' of a module that is not part of the replicated model.",
                    registered.name()),
        {{"fix", "register that module in the model, or wrap both in an nn::ModuleDict"}});
  }
  Tensor& used = used_[found->second];
  if (!used.defined()) {
    used = values_[found->second].detach();
    if (registered.requires_grad()) used.requires_grad_();
  }
  return used;
}

Tensor StandIns::leaf(std::size_t position) const {
  const Tensor& used = used_[position];
  return used.defined() && used.requires_grad() ? used : Tensor();
}

}  // namespace spool::parallel
