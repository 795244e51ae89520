#include "spool/autograd/record.h"

#include <algorithm>

#include "anomaly.h"
#include "recomputation.h"
#include "snapshot.h"
#include "spool/kernels/map.h"

namespace spool::autograd {
namespace {

class VariadicNode final : public Node {
 public:
  VariadicNode(std::size_t input_count, std::size_t kept, std::function<void(Backward&)> derivative)
      : input_slots_(input_count), saved_slots_(kept), derivative_(std::move(derivative)) {
    inputs = input_slots_;
    saved = saved_slots_;
  }
  void derive(Backward& back) override { derivative_(back); }

 private:
  std::vector<Input> input_slots_;
  std::vector<Saved> saved_slots_;
  std::function<void(Backward&)> derivative_;
};

void save(Saved& saved, const Keep& keep, Results results) {
  const Tensor& tensor = *keep.tensor;
  saved.array = tensor.array();
  if (saved.array.storage()->open_for_writing()) {
    // No counter sees a write through a pointer that is already out.
    saved.array = Array::empty(tensor.shape(), tensor.dtype(), tensor.device());
    kernels::copy(saved.array, tensor.array());
  } else if (saved.array.storage()->is_shared()) {
    saved.snapshot = take_snapshot(collapse_broadcasts(tensor.array()), tensor.device()).storage();
  }
  saved.version = saved.array.storage()->version();
  saved.name = tensor.state()->name;
  saved.needed_for = keep.needed_for;
  for (int output = 0; output < std::ssize(results); ++output) {
    if (results[output].is(tensor)) saved.output = output;
  }
  if (saved.output < 0) saved.edge = edge_of(tensor);
}

}  // namespace

bool detail::should_record(Results results, std::span<const Source> sources) {
  if (context().detect_anomaly) check_results_for_nan(results, sources);
  return context().grad_enabled &&
         std::any_of(sources.begin(), sources.end(), std::mem_fn(&Source::requires_grad));
}

void detail::link(Node* node, Results results, std::span<const Source> sources,
                  std::span<const Keep> kept) {
  NodePtr owner(node);
  std::uint32_t wanted = 0;
  for (std::size_t index = 0; index < sources.size(); ++index) {
    if (!sources[index].requires_grad()) continue;
    const TensorState& source = *sources[index].tensor->state();
    Input& input = node->inputs[index];
    input.edge = source.edge;
    input.shape = source.array.shape();
    input.dtype = source.array.dtype();
    input.device = source.array.device();
    wanted |= bit_of_input(index);
  }
  for (std::size_t index = 0; index < kept.size(); ++index) {
    if (kept[index].tensor != nullptr && (kept[index].needed_for & wanted) != 0) {
      save(node->saved[index], kept[index], results);
    }
  }

  Recomputation::on_recorded(*node);
  node->output_count = static_cast<int>(results.size());
  node->enter_tape();
  for (int output = 0; output < std::ssize(results); ++output) {
    TensorState& result = *results[output].state();
    if (!is_floating(result.array.dtype())) continue;
    result.edge = {output + 1 < std::ssize(results) ? owner : std::exchange(owner, {}), output};
    result.requires_grad = true;
  }
}

void record_many(Results results, const std::vector<Tensor>& sources,
                 const std::vector<Tensor>& kept, std::function<void(Backward&)> derivative) {
  const std::vector<Source> inputs(sources.begin(), sources.end());
  if (!detail::should_record(results, inputs)) return;
  const std::vector<Keep> saved(kept.begin(), kept.end());
  detail::link(new VariadicNode(inputs.size(), saved.size(), std::move(derivative)), results,
               inputs, saved);
}

}  // namespace spool::autograd
