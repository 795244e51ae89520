#include "gradient_sums.h"

#include <fmt/core.h>

#include <algorithm>

#include "spool/kernels/map.h"

namespace spool::parallel {

GradientSums::GradientSums(Member& member, const Inventory& inventory,
                           const std::vector<bool>& wanted, std::size_t bucket_bytes)
    : member_(member), inventory_(inventory), gradients_(wanted.size()) {
  for (std::size_t parameter = wanted.size(); parameter-- > 0;) {
    if (!wanted[parameter]) continue;
    const Tensor& tensor = inventory.tensors[parameter];
    const DType dtype = kernels::compute_type(tensor.dtype());
    const auto has_room = [&](const Bucket& bucket) {
      return bucket.dtype == dtype &&
             (bucket.count == 0 || bucket.count * size_of(dtype) < bucket_bytes);
    };
    if (buckets_.empty() || !has_room(buckets_.back())) buckets_.push_back({.dtype = dtype});
    buckets_.back().parameters.push_back(parameter);
    buckets_.back().count += tensor.numel();
  }
}

std::string GradientSums::label(const Bucket& bucket) const {
  return fmt::format("the gradients of '{}' to '{}'", inventory_.names[bucket.parameters.back()],
                     inventory_.names[bucket.parameters.front()]);
}

void GradientSums::pack(Bucket& bucket) const {
  if (bucket.packed.defined()) return;
  const Tensor& only = gradients_[bucket.parameters[0]];
  if (bucket.parameters.size() == 1 && only.defined() && only.dtype() == bucket.dtype &&
      only.is_contiguous()) {
    bucket.packed = *only.array().try_reshape({only.numel()});
    return;
  }
  std::int64_t count = 0;
  for (const std::size_t parameter : bucket.parameters)
    count += inventory_.tensors[parameter].numel();
  bucket.packed = Array::empty({count}, bucket.dtype, member_.seat().device);
  std::int64_t at = 0;
  for (const std::size_t parameter : bucket.parameters) {
    const Shape& shape = inventory_.tensors[parameter].shape();
    const Array place = bucket.packed.as_strided(shape, contiguous_strides(shape), at);
    const Tensor& gradient = gradients_[parameter];
    gradient.defined() ? kernels::copy(place, gradient.array()) : kernels::fill(place, 0);
    at += shape.numel();
  }
}

// Among CPU ranks, a sum of its own costs a large gradient less than the copy into a bucket.
void GradientSums::take_out_large_gradients() {
  constexpr std::int64_t least = 1 << 15;
  const auto is_small = [&](std::size_t parameter) {
    return inventory_.tensors[parameter].numel() < least;
  };
  for (std::size_t at = started_, end = buckets_.size(); at < end; ++at) {
    buckets_[at].packed = {};
    for (const std::size_t parameter : std::exchange(buckets_[at].parameters, {})) {
      if (is_small(parameter)) {
        buckets_[at].parameters.push_back(parameter);
      } else {
        buckets_.push_back({.parameters = {parameter}, .dtype = buckets_[at].dtype});
      }
    }
  }
}

void GradientSums::offer_full_buckets() {
  const auto arrived = [&](std::size_t parameter) { return gradients_[parameter].defined(); };
  for (; started_ + 1 < buckets_.size(); ++started_) {
    Bucket& bucket = buckets_[started_];
    if (!std::ranges::all_of(bucket.parameters, arrived)) return;
    pack(bucket);
    const std::optional<Array> sum = member_.offer_sum(label(bucket), bucket.packed);
    if (!sum) return;
    bucket.sum = *sum;
    bucket.packed = {};
  }
}

std::vector<Tensor> GradientSums::finish() {
  Numbers own;
  for (std::size_t parameter = 0; parameter < gradients_.size(); ++parameter) {
    if (gradients_[parameter].defined()) own.push_back(static_cast<std::int64_t>(parameter));
  }
  const Meeting meeting = member_.mark("the end of the replicas' backward", std::move(own));
  if (member_.replicas == 1) return gradients_;

  std::vector<bool> used(gradients_.size());
  for (const Message& message : meeting) {
    for (const std::int64_t parameter : message.numbers) used.at(parameter) = true;
  }
  if (member_.among_cpu_ranks()) take_out_large_gradients();
  for (; started_ < buckets_.size(); ++started_) {
    Bucket& bucket = buckets_[started_];
    std::erase_if(bucket.parameters, [&](std::size_t parameter) { return !used[parameter]; });
    if (bucket.parameters.empty()) continue;
    pack(bucket);
    bucket.sum = member_.start_sum(label(bucket), bucket.packed);
    bucket.packed = {};
  }
  member_.finish_sums();

  std::vector<Tensor> sums(gradients_.size());
  for (const Bucket& bucket : buckets_) {
    std::int64_t at = bucket.sum.offset();
    for (const std::size_t parameter : bucket.parameters) {
      const Tensor& like = inventory_.tensors[parameter];
      sums[parameter] =
          Tensor(bucket.sum.as_strided(like.shape(), contiguous_strides(like.shape()), at))
              .to(like.dtype());
      at += like.numel();
    }
  }
  return sums;
}

}  // namespace spool::parallel
