#include "aliasing.h"

#include "checks.h"
#include "leaf.h"
#include "recomputation.h"
#include "spool/kernels/map.h"
#include "spool/ops.h"

namespace spool::autograd {
namespace {

// set_data() may have pointed the base at other storage since.
bool has_base(const TensorState& state) {
  return state.base != nullptr && state.base->array.storage() == state.array.storage();
}

// Another handle to the same place on the tape.
Tensor snapshot(const TensorState& state) {
  Tensor copy(state.array);
  copy.state()->edge = state.edge;
  copy.state()->requires_grad = state.requires_grad;
  return copy;
}

// New storage that is laid out as the base is, so that the region's strides apply to it.
Array like_base(const Region& region, const Tensor& like) {
  const Array flat = Array::empty({extent_of(region.base_shape, region.base_strides)}, like.dtype(),
                                  like.device());
  return flat.as_strided(region.base_shape, region.base_strides, 0);
}

Array copy_like_base(const Tensor& whole, const Region& region) {
  Array copy = like_base(region, whole);
  kernels::copy(copy, whole.array());
  return copy;
}

Array region_of(const Array& base, const Region& region) {
  return base.as_strided(region.shape, region.strides, base.offset() + region.offset);
}

Tensor extract(const Tensor& whole, const Region& region) {
  const bool laid_out = whole.strides() == region.base_strides;
  Tensor part(region_of(laid_out ? whole.array() : copy_like_base(whole, region), region));
  record(part, {whole}, [region](Backward& back) { back.give(0, embed(back.grad(), region)); });
  return part;
}

Tensor erase(const Tensor& whole, const Region& region) {
  Tensor rest(copy_like_base(whole, region));
  kernels::fill(region_of(rest.array(), region), 0);
  record(rest, {whole}, [region](Backward& back) { back.give(0, erase(back.grad(), region)); });
  return rest;
}

// The region's gradient goes to the written values, and the rest to the old base.
void derive_write(Backward& back, const Region& region) {
  const bool in_place = back.needs(0) && !context().grad_enabled &&
                        region.base_strides == contiguous_strides(region.base_shape);
  if (!in_place) {
    if (back.needs(0)) back.give(0, erase(back.grad(), region));
    if (back.needs(1)) back.give(1, extract(back.grad(), region));
    return;
  }
  // A loop that fills a tensor step by step must not copy the whole at each.
  Tensor rest = back.take_grad();
  const Array part = region_of(rest.array(), region);
  if (back.needs(1)) back.give(1, Tensor(part).clone());
  kernels::fill(part, 0);
  back.give(0, std::move(rest));
}

void relink(TensorState& view, const TensorState& base) {
  const OpScope scope(Origin{"view", base.edge.node->origin.module, base.edge.node->origin.where});
  const GradMode recording(true);
  const Tensor fresh(view.array);
  record(fresh, {snapshot(base)}, [region = Region(base.array, view.array)](Backward& back) {
    back.give(0, embed(back.grad(), region));
  });
  move_on_tape(view, edge_of(fresh));
}

bool is_learned_leaf(const TensorState& state) {
  return state.requires_grad && Leaf::from(state.edge.node.get()) != nullptr;
}

void check_no_overlap(const Array& array, const char* what) {
  if (!array.overlaps_itself()) return;
  throw InPlaceError(
      fmt::format("{} cannot write to {} whose elements overlap.", op_name(), what),
      {{"tensor", fmt::format("{}, strides {}", describe(array), to_string(array.strides()))},
       {"cause", "after expand(), many elements share one address"},
       {"fix", "clone() it before writing to it"}});
}

[[noreturn]] void throw_write_to_leaf(const Tensor& target, const TensorState& leaf) {
  throw InPlaceError(
      fmt::format("{} cannot write to {}a leaf that requires grad.", op_name(),
                  target.state().get() == &leaf ? "" : "a view of "),
      {{"leaf", fmt::format("{}{}", leaf.name != nullptr ? fmt::format("'{}', ", leaf.name) : "",
                            describe(leaf.array))},
       {"fix", "to update it, write under NoGrad; to compute with it, write to its clone()"}});
}

}  // namespace

Tensor make_view(const Tensor& parent, Array array) {
  Tensor view(std::move(array));
  TensorState& state = *view.state();
  const TensorState& from = *parent.state();
  state.base = has_base(from) ? from.base : parent.state();
  state.recorded_writes.store(state.base->recorded_writes, std::memory_order_relaxed);
  state.unlinked = from.unlinked || (!context().grad_enabled && state.base->requires_grad);
  state.name = from.name;
  state.read_only_fix = from.read_only_fix;
  return view;
}

Tensor embed(const Tensor& values, const Region& region) {
  Tensor whole(like_base(region, values));
  kernels::fill(whole.array(), 0);
  // An expanded axis shows one element many times. Copying into a single place sums them.
  Region distinct = region;
  for (int axis = 0; axis < region.shape.rank(); ++axis) {
    if (region.strides[axis] == 0 && region.shape[axis] > 1) distinct.shape[axis] = 1;
  }
  kernels::copy(region_of(whole.array(), distinct), values.array());
  record(whole, {values}, [region](Backward& back) { back.give(0, extract(back.grad(), region)); });
  return whole;
}

void refresh_view(TensorState& view) {
  // Threads may read one view at once. The count is stored last, so none takes the old edge.
  static std::mutex relinking;
  const std::lock_guard lock(relinking);
  const TensorState& base = *view.base;
  if (view.recorded_writes == base.recorded_writes) return;
  if (!view.unlinked && has_base(view)) relink(view, base);
  view.recorded_writes = base.recorded_writes.load();
}

void check_writable(const Tensor& target) {
  const char* fix = target.state()->read_only_fix;
  if (fix == nullptr) return;
  throw InPlaceError(
      "this tensor is computed from other tensors at each access, so a change to it would be lost.",
      {{"tensor", describe(target.array())}, {"fix", fix}});
}

Tensor begin_write(const Tensor& target, Source source) {
  check_writable(target);
  check_no_overlap(target.array(), "a tensor");
  if (!context().grad_enabled || !is_floating(target.dtype())) return target;

  const TensorState& state = *target.state();
  const TensorState& base = has_base(state) ? *state.base : state;
  if (!base.requires_grad && !source.requires_grad()) return target;
  if (is_learned_leaf(base)) throw_write_to_leaf(target, base);
  Recomputation::check_recorded_write(target);
  if (state.unlinked) {
    throw InPlaceError(
        fmt::format("{} cannot record a write to a view that was made under NoGrad.", op_name()),
        {{"fix", "make the view and write to it in the same mode: both under NoGrad, or neither"}});
  }
  check_no_overlap(base.array, "a view of a tensor");
  return Tensor(target.array());
}

void end_write(const Tensor& target, const Tensor& result) {
  if (result.is(target) || !result.requires_grad()) return;
  TensorState& state = *target.state();
  if (!has_base(state)) {
    state.base = nullptr;
    move_on_tape(state, edge_of(result));
    ++state.recorded_writes;
    return;
  }

  TensorState& base = *state.base;
  const Tensor written(base.array);
  record(
      written, {snapshot(base), result},
      [region = Region(base.array, state.array)](Backward& back) { derive_write(back, region); });
  move_on_tape(base, edge_of(written));
  ++base.recorded_writes;
}

}  // namespace spool::autograd
