#pragma once

#include "member.h"

namespace spool::parallel {

/// Sums the parameters' gradients over the replicas, in buckets. The last layers' come first, so
/// that they can travel while backward works on the earlier layers.
class GradientSums {
 public:
  /// `wanted` has an entry for each parameter.
  GradientSums(Member& member, const Inventory& inventory, const std::vector<bool>& wanted,
               std::size_t bucket_bytes);

  bool can_start_early() const {
    return buckets_.size() > 1 && member_.replicas > 1 && member_.working() == member_.replicas;
  }

  void set(std::size_t parameter, const Tensor& gradient) { gradients_[parameter] = gradient; }

  /// During backward: starts the buckets that are full on every replica.
  void offer_full_buckets();

  /// The sum for each parameter; undefined where no replica has a gradient.
  std::vector<Tensor> finish();

 private:
  struct Bucket {
    std::vector<std::size_t> parameters;
    DType dtype = DType::Float32;
    std::int64_t count = 0;
    Array packed;
    Array sum;
  };

  void pack(Bucket& bucket) const;
  void take_out_large_gradients();
  std::string label(const Bucket& bucket) const;

  Member& member_;
  const Inventory& inventory_;
  std::vector<Bucket> buckets_;
  std::size_t started_ = 0;
  std::vector<Tensor> gradients_;
};

}  // namespace spool::parallel
