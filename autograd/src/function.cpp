#include "spool/autograd/function.h"

#include <algorithm>

#include "checks.h"
#include "leaf.h"
#include "spool/autograd/record.h"
#include "spool/ops.h"
#include "spool/shard.h"

namespace spool {
namespace {

using autograd::Backward;

// A tensor's shape, dtype and device, without its values.
struct Form {
  explicit Form(const Tensor& tensor)
      : shape(tensor.shape()), dtype(tensor.dtype()), device(tensor.device()) {}

  Tensor zeros() const { return spool::zeros(shape, {dtype, device}); }

  Shape shape;
  DType dtype;
  Device device;
};

void check_inputs_unchanged(const std::vector<Tensor>& inputs,
                            const std::vector<std::int64_t>& versions) {
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    if (!inputs[index].defined() || inputs[index].version() == versions[index]) continue;
    throw InPlaceError(fmt::format("the forward of '{}' wrote to its input {}.", op_name(), index),
                       {{"fix", "write to a clone() of the input"}});
  }
}

// Gives each output a handle and a storage of its own, since the tape could not follow a later
// write through an alias that it does not know.
void own_outputs(std::vector<Tensor>& outputs, std::vector<Tensor>& saved, std::uint64_t first_id) {
  for (auto output = outputs.begin(); output != outputs.end(); ++output) {
    if (!output->defined()) {
      throw ValueError(fmt::format("the forward of '{}' returned an empty handle as output {}.",
                                   op_name(), output - outputs.begin()));
    }
    const auto& storage = output->array().storage();
    const bool aliased =
        storage->id() < first_id ||
        std::any_of(
            outputs.begin(), output,
            [&](const Tensor& other) { return other.array().storage() == storage; });
    const Tensor own = aliased ? output->detach().clone() : output->detach();
    for (Tensor& tensor : saved) {
      if (!aliased && tensor.is(*output)) tensor = own;
    }
    *output = own;
  }
}

// The gradient as it is, but differentiating it throws where it would give a wrong result.
Tensor refuse_higher_order(const Tensor& gradient, std::vector<Tensor> depends_on) {
  Tensor guarded = gradient.detach().clone();
  depends_on.push_back(gradient);
  autograd::record_many(guarded, depends_on, {}, [](Backward&) {
    throw AutogradError(
        fmt::format("the backward of '{}' cannot be differentiated.", op_name()),
        {{"fix", "write it with ops, and save only the function's inputs and outputs for it"}});
  });
  return guarded;
}

struct Derivative {
  void operator()(Backward& back) const;
  void check(const std::vector<Tensor>& results, const Backward& back) const;

  Function::Step backward;
  std::vector<Form> outputs;
  int input_count;
  int saved_count;
  bool saves_intermediate;
};

void Derivative::check(const std::vector<Tensor>& results, const Backward& back) const {
  if (std::ssize(results) != input_count) {
    throw AutogradError(
        fmt::format("the backward of '{}' returned {} gradients for {} inputs.", op_name(),
                    results.size(), input_count),
        {{"fix", "return one for each input, with Tensor() for those that have none"}});
  }
  for (int index = 0; index < input_count; ++index) {
    if (!back.needs(index) || !results[index].defined()) continue;
    if (results[index].shape() == back.shape(index)) continue;
    throw ShapeError(
        fmt::format("the backward of '{}' returned {} for input {}, which is {}.", op_name(),
                    to_string(results[index].shape()), index, to_string(back.shape(index))),
        {{"fix", "if forward broadcast that input, undo it with sum_to()"}});
  }
}

void Derivative::operator()(Backward& back) const {
  FunctionContext state;
  for (int index = 0; index < saved_count; ++index) state.saved.push_back(back.saved(index));
  for (int index = 0; index < input_count; ++index) state.needs_grad.push_back(back.needs(index));
  std::vector<Tensor> grads;
  grads.reserve(outputs.size());
  for (int index = 0; index < std::ssize(outputs); ++index) {
    grads.push_back(back.grad(index).defined() ? back.take_grad(index) : outputs[index].zeros());
  }

  std::vector<Tensor> results = backward(state, grads);
  check(results, back);
  std::vector<Tensor> depends_on;
  if (context().grad_enabled) {
    depends_on = state.saved;
    depends_on.insert(depends_on.end(), grads.begin(), grads.end());
    for (int index = 0; index < input_count && saves_intermediate; ++index) {
      if (back.needs(index)) depends_on.push_back(back.stand_in(index));
    }
  }
  for (int index = 0; index < input_count; ++index) {
    Tensor& result = results[index];
    if (!result.defined() || !back.needs(index)) continue;
    if (context().grad_enabled && (saves_intermediate || !result.requires_grad())) {
      result = refuse_higher_order(result, depends_on);
    }
    back.give(index, std::move(result));
  }
}

}  // namespace

std::vector<Tensor> Function::operator()(const std::vector<Tensor>& inputs, Where where) const {
  const OpScope scope(intern(name.empty() ? "Function" : name), where);
  if (!forward || !backward) {
    throw ValueError(fmt::format("'{}' needs both a forward and a backward.", op_name()));
  }
  FunctionContext state;
  std::vector<std::int64_t> versions;
  for (const Tensor& input : inputs) {
    state.needs_grad.push_back(context().grad_enabled && autograd::Source(input).requires_grad());
    versions.push_back(input.defined() ? input.version() : 0);
  }

  const std::uint64_t first_id = Storage::next_id();
  std::vector<Tensor> outputs = [&] {
    const NoGrad no_grad;
    const UserCode user_code;
    return forward(state, inputs);
  }();
  check_inputs_unchanged(inputs, versions);
  own_outputs(outputs, state.saved, first_id);
  // Raw access hides where values came from.
  const auto split = [](const Tensor& in) {
    return in.defined() && current_shard->is_split(in.array());
  };
  if (current_shard != nullptr && std::any_of(inputs.begin(), inputs.end(), split)) {
    for (const Tensor& output : outputs) current_shard->mark_split(output.array());
  }

  const auto is_intermediate = [&](const Tensor& tensor) {
    const auto same = [&](const Tensor& other) { return other.is(tensor); };
    return tensor.defined() && is_floating(tensor.dtype()) &&
           std::none_of(inputs.begin(), inputs.end(), same) &&
           std::none_of(outputs.begin(), outputs.end(), same);
  };
  autograd::record_many(
      outputs, inputs, state.saved,
      Derivative{backward, std::vector<Form>(outputs.begin(), outputs.end()),
                 static_cast<int>(inputs.size()), static_cast<int>(state.saved.size()),
                 std::any_of(state.saved.begin(), state.saved.end(), is_intermediate)});
  return outputs;
}

}  // namespace spool
