#pragma once

// The steps of a parallel call, one by one. Each is differentiable.

#include <memory>
#include <vector>

#include "spool/nn/module.h"
#include "spool/parallel/input.h"
#include "spool/parallel/options.h"

namespace spool::parallel {

class Team;

/// Cuts axis 0 into a shard for each device. The first ones get any extra rows; the last may be
/// empty.
std::vector<Tensor> scatter(TensorArg x, const std::vector<Device>& devices);

/// Joins the tensors along axis 0.
Tensor gather(const std::vector<Tensor>& tensors, Device device, Where where = Where::current());

/// Adds the tensors, which have one shape.
Tensor reduce(const std::vector<Tensor>& tensors, Device device, Where where = Where::current());

/// A worker thread and a copy of the model's tensors for each device. The copies follow the model
/// by themselves, and gradients go to the model. Copies of this handle share them.
class Replicas {
 public:
  explicit Replicas(std::shared_ptr<Team> team) : team_(std::move(team)) {}

  std::size_t size() const { return devices().size(); }
  const std::vector<Device>& devices() const;
  Team& team() const { return *team_; }

 private:
  std::shared_ptr<Team> team_;
};

/// The model must be on the first device. A device may be named twice, as in {"cpu", "cpu"}.
Replicas replicate(const nn::Module& model, const std::vector<Device>& devices,
                   const Options& options = {}, Where where = Where::current());

/// Runs the model on all shards at once, as parts of one batch. Each output stays on its device.
std::vector<Tensor> parallel_apply(const Replicas& replicas, const std::vector<Tensor>& shards,
                                   Where where = Where::current());

}  // namespace spool::parallel
