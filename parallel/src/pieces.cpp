#include "spool/parallel/pieces.h"

#include <fmt/core.h>

#include "call.h"
#include "deal.h"
#include "nccl_transport.h"
#include "spool/backend.h"
#include "spool/ops.h"

namespace spool::parallel {
namespace {

void check_devices(const std::vector<Device>& devices) {
  constexpr std::size_t most_replicas = 256;
  if (devices.empty() || devices.size() > most_replicas) {
    throw ValueError(fmt::format("{} takes 1 to {} devices, not {}.", context().origin.op,
                                 most_replicas, devices.size()));
  }
  for (const Device device : devices) backend_of(device);
}

std::vector<Tensor> all_on(const std::vector<Tensor>& tensors, Device device) {
  if (tensors.empty()) throw ValueError(fmt::format("{} got no tensors.", context().origin.op));
  std::vector<Tensor> moved;
  moved.reserve(tensors.size());
  for (const Tensor& tensor : tensors) moved.push_back(tensor.to(device));
  return moved;
}

}  // namespace

std::vector<Tensor> scatter(TensorArg x, const std::vector<Device>& devices) {
  const OpScope scope("scatter", x.where);
  check_devices(devices);
  std::vector<Tensor> shards;
  for (int index = 0; index < std::ssize(devices); ++index) {
    const Rows rows = share_of(rows_of(*x), index, static_cast<int>(devices.size()));
    shards.push_back(x->slice(0, rows.first, rows.first + rows.count).to(devices[index]));
  }
  return shards;
}

Tensor gather(const std::vector<Tensor>& tensors, Device device, Where where) {
  const OpScope scope("gather", where);
  return cat(all_on(tensors, device));
}

Tensor reduce(const std::vector<Tensor>& tensors, Device device, Where where) {
  const OpScope scope("reduce", where);
  Tensor total;
  for (const Tensor& term : all_on(tensors, device)) {
    if (term.shape() != tensors[0].shape()) {
      throw ShapeError(fmt::format("reduce needs equal shapes, but got {} and {}.",
                                   to_string(tensors[0].shape()), to_string(term.shape())),
                       {{"fix", "join the shards of a batch with gather()"}});
    }
    total = total.defined() ? total + term : term.clone();
  }
  return total;
}

const std::vector<Device>& Replicas::devices() const { return team_->devices(); }

Replicas replicate(const nn::Module& model, const std::vector<Device>& devices,
                   const Options& options, Where where) {
  const OpScope scope("replicate", where);
  check_devices(devices);
  model.check_device(devices[0]);
  const bool with_nccl = wants_nccl(options.transport, devices);
  return Replicas(std::make_shared<Team>(model, devices, options, [=] {
    Team::Communicators all = peer_copy_communicators(devices, options.timeout);
    for (std::size_t rank = 0; with_nccl && rank < all.size(); ++rank)
      all[rank] = nccl_over(std::move(all[rank]));
    return all;
  }));
}

std::vector<Tensor> parallel_apply(const Replicas& replicas, const std::vector<Tensor>& shards,
                                   Where where) {
  const OpScope scope("parallel_apply", where);
  if (shards.size() != replicas.size()) {
    throw ValueError(fmt::format("parallel_apply got {} shards for {} replicas.", shards.size(),
                                 replicas.size()),
                     {{"fix", "scatter to the devices that you replicated on"}});
  }
  std::vector<Part> parts;
  parts.reserve(shards.size());
  for (const Tensor& shard : shards) {
    parts.push_back(
        {.inputs = {shard}, .replica = static_cast<int>(parts.size()), .size = rows_of(shard)});
  }
  Team& team = replicas.team();
  const auto lock = team.begin_call();
  const auto call = std::make_shared<Call>(team, std::move(parts));
  std::vector<Tensor> outputs = apply_on(team, call, model_alone(team.model(), where))[0];

  const OutputForm& form = call->runs[0].forms[0];
  const Tensor lead = outputs[call->runs[0].lead];
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    if (outputs[index].defined()) continue;
    outputs[index] = (form.split ? lead.slice(0, 0, 0) : lead).to(replicas.devices()[index]);
  }
  return outputs;
}

}  // namespace spool::parallel
