#include "spool/optim/ema.h"

#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "options.h"
#include "spool/kernels/map.h"
#include "spool/ops/create.h"
#include "spool/ops/elementwise.h"
#include "spool/queue.h"
#include "spool/runtime.h"

namespace spool::optim {

EMA::EMA(const nn::Module& model, double decay, Where where) : model_(model), decay_(decay) {
  const OpScope scope("EMA", where);
  check_option("decay", decay, 1);
  follow_model();
}

/// Starts averages for new tensors, and moves those of tensors that have moved.
void EMA::follow_model() {
  if (const std::uint64_t now = nn::structure_version(); now != structure_seen_) {
    std::unordered_map<const void*, Entry> known;
    for (const Entry& entry : entries_) known.emplace(entry.value.id(), entry);
    std::unordered_set<const void*> seen;
    std::vector<Entry> entries;
    for (const auto& [name, value] : model_.state_dict()) {
      if (!is_floating(value.dtype()) || !seen.insert(value.id()).second) continue;
      const Entry& old = known[value.id()];
      entries.push_back({name, value, old.average.defined() ? old.average : value.detach().clone(),
                         old.unrounded});
    }
    entries_ = std::move(entries);
    structure_seen_ = now;
  }
  for (Entry& entry : entries_) {
    entry.average =
        entry.average.to(entry.value.device()).to(kernels::compute_type(entry.value.dtype()));
  }
}

void EMA::update(Where where) {
  const OpScope scope("EMA::update", where);
  if (swapped_) {
    throw ValueError("the model holds the averages.",
                     {{"fix", "call swap() again before training goes on"}});
  }
  follow_model();
  start_queued_work();  // An unrelated failure earlier in the flush would skip these updates.
  LaunchGroup updates;
  for (const Entry& entry : entries_) {
    const Array& average = entry.average.array();
    kernels::map(kernels::Formula::MovingAverage, average.dtype(), average,
                 {average, entry.value.array(), 1 - decay_}, /*guarded=*/true);
  }
  updates.commit();
}

void EMA::swap(Where where) {
  const OpScope scope("EMA::swap", where);
  const NoGrad no_grad;
  follow_model();
  std::vector<Entry> swapped = entries_;
  for (Entry& entry : swapped) {
    const bool rounds = !swapped_ && entry.value.dtype() != entry.average.dtype();
    const Tensor kept = std::exchange(entry.unrounded, rounds ? entry.average : Tensor());
    entry.average = entry.value.detach().clone();
    if (!kept.defined()) continue;
    const Tensor exact = kept.to(entry.value.device());
    entry.average =
        spool::where(exact.to(entry.value.dtype()) == entry.average, exact, entry.average);
  }
  synchronize();  // The copies exist before any value is overwritten.
  for (const Entry& entry : entries_) entry.value.copy_(entry.average);
  entries_ = std::move(swapped);
  swapped_ = !swapped_;
}

NamedTensors EMA::state_dict() const {
  EMA current = *this;
  current.follow_model();
  NamedTensors state = {{"swapped", tensor<std::int64_t>(swapped_ ? 1 : 0)}};
  for (const Entry& entry : current.entries_) {
    state.emplace_back("average/" + entry.name, entry.average);
    if (entry.unrounded.defined()) state.emplace_back("unrounded/" + entry.name, entry.unrounded);
  }
  return state;
}

NamedOptions EMA::get_options() const { return {{"decay", decay_}}; }

Stateful::Commit EMA::prepare_load(SavedState& saved) {
  EMA loaded = *this;
  loaded.follow_model();
  loaded.swapped_ = saved.take_count("swapped", 1) == 1;
  for (Entry& entry : loaded.entries_) {
    const auto take = [&](const std::string& key) {
      return saved.take(key, entry.average.shape(), entry.average.dtype(), entry.average.device());
    };
    entry.average = take("average/" + entry.name);
    const std::string unrounded = "unrounded/" + entry.name;
    entry.unrounded = saved.remaining().contains(unrounded) ? take(unrounded) : Tensor();
  }
  return [this, loaded] { *this = loaded; };
}

}  // namespace spool::optim
