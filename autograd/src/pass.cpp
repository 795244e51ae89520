#include "pass.h"

#include <algorithm>

#include "anomaly.h"
#include "checks.h"
#include "recomputation.h"
#include "spool/autocast.h"
#include "spool/failures.h"
#include "spool/kernels/map.h"
#include "spool/ops.h"
#include "spool/queue.h"
#include "tape_errors.h"

namespace spool::autograd {
namespace {

Edge checked_root(const Tensor& root) {
  if (root.requires_grad()) return edge_of(root);
  throw AutogradError(
      fmt::format("{} needs a tensor that requires grad, but this one is not on a tape.",
                  op_name()),
      {{"fix",
        "call requires_grad_() on the tensors to learn, and compute this one from them outside "
        "NoGrad, with no detach() or item() on the way"}});
}

std::uint64_t oldest_of(std::span<const Edge> targets) {
  std::uint64_t oldest = targets.empty() ? 0 : ~std::uint64_t{0};
  for (const Edge& target : targets) oldest = std::min(oldest, target.node->sequence);
  return oldest;
}

void run_hooks(const Node& node, Tensor* grads, Origin& infinity_from) {
  // Copies, because a hook may add or remove hooks.
  const auto hooks = node.attachments->hooks;
  for (const auto& entry : hooks) {
    const Hook hook = *entry.hook;
    Tensor& gradient = grads[entry.output];
    if (!hook || !gradient.defined()) continue;
    make_exclusive(gradient);
    Tensor replacement = [&] {
      const UserCode user_code;
      return hook(gradient);
    }();
    if (replacement.defined()) {
      check_gradient("the gradient that a hook returned", replacement, gradient.array());
      gradient = std::move(replacement);
    }
    if (context().detect_anomaly) check_gradient_for_nan(gradient, "a hook", infinity_from);
  }
}

void release_recomputed(const Node& node) {
  for (const Saved& saved : node.saved) {
    if (saved.recomputed >= 0) node.recomputation()->release(saved.recomputed);
  }
}

void free_saved(Node& node, const Origin& caller) {
  for (Saved& saved : node.saved) {
    if (saved.needed_for == 0) continue;
    saved.array = {};
    saved.snapshot = nullptr;
    saved.edge = {};
    node.freed_by = caller;
  }
  if (node.recomputation() != nullptr) node.attachments->recomputation = nullptr;
}

void check_not_replaced(Node& node) {
  const Leaf* leaf = Leaf::from(&node);
  if (leaf != nullptr && leaf->replaced_by.op != nullptr) throw_replaced(*leaf);
}

void add_to(Tensor& total, Tensor gradient) {
  if (!total.defined()) {
    total = std::move(gradient);
    return;
  }
  kernels::map(kernels::Formula::Add, kernels::compute_type(total.dtype()), total.array(),
               {total.array(), gradient.array()}, /*guarded=*/true);
}

}  // namespace

void make_exclusive(Tensor& gradient) {
  if (!context().grad_enabled && gradient.requires_grad()) gradient = gradient.detach();
  TensorState& state = *gradient.state();
  if (gradient.state().use_count() == 1 && !state.requires_grad) {
    state.base = nullptr;
    state.unlinked = false;
    state.name = nullptr;
  }
  const Array& array = state.array;
  const bool exclusive = gradient.state().use_count() == 1 &&
                         Storage::is_unshared(array.storage()) && array.is_contiguous() &&
                         array.numel() * size_of(array.dtype()) == array.storage()->bytes();
  if (!exclusive) gradient = gradient.clone();
}

Tensor copy_for_trace(const Tensor& gradient) {
  return gradient.defined() ? gradient.detach().clone() : gradient;
}

Pass::Pass(const Tensor& root, const GradOptions& options, std::span<const Edge> targets)
    : root_(checked_root(root)),
      targets_(targets),
      retain_graph_(options.retain_graph || options.create_graph),
      create_graph_(options.create_graph),
      walk_(root_.node.get(), oldest_of(targets)),
      tasks_(walk_.stops.size()) {
  choose_tasks();
  check_tape();
  seed(root, options.gradient);
}

// Works from the leaves up, and cuts every link that leads to no result.
void Pass::choose_tasks() {
  for (const Edge& target : targets_) {
    if (const int stop = walk_.find(target.node.get()); stop >= 0) tasks_[stop].keeps = true;
  }
  int grad_count = 0;
  for (int stop = static_cast<int>(tasks_.size()) - 1; stop >= 0; --stop) {
    Node& node = *walk_.stops[stop].node;
    Task& task = tasks_[stop];
    if (targets_.empty()) {
      const Leaf* leaf = Leaf::from(&node);
      task.keeps =
          leaf != nullptr ? !leaf->frozen : node.attachments && !node.attachments->retained.empty();
    }
    for (int& link : walk_.links_of(stop)) {
      if (link >= 0 && !tasks_[link].keeps && !tasks_[link].derives) link = -1;
      task.derives = task.derives || link >= 0;
    }
    task.first_grad = grad_count;
    grad_count += node.output_count;
  }
  grads_.resize(grad_count);
}

void Pass::check_tape() {
  const Recomputation* checked = nullptr;
  for (int stop = 0; stop < std::ssize(tasks_); ++stop) {
    Node& node = *walk_.stops[stop].node;
    check_not_replaced(node);
    if (!tasks_[stop].derives || node.saved.empty()) continue;
    if (node.freed_by.op != nullptr) throw_freed(node);
    if (const Recomputation* block = node.recomputation(); block != nullptr && block != checked) {
      block->check_reads();
      checked = block;
    }
    std::uint32_t wanted = 0;
    const std::span links = walk_.links_of(stop);
    for (std::size_t input = 0; input < links.size(); ++input) {
      if (links[input] >= 0) wanted |= bit_of_input(input);
    }
    for (const Saved& saved : node.saved) {
      if ((saved.needed_for & wanted) != 0 && saved.stale()) throw_overwritten(node.origin, saved);
    }
  }
}

void Pass::seed(const Tensor& root, const Tensor& gradient) {
  if (gradient.defined()) {
    check_gradient("the gradient given", gradient, root.array());
    accumulate(0, root_.output, create_graph_ ? Tensor(gradient) : gradient.detach());
    return;
  }
  if (root.numel() != 1) {
    throw ShapeError(
        fmt::format("{} needs a tensor with one element, but this one has the shape {}.", op_name(),
                    to_string(root.shape())),
        {{"fix", "reduce it with sum() or mean(), or pass a gradient of that shape"}});
  }
  seeded_with_one_ = true;
  accumulate(0, root_.output, ones_like(root));
}

const Tensor& Pass::accumulate(int stop, int output, Tensor&& gradient) {
  Tensor& total = total_at(stop, output);
  total = total.defined() ? total + gradient : std::move(gradient);
  return total;
}

Node* Pass::step(BackwardStep* trace) {
  trace_ = trace;
  while (next_ < std::ssize(tasks_)) {
    const int stop = next_++;
    Node* node = walk_.stops[stop].node;
    const auto grads = grads_.begin() + tasks_[stop].first_grad;
    if (std::none_of(grads, grads + node->output_count, std::mem_fn(&Tensor::defined))) continue;
    run_node(stop);
    return node;
  }
  return nullptr;
}

void Pass::run() {
  while (step() != nullptr) {
  }
}

void Pass::run_node(int stop) {
  Node& node = *walk_.stops[stop].node;
  const Task task = tasks_[stop];
  Tensor* grads = &grads_[task.first_grad];
  const GradMode mode(create_graph_);
  if (node.attachments != nullptr) run_hooks(node, grads, infinity_from_);
  if (trace_ != nullptr) {
    std::transform(grads, grads + node.output_count, std::back_inserter(trace_->received),
                   copy_for_trace);
    trace_->given.resize(node.inputs.size());
  }
  if (!task.derives) return;

  const OpScope scope(node.origin);
  context().origin.backward = true;
  const ProductScope products(node.products);
  std::vector<Tensor> spares;  // The derivative may use up its gradients.
  if (task.keeps) spares.assign(grads, grads + node.output_count);
  Backward back(*this, node, task.keeps ? spares.data() : grads, walk_.links_of(stop).data());
  node.derive(back);
  for (int output = 0; output < node.output_count && !task.keeps; ++output) grads[output] = {};
  if (node.recomputation() != nullptr) release_recomputed(node);
  if (!retain_graph_) free_saved(node, origin_);
}

template <class Visit>
void Pass::for_each_total(Visit visit) {
  for (int stop = 0; stop < std::ssize(tasks_); ++stop) {
    if (!tasks_[stop].keeps) continue;
    Node* node = walk_.stops[stop].node;
    Tensor* grads = &grads_[tasks_[stop].first_grad];
    if (Leaf* leaf = Leaf::from(node)) {
      const std::lock_guard lock(leaf->mutex);
      if (grads->defined()) visit(leaf->grad, *grads);
      continue;
    }
    static std::mutex retained_grads;  // Threads may differentiate one tape at once.
    const std::lock_guard lock(retained_grads);
    for (const auto& [output, retained] : node->attachments->retained) {
      const auto total = retained.lock();
      if (total && grads[output].defined()) visit(*total, grads[output]);
    }
  }
}

// If the queued work fails, no earlier gradient changes.
void Pass::add_to_existing_totals() {
  start_queued_work();
  const auto lost = std::ranges::find_if(grads_, [](const Tensor& gradient) {
    return gradient.defined() && gradient.array().storage()->is_lost();
  });
  const bool has_failed = lost != grads_.end();
  if (has_failed) adopt_failure(*lost->array().storage());
  LaunchGroup additions;
  for_each_total([&](Tensor& total, Tensor& gradient) {
    if (!total.defined()) return;
    if (!has_failed && !total.array().storage()->is_lost()) add_to(total, gradient);
    gradient = {};
  });
  additions.commit();
}

// So that a failed step of any of these leaves undoes the forward pass's writes to buffers.
void Pass::link_step_buffers() {
  StepBufferCollector collector;
  const auto for_each_leaf = [&](auto visit) {
    for (int stop = 0; stop < std::ssize(tasks_); ++stop) {
      Leaf* leaf = tasks_[stop].keeps ? Leaf::from(walk_.stops[stop].node) : nullptr;
      if (leaf == nullptr) continue;
      const std::lock_guard lock(leaf->mutex);
      visit(*leaf);
    }
  };
  for_each_leaf([&](Leaf& leaf) { collector.collect_from(leaf); });
  if (collector.finish()) for_each_leaf([&](Leaf& leaf) { collector.assign_to(leaf); });
}

void Pass::commit() {
  const NoGrad no_grad;
  // First all that can fail, and then all that can be seen.
  for (const Walk::Stop& stop : walk_.stops) check_not_replaced(*stop.node);
  for (Tensor& gradient : grads_) {
    if (gradient.defined()) make_exclusive(gradient);
  }
  link_step_buffers();
  bool accumulates = false;
  for_each_total([&](const Tensor& total, const Tensor&) { accumulates |= total.defined(); });
  if (accumulates) add_to_existing_totals();
  for_each_total([](Tensor& total, Tensor& gradient) { add_to(total, std::move(gradient)); });
}

Tensor Pass::gradient_at(const Edge& edge) const {
  const int stop = edge ? walk_.find(edge.node.get()) : -1;
  return stop < 0 ? Tensor() : grads_[tasks_[stop].first_grad + edge.output];
}

std::vector<Tensor> Pass::take_results() {
  const GradMode mode(create_graph_);
  std::vector<Tensor> results;
  results.reserve(targets_.size());
  for (const Edge& target : targets_) results.push_back(gradient_at(target));
  std::fill(grads_.begin(), grads_.end(), Tensor());
  for (Tensor& result : results) {
    if (result.defined()) make_exclusive(result);
  }
  return results;
}

}  // namespace spool::autograd
