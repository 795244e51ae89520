#include "spool/optim/loss_scaler.h"

#include <algorithm>
#include <atomic>

#include "gradients.h"
#include "options.h"
#include "spool/autograd/undo.h"
#include "spool/ops.h"

namespace spool::optim {
namespace {

// Both the scale and its reciprocal stay normal float32 numbers.
constexpr double least_scale = 0x1p-100;
constexpr double most_scale = 0x1p100;

void check_scale(const char* name, double scale) {
  if (scale >= least_scale && scale <= most_scale) return;
  throw ValueError(fmt::format("{} must be from 2^-100 to 2^100, but is {}.", name, scale));
}

[[noreturn]] void throw_unscaled_twice(const Tensor& parameter) {
  const std::string name = parameter.name().empty() ? describe(parameter.array())
                                                    : fmt::format("'{}'", parameter.name());
  throw ValueError(fmt::format("the gradient of {} has already been unscaled.", name),
                   {{"fix",
                     "call unscale() once for each parameter after the step's last backward(), and "
                     "zero_grad() before the next step"}});
}

}  // namespace

LossScaler::LossScaler(const LossScalerOptions& options, Where where)
    : scale_(options.scale), growth_interval_(options.growth_interval) {
  const OpScope scope("LossScaler", where);
  check_scale("scale", scale_);
  if (growth_interval_ < 1) {
    throw ValueError(
        fmt::format("growth_interval must be at least 1, but is {}.", growth_interval_));
  }
}

Tensor LossScaler::scale(TensorArg loss) const {
  const OpScope scope("LossScaler::scale", loss.where);
  if (std::atomic_ref(is_step_open_).exchange(false)) measure_unscaled_gradients();
  return *loss * scale_;
}

void LossScaler::begin_step() {
  if (step_.scale != scale_) min_gradient_id_ = step_.first_storage_id;
  step_ = {.scale = scale_, .good_steps = good_steps_, .first_storage_id = Storage::next_id()};
  is_step_open_ = true;
  std::erase_if(last_unscales_, [](const auto& entry) { return entry.first.expired(); });
}

// Backward would add scaled values to an unscaled gradient that was neither dropped nor zeroed.
void LossScaler::measure_unscaled_gradients() const {
  for (auto& [parameter, last] : last_unscales_) {
    const std::shared_ptr<Storage> storage = last.gradient.lock();
    if (storage == nullptr || storage->is_lost()) continue;
    const auto count = static_cast<std::int64_t>(storage->bytes() / size_of(last.dtype));
    last.remainder = sum(abs(Tensor(Array(storage, last.dtype, {count}, {1}, 0))));
  }
}

// It starts from the step's initial values, so that several calls have the effect of one.
void LossScaler::update_scale() {
  const bool keeps_scale = !step_.has_overflowed && step_.good_steps + 1 < growth_interval_;
  good_steps_ = keeps_scale ? step_.good_steps + 1 : 0;
  if (keeps_scale) return;
  scale_ = std::clamp(step_.scale * (step_.has_overflowed ? 0.5 : 2), least_scale, most_scale);
}

bool LossScaler::unscale(const std::vector<Tensor>& parameters, Where where) {
  const OpScope scope("LossScaler::unscale", where);
  using autograd::StepOutcome;
  const auto end_step = [&](StepOutcome outcome) {
    for (const Tensor& parameter : parameters) autograd::end_undoable_writes(parameter, outcome);
  };
  bool is_valid = false;
  try {
    is_valid = unscale_gradients(parameters);
  } catch (...) {
    end_step(StepOutcome::Undo);
    throw;
  }
  end_step(is_valid ? StepOutcome::KeepAtNextWrite : StepOutcome::Undo);
  return is_valid;
}

bool LossScaler::unscale_gradients(const std::vector<Tensor>& parameters) {
  const NoGrad no_grad;
  if (!is_step_open_) begin_step();
  std::vector<std::pair<Tensor, Tensor>> gradients;
  bool has_stale_gradient = false;
  Tensor probe;  // Zero times a finite number is zero, and times any other is NaN.
  for (const Tensor& parameter : with_gradients(parameters)) {
    const Unscale& last = last_unscales_[parameter.state()];
    const std::shared_ptr<Storage> storage = parameter.grad().array().storage();
    if (last.step_id == step_.first_storage_id ||
        (last.gradient.lock() == storage && last.remainder.defined() &&
         last.remainder.item<double>() != 0)) {
      throw_unscaled_twice(parameter);
    }
    has_stale_gradient |= std::max(last.step_id, storage->id()) < min_gradient_id_;
    const Tensor gradient = parameter.grad() * (1 / step_.scale);
    const Tensor part = sum(gradient * 0);
    probe = probe.defined() ? probe + part.to(probe.dtype()).to(probe.device()) : part;
    gradients.emplace_back(parameter, gradient);
  }
  const bool finite = !probe.defined() || probe.item<double>() == 0;

  const bool is_valid = finite && !has_stale_gradient;
  for (const auto& [parameter, gradient] : gradients) {
    last_unscales_[parameter.state()] = {step_.first_storage_id, gradient.array().storage(),
                                         gradient.dtype()};
    parameter.set_grad(is_valid ? gradient : Tensor());
  }
  step_.has_overflowed |= !finite;
  update_scale();
  return is_valid;
}

NamedOptions LossScaler::get_options() const { return {{"growth_interval", growth_interval_}}; }

NamedTensors LossScaler::state_dict() const {
  return {{"scale", tensor(scale_)}, {"good_steps", tensor(good_steps_)}};
}

Stateful::Commit LossScaler::prepare_load(SavedState& saved) {
  const double scale = saved.take_number("scale");
  check_scale("the saved scale", scale);
  return [this, scale, good_steps = saved.take_count("good_steps")] {
    scale_ = scale;
    good_steps_ = good_steps;
    step_ = {};
    is_step_open_ = false;
  };
}

}  // namespace spool::optim
