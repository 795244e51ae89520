#include "call.h"

#include <algorithm>

namespace spool::parallel {

Call::Call(Team& team, std::vector<Part> parts)
    : inventory(team.take_inventory()),
      options(team.options()),
      among_ranks(team.has_other_ranks()) {
  for (Part& part : parts) runs.push_back({.dealt = std::move(part)});
}

std::vector<Tensor> Call::sources() const {
  std::vector<Tensor> all;
  for (const Run& run : runs) {
    for (const Input& input : run.dealt.inputs) {
      all.insert(all.end(), input.tensors.begin(), input.tensors.end());
    }
  }
  const auto parameters = inventory->tensors.begin();
  all.insert(all.end(), parameters, parameters + inventory->parameter_count);
  return all;
}

std::vector<Tensor> Call::take_gradients() {
  std::vector<Tensor> all;
  for (Run& run : runs) {
    const std::size_t first = all.size();
    for (const Input& input : run.dealt.inputs) all.resize(all.size() + input.tensors.size());
    std::ranges::copy(std::exchange(run.input_grads, {}), all.begin() + first);
  }
  all.insert(all.end(), runs[0].parameter_grads.begin(), runs[0].parameter_grads.end());
  for (Run& run : runs) run.parameter_grads.clear();
  return all;
}

Forward model_alone(const nn::Module& model, Where where) {
  return [model, where](const Part& part) { return std::vector{model({part[0], where})}; };
}

void commit(Team& team, const Call& call) {
  const NoGrad no_grad;
  const Inventory& inventory = *call.inventory;
  const Run& run = call.runs[0];
  const Copies& lead = team.member(call.among_ranks ? 0 : run.lead).copies;
  for (std::size_t position = inventory.parameter_count; position < inventory.tensors.size();
       ++position) {
    const Tensor& buffer = inventory.tensors[position];
    if (!lead.written(buffer)) continue;
    buffer.copy_(lead.resolve(buffer));
    for (std::size_t local = 0; local < call.runs.size(); ++local) {
      Copies& copies = team.member(local).copies;
      if (copies.written(buffer)) copies.accept(buffer);
    }
  }
  for (std::int64_t draw = 0; draw < run.draws; ++draw) generator().draw();
  team.note_samples(run.counts);
}

}  // namespace spool::parallel
