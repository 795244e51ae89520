#include "spool/optim/schedule.h"

#include <cmath>
#include <numbers>
#include <utility>

#include "options.h"
#include "spool/ops/create.h"

namespace spool::optim {

Optimizer& Schedule::get_optimizer() const {
  if (const auto address = optimizer_.lock()) return static_cast<Optimizer&>(**address);
  throw ValueError("the schedule's optimizer has been destroyed or replaced by assignment.",
                   {{"fix", "build a new schedule for the new optimizer"}});
}

std::vector<double> Schedule::get_rates() const {
  const Optimizer& optimizer = get_optimizer();
  std::vector<double> rates(optimizer.group_count());
  for (std::size_t group = 0; group < rates.size(); ++group) rates[group] = optimizer.lr(group);
  return rates;
}

void Schedule::set_rates(const std::vector<double>& rates) const {
  Optimizer& optimizer = get_optimizer();
  for (const double rate : rates) check_option("lr", rate);
  for (std::size_t group = 0; group < rates.size(); ++group) optimizer.set_lr(rates[group], group);
}

std::vector<double> Schedule::take_rates(SavedState& saved, const std::string& key) const {
  std::vector<double> rates = get_rates();
  if (!saved.has_options() && !saved.remaining().contains(key)) return rates;
  rates = saved.take(key, {std::ssize(rates)}, DType::Float64).to_vector<double>();
  for (const double rate : rates) check_option("the saved rate", rate);
  return rates;
}

StepLR::StepLR(Optimizer& optimizer, std::int64_t step_size, double gamma, Where where)
    : Schedule(optimizer), step_size_(step_size), gamma_(gamma) {
  const OpScope scope(nullptr, where);
  if (step_size < 1) {
    throw ValueError(fmt::format("step_size must be at least 1, but is {}.", step_size));
  }
  check_option("gamma", gamma);
}

void StepLR::step(Where where) {
  const OpScope scope(nullptr, where);
  std::vector<double> rates = get_rates();
  if ((steps_ + 1) % step_size_ == 0) {
    for (double& rate : rates) rate *= gamma_;
    set_rates(rates);
  }
  ++steps_;
}

NamedTensors StepLR::state_dict() const {
  return {{"steps", tensor(steps_)}, {"rates", tensor(get_rates())}};
}

NamedOptions StepLR::get_options() const { return {{"step_size", step_size_}, {"gamma", gamma_}}; }

Stateful::Commit StepLR::prepare_load(SavedState& saved) {
  return [this, rates = take_rates(saved), steps = saved.take_count("steps")] {
    set_rates(rates);
    steps_ = steps;
  };
}

WarmupCosineLR::WarmupCosineLR(Optimizer& optimizer, std::int64_t total_steps,
                               CosineOptions options, Where where)
    : Schedule(optimizer), total_steps_(total_steps), options_(options), peak_rates_(get_rates()) {
  const OpScope scope("WarmupCosineLR", where);
  check_option("min_lr", options.min_lr);
  if (options.warmup_steps < 0 || options.warmup_steps >= total_steps) {
    throw ValueError(
        fmt::format("warmup_steps must be at least 0 and below total_steps ({}), but is {}.",
                    total_steps, options.warmup_steps));
  }
  std::vector<double> rates = get_rates();
  for (double& rate : rates) rate *= compute_factor(0);
  set_rates(rates);
}

// With no other schedule, the rate at `step` is floor + (peak - floor) * factor.
double WarmupCosineLR::compute_factor(std::int64_t step) const {
  const std::int64_t warmup = options_.warmup_steps;
  if (step < warmup) return static_cast<double>(step + 1) / static_cast<double>(warmup);
  if (step >= total_steps_) return 0;
  // (1 + cos(x)) / 2 as a squared sine, which does not cancel to 0 before the last step.
  const double remaining =
      static_cast<double>(total_steps_ - step) / static_cast<double>(total_steps_ - warmup);
  return std::pow(std::sin(std::numbers::pi / 2 * remaining), 2);
}

double WarmupCosineLR::compute_floor(std::int64_t step) const {
  return step > options_.warmup_steps ? options_.min_lr : 0;
}

std::vector<double> WarmupCosineLR::compute_rates(std::vector<double> peaks,
                                                  std::int64_t step) const {
  for (double& rate : peaks) rate = std::lerp(compute_floor(step), rate, compute_factor(step));
  return peaks;
}

void WarmupCosineLR::step(Where where) {
  const OpScope scope("WarmupCosineLR::step", where);
  std::vector<double> rates = get_rates();
  if (rates.size() != peak_rates_.size()) {
    throw ValueError("the optimizer has a group that the schedule does not know.",
                     {{"fix", "call add_group() before building the schedule"}});
  }
  if (std::exchange(restarts_from_peaks_, false)) {
    set_rates(compute_rates(peak_rates_, steps_ + 1));
  } else if (steps_ < total_steps_) {
    const double floor = compute_floor(steps_ + 1);
    const double ratio = compute_factor(steps_ + 1) / compute_factor(steps_);
    for (double& rate : rates) rate = std::lerp(floor, rate, ratio);
    set_rates(rates);
  }
  ++steps_;
}

NamedTensors WarmupCosineLR::state_dict() const {
  return {{"steps", tensor(steps_)},
          {"rates", tensor(get_rates())},
          {"peak_rates", tensor(peak_rates_)},
          {"factor", tensor(restarts_from_peaks_ ? -1 : compute_factor(steps_))}};
}

NamedOptions WarmupCosineLR::get_options() const {
  return {{"total_steps", total_steps_},
          {"warmup_steps", options_.warmup_steps},
          {"min_lr", options_.min_lr}};
}

Stateful::Commit WarmupCosineLR::prepare_load(SavedState& saved) {
  const std::int64_t steps = saved.take_count("steps");
  const std::vector<double> peaks = take_rates(saved, "peak_rates");
  // Spool 0.1.0 saves neither of these. Another factor means that the file's options were edited.
  const bool has_factor = saved.has_options();
  const bool is_same_curve =
      has_factor && std::abs(saved.take_number("factor") - compute_factor(steps)) < 1e-12;
  std::vector<double> rates = take_rates(saved);
  if (!is_same_curve) rates = compute_rates(peaks, steps);
  return [this, rates, peaks, steps, is_same_curve] {
    peak_rates_ = peaks;
    restarts_from_peaks_ = !is_same_curve;
    set_rates(rates);
    steps_ = steps;
  };
}

ReduceLROnPlateau::ReduceLROnPlateau(Optimizer& optimizer, const PlateauOptions& options,
                                     Where where)
    : Schedule(optimizer), options_(options), lowest_cost_(std::numeric_limits<double>::max()) {
  const OpScope scope("ReduceLROnPlateau", where);
  check_option("factor", options.factor, 1);
  check_option("patience", static_cast<double>(options.patience));
  check_option("threshold", options.threshold, 1);
  check_option("min_lr", options.min_lr);
}

void ReduceLROnPlateau::step(double metric, Where where) {
  const OpScope scope("ReduceLROnPlateau::step", where);
  std::vector<double> rates = get_rates();
  const double cost = options_.maximize ? -metric : metric;
  if (cost < lowest_cost_ - options_.threshold * std::abs(lowest_cost_)) {
    lowest_cost_ = cost;
    flat_steps_ = 0;
  } else if (++flat_steps_ > options_.patience) {
    flat_steps_ = 0;
    for (double& rate : rates) {
      rate = std::min(rate, std::max(rate * options_.factor, options_.min_lr));
    }
    set_rates(rates);
  }
}

NamedTensors ReduceLROnPlateau::state_dict() const {
  return {{"lowest_cost", tensor(lowest_cost_)},
          {"flat_steps", tensor(flat_steps_)},
          {"rates", tensor(get_rates())}};
}

NamedOptions ReduceLROnPlateau::get_options() const {
  return {{"factor", options_.factor},
          {"patience", options_.patience},
          {"threshold", options_.threshold},
          {"min_lr", options_.min_lr},
          {"maximize", options_.maximize}};
}

Stateful::Commit ReduceLROnPlateau::prepare_load(SavedState& saved) {
  return [this, rates = take_rates(saved), cost = saved.take_number("lowest_cost"),
          flat = saved.take_count("flat_steps")] {
    set_rates(rates);
    lowest_cost_ = cost;
    flat_steps_ = flat;
  };
}

}  // namespace spool::optim
