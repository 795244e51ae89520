// A replica's forward, and what the replicas make of each other's outputs.

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "call.h"
#include "spool/autograd/node.h"
#include "spool/kernels/map.h"
#include "spool/ops.h"
#include "spool/queue.h"

namespace spool::parallel {
namespace {

using autograd::Node;

Part receive_inputs(const Member& member, Run& run) {
  Part part = run.dealt;
  part.device = member.seat().device;
  part.first = member.first;
  for (Input& input : part.inputs) {
    for (Tensor& tensor : input.tensors) {
      const bool learns = context().grad_enabled && tensor.requires_grad();
      tensor = copy_to(tensor, part.device);
      if (input.kind == Input::Kind::Batch) member.mark_split(tensor.array(), {.axis = 0});
      if (input.kind == Input::Kind::Samples) member.mark_split(tensor.array());
      run.inputs.push_back(learns ? tensor.requires_grad_() : Tensor());
      if (learns) tensor = tensor.clone();  // A model may write to its input, but not to a leaf.
    }
  }
  return part;
}

// Backward stops at the stand-ins, so any other leaf would silently miss its gradient.
void check_tape_is_own(const Run& run, std::uint64_t first_node) {
  std::unordered_set<const Node*> seen;
  std::vector<const Node*> open;
  const auto visit = [&](const autograd::Edge& edge, const Origin& user) {
    if (!edge || !seen.insert(edge.node.get()).second) return;
    if (edge.node->sequence >= first_node) return open.push_back(edge.node.get());
    const OpScope scope(user);
    throw AutogradError(
        "a replica uses a tensor from outside that requires grad.",
        {{"fix", "register it with parameter(), pass it as parallel::shared(), or detach() it"}});
  };
  for (const Tensor& output : run.outputs) visit(autograd::edge_of(output), context().origin);
  while (!open.empty()) {
    const Node* node = open.back();
    open.pop_back();
    for (const autograd::Input& input : node->inputs) visit(input.edge, node->origin);
  }
}

void check_model_is_whole(const Member& member, const Inventory& inventory) {
  for (std::size_t position = 0; position < inventory.tensors.size(); ++position) {
    if (!member.is_split(member.copies.resolve(inventory.tensors[position]).array())) continue;
    throw ValueError(
        fmt::format("a replica wrote values of its own samples into '{}'.",
                    inventory.names[position]),
        {{"fix", "write batch_mean() or batch_sum() of them, which all replicas share"}});
  }
}

// What a replica tells the others at the end of its forward.
struct News {
  struct Output {
    bool split;
    bool requires_grad;
    DType dtype;
    Shape shape;
  };

  static Numbers pack(const Member& member, const Run& run, const Inventory& inventory) {
    Numbers numbers = {run.draws, std::ssize(run.outputs)};
    for (const Tensor& output : run.outputs) {
      numbers.insert(numbers.end(), {member.is_split(output.array()), output.requires_grad(),
                                     static_cast<std::int64_t>(output.dtype()), output.dim()});
      numbers.insert(numbers.end(), output.shape().begin(), output.shape().end());
    }
    for (std::size_t at = inventory.parameter_count; at < inventory.tensors.size(); ++at) {
      if (member.copies.written(inventory.tensors[at]))
        numbers.push_back(static_cast<std::int64_t>(at));
    }
    return numbers;
  }

  News(int from, const Numbers& numbers) : replica(from), draws(numbers[0]) {
    auto at = numbers.begin() + 2;
    for (std::int64_t index = 0; index < numbers[1]; ++index, at += 4 + at[3]) {
      outputs.push_back(
          {at[0] != 0, at[1] != 0, static_cast<DType>(at[2]), Shape(at + 4, at + 4 + at[3])});
    }
    written_buffers.assign(at, numbers.end());
  }

  int replica;
  std::int64_t draws;
  std::vector<Output> outputs;
  Numbers written_buffers;
};

OutputForm common_form(const Member& member, const Run& run, const std::vector<News>& all,
                       std::size_t index) {
  const News::Output& lead = all[0].outputs[index];
  OutputForm form{.dtype = lead.dtype, .shape = lead.shape, .rows = Numbers(member.replicas)};
  bool row_for_each_sample = true;
  bool batch_on_axis_1 = lead.shape.rank() > 1;
  bool all_alike = true;
  bool joinable = !lead.shape.empty();
  for (const News& news : all) {
    const auto& [split, requires_grad, dtype, shape] = news.outputs[index];
    const std::int64_t samples = run.counts[news.replica];
    form.split = form.split || split;
    form.requires_grad = form.requires_grad || requires_grad;
    form.rows[news.replica] = shape[0];
    row_for_each_sample = row_for_each_sample && !shape.empty() && shape[0] == samples;
    batch_on_axis_1 = batch_on_axis_1 && shape[1] == samples;
    all_alike = all_alike && shape == lead.shape && dtype == lead.dtype;
    joinable = joinable && dtype == lead.dtype && shape.rank() == lead.shape.rank() &&
               std::equal(shape.begin() + 1, shape.end(), lead.shape.begin() + 1);
  }
  if (all.size() == 1) {
    form.split = joinable;
    return form;
  }
  form.split = form.split || !all_alike || (row_for_each_sample && !form.requires_grad);
  if (!form.split) return form;
  const bool batch_misplaced = batch_on_axis_1 && lead.shape[0] % run.counts[all[0].replica] != 0;
  if (joinable && !batch_misplaced) return form;

  Notes notes;
  for (const News& news : all) {
    const News::Output& output = news.outputs[index];
    notes.push_back({member.seat().names[news.replica],
                     fmt::format("{} {}", to_string(output.dtype), to_string(output.shape))});
  }
  notes.push_back(
      {"fix", lead.shape.empty()
                  ? "reduce over the samples with a loss, batch_mean() or batch_sum()"
                  : "put the batch on axis 0, and pad other axes to a size that all share"});
  throw ShapeError(
      fmt::format("the replicas' parts of output {} cannot be joined along axis 0.", index),
      std::move(notes));
}

// Each rank puts its rows among zeros, so a sum joins them.
Tensor whole_output(Member& member, const Run& run, std::size_t index) {
  const OutputForm& form = run.forms[index];
  const Device device = member.seat().device;
  const std::string label = fmt::format("the gathering of output {}", index);
  if (!form.split) {
    if (member.working() == member.replicas) return run.outputs[index].detach();
    return member.broadcast(
        label, member.has_samples() ? run.outputs[index] : zeros(form.shape, {form.dtype, device}),
        member.lead);
  }
  const auto own = form.rows.begin() + member.replica;
  const std::int64_t first = std::accumulate(form.rows.begin(), own, std::int64_t{0});
  Shape shape = form.shape;
  shape[0] = std::accumulate(own, form.rows.end(), first);
  const Tensor all = zeros(shape, {kernels::compute_type(form.dtype), device});
  if (member.has_samples()) all.slice(0, first, first + *own).copy_(run.outputs[index].detach());
  const Tensor sum(member.start_sum(label, all.reshape({all.numel()}).array()));
  member.finish_sums();
  return sum.reshape(shape).to(form.dtype).detach();
}

}  // namespace

void run_forward(Member& member, Call& call, std::size_t local, const Forward& forward) {
  const Inventory& inventory = *call.inventory;
  Run& run = call.runs[local];
  update_copies(member, inventory, call.among_ranks);

  const bool has_list =
      std::ranges::count(run.dealt.inputs, Input::Kind::Samples, &Input::kind) > 0;
  const Meeting meeting = member.mark("the start of forward",
                                      {run.dealt.size, static_cast<std::int64_t>(call.random.seed),
                                       static_cast<std::int64_t>(call.random.index)});
  for (const Message& message : meeting) run.counts.push_back(message.numbers[0]);
  member.take_place(run.counts);
  member.listed = has_list;
  member.in_backward = false;
  member.split = &run.split;
  run.lead = member.lead;
  run.stand_ins.emplace(call.inventory, member.copies);
  if (!member.has_samples()) return;

  // All draw from the first replica's generator, since ranks may have seeded theirs differently.
  const RandomStream start{static_cast<std::uint64_t>(meeting[0].numbers[1]),
                           static_cast<std::uint64_t>(meeting[0].numbers[2])};
  run.random = std::make_unique<Generator>(start);
  // Its node is older than all that forward records.
  const Tensor oldest = Tensor(Array::empty({0}, DType::Float32, {})).requires_grad_();
  const ShardScope shard(member.working() > 1 ? &member : nullptr);
  const Part part = receive_inputs(member, run);
  {
    Context inside = context();
    inside.inside_op = false;
    inside.origin.op = nullptr;
    inside.generator = run.random.get();
    inside.slots = &*run.stand_ins;
    const ContextScope scope(inside);
    run.outputs = forward(part);
  }
  run.draws = static_cast<std::int64_t>(run.random->peek().index - start.index);
  if (!std::ranges::all_of(run.outputs, &Tensor::defined)) {
    throw ValueError("a replica returned an undefined tensor.");
  }
  check_tape_is_own(run, autograd::edge_of(oldest).node->sequence);
  check_model_is_whole(member, inventory);
}

void end_forward(Member& member, Call& call, std::size_t local) {
  const Inventory& inventory = *call.inventory;
  Run& run = call.runs[local];
  const Meeting meeting =
      member.mark("the end of the replicas' forward", News::pack(member, run, inventory));
  std::vector<News> all;
  for (int replica = 0; replica < member.replicas; ++replica) {
    if (meeting[replica].kind == Message::Kind::Idle) continue;
    const News& news = all.emplace_back(replica, meeting[replica].numbers);
    run.draws = std::max(run.draws, news.draws);
    if (news.outputs.size() == all[0].outputs.size()) continue;
    throw ValueError(fmt::format("{} returned {} tensors, but {} returned {}.",
                                 member.seat().names[replica], news.outputs.size(),
                                 member.seat().names[member.lead], all[0].outputs.size()));
  }
  for (std::size_t index = 0; index < all[0].outputs.size(); ++index) {
    run.forms.push_back(common_form(member, run, all, index));
  }
  if (!call.among_ranks) return;

  const NoGrad no_grad;
  for (std::size_t index = 0; index < run.forms.size(); ++index) {
    run.whole_outputs.push_back(whole_output(member, run, index));
  }
  if (member.working() == member.replicas) return;
  for (const std::int64_t position : all[0].written_buffers) {
    const Tensor& buffer = member.copies.resolve(inventory.tensors.at(position));
    const Tensor received = member.broadcast("the broadcast of buffers", buffer, member.lead);
    if (!member.has_samples()) buffer.copy_(received);
  }
}

}  // namespace spool::parallel
