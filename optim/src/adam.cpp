#include "spool/optim/adam.h"

#include <cmath>

#include "options.h"
#include "spool/kernels/map.h"

namespace spool::optim {
namespace {

using kernels::Formula;

std::vector<const char*> moment_names(const AdamOptions& options) {
  if (options.amsgrad) return {"exp_avg", "exp_avg_sq", "max_exp_avg_sq"};
  return {"exp_avg", "exp_avg_sq"};
}

}  // namespace

Adam::Adam(Parameters parameters, const AdamOptions& options, Decay decay, Where where)
    : Optimizer(decay == Decay::Decoupled ? "AdamW::step" : "Adam::step", std::move(parameters),
                {options.lr, options.weight_decay.value_or(decay == Decay::Decoupled ? 0.01 : 0)},
                moment_names(options), where),
      options_(options),
      decay_(decay) {
  const OpScope scope(decay == Decay::Decoupled ? "AdamW" : "Adam", where);
  check_option("betas.first", options.betas.first, 1);
  check_option("betas.second", options.betas.second, 1);
  check_option("eps", options.eps);
}

NamedOptions Adam::get_options() const {
  return {{"betas.first", options_.betas.first},
          {"betas.second", options_.betas.second},
          {"eps", options_.eps},
          {"amsgrad", options_.amsgrad},
          {"decoupled_weight_decay", decay_ == Decay::Decoupled}};
}

void Adam::update(const Update& update) {
  const auto [beta1, beta2] = options_.betas;
  const auto [lr, weight_decay] = update.group;
  if (corrections_.step != update.step) {
    const auto step = static_cast<double>(update.step);
    corrections_ = {update.step, 1 / (1 - std::pow(beta1, step)),
                    1 / std::sqrt(1 - std::pow(beta2, step))};
  }

  kernels::Map map(kernels::compute_type(update.parameter.dtype()));
  auto parameter = map.load(update.parameter);
  auto gradient = map.load(update.gradient);
  if (weight_decay != 0 && decay_ == Decay::Decoupled) {
    parameter = map.apply(Formula::Mul, {parameter, map.load(1 - lr * weight_decay)});
  } else if (weight_decay != 0) {
    gradient = map.apply(Formula::MulAdd, {parameter, map.load(weight_decay), gradient});
  }

  const auto moment = [&](std::size_t index) { return map.load(update.moments[index].array()); };
  const auto mean = map.apply(Formula::Lerp, {moment(0), gradient, map.load(1 - beta1)});
  auto mean_square = map.apply(Formula::LerpSquare, {moment(1), gradient, map.load(1 - beta2)});
  map.store(update.moments[0].array(), mean);
  map.store(update.moments[1].array(), mean_square);
  if (options_.amsgrad) {
    mean_square = map.apply(Formula::Maximum, {moment(2), mean_square});
    map.store(update.moments[2].array(), mean_square);
  }

  const auto direction = map.apply(
      Formula::AdamDirection,
      {mean, mean_square, map.load(corrections_.root_mean_square), map.load(options_.eps)});
  map.store(update.parameter,
            map.apply(Formula::MulAdd, {direction, map.load(-lr * corrections_.mean), parameter}));
  map.launch(/*guarded=*/true);
}

}  // namespace spool::optim
