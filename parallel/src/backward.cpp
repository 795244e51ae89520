// A replica's backward, and the node that stands for a whole call on the caller's tape.

#include <algorithm>
#include <numeric>

#include "call.h"
#include "gradient_sums.h"
#include "spool/autograd/grad.h"
#include "spool/autograd/record.h"
#include "spool/ops.h"

namespace spool::parallel {
namespace {

using autograd::Backward;

struct Hooks : std::vector<HookHandle> {
  ~Hooks() {
    for (HookHandle& hook : *this) hook.remove();
  }
};

/// One result of a call's node.
struct Place {
  std::size_t output;
  std::size_t local;
};

// This replica's part of each output's gradient. Where only others have one it gets zeros, so that
// all go through the same collectives.
std::vector<Tensor> own_grads(const Member& member, const Call& call, std::size_t local,
                              const std::vector<Place>& places, const std::vector<Tensor>& given) {
  const Run& run = call.runs[local];
  std::vector<Tensor> grads(run.outputs.size());
  for (std::size_t result = 0; member.has_samples() && result < places.size(); ++result) {
    if (!given[result].defined()) continue;
    const auto [output, owner] = places[result];
    const OutputForm& form = run.forms[output];
    if (call.among_ranks && form.split) {
      const auto own = form.rows.begin() + member.replica;
      const std::int64_t first = std::accumulate(form.rows.begin(), own, std::int64_t{0});
      grads[output] = given[result].slice(0, first, first + *own);
    } else if (call.among_ranks ? member.replica == member.lead : owner == local) {
      grads[output] = copy_to(given[result], member.seat().device);
    } else if (!grads[output].defined()) {
      grads[output] = zeros_like(run.outputs[output]);
    }
  }
  return grads;
}

struct CallDerivative {
  void operator()(Backward& back) const {
    if (context().grad_enabled) {
      throw AutogradError("a parallel call has no higher derivatives from outside.",
                          {{"fix", "call grad() with create_graph inside the replicas"}});
    }
    const auto lock = team->begin_call();
    const std::shared_ptr<Call> call = kept_call.lock();
    std::vector<Tensor> given(places.size());
    for (int result = 0; result < std::ssize(places); ++result) given[result] = back.grad(result);
    std::vector<bool> wanted;
    const int parameters = static_cast<int>(call->inventory->parameter_count);
    for (int at = source_count - parameters; at < source_count; ++at)
      wanted.push_back(back.needs(at));

    team->run("backward",
              [call, places = places, given, wanted](Member& member, std::size_t local) {
                member.take_place(call->runs[local].counts);
                run_backward(member, *call, local, own_grads(member, *call, local, places, given),
                             wanted, true);
              });
    std::vector<Tensor> gradients = call->take_gradients();
    for (int source = 0; source < source_count; ++source) {
      if (gradients[source].defined()) back.give(source, std::move(gradients[source]));
    }
  }

  std::shared_ptr<Team> team;
  std::weak_ptr<Call> kept_call;
  std::vector<Place> places;
  int source_count;
};

}  // namespace

Tensor root_of(const std::vector<Tensor>& tensors, const std::vector<Tensor>& grads) {
  const GradMode recording(true);
  Tensor root(Array::empty({0}, DType::Float32, {}));
  autograd::record_many(root, tensors, {}, [&grads](Backward& back) {
    for (int index = 0; index < std::ssize(grads); ++index) {
      if (grads[index].defined()) back.give(index, grads[index]);
    }
  });
  return root;
}

void run_backward(Member& member, Call& call, std::size_t local, const std::vector<Tensor>& grads,
                  const std::vector<bool>& wanted, bool retain_graph) {
  Run& run = call.runs[local];
  GradientSums sums(member, *call.inventory, wanted, call.options.bucket_bytes);
  const Tensor root = root_of(run.outputs, grads);
  if (root.requires_grad()) {
    std::vector<Tensor> leaves;
    std::vector<std::size_t> parameters;
    Hooks hooks;
    for (std::size_t parameter = 0; parameter < wanted.size(); ++parameter) {
      const Tensor leaf = run.stand_ins->leaf(parameter);
      if (!wanted[parameter] || !leaf.defined()) continue;
      leaves.push_back(leaf);
      parameters.push_back(parameter);
      if (!sums.can_start_early()) continue;
      hooks.push_back(leaf.register_hook([&sums, parameter](const Tensor& gradient) {
        sums.set(parameter, gradient);
        sums.offer_full_buckets();
        return Tensor();
      }));
    }
    std::ranges::copy_if(run.inputs, std::back_inserter(leaves), &Tensor::defined);

    Context inside = context();
    inside.slots = &*run.stand_ins;  // A checkpoint calls its layers again.
    const ShardScope shard(member.working() > 1 ? &member : nullptr);
    member.split = &run.split;
    const ContextScope scope(inside);
    member.in_backward = true;
    const std::vector<Tensor> found =
        grad(root, leaves,
             {.gradient = root.detach(), .retain_graph = retain_graph, .allow_unused = true});
    auto next = found.begin();
    for (const std::size_t parameter : parameters) {
      if (const Tensor& gradient = *next++; !sums.can_start_early()) sums.set(parameter, gradient);
    }
    run.input_grads.clear();
    for (const Tensor& input : run.inputs)
      run.input_grads.push_back(input.defined() ? *next++ : Tensor());
  }
  run.parameter_grads = sums.finish();
}

std::vector<std::vector<Tensor>> apply_on(Team& team, const std::shared_ptr<Call>& call,
                                          const Forward& forward) {
  team.run("forward", [call, forward](Member& member, std::size_t local) {
    run_forward(member, *call, local, forward);
    end_forward(member, *call, local);
  });

  const std::vector<OutputForm>& forms = call->runs[0].forms;
  std::vector<std::vector<Tensor>> outputs(forms.size(), std::vector<Tensor>(call->runs.size()));
  std::vector<Tensor> results;
  std::vector<Place> places;
  for (std::size_t output = 0; output < forms.size(); ++output) {
    for (std::size_t local = 0; local < call->runs.size(); ++local) {
      const Run& run = call->runs[local];
      const std::vector<Tensor>& own = call->among_ranks ? run.whole_outputs : run.outputs;
      if (own.empty()) continue;
      outputs[output][local] = Tensor(own[output].array());
      if (!forms[output].requires_grad) continue;
      results.push_back(outputs[output][local]);
      places.push_back({output, local});
    }
  }
  commit(team, *call);
  if (results.empty()) return outputs;

  // The node saves a token that owns the replicas' tapes, so they are freed or retained with it.
  const Tensor token = borrow(nullptr, DType::Float32, {0}, call);
  const std::vector<Tensor> sources = call->sources();
  autograd::record_many(results, sources, {token},
                        CallDerivative{team.shared_from_this(), call, std::move(places),
                                       static_cast<int>(sources.size())});
  return outputs;
}

}  // namespace spool::parallel
