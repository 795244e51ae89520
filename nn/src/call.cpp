// What happens around a module's forward.

#include <fmt/core.h>

#include <algorithm>

#include "spool/nn/layer.h"
#include "state.h"

namespace spool::nn {
namespace {

constinit thread_local const detail::CallScope* running = nullptr;

NamedTensors all_tensors(const Module& model) {
  NamedTensors tensors = model.named_parameters();
  for (auto& buffer : model.named_buffers()) tensors.push_back(std::move(buffer));
  return tensors;
}

std::ptrdiff_t count_on(const NamedTensors& tensors, Device device) {
  return std::ranges::count_if(tensors,
                               [&](const auto& item) { return item.second.device() == device; });
}

Notes stray_notes(const NamedTensors& tensors, Device home) {
  Notes notes;
  for (const auto& [name, tensor] : tensors) {
    if (tensor.device() == home) continue;
    notes.push_back({"stray", fmt::format("'{}' is on {}", name, to_string(tensor.device()))});
  }
  if (notes.empty()) return notes;
  // If the whole model is elsewhere, its names would only bury the fix.
  constexpr std::size_t most_names = 8;
  const Device first = tensors.front().second.device();
  if (notes.size() > most_names && count_on(tensors, first) == std::ssize(tensors)) {
    notes.resize(1);
    notes[0].text +=
        fmt::format(", as are all {} other parameters and buffers", tensors.size() - 1);
  }
  notes.push_back({"fix", fmt::format("call model.to(\"{}\") after adding or replacing layers",
                                      to_string(home))});
  return notes;
}

/// The most used device. New layers start on the CPU, so any other counts for more.
Device likeliest_home(const NamedTensors& tensors) {
  std::vector<Device> devices;
  for (const auto& item : tensors) {
    if (std::ranges::count(devices, item.second.device()) == 0) {
      devices.push_back(item.second.device());
    }
  }
  return std::ranges::max(
      devices, {}, [&](Device device) { return device.is_cpu() ? 0 : count_on(tensors, device); });
}

}  // namespace

void Module::check_device(Device device) const {
  Notes notes = stray_notes(all_tensors(*this), device);
  if (notes.empty()) return;
  throw DeviceError(fmt::format("the model is not all on {}.", to_string(device)),
                    std::move(notes));
}

namespace detail {

constinit thread_local OutputShapes* output_shapes = nullptr;

CallScope::CallScope(const Module& module, std::size_t size, Where where, bool built_in)
    : scope_(nullptr, where, built_in), module_(module), size_(size), outer_(running) {
  const char* path = state_of(module).path;
  if (path != nullptr) {
    context().origin.module = path;
  } else if (outer_ != nullptr) {
    // A plain member would silently miss training, saving, to() and eval().
    const std::uintptr_t offset = reinterpret_cast<std::uintptr_t>(&module) -
                                  reinterpret_cast<std::uintptr_t>(&outer_->module_);
    if (offset > 0 && offset < outer_->size_) {
      const std::string type = type_name(ModuleAccess::type(module));
      throw ValueError(
          fmt::format("{} calls its member {}, which is not registered.",
                      outer_->module_.description(), module.description()),
          {{"fix",
            fmt::format("declare it as nn::Child<> name = child(\"name\", {}(...))", type)}});
    }
  }
  running = this;
}

CallScope::~CallScope() { running = outer_; }

void CallScope::returned(const Tensor& output) const {
  if (output_shapes != nullptr && output.defined()) (*output_shapes)[module_.id()] = output.shape();
}

void CallScope::explain(DeviceError& error, const Tensor* input) const {
  if (outer_ != nullptr || context().slots != nullptr) return;
  const NamedTensors tensors = all_tensors(module_);
  if (tensors.empty()) return;

  const bool has_input = input != nullptr && input->defined();
  const Device own = likeliest_home(tensors);
  const bool whole = count_on(tensors, own) == std::ssize(tensors);
  const Device home = has_input && (whole || !input->device().is_cpu()) ? input->device() : own;
  Notes notes = stray_notes(tensors, home);
  if (notes.empty()) return;
  if (whole) {
    notes.back().text = fmt::format(R"(call model.to("{}"), or pass input.to("{}"))",
                                    to_string(home), to_string(own));
  } else if (has_input && input->device() != home) {
    notes.back().text += fmt::format(R"(, and pass input.to("{}"))", to_string(home));
  }
  error.remove_notes("fix");
  for (Note& note : notes) error.add_note(std::move(note));
}

}  // namespace detail
}  // namespace spool::nn
