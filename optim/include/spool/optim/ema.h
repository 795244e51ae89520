#pragma once

#include "spool/optim/stateful.h"

namespace spool::optim {

/// An exponential moving average of a model's floating-point parameters and buffers. It starts at
/// their present values.
class EMA : public Stateful {
 public:
  explicit EMA(const nn::Module& model, double decay = 0.999, Where where = Where::current());

  /// average = decay * average + (1 - decay) * value. Call it after each optimizer step.
  void update(Where where = Where::current());

  /// Exchanges the model's values with the averages: once to evaluate or save, and once to go on.
  void swap(Where where = Where::current());

  const char* state_name() const override { return "ema"; }
  NamedTensors state_dict() const override;
  NamedOptions get_options() const override;
  Commit prepare_load(SavedState& saved) override;

 private:
  struct Entry {
    std::string name;
    Tensor value;
    Tensor average;
    Tensor unrounded;  // While a 16-bit model holds the average.
  };

  void follow_model();

  nn::Module model_;
  double decay_;
  bool swapped_ = false;
  std::uint64_t structure_seen_ = 0;
  std::vector<Entry> entries_;
};

}  // namespace spool::optim
