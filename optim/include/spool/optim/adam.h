#pragma once

#include "spool/optim/optimizer.h"

namespace spool::optim {

struct AdamOptions {
  double lr = 1e-3;
  std::pair<double, double> betas = {0.9, 0.999};
  double eps = 1e-8;
  std::optional<double> weight_decay;  ///< The default is 0 for Adam and 0.01 for AdamW.
  bool amsgrad = false;
};

class Adam : public Optimizer {
 public:
  explicit Adam(Parameters parameters, const AdamOptions& options = {},
                Where where = Where::current())
      : Adam(std::move(parameters), options, Decay::InGradient, where) {}

  NamedOptions get_options() const override;

 protected:
  enum class Decay : std::uint8_t { InGradient, Decoupled };
  Adam(Parameters parameters, const AdamOptions& options, Decay decay, Where where);

 private:
  void update(const Update& update) override;

  AdamOptions options_;
  Decay decay_;

  /// The bias corrections of one step, which most parameters share.
  struct {
    std::int64_t step = 0;
    double mean = 0;
    double root_mean_square = 0;
  } corrections_;
};

/// Adam whose weight decay shrinks the parameters directly.
class AdamW : public Adam {
 public:
  explicit AdamW(Parameters parameters, const AdamOptions& options = {},
                 Where where = Where::current())
      : Adam(std::move(parameters), options, Decay::Decoupled, where) {}
};

}  // namespace spool::optim
