#pragma once

// What ops need to give one device's result while they run in a replica.
//
// A value that all replicas hold has its gradient spread among them: the true one is the sum of
// theirs. So the derivative of a sum over replicas is again a sum over replicas.

#include <functional>

#include "spool/ops/batch.h"
#include "spool/shard.h"

namespace spool {

/// Whether x was computed from this replica's samples.
inline bool is_split(const Tensor& x) {
  return current_shard != nullptr && current_shard->is_split(x.array());
}

/// As is_split(), but it also takes a plain tensor that was made with a row for each sample.
bool has_samples(const Tensor& x);

/// Marks `made`, which has the shape of x, as split in the way that x is.
Tensor split_like(const Tensor& x, Tensor made);

/// Fills `result` with this replica's part of the numbers that one device would draw for `model`,
/// which has_samples(). `draw` fills an array with a stream's numbers from a position on.
void draw_own_part(const Tensor& result, const Tensor& model,
                   const std::function<void(const Array&, std::int64_t first)>& draw);

struct Total {
  Tensor values;
  std::int64_t tally = 0;
};

/// Sums `local` and `tally` over the replicas. It is differentiable.
Total sum_over_replicas(const Tensor& local, std::int64_t tally = 0);

void refuse_if_across_samples(const Tensor& x, const Dims& dims);

/// The scope of an op along `dims`. It throws if the user's call would mix the samples of one
/// replica as if they were the whole batch.
class WithinSamples {
 public:
  WithinSamples(const char* op, const TensorArg& x, const Dims& dims)
      : checks_(current_shard != nullptr && !context().inside_op), scope_(op, x.where) {
    if (checks_) refuse_if_across_samples(*x, dims);
  }

 private:
  bool checks_;
  OpScope scope_;
};

}  // namespace spool
