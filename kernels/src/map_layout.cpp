#include "spool/kernels/map_layout.h"

#include <algorithm>

namespace spool::kernels {

Shape map_domain(const Launch& launch) {
  Shape domain = launch.attributes<MapProgram>().domain;
  for (const Operand& input : launch.inputs) domain = broadcast_shapes(domain, input.shape);
  for (const Operand& output : launch.outputs) domain = broadcast_shapes(domain, output.shape);
  return domain;
}

MapLayout map_layout(const Launch& launch) {
  const Shape domain = map_domain(launch);
  std::vector<Shape> strides;  // Outputs first.
  strides.reserve(launch.outputs.size() + launch.inputs.size());
  for (const auto* operands : {&launch.outputs, &launch.inputs}) {
    for (const Operand& operand : *operands) {
      strides.push_back(broadcast_strides(operand.shape, operand.strides, domain));
    }
  }

  // The operand that touches the most memory sets the order.
  const auto touched = [&](const Shape& steps) {
    std::int64_t count = 1;
    for (int axis = 0; axis < domain.rank(); ++axis) count *= steps[axis] != 0 ? domain[axis] : 1;
    return count;
  };
  const Shape leader =
      *std::max_element(strides.begin(), strides.end(),
                        [&](const Shape& a, const Shape& b) { return touched(a) < touched(b); });
  Shape order;
  for (int axis = 0; axis < domain.rank(); ++axis) {
    if (domain[axis] == 1) continue;
    const auto key = [&](std::int64_t at) { return leader[at] != 0 ? leader[at] : INT64_MAX; };
    int place = order.rank();
    while (place > 0 && key(order[place - 1]) < key(axis)) --place;
    order.insert(place, axis);
  }

  MapLayout layout;
  std::vector<Shape> merged(strides.size());
  for (const std::int64_t axis : order) {
    bool continues = !layout.sizes.empty();
    for (std::size_t index = 0; continues && index < strides.size(); ++index) {
      continues = merged[index].back() == strides[index][axis] * domain[axis];
    }
    if (!continues) {
      layout.sizes.push_back(1);
      for (Shape& steps : merged) steps.push_back(0);
    }
    const int last = layout.sizes.rank() - 1;
    layout.sizes[last] *= domain[axis];
    for (std::size_t index = 0; index < strides.size(); ++index) {
      merged[index][last] = strides[index][axis];
    }
  }
  if (layout.sizes.empty()) {
    layout.sizes = {1};
    merged.assign(merged.size(), {1});
  }

  const auto first_input = merged.begin() + std::ssize(launch.outputs);
  layout.output_strides.assign(merged.begin(), first_input);
  layout.input_strides.assign(first_input, merged.end());
  for (std::size_t output = 0; output < launch.outputs.size(); ++output) {
    for (int axis = 0; axis < layout.sizes.rank(); ++axis) {
      if (merged[output][axis] != 0) continue;
      layout.summed_axes |= 1U << axis;
      layout.summed_outputs |= 1U << output;
    }
  }
  return layout;
}

}  // namespace spool::kernels
