// Ops over a batch that is split among replicas.

#include "sharded.h"

#include <algorithm>

#include "op.h"

namespace spool {
namespace {

bool includes_axis(const Tensor& x, const Dims& dims, int axis) {
  return dims.all || std::any_of(dims.list.begin(), dims.list.end(), [&](std::int64_t dim) {
           return checked_axis(dim, x.dim()) == axis;
         });
}

// A single sample may be on any axis of size 1.
int batch_axis(const Shard& shard, const Tensor& x, const Dims& dims) {
  for (int axis = 0; shard.count == 1 && axis < x.dim(); ++axis) {
    if (x.shape()[axis] == 1 && includes_axis(x, dims, axis)) return axis;
  }
  return std::max(shard.sample_axis(x.array()).axis, 0);
}

// The tally is the number of values that met in each element.
Total sum_over_batch(const Tensor& x, const Dims& dims, bool keepdim) {
  const int axis = batch_axis(*current_shard, x, dims);
  if (!includes_axis(x, dims, axis)) {
    throw ShapeError(fmt::format("{} needs axis {} among its axes, but got {}.", op_name(), axis,
                                 to_string(dims.list)),
                     {{"fix", "use sum() or mean() for axes within a sample"}});
  }
  const Tensor local = sum(x.to(kernels::compute_type(x.dtype())), dims, keepdim);
  return sum_over_replicas(local, x.numel() / std::max<std::int64_t>(local.numel(), 1));
}

// Where the samples' axis has been lost, as after indexing, it is known by its length.
bool crosses_samples(const Shard& shard, const Tensor& x, const Dims& dims) {
  if (const SampleAxis samples = shard.sample_axis(x.array())) {
    return includes_axis(x, dims, samples.axis);
  }
  return includes_axis(x, dims, 0) && (x.shape()[0] == shard.count || (dims.all && !shard.listed));
}

}  // namespace

bool has_samples(const Tensor& x) {
  const Shard* shard = current_shard;
  if (shard == nullptr) return false;
  return is_split(x) ||
         (x.dim() > 0 && x.shape()[0] == shard->count && !x.requires_grad() && x.name().empty());
}

Tensor split_like(const Tensor& x, Tensor made) {
  if (is_split(x)) current_shard->mark_split(made.array(), current_shard->sample_axis(x.array()));
  return made;
}

void draw_own_part(const Tensor& result, const Tensor& model,
                   const std::function<void(const Array&, std::int64_t)>& draw) {
  const Shard& shard = *current_shard;
  const Shape& shape = result.shape();
  const SampleAxis samples = is_split(model) ? shard.sample_axis(model.array()) : SampleAxis{0};
  shard.mark_split(result.array(), samples);

  // The result is [outer, samples, inner]. Only if outer is 1 are its numbers one run of the
  // stream.
  const std::int64_t inner =
      samples ? samples.rows * Shape(shape.begin() + samples.axis + 1, shape.end()).numel() : 0;
  const std::int64_t outer = inner > 0 ? result.numel() / (shard.count * inner) : 1;
  if (outer <= 1 || outer * shard.count * inner != result.numel()) {
    return draw(result.array(), shard.first * ((result.numel() + shard.count - 1) / shard.count));
  }
  const Array all = Array::empty({outer, shard.total, inner}, result.dtype(), result.device());
  draw(all, 0);
  kernels::copy(*result.array().try_reshape({outer, shard.count, inner}),
                all.slice(1, shard.first, shard.first + shard.count));
}

Total sum_over_replicas(const Tensor& local, std::int64_t tally) {
  Shard* shard = current_shard;
  if (shard == nullptr) {
    throw AutogradError(
        fmt::format("the derivative of {} needs the other replicas, but runs outside them.",
                    op_name()),
        {{"fix", "return the tensor from the replicas, and differentiate what the call gives"}});
  }
  const Shard::Sum all = shard->all_reduce(local.detach().contiguous().array(), tally);
  Tensor total(all.values);
  record(total, {local},
         [](Backward& back) { back.give(0, sum_over_replicas(back.grad()).values); });
  return {total, all.tally};
}

void refuse_if_across_samples(const Tensor& x, const Dims& dims) {
  const Shard& shard = *current_shard;
  if (shard.in_backward || !is_split(x) || x.dim() == 0 || !crosses_samples(shard, x, dims)) return;
  throw ShapeError(
      fmt::format("{} works across the batch axis of {}, but this replica has only {} of the {} "
                  "samples.",
                  op_name(), to_string(x.shape()), shard.count, shard.total),
      {{"fix",
        "use batch_sum() or batch_mean(), which span all replicas, or return a value for each "
        "sample and combine those outside the replicas"}});
}

Tensor batch_sum(TensorArg x, const Dims& dims, bool keepdim) {
  const OpScope scope("batch_sum", x.where);
  if (!has_samples(*x)) return sum(x, dims, keepdim);
  const Tensor total = sum_over_batch(*x, dims, keepdim).values;
  return is_floating(x->dtype()) ? total.to(x->dtype()) : total;
}

Tensor batch_mean(TensorArg x, const Dims& dims, bool keepdim) {
  const OpScope scope("batch_mean", x.where);
  if (!has_samples(*x)) return mean(x, dims, keepdim);
  check_floating({"the input", *x});
  const Total total = sum_over_batch(*x, dims, keepdim);
  return (total.values / total.tally).to(x->dtype());
}

}  // namespace spool
