#include "spool/parallel/data_parallel.h"

#include <fmt/core.h>

#include <algorithm>

#include "call.h"
#include "deal.h"
#include "spool/autograd/record.h"
#include "spool/ops.h"
#include "spool/queue.h"

namespace spool::parallel {
namespace {

void check_input_fits(const Team& team, const Input& input) {
  if (input.already_dealt && team.devices().size() > 1) {
    throw ValueError("own() is for one replica in each process, and this process has several.",
                     {{"fix", "pass the whole batch as it is"}});
  }
  if (team.has_other_ranks() && context().grad_enabled &&
      std::ranges::any_of(input.tensors, &Tensor::requires_grad)) {
    throw AutogradError(
        "among ranks, an input cannot require grad.",
        {{"fix", "put the layers that make it into the wrapped model, or detach() it"}});
  }
}

std::shared_ptr<Call> start_call(Team& team, const std::vector<Input>& inputs) {
  std::vector<Part> parts;
  parts.reserve(team.devices().size());
  for (std::size_t local = 0; local < team.devices().size(); ++local) {
    parts.push_back(deal(inputs, team.member(local).replica, team.member(local).replicas));
  }
  for (const Input& input : inputs) check_input_fits(team, input);
  return std::make_shared<Call>(team, std::move(parts));
}

void check_loss(const Member& member, const Tensor& loss) {
  if (loss.numel() != 1) {
    throw ShapeError(fmt::format("the loss must have one element, but has the shape {}.",
                                 to_string(loss.shape())),
                     {{"fix", "reduce it with batch_mean() or batch_sum()"}});
  }
  if (member.working() > 1 && member.is_split(loss.array())) {
    throw ValueError("the loss covers only the samples of one replica.",
                     {{"fix", "reduce over the samples with a loss, batch_mean() or batch_sum()"}});
  }
  if (!loss.requires_grad()) {
    throw AutogradError("the loss does not require grad.",
                        {{"fix", "compute it from the model's output, outside NoGrad"}});
  }
}

// Forward and backward in one job. It returns the loss.
Tensor run_both_passes(Team& team, const std::shared_ptr<Call>& call, const Objective& objective) {
  std::vector<bool> wanted(call->inventory->parameter_count);
  for (std::size_t at = 0; at < wanted.size(); ++at)
    wanted[at] = call->inventory->tensors[at].requires_grad();

  team.run("the step", [call, objective, wanted](Member& member, std::size_t local) {
    Run& run = call->runs[local];
    run_forward(member, *call, local, [&](const Part& part) {
      const Tensor loss = objective(part);
      check_loss(member, loss);
      return std::vector{loss.reshape({})};
    });
    end_forward(member, *call, local);
    // Every replica holds the whole loss, so each starts with its share of the gradient.
    std::vector<Tensor> seed;
    if (member.has_samples()) seed = {full_like(run.outputs[0], 1.0 / member.working())};
    run_backward(member, *call, local, seed, wanted, false);
  });
  const Run& first = call->runs[0];
  const Tensor loss =
      call->among_ranks ? first.whole_outputs[0] : call->runs[first.lead].outputs[0];
  return loss.detach().to(team.devices()[0]);
}

// Through the tape, so that hooks run and the inputs' gradients flow on.
void accumulate_gradients(Call& call) {
  const std::vector<Tensor> gradients = call.take_gradients();
  const Tensor root = root_of(call.sources(), gradients);
  if (root.requires_grad()) root.backward(root.detach());
}

// Whether the sums can be the parameters' gradients as they are.
bool needs_no_tape(const Call& call) {
  const std::vector<Tensor> sources = call.sources();
  const auto parameters = sources.end() - call.inventory->parameter_count;
  const auto has_hook = [](const Tensor& parameter) {
    return parameter.requires_grad() && autograd::edge_of(parameter).node->attachments != nullptr;
  };
  const auto has_grad = [](const Tensor& parameter) { return parameter.grad().defined(); };
  return std::none_of(sources.begin(), parameters, std::mem_fn(&Tensor::requires_grad)) &&
         std::none_of(parameters, sources.end(), has_hook) &&
         std::none_of(parameters, sources.end(), has_grad);
}

// The workers use the caller's optimizer in turns, and one that has stalled finds it gone.
struct LentOptimizer {
  std::timed_mutex turn;
  std::atomic<optim::Optimizer*> optimizer;
};

// The model's own update comes last and decides: if anything fails before it, the other replicas
// only have copies that are stale.
void update_other_replicas(Team& team, const std::shared_ptr<Call>& call,
                           optim::Optimizer& optimizer, const std::vector<Tensor>& moments) {
  const auto lent = std::make_shared<LentOptimizer>();
  lent->optimizer = &optimizer;
  const auto update = [call, lent, moments](Member& member, std::size_t local) {
    if (local == 0) return;
    for (const Tensor& moment : moments) member.copies.update(moment);
    const auto gradient_of = [&](const Tensor& parameter) {
      const auto found = call->inventory->positions.find(parameter.id());
      const bool known = found != call->inventory->positions.end() &&
                         found->second < call->inventory->parameter_count;
      return known ? call->runs[local].parameter_grads[found->second] : Tensor();
    };
    const std::lock_guard lock(lent->turn);
    if (optim::Optimizer* callers = lent->optimizer)
      callers->queue_step_on(member.copies, gradient_of);
  };
  try {
    team.run("the update", update);
  } catch (...) {
    lent->optimizer = nullptr;
    const std::unique_lock last_turn(lent->turn, team.options().timeout);
    throw;
  }
}

void accept_updates(Team& team, const Inventory& inventory, std::vector<Tensor> updated) {
  updated.insert(updated.end(), inventory.tensors.begin(),
                 inventory.tensors.begin() + inventory.parameter_count);
  for (std::size_t local = 1; local < team.devices().size(); ++local) {
    Copies& copies = team.member(local).copies;
    for (const Tensor& tensor : updated) {
      if (copies.written(tensor)) copies.accept(tensor);
    }
  }
}

template <class Function>
void check_given(const Function& function) {
  if (!function) throw ValueError("the replicas were given an empty function.");
}

}  // namespace

DataParallel::DataParallel(const nn::Module& model, const std::vector<Device>& devices,
                           const Options& options, Where where)
    : replicas_([&] {
        const OpScope scope("DataParallel", where);
        return replicate(model, devices, options);
      }()) {}

const nn::Module& DataParallel::module() const { return replicas_.team().model(); }
Report DataParallel::report() const { return replicas_.team().report(); }

Tensor DataParallel::operator()(TensorArg x) const {
  return apply({*x}, model_alone(module(), x.where), x.where)[0];
}

std::vector<Tensor> DataParallel::apply(const std::vector<Input>& inputs, const Forward& forward,
                                        Where where) const {
  const OpScope scope("DataParallel", where);
  check_given(forward);
  Team& team = replicas_.team();
  const auto lock = team.begin_call();
  const auto call = start_call(team, inputs);
  std::vector<Tensor> joined;
  for (std::vector<Tensor>& parts : apply_on(team, call, forward)) {
    std::erase_if(parts, [](const Tensor& part) { return !part.defined(); });
    const bool join = call->runs[0].forms[joined.size()].split && parts.size() > 1;
    joined.push_back(join ? gather(parts, devices()[0]) : parts[0].to(devices()[0]));
  }
  return joined;
}

Tensor DataParallel::backward(const std::vector<Input>& inputs, const Objective& loss,
                              Where where) const {
  const OpScope scope("DataParallel::backward", where);
  check_given(loss);
  Team& team = replicas_.team();
  const auto lock = team.begin_call();
  const auto call = start_call(team, inputs);
  Tensor value = run_both_passes(team, call, loss);
  accumulate_gradients(*call);
  commit(team, *call);
  return value;
}

Tensor DataParallel::step(optim::Optimizer& optimizer, const std::vector<Input>& inputs,
                          const Objective& loss, Where where) const {
  const OpScope scope("DataParallel::step", where);
  check_given(loss);
  Team& team = replicas_.team();
  const auto lock = team.begin_call();
  const auto call = start_call(team, inputs);
  const Inventory& inventory = *call->inventory;
  optimizer.zero_grad();
  Tensor value = run_both_passes(team, call, loss);

  const bool direct = needs_no_tape(*call);
  std::vector<Tensor> moments;
  const auto prepare = [&] {
    if (!direct) accumulate_gradients(*call);
    for (std::size_t at = 0; direct && at < inventory.parameter_count; ++at) {
      inventory.tensors[at].set_grad(call->runs[0].parameter_grads[at]);
    }
    moments = optimizer.prepare_step();
  };
  if (call->among_ranks) {
    team.run("the update", [&](Member& /*member*/, std::size_t /*local*/) { prepare(); });
  } else {
    prepare();
  }
  const bool repeated = direct && devices().size() > 1;
  if (repeated) update_other_replicas(team, call, optimizer, moments);
  {
    Context own_op = context();
    own_op.inside_op = false;  // Errors name its writes as the optimizer's.
    const ContextScope scope_of_step(own_op);
    optimizer.step(where);
  }
  if (repeated) accept_updates(team, inventory, std::move(moments));
  commit(team, *call);
  flush();
  return value;
}

}  // namespace spool::parallel
