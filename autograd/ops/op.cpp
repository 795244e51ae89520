#include "op.h"

#include <algorithm>

namespace spool {
namespace {

// Bool, integer or floating point.
int category(DType dtype) {
  return is_floating(dtype) ? 2 : static_cast<int>(dtype != DType::Bool);
}

// Tensors with axes decide the dtype. Tensors without, and then numbers, can only raise its
// category.
DType result_type(std::span<const TensorOrScalar> operands) {
  DType by_priority[3] = {DType::Bool, DType::Bool, DType::Bool};
  for (const TensorOrScalar& operand : operands) {
    const Tensor* tensor = operand.tensor();
    DType& slot = by_priority[tensor == nullptr ? 2 : static_cast<int>(tensor->dim() == 0)];
    const DType of_number = operand.scalar().is_integer() ? DType::Int64 : DType::Float32;
    slot = promote(slot, tensor != nullptr ? tensor->dtype() : of_number);
  }
  DType result = by_priority[0];
  for (const DType weaker : {by_priority[1], by_priority[2]}) {
    if (category(weaker) > category(result)) result = weaker;
  }
  return result;
}

// As in PyTorch, a CPU tensor with no axes may join tensors on any device.
bool can_travel(const Tensor& tensor) { return tensor.dim() == 0 && tensor.device().is_cpu(); }

[[noreturn]] void throw_mixed(std::span<const TensorOrScalar> operands) {
  constexpr const char* roles[] = {"the first operand", "the second operand", "the third operand",
                                   "the fourth operand"};
  std::vector<Named> tensors;
  for (std::size_t index = 0; index < operands.size(); ++index) {
    const Tensor* tensor = operands[index].tensor();
    if (tensor != nullptr) tensors.push_back({roles[index], *tensor});
  }
  throw_mixed_devices(tensors);
}

void check_fits(const Tensor& into, const Shape& shape, DType dtype) {
  if (shape != into.shape()) {
    throw ShapeError(fmt::format("{} gives a result of shape {}, which does not fit into {}.",
                                 op_name(), to_string(shape), to_string(into.shape())),
                     {{"fix", "use the out-of-place op, which can grow its result"}});
  }
  if (category(dtype) > category(into.dtype())) {
    throw DTypeError(fmt::format("{} gives a {} result, which does not fit into {}.", op_name(),
                                 to_string(dtype), to_string(into.dtype())),
                     {{"fix", "use the out-of-place op, or first call " + conversion_to(dtype)}});
  }
}

// The first operand, if it is a floating-point tensor and all other tensors are like it.
const Array* common_form(std::span<const TensorOrScalar> operands) {
  if (operands[0].tensor() == nullptr) return nullptr;
  const Array& first = operands[0].tensor()->array();
  for (const TensorOrScalar& operand : operands.subspan(1)) {
    if (operand.tensor() == nullptr) continue;
    const Array& other = operand.tensor()->array();
    if (other.dtype() != first.dtype() || other.shape() != first.shape() ||
        other.device() != first.device()) {
      return nullptr;
    }
  }
  return is_floating(first.dtype()) ? &first : nullptr;
}

void launch(Formula formula, DType dtype, std::span<const TensorOrScalar> operands,
            const Array& result) {
  kernels::Map map(kernels::compute_type(dtype));
  kernels::Map::Value values[4] = {};
  kernels::Map::Value* value = values;
  for (const TensorOrScalar& operand : operands) {
    *value++ = operand.tensor() != nullptr ? map.load(operand.tensor()->array())
                                           : map.load(operand.scalar());
  }
  map.store(result, map.apply(formula, {values[0], values[1], values[2], values[3]}));
  map.launch();
}

// Broadcasts, promotes and checks.
[[gnu::noinline]] Tensor evaluate_mixed(Formula formula, std::span<const TensorOrScalar> operands,
                                        Yields yields, const Tensor& into) {
  Shape shape;
  Device device;
  for (const TensorOrScalar& operand : operands) {
    const Tensor* tensor = operand.tensor();
    if (tensor == nullptr) continue;
    if (tensor->shape() != shape) {
      shape = shape.empty() ? tensor->shape() : broadcast_shapes(shape, tensor->shape());
    }
    if (device.is_cpu()) device = tensor->device();
  }
  DType dtype = result_type(operands);
  if (yields == Yields::Real && !is_floating(dtype)) dtype = DType::Float32;
  if (into.defined()) {
    if (into.device() != device) throw_mixed(operands);
    check_fits(into, shape, dtype);
  }

  TensorOrScalar local[4] = {0, 0, 0, 0};
  Tensor travelled[4];
  for (std::size_t index = 0; index < operands.size(); ++index) {
    local[index] = operands[index];
    const Tensor* tensor = operands[index].tensor();
    if (tensor == nullptr || tensor->device() == device) continue;
    if (!can_travel(*tensor)) throw_mixed(operands);
    local[index] = travelled[index] = tensor->detach().to(device);
  }
  Tensor result =
      into.defined()
          ? into
          : Tensor(Array::empty(shape, yields == Yields::Bool ? DType::Bool : dtype, device));
  launch(formula, dtype, {local, operands.size()}, result.array());
  return result;
}

}  // namespace

DType promote(DType a, DType b) {
  if (a == b) return a;
  if (category(a) != category(b)) return category(a) > category(b) ? a : b;
  if (size_of(a) == size_of(b)) return DType::Float32;  // Float16 with BFloat16.
  return size_of(a) > size_of(b) ? a : b;
}

Tensor evaluate(Formula formula, std::initializer_list<TensorOrScalar> operands, Yields yields,
                const Tensor& into) {
  const Array* form = yields == Yields::Bool || into.defined() ? nullptr : common_form(operands);
  if (form == nullptr) return evaluate_mixed(formula, operands, yields, into);
  Tensor result(Array::empty(form->shape(), form->dtype(), form->device()));
  launch(formula, form->dtype(), operands, result.array());
  return result;
}

Tensor as_tensor(TensorOrScalar value, const Tensor& like) {
  if (value.tensor() != nullptr) return *value.tensor();
  return full({}, value.scalar(), {.dtype = like.dtype(), .device = like.device()});
}

Tensor zero_gradient(const Shape& shape, const Tensor& like) {
  return Tensor(as_tensor(0, like).array().expand(shape));
}

Tensor safe_to_read(const Tensor& source, const Tensor& target) {
  return source.array().overlaps(target.array()) ? source.clone() : source;
}

Shape only_axis(const Shape& shape, int axis) {
  Shape result = Shape::filled(shape.rank(), 1);
  result[axis] = shape[axis];
  return result;
}

}  // namespace spool
