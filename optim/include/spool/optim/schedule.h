#pragma once

// Learning-rate schedules. Each step() updates the optimizer's current rates, so several schedules
// and set_lr() combine, as in PyTorch.

#include "spool/optim/optimizer.h"

namespace spool::optim {

/// What schedules share. A schedule follows its optimizer through moves, and throws once that is
/// destroyed. Loading its state restores the optimizer's rates too.
class Schedule : public Stateful {
 public:
  const char* state_name() const override { return "schedule"; }

 protected:
  explicit Schedule(Optimizer& optimizer) : optimizer_(optimizer.get_reference()) {}

  /// One for each group.
  std::vector<double> get_rates() const;

  /// Sets all rates, or none if it throws.
  void set_rates(const std::vector<double>& rates) const;

  /// The checked rates under `key`, or the current rates for a file of Spool 0.1.0 without it.
  std::vector<double> take_rates(SavedState& saved, const std::string& key = "rates") const;

 private:
  Optimizer& get_optimizer() const;

  detail::WeakTarget::Reference optimizer_;
};

/// Multiplies every group's rate by `gamma` once in `step_size` calls of step().
class StepLR : public Schedule {
 public:
  StepLR(Optimizer& optimizer, std::int64_t step_size, double gamma = 0.1,
         Where where = Where::current());
  void step(Where where = Where::current());

  NamedTensors state_dict() const override;
  NamedOptions get_options() const override;
  Commit prepare_load(SavedState& saved) override;

 private:
  std::int64_t step_size_;
  double gamma_;
  std::int64_t steps_ = 0;
};

class ExponentialLR : public StepLR {
 public:
  ExponentialLR(Optimizer& optimizer, double gamma, Where where = Where::current())
      : StepLR(optimizer, 1, gamma, where) {}
};

struct CosineOptions {
  std::int64_t warmup_steps = 0;
  double min_lr = 0;
};

/// The rate rises in equal steps to the optimizer's own, which the last warm-up step uses. It then
/// falls along half a cosine to `min_lr` at `total_steps`, and stays there.
class WarmupCosineLR : public Schedule {
 public:
  WarmupCosineLR(Optimizer& optimizer, std::int64_t total_steps, CosineOptions options = {},
                 Where where = Where::current());
  void step(Where where = Where::current());

  NamedTensors state_dict() const override;
  NamedOptions get_options() const override;
  Commit prepare_load(SavedState& saved) override;

 private:
  double compute_factor(std::int64_t step) const;
  double compute_floor(std::int64_t step) const;
  std::vector<double> compute_rates(std::vector<double> peaks, std::int64_t step) const;

  std::int64_t total_steps_;
  CosineOptions options_;
  std::vector<double> peak_rates_;
  std::int64_t steps_ = 0;
  bool restarts_from_peaks_ = false;  // The loaded rates may lie on another curve.
};

struct PlateauOptions {
  double factor = 0.1;
  std::int64_t patience = 10;  ///< How many calls without improvement are let pass.
  double threshold = 1e-4;     ///< The least improvement that counts, relative to the best value.
  double min_lr = 0;
  bool maximize = false;  ///< For a metric such as accuracy, where more is better.
};

/// Multiplies every group's rate by `factor` when a metric has stopped improving.
class ReduceLROnPlateau : public Schedule {
 public:
  explicit ReduceLROnPlateau(Optimizer& optimizer, const PlateauOptions& options = {},
                             Where where = Where::current());
  void step(double metric, Where where = Where::current());

  NamedTensors state_dict() const override;
  NamedOptions get_options() const override;
  Commit prepare_load(SavedState& saved) override;

 private:
  PlateauOptions options_;
  double lowest_cost_;  // The metric, negated if it is to be maximised.
  std::int64_t flat_steps_ = 0;
};

}  // namespace spool::optim
