#include "spool/io/loader.h"

#include <fmt/core.h>

#include <bit>
#include <numeric>
#include <random>

#include "spool/context_scope.h"
#include "spool/generator.h"
#include "spool/ops/create.h"
#include "spool/runtime.h"
#include "worker.h"

namespace spool::io {
namespace {

/// Random numbers for one place in a run. The standard fixes them, so they are the same anywhere.
std::mt19937_64 random_for(std::uint64_t seed, std::uint64_t a, std::uint64_t b) {
  std::seed_seq sequence{seed, seed >> 32, a, a >> 32, b, b >> 32};
  return std::mt19937_64(sequence);
}

}  // namespace

struct Loader::State {
  Dataset dataset;
  LoaderOptions options;
  std::uint64_t seed = 0;
  std::int64_t batches = 0;
  std::int64_t epoch = 0;
  std::int64_t position = 0;  // Batches of this epoch that have been handed out.

  std::vector<std::int64_t> order;       // This epoch's, or empty before its first batch.
  std::deque<std::future<Batch>> ahead;  // The batches from `position` on.
  OwnedWorker worker;                    // Last, so that it stops before the dataset goes.

  void draw_order() {
    order.resize(dataset.size());
    std::iota(order.begin(), order.end(), 0);
    if (!options.shuffle) return;
    std::mt19937_64 random = random_for(seed, epoch, 0);
    for (std::size_t left = order.size(); left > 1; --left) {
      std::swap(order[left - 1], order[random() % left]);  // std::shuffle differs by library.
    }
  }

  std::function<Batch()> job(std::int64_t batch) const {
    const std::int64_t start = batch * options.batch_size;
    const std::int64_t count = std::min(options.batch_size, dataset.size() - start);
    std::vector<std::int64_t> indices(order.begin() + start, order.begin() + start + count);
    const RandomStream first{dataset.on_demand_ ? random_for(seed, epoch, batch + 1)() : 0, 0};
    return [this, first, indices = std::move(indices)] {
      Generator own(first);
      Context inner = context();
      inner.generator = &own;
      const ContextScope scope(inner);
      Batch result = dataset.make_batch_(indices);
      for (Tensor* part : {&result.x, &result.y, &result.lengths}) {
        if (options.device && part->defined()) *part = part->to(*options.device);
      }
      return result;
    };
  }

  Batch take_prefetched() {
    if (worker == nullptr || worker->lost()) {
      ahead.clear();
      worker.reset(new Worker);
    }
    while (std::ssize(ahead) <= options.prefetch && position + std::ssize(ahead) < batches) {
      ahead.push_back(worker->post([make = job(position + std::ssize(ahead))] {
        Batch batch = make();
        synchronize();  // Or the queued work would be left for the training thread.
        return batch;
      }));
    }
    std::future<Batch> next = std::move(ahead.front());
    ahead.pop_front();
    try {
      return next.get();
    } catch (...) {
      ahead.clear();  // The next call tries this batch again.
      throw;
    }
  }
};

Loader::Loader(Dataset dataset, const LoaderOptions& options, Where where)
    : state_(new State{std::move(dataset), options}) {
  const OpScope scope("Loader", where);
  const std::int64_t samples = state_->dataset.size();
  if (options.batch_size < 1 || options.prefetch < 0) {
    throw ValueError(
        fmt::format("batch_size must be at least 1 and prefetch at least 0, but they "
                    "are {} and {}.",
                    options.batch_size, options.prefetch));
  }
  const bool has_rest = !options.drop_last && samples % options.batch_size > 0;
  state_->batches = samples / options.batch_size + (has_rest ? 1 : 0);
  if (state_->batches < 1) {
    throw ValueError(fmt::format("{} samples give no batch of {}.", samples, options.batch_size));
  }
  if (options.shuffle || state_->dataset.on_demand_) {
    const RandomStream stream = generator().draw();
    state_->seed = random_for(stream.seed, stream.index, 0)();
  }
}

Loader::~Loader() = default;
Loader::Loader(Loader&&) noexcept = default;
Loader& Loader::operator=(Loader&&) noexcept = default;

std::int64_t Loader::size() const { return state_->batches; }
std::int64_t Loader::epoch() const { return state_->epoch; }

std::optional<Batch> Loader::next() {
  State& state = *state_;
  if (state.position == state.batches) {
    ++state.epoch;
    state.position = 0;
    state.order.clear();
    return std::nullopt;
  }
  if (state.order.empty()) state.draw_order();
  const bool prefetches = state.dataset.on_demand_ && state.options.prefetch > 0;
  Batch batch = prefetches ? state.take_prefetched() : state.job(state.position)();
  ++state.position;
  return batch;
}

void Loader::skip() {
  State& state = *state_;
  if (state.position == state.batches) return;
  ++state.position;
  if (!state.ahead.empty()) state.ahead.pop_front();
}

NamedTensors Loader::state_dict() const {
  return {{"seed", tensor(std::bit_cast<std::int64_t>(state_->seed))},
          {"samples", tensor(state_->dataset.size())},
          {"batch_size", tensor(state_->options.batch_size)},
          {"epoch", tensor(state_->epoch)},
          {"position", tensor(state_->position)}};
}

NamedOptions Loader::get_options() const {
  return {{"shuffle", state_->options.shuffle}, {"drop_last", state_->options.drop_last}};
}

Stateful::Commit Loader::prepare_load(SavedState& saved) {
  State& state = *state_;
  const std::int64_t samples = saved.take_count("samples");
  const std::int64_t batch_size = saved.take_count("batch_size");
  if (samples != state.dataset.size() || batch_size != state.options.batch_size) {
    throw FileError(
        fmt::format("the saved loader had {} samples in batches of {}, but this one has {} in {}.",
                    samples, batch_size, state.dataset.size(), state.options.batch_size),
        {{"fix", "to go on with other data, leave the loader out of the parts"}});
  }
  return
      [&state, seed = saved.take("seed", {}, DType::Int64).item<std::uint64_t>(),
       epoch = saved.take_count("epoch"), position = saved.take_count("position", state.batches)] {
        state.seed = seed;
        state.epoch = epoch;
        state.position = position;
        state.order.clear();
        state.ahead.clear();
      };
}

}  // namespace spool::io
