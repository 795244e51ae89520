// The members of Tensor that control its gradient.

#include "leaf.h"

#include <utility>
#include "aliasing.h"

#include "checks.h"

namespace spool {

using autograd::Leaf;
using autograd::NodePtr;
using autograd::TensorState;

namespace {

Leaf& leaf_node(TensorState& state) {
  if (!state.edge) state.edge = {NodePtr(new Leaf(state.name))};
  return *Leaf::from(state.edge.node.get());
}

void require_leaf(const Tensor& tensor) {
  if (tensor.is_leaf()) return;
  throw AutogradError(
      fmt::format("{} works only on a leaf, but an op made this tensor.", op_name()),
      {{"made by", to_string(tensor.state()->edge.node->origin)},
       {"fix", "call it on detach(), which gives a leaf with the same values"}});
}

void require_on_tape(const Tensor& tensor) {
  if (tensor.requires_grad()) return;
  throw AutogradError(
      fmt::format("{} needs a tensor that requires grad.", op_name()),
      {{"fix", "call requires_grad_() on it, or on a tensor that it is made from"}});
}

void require_floating_for_grad(DType dtype) {
  if (is_floating(dtype)) return;
  throw DTypeError(
      fmt::format("only floating-point tensors have gradients, and this is {}.", to_string(dtype)),
      {{"fix", "convert it with to(DType::Float32)"}});
}

}  // namespace

void autograd::move_on_tape(TensorState& state, Edge edge) {
  if (state.retained_grad != nullptr) {
    std::erase_if(state.edge.node->attach().retained, [&](const Attachments::Retained& entry) {
      return entry.grad.lock() == state.retained_grad;
    });
    edge.node->attach().retained.push_back({edge.output, state.retained_grad});
  }
  state.edge = std::move(edge);
  state.requires_grad = true;
}

void autograd::check_gradient(const char* role, const Tensor& gradient, const Array& like) {
  const auto headline = [&] {
    return fmt::format("{} is {}, but its tensor is {}.", role, describe(gradient.array()),
                       describe(like));
  };
  if (gradient.shape() != like.shape()) {
    throw ShapeError(headline(), {{"fix", "give it the shape " + to_string(like.shape())}});
  }
  if (gradient.device() != like.device()) {
    throw DeviceError(headline(),
                      {{"fix", fmt::format("move it with to(\"{}\")", to_string(like.device()))}});
  }
  if (gradient.dtype() != like.dtype()) {
    throw DTypeError(headline(), {{"fix", "convert it with " + conversion_to(like.dtype())}});
  }
}

bool Tensor::is_leaf() const {
  return !requires_grad() || Leaf::from(state_->edge.node.get()) != nullptr;
}

Tensor Tensor::set_name(std::string_view name) const {
  state()->name = name.empty() ? nullptr : intern(name);
  if (Leaf* leaf = Leaf::from(state_->edge.node.get())) leaf->name = state_->name;
  return *this;
}

Tensor Tensor::requires_grad_(bool required, Where where) const {
  const OpScope scope("requires_grad_", where);
  autograd::check_writable(*this);
  if (required == requires_grad()) return *this;
  require_leaf(*this);
  if (required) require_floating_for_grad(dtype());
  leaf_node(*state_).frozen = !required;
  state_->requires_grad = required;
  state_->base = nullptr;  // A view that becomes a leaf stands for itself.
  state_->unlinked = false;
  return *this;
}

Tensor Tensor::grad() const {
  if (Leaf* leaf = Leaf::from(state()->edge.node.get())) {
    const std::lock_guard lock(leaf->mutex);
    return leaf->grad;
  }
  return state_->retained_grad != nullptr ? *state_->retained_grad : Tensor();
}

void Tensor::set_grad(const Tensor& grad, Where where) const {
  const OpScope scope("set_grad", where);
  require_leaf(*this);
  if (!grad.defined()) return reset_grad();
  autograd::check_gradient("the gradient", grad, array());
  // Backward will add to it in place, and a gradient on the tape could keep its own leaf alive.
  Tensor kept = grad.requires_grad() || grad.state()->base != nullptr ? grad.detach() : grad;
  if (kept.array().overlaps_itself()) kept = kept.clone();
  Leaf& leaf = leaf_node(*state_);
  const std::lock_guard lock(leaf.mutex);
  leaf.grad = std::move(kept);
}

void Tensor::reset_grad() const {
  if (Leaf* leaf = Leaf::from(state()->edge.node.get())) {
    std::unique_lock lock(leaf->mutex);
    const Tensor dropped = std::exchange(leaf->grad, {});
    if (leaf->step_buffers == nullptr || !dropped.defined() ||
        !dropped.array().storage()->is_lost())
      return;
    const auto step = std::move(leaf->step_buffers);
    lock.unlock();
    autograd::undo_abandoned_step(*step);
  } else if (state_->retained_grad != nullptr) {
    *state_->retained_grad = {};
  }
}

void Tensor::retain_grad(Where where) const {
  const OpScope scope("retain_grad", where);
  require_on_tape(*this);
  if (is_leaf() || state_->retained_grad != nullptr) return;
  state_->retained_grad = std::make_shared<Tensor>();
  state_->edge.node->attach().retained.push_back({state_->edge.output, state_->retained_grad});
}

HookHandle Tensor::register_hook(Hook hook, Where where) const {
  const OpScope scope("register_hook", where);
  require_on_tape(*this);
  if (!hook) throw ValueError("register_hook got an empty function.");
  auto& hooks = state_->edge.node->attach().hooks;
  std::erase_if(hooks, [](const auto& entry) { return !*entry.hook; });
  hooks.push_back({state_->edge.output, std::make_shared<Hook>(std::move(hook))});
  return HookHandle(hooks.back().hook);
}

void HookHandle::remove() {
  if (const auto hook = hook_.lock()) *hook = nullptr;
}

Tensor Tensor::detach() const {
  Tensor detached(array());
  detached.state_->name = state_->name;
  detached.state_->read_only_fix = state_->read_only_fix;
  return detached;
}

void Tensor::set_data(const Tensor& data, Where where) const {
  const OpScope scope("set_data", where);
  autograd::check_writable(*this);
  require_leaf(*this);
  if (data.shape() != shape()) {
    throw ShapeError(fmt::format("set_data got {} for a tensor of shape {}.",
                                 to_string(data.shape()), to_string(shape())));
  }
  if (requires_grad()) require_floating_for_grad(data.dtype());
  if (Leaf* old = Leaf::from(state_->edge.node.get())) {
    const NoGrad no_grad;
    auto* leaf = new Leaf(state_->name);
    NodePtr owner(leaf);
    if (const Tensor held = grad(); held.defined()) {
      leaf->grad = held.to(data.device()).to(data.dtype());
    }
    leaf->frozen = old->frozen;
    leaf->attachments = std::move(old->attachments);
    old->replaced_by = context().origin;
    old->grad = {};
    state_->edge = {std::move(owner)};
  }
  state_->array = data.array();
  state_->base = nullptr;
  state_->unlinked = false;
}

}  // namespace spool
