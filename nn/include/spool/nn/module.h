#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <typeinfo>
#include <utility>
#include <vector>

#include "spool/tensor.h"

namespace spool {

/// Set as Context::slots, it makes every module on the thread use stand-ins for its parameters and
/// buffers. That is how replicas on several devices share one module object.
class SlotResolver {
 public:
  virtual ~SlotResolver() = default;

  /// The stand-in for a registered tensor. It must stay valid while the resolver is set.
  virtual const Tensor& resolve(const Tensor& registered) const = 0;
};

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

namespace nn {

class Module;
using NamedModules = std::vector<std::pair<std::string, Module>>;

namespace detail {
struct ModuleState;
struct ModuleAccess;
}  // namespace detail

/// A handle to any module: copies share its children, parameters, buffers and mode. Every layer
/// converts to it. To write a layer of your own, see Layer.
///
/// Names are dotted paths, as in PyTorch: "blocks.0.weight". An unknown name throws a ValueError
/// that lists the near ones. Any number of threads may call a module while none changes it.
class Module {
 public:
  Module(const Module& other) : state_(other.state_), layer_(other.share()) {}
  Module& operator=(const Module& other) &;
  virtual ~Module() = default;

  /// Assignment to the result of get_module() or of a container's [] replaces that child, as in
  /// `model[2] = layer`. Assignment to any other temporary throws.
  Module& operator=(const Module& other) &&;

  /// Runs a module that takes one tensor and returns one. For other kinds, use as().
  Tensor operator()(TensorArg x) const { return call_with_tensor(x); }

  /// The layer behind this handle. Throws if it is not a T.
  template <class T>
  const T& as() const {
    if (!is<T>()) throw_not_a(typeid(T));
    return static_cast<const T&>(layer());
  }
  template <class T>
  bool is() const {
    return dynamic_cast<const T*>(&layer()) != nullptr;
  }

  /// Equal for handles to one module.
  const void* id() const { return state_.get(); }

  /// As "Linear(475, 10)".
  std::string description() const;

  // In PyTorch's order. A tensor or module that stands under several names comes once.

  std::vector<Tensor> parameters() const;
  std::vector<Tensor> buffers() const;
  NamedTensors named_parameters() const;
  NamedTensors named_buffers() const;
  NamedModules named_children() const;
  NamedModules named_modules() const;  ///< Starts with this module, named "".

  /// Parameters and buffers under all of their names: what a checkpoint holds.
  NamedTensors state_dict() const;

  /// The parameters that have one of these names, or lie in a module that has.
  NamedTensors select_parameters(const std::vector<std::string>& names) const;

  /// A parameter or a buffer.
  Tensor get_tensor(std::string_view name) const;
  Module get_module(std::string_view name) const;

  /// Puts another tensor in a parameter's or a buffer's slot. This is how weights are tied.
  void set_tensor(std::string_view name, const Tensor& tensor) const;
  void set_module(std::string_view name, const Module& module) const;

  /// Moves or converts every parameter and buffer, or none if it throws. Each keeps its identity,
  /// so optimizers and ties survive. A dtype applies to floating-point tensors only.
  void to(Device device, Where where = Where::current()) const;
  void to(DType dtype, Where where = Where::current()) const;

  /// Throws a DeviceError that names each parameter and buffer that is not on `device`.
  void check_device(Device device) const;

  void train(bool training = true) const;
  void eval() const { train(false); }
  bool is_training() const;

  /// Drops every parameter's gradient.
  void zero_grad() const;

  /// Stops or restarts the training of select_parameters(names), or of all parameters.
  void freeze(const std::vector<std::string>& names) const;
  void unfreeze(const std::vector<std::string>& names) const;
  void freeze() const;
  void unfreeze() const;

 protected:
  Module();

  /// Shares the state alone: for a layer, which is its own behaviour.
  explicit Module(std::shared_ptr<detail::ModuleState> state) : state_(std::move(state)) {}
  const std::shared_ptr<detail::ModuleState>& state() const { return state_; }
  void rebind(const Module& other) { state_ = other.state_; }

  /// Sets what description() shows between the brackets.
  void describe(std::string arguments) const;

  // Each returns the new slot's position. An undefined tensor takes a position but has no name.
  std::size_t add_parameter(std::string_view name, const Tensor& tensor) const;
  std::size_t add_buffer(std::string_view name, const Tensor& tensor) const;
  std::size_t add_child(std::string_view name, const Module& module) const;

  /// The tensor in a slot, or its stand-in inside a replica.
  const Tensor& tensor_at(std::size_t position) const;
  const std::vector<Module>& children() const;

  /// The tensor in the first slot, or the one that weight_norm() makes in its place.
  Tensor effective_weight() const;

  [[noreturn]] void throw_not_callable() const;

 private:
  friend struct detail::ModuleAccess;

  Module(detail::ModuleState& parent, std::size_t position);

  virtual std::shared_ptr<const Module> share() const { return layer_; }
  virtual Tensor call_with_tensor(TensorArg x) const { return layer_->call_with_tensor(x); }
  const Module& layer() const { return layer_ != nullptr ? *layer_ : *this; }
  [[noreturn]] void throw_not_a(const std::type_info& type) const;

  std::shared_ptr<detail::ModuleState> state_;
  std::shared_ptr<const Module> layer_;  // A copy of the layer, in a handle that is not one itself.

  // The slot from which get_module() took this handle. Copies do not inherit it.
  std::weak_ptr<detail::ModuleState> parent_;
  std::size_t position_in_parent_ = 0;
};

/// Rises whenever a slot of any module is added or refilled. While it stands still, a list of
/// parameters taken earlier is still right.
std::uint64_t structure_version();

/// For an error's note: the few `candidates` that are closest to `name`, as "'a', 'b'".
std::string near_names(std::string_view name, const std::vector<std::string>& candidates);

}  // namespace nn
}  // namespace spool
