#pragma once

#include "spool/optim/optimizer.h"

namespace spool::optim {

struct SGDOptions {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
};

class SGD : public Optimizer {
 public:
  explicit SGD(Parameters parameters, const SGDOptions& options = {},
               Where where = Where::current());

  NamedOptions get_options() const override;

 private:
  void update(const Update& update) override;

  SGDOptions options_;
};

}  // namespace spool::optim
