#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "setup.h"
#include "spool/autograd/undo.h"
#include "spool/nn/norm.h"
#include "spool/ops/create.h"
#include "spool/ops/norm.h"

namespace spool::nn {
namespace {

constexpr std::array names = {"BatchNorm1d", "BatchNorm2d", "BatchNorm3d"};
constexpr std::array layouts = {"[N, C] or [N, C, L]", "[N, C, H, W]", "[N, C, D, H, W]"};

}  // namespace

template <int Axes>
BatchNorm<Axes>::BatchNorm(std::int64_t num_features, const BatchNormOptions& options, Where where)
    : options_(options) {
  const OpScope scope(names[Axes - 1], where);
  detail::check_at_least("num_features", num_features);
  detail::check_fraction("momentum", options.momentum);
  detail::check_not_negative("eps", options.eps);
  this->describe(std::to_string(num_features));
  const Shape shape{num_features};
  const bool tracks = options.track_running_stats;
  this->add_weights(options.affine ? ones(shape) : Tensor(),
                    options.affine ? zeros(shape) : Tensor());
  this->add_buffer("running_mean", tracks ? zeros(shape) : Tensor());
  this->add_buffer("running_var", tracks ? ones(shape) : Tensor());
  this->add_buffer("num_batches_tracked", tracks ? zeros({}, {.dtype = DType::Int64}) : Tensor());
}

template <int Axes>
Tensor BatchNorm<Axes>::forward(const Tensor& x) const {
  if (x.dim() != Axes + 2 && (Axes != 1 || x.dim() != 2)) {
    const OpScope scope("batch_norm", Where::current());
    const bool has_layer = x.dim() >= 2 && x.dim() <= 5;
    throw ShapeError(fmt::format("{} takes {}, but got {}.", names[Axes - 1], layouts[Axes - 1],
                                 to_string(x.shape())),
                     {{"fix", has_layer ? fmt::format("use {}", names[std::max(x.dim() - 3, 0)])
                                        : "reshape the input"}});
  }
  const bool tracks = options_.track_running_stats;
  const Tensor weight = this->weight();
  const auto normalize = [&] {
    return batch_norm(x, running_mean(), running_var(), weight, this->bias(),
                      this->is_training() || !tracks, options_.momentum, options_.eps);
  };
  if (!tracks || !this->is_training()) return normalize();
  const Tensor counter = this->tensor_at(4);
  const autograd::UndoableWrite counter_write(counter, weight);
  Tensor y = normalize();
  if (!y.array().storage()->is_lost()) counter.add_(1);  // The statistics skip a bad index too.
  return y;
}

template class BatchNorm<1>;
template class BatchNorm<2>;
template class BatchNorm<3>;

}  // namespace spool::nn
