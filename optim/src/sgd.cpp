#include "spool/optim/sgd.h"

#include "options.h"
#include "spool/kernels/map.h"

namespace spool::optim {

using kernels::Formula;

SGD::SGD(Parameters parameters, const SGDOptions& options, Where where)
    : Optimizer("SGD::step", std::move(parameters), {options.lr, options.weight_decay},
                std::vector<const char*>(options.momentum != 0 ? 1 : 0, "momentum_buffer"), where),
      options_(options) {
  const OpScope scope("SGD", where);
  check_option("momentum", options.momentum);
  check_option("dampening", options.dampening, 1);
  if (options.nesterov && (options.momentum == 0 || options.dampening != 0)) {
    throw ValueError("nesterov needs a momentum above 0 and no dampening.");
  }
}

NamedOptions SGD::get_options() const {
  return {{"momentum", options_.momentum},
          {"dampening", options_.dampening},
          {"nesterov", options_.nesterov}};
}

void SGD::update(const Update& update) {
  kernels::Map map(kernels::compute_type(update.parameter.dtype()));
  const auto parameter = map.load(update.parameter);
  auto direction = map.load(update.gradient);
  if (update.group.weight_decay != 0) {
    direction =
        map.apply(Formula::MulAdd, {parameter, map.load(update.group.weight_decay), direction});
  }
  if (options_.momentum != 0) {
    const Array& buffer = update.moments[0].array();
    const auto momentum = map.load(options_.momentum);
    auto push = direction;
    if (options_.dampening != 0) {
      const double share = update.step == 1 ? 1 : 1 - options_.dampening;
      push = map.apply(Formula::Mul, {direction, map.load(share)});
    }
    const auto velocity = map.apply(Formula::MulAdd, {map.load(buffer), momentum, push});
    map.store(buffer, velocity);
    direction =
        options_.nesterov ? map.apply(Formula::MulAdd, {velocity, momentum, direction}) : velocity;
  }
  map.store(update.parameter,
            map.apply(Formula::MulAdd, {direction, map.load(-update.group.lr), parameter}));
  map.launch(/*guarded=*/true);
}

}  // namespace spool::optim
