#include "checks.h"

#include <algorithm>

#include "spool/shard.h"

namespace spool {

const char* op_name() { return context().origin.op != nullptr ? context().origin.op : "this op"; }

std::string label(const Named& named) {
  if (named.tensor.name().empty()) return named.role;
  return fmt::format("{} '{}'", named.role, named.tensor.name());
}

std::string conversion_to(DType dtype) {
  constexpr const char* spellings[] = {"Float32", "Float64",  "Int64", "Bool",
                                       "Float16", "BFloat16", "Int32", "UInt8"};
  return fmt::format("to(DType::{})", spellings[static_cast<int>(dtype)]);
}

Shape position_in(const Shape& shape, std::int64_t number) {
  Shape position = shape;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    position[axis] = number % shape[axis];
    number /= shape[axis];
  }
  return position;
}

int checked_axis(std::int64_t dim, int rank) {
  const int axes = std::max(rank, 1);
  if (dim < -axes || dim >= axes) {
    throw ShapeError(fmt::format("{} got the axis {}, which is outside {} to {}.", op_name(), dim,
                                 -axes, axes - 1),
                     {{"fix", "count axes from 0, or from -1 for the last"}});
  }
  return static_cast<int>(dim < 0 ? dim + axes : dim);
}

void throw_mixed_devices(std::span<const Named> tensors) {
  Notes notes;
  Device wanted;  // Whoever put something on an accelerator meant to work there.
  for (const Named& named : tensors) {
    if (!named.tensor.defined()) continue;
    notes.push_back({"on " + to_string(named.tensor.device()),
                     fmt::format("{}, {} {}", label(named), to_string(named.tensor.dtype()),
                                 to_string(named.tensor.shape()))});
    if (wanted.is_cpu()) wanted = named.tensor.device();
  }
  std::string strays;
  bool parameter_strays = false;
  for (const Named& named : tensors) {
    if (!named.tensor.defined() || named.tensor.device() == wanted) continue;
    strays += (strays.empty() ? "" : " and ") + label(named);
    parameter_strays = parameter_strays || !named.tensor.name().empty();
  }
  notes.push_back({"fix", fmt::format("move {} with {}to(\"{}\")", strays,
                                      parameter_strays ? "the model's " : "", to_string(wanted))});
  throw DeviceError(fmt::format("{} got tensors on different devices.", op_name()),
                    std::move(notes));
}

void check_same_device(std::initializer_list<Named> tensors) {
  const Device device = tensors.begin()->tensor.device();
  for (const Named& named : tensors) {
    if (named.tensor.defined() && named.tensor.device() != device) throw_mixed_devices(tensors);
  }
}

void check_same_real_type(std::initializer_list<Named> tensors) {
  check_same_device(tensors);
  const Named& first = *tensors.begin();
  const auto is_real = [](DType type) { return type == DType::Float32 || type == DType::Float64; };
  for (const Named& named : tensors) {
    if (!named.tensor.defined() || is_real(named.tensor.dtype())) continue;
    const bool halved_model = std::any_of(tensors.begin(), tensors.end(), [&](const Named& other) {
      return other.tensor.defined() && !other.tensor.name().empty() &&
             is_floating(other.tensor.dtype()) && !is_real(other.tensor.dtype());
    });
    throw DTypeError(
        fmt::format("{} works on float32 or float64, but {} is {}.", op_name(), label(named),
                    to_string(named.tensor.dtype())),
        {{"fix", halved_model ? "convert the model and its input with to(DType::Float32), and use "
                                "Autocast for 16-bit products"
                              : "convert it with " + conversion_to(DType::Float32)}});
  }
  for (const Named& named : tensors) {
    if (!named.tensor.defined() || named.tensor.dtype() == first.tensor.dtype()) continue;
    // The first tensor is the odd one only if no other is like it.
    const bool outvoted = std::none_of(tensors.begin() + 1, tensors.end(), [&](const Named& other) {
      return other.tensor.defined() && other.tensor.dtype() == first.tensor.dtype();
    });
    throw DTypeError(
        fmt::format("{} needs one dtype, but {} is {} and {} is {}.", op_name(), label(first),
                    to_string(first.tensor.dtype()), label(named), to_string(named.tensor.dtype())),
        {{"fix", fmt::format("convert {} with {}", outvoted ? first.role : named.role,
                             conversion_to((outvoted ? named : first).tensor.dtype()))}});
  }
}

void check_floating(const Named& named) {
  if (!named.tensor.defined() || is_floating(named.tensor.dtype())) return;
  throw DTypeError(fmt::format("{} needs floating-point values, but {} is {}.", op_name(),
                               label(named), to_string(named.tensor.dtype())),
                   {{"fix", "convert it with " + conversion_to(DType::Float32)}});
}

void check_dtype(const Named& named, DType dtype) {
  if (!named.tensor.defined() || named.tensor.dtype() == dtype) return;
  throw DTypeError(fmt::format("{} needs {} as {}, not {}.", op_name(), label(named),
                               to_string(dtype), to_string(named.tensor.dtype())),
                   {{"fix", "convert with " + conversion_to(dtype)}});
}

void check_shape(const Named& named, const Shape& shape) {
  if (!named.tensor.defined() || named.tensor.shape() == shape) return;
  Notes notes;
  if (named.tensor.numel() == shape.numel()) {
    notes.push_back({"fix", fmt::format("reshape {} to {}", named.role, to_string(shape))});
  }
  throw ShapeError(fmt::format("{} needs {} in the shape {}, not {}.", op_name(), label(named),
                               to_string(shape), to_string(named.tensor.shape())),
                   std::move(notes));
}

void check_range(const char* option, double value, double least, double most) {
  if (value >= least && value <= most) return;
  throw ValueError(
      fmt::format("{} needs {} from {} to {}, not {}.", op_name(), option, least, most, value));
}

void check_at_least(const char* option, std::int64_t value, std::int64_t least) {
  if (value >= least) return;
  throw ValueError(
      fmt::format("{} needs {} of at least {}, not {}.", op_name(), option, least, value));
}

bool broadcasts_to(const Shape& shape, const Shape& target) {
  return shape.rank() <= target.rank() &&
         std::equal(shape.begin(), shape.end(), target.end() - shape.rank(),
                    [](std::int64_t size, std::int64_t goal) { return size == 1 || size == goal; });
}

void check_broadcasts_to(const Named& named, const Shape& target) {
  if (broadcasts_to(named.tensor.shape(), target)) return;
  throw ShapeError(
      fmt::format("{} cannot broadcast {} from {} to {}.", op_name(), label(named),
                  to_string(named.tensor.shape()), to_string(target)),
      {{"fix", named.tensor.numel() == target.numel()
                   ? fmt::format("both have {} elements: reshape {} to {}", target.numel(),
                                 named.role, to_string(target))
                   : "counted from the end, make each of its sizes equal to the other's, or 1"}});
}

void throw_channel_mismatch(const Tensor& x, const Named& owner, std::int64_t channels) {
  const Shape& shape = x.shape();
  Notes notes = {
      {"input", describe(x.array())},
      {"expected by", fmt::format("{}, {}", label(owner), to_string(owner.tensor.shape()))}};
  const Shard* shard = current_shard;
  if (shard != nullptr && ((shape[1] == shard->count && channels == shard->total) ||
                           shape[1] * shard->replicas == channels)) {
    notes.push_back({"cause", fmt::format("the scatter cut the channel axis among {} replicas",
                                          shard->replicas)});
    notes.push_back({"fix",
                     "give the input a batch axis first, or deal out whole samples with "
                     "parallel::samples()"});
  } else if (shape.rank() > 2 && shape.back() == channels) {
    constexpr const char* moves[] = {"transpose(1, 2)", "permute({0, 3, 1, 2})",
                                     "permute({0, 4, 1, 2, 3})"};
    notes.push_back({"cause", "the channels seem to be on the last axis"});
    notes.push_back(
        {"fix", fmt::format("move them to axis 1 with {}",
                            shape.rank() <= 5 ? moves[shape.rank() - 3] : "permute()")});
  } else {
    if (shape[0] == channels) {
      notes.push_back({"cause", "the channels may be on axis 0, where the batch belongs"});
    }
    notes.push_back({"fix", fmt::format("build this layer for {} input channels, or make the one "
                                        "before it give {}",
                                        shape[1], channels)});
  }
  throw ShapeError(fmt::format("{} expects {} channels on axis 1, but the input has {}.", op_name(),
                               channels, shape[1]),
                   std::move(notes));
}

}  // namespace spool
