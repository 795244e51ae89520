#include "spool/nn/activation.h"

#include <fmt/core.h>

#include "setup.h"

namespace spool::nn {

Dropout::Dropout(double p, InPlaceOptions options, Where where) : p_(p), options_(options) {
  const OpScope scope("Dropout", where);
  detail::check_fraction("p", p);
  describe(fmt::format("{}{}", p, options.inplace ? ", inplace" : ""));
}

Tensor Dropout::forward(const Tensor& x) const {
  return options_.inplace ? dropout_(x, p_, is_training()) : dropout(x, p_, is_training());
}

}  // namespace spool::nn
