#pragma once

#include <map>
#include <memory>
#include <vector>

#include "spool/optim/optimizer.h"

namespace spool::optim {

struct LossScalerOptions {
  double scale = 65536;                 ///< The first one.
  std::int64_t growth_interval = 2000;  ///< The good steps in a row after which it doubles.
};

/// Keeps small gradients from rounding to zero under Autocast(Precision::Float16).
///
///   scaler.scale(loss).backward();
///   if (scaler.unscale(model.parameters())) adam.step();
class LossScaler : public Stateful {
 public:
  explicit LossScaler(const LossScalerOptions& options = {}, Where where = Where::current());

  /// The first call after an unscale() begins a new step.
  Tensor scale(TensorArg loss) const;

  /// Divides the gradients by the scale, and waits to learn whether they are all finite. If they
  /// are not, it drops them, undoes the step's updates of BatchNorm's buffers, halves the scale and
  /// returns false. Call it before clipping.
  ///
  /// With several optimizers, call it once for the parameters of each: the calls of one step use
  /// one scale and update it once. It throws if it gets a gradient that it has unscaled before. It
  /// also drops gradients, and returns false, if they were accumulated across a change of the
  /// scale.
  bool unscale(const std::vector<Tensor>& parameters, Where where = Where::current());

  double current_scale() const { return scale_; }

  const char* state_name() const override { return "loss_scaler"; }
  NamedTensors state_dict() const override;
  NamedOptions get_options() const override;
  Commit prepare_load(SavedState& saved) override;

 private:
  /// What the unscale() calls of one step share.
  struct Step {
    double scale = 0;
    std::int64_t good_steps = 0;
    std::uint64_t first_storage_id = 0;  // Ids only increase, so it serves as a timestamp.
    bool has_overflowed = false;
  };

  bool unscale_gradients(const std::vector<Tensor>& parameters);
  void begin_step();
  void update_scale();
  void measure_unscaled_gradients() const;

  double scale_;
  std::int64_t growth_interval_;
  std::int64_t good_steps_ = 0;

  Step step_;
  mutable bool is_step_open_ = false;  // Replicas call scale() on several threads: use atomic_ref.
  std::uint64_t min_gradient_id_ = 0;  // Storages with a lower id predate the current scale.

  /// The last unscale() of one parameter.
  struct Unscale {
    std::uint64_t step_id = 0;  // The step's first_storage_id.
    std::weak_ptr<Storage> gradient;
    DType dtype = DType::Float32;
    Tensor remainder;  // The gradient's L1 norm when the next step began, if it still existed.
  };
  mutable std::map<std::weak_ptr<void>, Unscale, std::owner_less<>> last_unscales_;
};

}  // namespace spool::optim
