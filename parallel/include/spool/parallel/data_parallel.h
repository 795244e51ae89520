#pragma once

#include "spool/optim/optimizer.h"
#include "spool/parallel/pieces.h"
#include "spool/parallel/world.h"

namespace spool::parallel {

struct Report {
  std::string transport;              ///< "peer copy", "NCCL" or "MPI".
  std::vector<std::int64_t> samples;  ///< How many each replica got in the last call.

  // Totals since the start.

  std::uint64_t copied_bytes =
      0;  ///< Of the model and the optimizer, to bring replicas up to date.
  std::uint64_t early_buckets = 0;  ///< Gradient sums that began before backward had ended.
};

/// Runs a model on several devices, with the loss, gradients and buffers of one device. The model
/// stays the thing to optimize and save. A call that throws leaves the model as it was.
class DataParallel {
 public:
  /// See replicate().
  DataParallel(const nn::Module& model, const std::vector<Device>& devices,
               const Options& options = {}, Where where = Where::current());

  /// One replica in each process, on the model's device. All ranks make the same calls, and start
  /// from rank 0's values.
  DataParallel(const nn::Module& model, const World& world, const Options& options = {},
               Where where = Where::current());

  /// The model's output for the whole batch, on the first device.
  Tensor operator()(TensorArg x) const;

  /// For any inputs and outputs. An output with rows for the samples is joined along axis 0. One
  /// that is already the whole batch's, as a loss is, comes once.
  std::vector<Tensor> apply(const std::vector<Input>& inputs, const Forward& forward,
                            Where where = Where::current()) const;

  /// Computes the loss and its gradients on the replicas, and adds those to the model's. It returns
  /// the loss, off the tape.
  Tensor backward(const std::vector<Input>& inputs, const Objective& loss,
                  Where where = Where::current()) const;

  /// zero_grad(), backward() and the optimizer's step, which each replica repeats on its own
  /// copies, so that only gradients travel.
  Tensor step(optim::Optimizer& optimizer, const std::vector<Input>& inputs, const Objective& loss,
              Where where = Where::current()) const;

  const nn::Module& module() const;
  const std::vector<Device>& devices() const { return replicas_.devices(); }
  Report report() const;

 private:
  Replicas replicas_;
};

}  // namespace spool::parallel
