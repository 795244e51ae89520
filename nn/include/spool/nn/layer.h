#pragma once

// Modules of your own.

#include <type_traits>

#include "spool/nn/module.h"

namespace spool::nn {
namespace detail {

/// Names one slot of one module.
struct SlotRef {
  std::shared_ptr<ModuleState> owner;
  std::size_t position = 0;

  const Tensor& tensor() const;
  const Module& module() const;
  void set(const Tensor& tensor) const;
  void set(const Module& module) const;

  /// From now on the slot refuses modules of other types.
  void require(const std::type_info& type) const;
};

template <class T>
struct NewChild {
  SlotRef slot;
};

/// Lives for one call of a module.
class CallScope {
 public:
  /// `size` is that of the object behind `module`.
  CallScope(const Module& module, std::size_t size, Where where, bool built_in);
  ~CallScope();
  CallScope(const CallScope&) = delete;
  CallScope& operator=(const CallScope&) = delete;

  /// In the outermost call, adds the model's stray tensors to the error.
  void explain(DeviceError& error, const Tensor* input) const;
  void returned(const Tensor& output) const;

 private:
  ModuleScope scope_;
  const Module& module_;
  std::size_t size_;
  const CallScope* outer_;
};

}  // namespace detail

/// A layer's registered tensor: `scale()` gives it, and assigning a tensor refills the slot.
class TensorSlot {
 public:
  explicit TensorSlot(detail::SlotRef slot) : slot_(std::move(slot)) {}
  TensorSlot(const TensorSlot&) = default;
  TensorSlot& operator=(const TensorSlot&) = delete;  ///< To tie two, write `a = b()`.
  TensorSlot& operator=(const Tensor& tensor) {
    slot_.set(tensor);
    return *this;
  }

  const Tensor& operator()() const { return slot_.tensor(); }

 private:
  detail::SlotRef slot_;
};
using Parameter = TensorSlot;
using Buffer = TensorSlot;

/// A layer's registered child. Call it as the module itself, and reach its members with `->`.
/// Assigning a module replaces it for every handle to the parent. Child<> takes any type.
template <class T = Module>
class Child {
 public:
  template <class Given>
    requires std::is_same_v<T, Module> || std::is_same_v<T, Given>
  Child(detail::NewChild<Given> child) : slot_(std::move(child.slot)) {
    if constexpr (!std::is_same_v<T, Module>) slot_.require(typeid(T));
  }
  Child(const Child&) = default;
  Child& operator=(const Child&) = delete;  ///< To share a module, write `a = *b`.
  Child& operator=(const T& module) {
    slot_.set(module);
    return *this;
  }

  const T& operator*() const {
    if constexpr (std::is_same_v<T, Module>) {
      return slot_.module();
    } else {
      return slot_.module().template as<T>();
    }
  }
  const T* operator->() const { return &**this; }

  /// For a container: `for (const nn::Module& block : blocks)`, and `blocks[2]`.
  auto begin() const { return (**this).begin(); }
  auto end() const { return (**this).end(); }
  template <class Key>
  Module operator[](const Key& key) const {
    return (**this)[key];
  }

  template <class... Rest>
  auto operator()(TensorArg x, Rest&&... rest) const {
    return (**this)(x, std::forward<Rest>(rest)...);
  }
  template <class First, class... Rest>
    requires(!std::is_convertible_v<First, TensorArg>)
  auto operator()(First&& first, Rest&&... rest) const {
    return (**this)(std::forward<First>(first), std::forward<Rest>(rest)...);
  }

 private:
  detail::SlotRef slot_;
};

/// The base of a layer. Register its parts, and give it a const `forward` of any signature:
///
///     struct Residual : nn::Layer<Residual> {
///       nn::Child<nn::Linear> fc = child("fc", nn::Linear(8, 8));
///       nn::Parameter gain = parameter("gain", ones({8}));
///
///       Tensor forward(const Tensor& x) const { return x + relu(fc(x)) * gain(); }
///     };
///
/// Copies share what is registered. Other members are copied, so keep them constant.
template <class Self, bool BuiltIn = false>
class Layer : public Module {
 public:
  Layer() = default;
  Layer(const Layer& other) : Module(other.state()) {}  // NOLINT(bugprone-copy-constructor-init)
  Layer& operator=(const Layer& other) {  // NOLINT(bugprone-unhandled-self-assignment)
    rebind(other);
    return *this;
  }
  ~Layer() override = default;

  template <class... Rest>
  auto operator()(TensorArg x, Rest&&... rest) const {
    return run(x.where, &x.tensor, x.tensor, std::forward<Rest>(rest)...);
  }
  template <class First, class... Rest>
    requires(!std::is_convertible_v<First, TensorArg>)
  auto operator()(First&& first, Rest&&... rest) const {
    return run(Where(), nullptr, std::forward<First>(first), std::forward<Rest>(rest)...);
  }

 protected:
  template <class T>
  detail::NewChild<T> child(std::string_view name, const T& module) const {
    return {{state(), add_child(name, module)}};
  }

  /// The tensor is trained: it is made to require grad.
  Parameter parameter(std::string_view name, const Tensor& tensor) const {
    return Parameter({state(), add_parameter(name, tensor)});
  }

  /// The tensor is saved and moved with the module, but not trained.
  Buffer buffer(std::string_view name, const Tensor& tensor) const {
    return Buffer({state(), add_buffer(name, tensor)});
  }

 private:
  const Self& self() const { return static_cast<const Self&>(*this); }

  template <class... Arguments>
  auto run(Where where, const Tensor* input, Arguments&&... arguments) const {
    constexpr bool only_mutable = requires(Self& layer) {
      layer.forward(std::forward<Arguments>(arguments)...);
    } && !requires(const Self& layer) { layer.forward(std::forward<Arguments>(arguments)...); };
    static_assert(!only_mutable,
                  "declare this layer's forward const: replicas call it on several threads. "
                  "Keep what it changes in an nn::Buffer");
    const detail::CallScope scope(*this, sizeof(Self), where, BuiltIn);
    try {
      auto result = self().forward(std::forward<Arguments>(arguments)...);
      if constexpr (std::is_same_v<decltype(result), Tensor>) scope.returned(result);
      return result;
    } catch (DeviceError& error) {
      scope.explain(error, input);
      throw;
    }
  }

  std::shared_ptr<const Module> share() const override {
    return std::make_shared<const Self>(self());
  }

  Tensor call_with_tensor(TensorArg x) const override {
    if constexpr (requires(const Self& layer) { Tensor(layer.forward(x.tensor)); }) {
      return (*this)(x);
    } else {
      throw_not_callable();
    }
  }
};

/// A layer of the library: errors inside it point at the line that called it.
template <class Self>
using BuiltIn = Layer<Self, true>;

/// A built-in layer whose first two slots are an optional weight and an optional bias.
template <class Self>
class Weighted : public BuiltIn<Self> {
 public:
  Tensor weight() const { return this->effective_weight(); }
  const Tensor& bias() const { return this->tensor_at(1); }

 protected:
  void add_weights(const Tensor& weight, const Tensor& bias) const {
    this->add_parameter("weight", weight);
    this->add_parameter("bias", bias);
  }
};

}  // namespace spool::nn
