// Making tensors.

#include <cmath>
#include <utility>

#include "keep_mask.h"
#include "sharded.h"
#include "spool/kernels/optional.h"
#include "spool/kernels/positions.h"
#include "spool/kernels/random.h"

namespace spool {
namespace {

Tensor blank(const Shape& shape, const TensorOptions& options, DType otherwise) {
  return Tensor(
      Array::empty(shape, options.dtype.value_or(otherwise), options.device.value_or(Device())));
}

// Brings a new tensor to the dtype and device asked for.
Tensor finish(Tensor values, const TensorOptions& options) {
  if (options.dtype) values = values.to(*options.dtype);
  if (options.device) values = values.to(*options.device);
  if (options.requires_grad) values.requires_grad_();
  return values;
}

TensorOptions like(const Tensor& x, const TensorOptions& options) {
  return {options.dtype.value_or(x.dtype()), options.device.value_or(x.device()),
          options.requires_grad};
}

Tensor filled(const Shape& shape, Scalar value, const TensorOptions& options, DType otherwise) {
  Tensor result = blank(shape, options, otherwise);
  kernels::fill(result.array(), value);
  if (options.requires_grad) result.requires_grad_();
  return result;
}

// Fills `result` by submit_kernel(target, stream, first). In a replica, a `model` with rows for its
// samples gets their part of the whole batch's numbers.
template <class Submit>
void fill_from_stream(const Tensor& result, const Tensor& model, Submit submit_kernel) {
  const auto fill = [&](const Array& target, std::int64_t first) {
    submit_kernel(target, generator().draw(), first);
  };
  has_samples(model) ? draw_own_part(result, model, fill) : fill(result.array(), 0);
}

Tensor draw(kernels::Distribution distribution, const Shape& shape, const TensorOptions& options,
            const Tensor* model = nullptr) {
  const DType dtype = options.dtype.value_or(DType::Float32);
  if (dtype != DType::Float32 && dtype != DType::Float64) {
    throw DTypeError(
        fmt::format("{} draws float32 or float64, not {}.", op_name(), to_string(dtype)),
        {{"fix", is_floating(dtype) ? "draw float32 and convert it" : "use randint"}});
  }
  const Tensor result = blank(shape, options, dtype);
  fill_from_stream(result, model != nullptr ? *model : result,
                   [=](const Array& target, RandomStream stream, std::int64_t first) {
                     kernels::random(distribution, target, stream, first);
                   });
  return finish(result, options);
}

// start, start + step, ... as int64.
Tensor counting(std::uint64_t start, std::uint64_t step, std::int64_t count, Device device) {
  if (kernels::runs_on(kernels::arange_kernel, device)) {
    const Array values = Array::empty({count}, DType::Int64, device);
    submit(kernels::arange_kernel, {}, {&values}, std::int64_t{},
           {static_cast<std::int64_t>(start), static_cast<std::int64_t>(step)});
    return Tensor(values);
  }
  // The host makes the first few values, and a map adds to those.
  constexpr std::int64_t most_from_host = 2048;
  if (count <= most_from_host) {
    std::vector<std::int64_t> values(count);
    for (std::int64_t& value : values) value = std::exchange(start, start + step);
    return tensor(values, {.device = device});
  }
  const Array all = Array::empty({count}, DType::Int64, device);
  const std::int64_t rows = count / most_from_host;
  const std::int64_t whole = rows * most_from_host;
  const Tensor starts = counting(start, step * most_from_host, rows, device);
  const Tensor row = counting(0, step, most_from_host, device);
  kernels::map(Formula::Add, DType::Int64,
               *all.slice(0, 0, whole).try_reshape({rows, most_from_host}),
               {starts.array().unsqueeze(1), row.array()});
  if (whole == count) return Tensor(all);
  kernels::copy(all.slice(0, whole, count),
                counting(start + step * whole, step, count - whole, device).array());
  // A new tensor is at version 0, however many launches made it.
  return Tensor(all).clone();
}

}  // namespace

Tensor zeros(const Shape& shape, const TensorOptions& options, Where where) {
  const OpScope scope("zeros", where);
  return filled(shape, 0, options, DType::Float32);
}

Tensor ones(const Shape& shape, const TensorOptions& options, Where where) {
  const OpScope scope("ones", where);
  return filled(shape, 1, options, DType::Float32);
}

Tensor full(const Shape& shape, Scalar value, const TensorOptions& options, Where where) {
  const OpScope scope("full", where);
  return filled(shape, value, options, value.is_integer() ? DType::Int64 : DType::Float32);
}

Tensor rand(const Shape& shape, const TensorOptions& options, Where where) {
  const OpScope scope("rand", where);
  return draw(kernels::Distribution::Uniform, shape, options);
}

Tensor randn(const Shape& shape, const TensorOptions& options, Where where) {
  const OpScope scope("randn", where);
  return draw(kernels::Distribution::Normal, shape, options);
}

Tensor randint(std::int64_t low, std::int64_t high, const Shape& shape,
               const TensorOptions& options, Where where) {
  const OpScope scope("randint", where);
  const std::uint64_t count = static_cast<std::uint64_t>(high) - static_cast<std::uint64_t>(low);
  if (high <= low || count > std::uint64_t{1} << 53) {
    throw ValueError(
        fmt::format("randint needs low < high, at most 2^53 apart, but got {} and {}.", low, high));
  }
  // A draw has 24 bits. With ten more bits than the count, all values are as likely to 0.1%.
  const auto has_enough_bits = [count](int bits) {
    return count <= std::uint64_t{1} << (bits - 10);
  };
  const Device device = options.device.value_or(Device());
  if (has_enough_bits(24) && kernels::runs_on(kernels::random_integer_kernel, device)) {
    const Tensor values(Array::empty(shape, DType::Int64, device));
    fill_from_stream(values, values,
                     [&](const Array& target, RandomStream stream, std::int64_t first) {
                       submit(kernels::random_integer_kernel, {}, {&target}, std::int64_t{},
                              {stream.seed, stream.index, first, low, count});
                     });
    return finish(values, options);
  }
  Tensor unit = rand(shape, {.device = options.device});
  for (int bits = 24; bits < 72 && !has_enough_bits(bits); bits += 24) {
    unit = rand(shape, {DType::Float64, options.device}) * std::ldexp(1, -bits) + unit;
  }
  const Tensor offsets(Array::empty(shape, DType::Int64, unit.device()));
  kernels::Map map(DType::Float64);
  const auto scaled = map.apply(Formula::Mul, {map.load(unit.array()), map.load(count)});
  map.store(offsets.array(), map.apply(Formula::Minimum, {scaled, map.load(count - 1)}));
  map.launch();
  return finish(low == 0 ? offsets : offsets + low, options);
}

Tensor arange(Scalar stop, const TensorOptions& options, Where where) {
  return arange(0, stop, 1, options, where);
}

Tensor arange(Scalar start, Scalar stop, Scalar step, const TensorOptions& options, Where where) {
  const OpScope scope("arange", where);
  const long double count =
      std::ceil(start.is_integer() && stop.is_integer() && step.is_integer()
                    ? (stop.to<long double>() - start.to<long double>()) / step.to<long double>()
                    : (stop.to<double>() - start.to<double>()) / step.to<double>());
  if (!(count >= 0 && count < 0x1p56)) {
    throw ValueError(fmt::format("arange cannot get from {} to {} in steps of {}.",
                                 start.to<double>(), stop.to<double>(), step.to<double>()));
  }
  const auto size = static_cast<std::int64_t>(count);
  const Device device = options.device.value_or(Device());
  if (start.is_integer() && stop.is_integer() && step.is_integer()) {
    return finish(counting(start.to<std::int64_t>(), step.to<std::int64_t>(), size, device),
                  options);
  }
  const Tensor steps = counting(0, 1, size, device);
  return finish(
      (steps.to(DType::Float64) * step + start).to(options.dtype.value_or(DType::Float32)),
      options);
}

Tensor zeros_like(TensorArg x, const TensorOptions& options) {
  return split_like(*x, zeros(x->shape(), like(*x, options), x.where));
}

Tensor ones_like(TensorArg x, const TensorOptions& options) {
  return split_like(*x, ones(x->shape(), like(*x, options), x.where));
}

Tensor full_like(TensorArg x, Scalar value, const TensorOptions& options) {
  return split_like(*x, full(x->shape(), value, like(*x, options), x.where));
}

Tensor rand_like(TensorArg x, const TensorOptions& options) {
  const OpScope scope("rand", x.where);
  return draw(kernels::Distribution::Uniform, x->shape(), like(*x, options), &*x);
}

Tensor randn_like(TensorArg x, const TensorOptions& options) {
  const OpScope scope("randn", x.where);
  return draw(kernels::Distribution::Normal, x->shape(), like(*x, options), &*x);
}

Tensor draw_keep_mask(const Tensor& x, double p) {
  if (!kernels::runs_on(kernels::random_mask_kernel, x.device())) {
    return rand_like(x, {.dtype = DType::Float32}) >= p;
  }
  Tensor mask(Array::empty(x.shape(), DType::Bool, x.device()));
  fill_from_stream(mask, x, [p](const Array& target, RandomStream stream, std::int64_t first) {
    submit(kernels::random_mask_kernel, {}, {&target}, std::int64_t{},
           {stream.seed, stream.index, first, p});
  });
  return mask;
}

Tensor from_host(const void* data, std::size_t count, DType dtype, const Shape& shape,
                 const TensorOptions& options, Where where) {
  const OpScope scope("tensor", where);
  if (static_cast<std::size_t>(checked_numel(shape)) != count) {
    throw ShapeError(fmt::format("the shape {} has {} elements, but {} values were given.",
                                 to_string(shape), shape.numel(), count));
  }
  if (data == nullptr && count > 0) throw ValueError("from_host got a null pointer.");
  return finish(Tensor(Array::from_host(data, shape, dtype)), options);
}

Tensor borrow(void* data, DType dtype, const Shape& shape, std::shared_ptr<void> owner,
              Device device, Where where) {
  const OpScope scope("borrow", where);
  const std::size_t bytes = static_cast<std::size_t>(checked_numel(shape)) * size_of(dtype);
  if (owner.use_count() == 0) {
    throw ValueError("borrow needs an owner that keeps the memory alive.",
                     {{"fix", "pass the shared_ptr that holds it, or copy it with tensor()"}});
  }
  if ((data == nullptr && bytes > 0) ||
      reinterpret_cast<std::uintptr_t>(data) % size_of(dtype) != 0) {
    throw ValueError(
        fmt::format("borrow needs a pointer to {} elements, but got {}.", to_string(dtype), data));
  }
  return Tensor(Array(std::make_shared<Storage>(data, bytes, device, std::move(owner)), dtype,
                      shape, contiguous_strides(shape), 0));
}

}  // namespace spool
