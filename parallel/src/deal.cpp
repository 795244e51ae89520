#include "deal.h"

#include <fmt/core.h>

namespace spool::parallel {
namespace {

using Kind = Input::Kind;

const Input& input_at(const Part& part, std::size_t position, bool as_list) {
  if (position >= part.inputs.size()) {
    throw ValueError(
        fmt::format("there is no input {}: the call has {}.", position, part.inputs.size()));
  }
  const Input& input = part.inputs[position];
  if ((input.kind == Kind::Samples) == as_list) return input;
  throw ValueError(fmt::format("input {} is {}a list of samples.", position, as_list ? "not " : ""),
                   {{"fix", fmt::format(fmt::runtime(as_list ? "read it as part[{}]"
                                                             : "read it as part.samples({})"),
                                        position)}});
}

std::int64_t samples_in(const Input& input) {
  return input.kind == Kind::Samples ? std::ssize(input.tensors) : rows_of(input.tensors[0]);
}

// The first input that has samples, which all such inputs must agree with.
const Input& leading_input(const std::vector<Input>& inputs) {
  const Input* leader = nullptr;
  for (std::size_t position = 0; position < inputs.size(); ++position) {
    const Input& input = inputs[position];
    if (!std::ranges::all_of(input.tensors, &Tensor::defined) ||
        (input.kind != Kind::Samples && input.tensors.size() != 1)) {
      throw ValueError(fmt::format("input {} holds an undefined tensor.", position));
    }
    if (input.kind == Kind::Shared) continue;
    if (leader == nullptr) leader = &input;
    if (input.already_dealt != leader->already_dealt) {
      throw ValueError("some inputs are this rank's own part and some are the whole batch.",
                       {{"fix", "wrap all of them in own(), or none"}});
    }
    if (samples_in(input) == samples_in(*leader)) continue;
    throw ShapeError(fmt::format("input {} has {} samples, but input {} has {}.", position,
                                 samples_in(input), leader - inputs.data(), samples_in(*leader)),
                     {{"fix",
                       "put the batch on axis 0, or wrap an input that is the same for all "
                       "samples in parallel::shared()"}});
  }
  if (leader != nullptr) return *leader;
  throw ValueError("the call has no input with samples to deal out.",
                   {{"fix", "pass a batch, or a list wrapped in parallel::samples()"}});
}

}  // namespace

const Tensor& Part::operator[](std::size_t position) const {
  return input_at(*this, position, false).tensors[0];
}

const std::vector<Tensor>& Part::samples(std::size_t position) const {
  return input_at(*this, position, true).tensors;
}

std::int64_t rows_of(const Tensor& batch) {
  if (batch.dim() > 0) return batch.size(0);
  throw ShapeError("a tensor with no axes cannot be cut into samples.",
                   {{"fix", "give it to every replica with parallel::shared()"}});
}

Part deal(const std::vector<Input>& inputs, int replica, int replicas) {
  const Input& leader = leading_input(inputs);
  const std::int64_t total = samples_in(leader);
  const Rows rows = leader.already_dealt ? Rows{0, total} : share_of(total, replica, replicas);
  Part part{.replica = replica, .size = rows.count};
  for (const Input& input : inputs) {
    Input& share = part.inputs.emplace_back(input.kind, std::vector<Tensor>());
    if (input.kind == Kind::Samples) {
      const auto begin = input.tensors.begin() + rows.first;
      share.tensors.assign(begin, begin + rows.count);
    } else if (input.kind == Kind::Batch) {
      share.tensors = {input.tensors[0].slice(0, rows.first, rows.first + rows.count)};
    } else {
      share.tensors = input.tensors;
    }
  }
  return part;
}

}  // namespace spool::parallel
