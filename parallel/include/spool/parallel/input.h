#pragma once

// What a call gives to the replicas, and what each of them sees.

#include <functional>
#include <vector>

#include "spool/tensor.h"

namespace spool::parallel {

/// A plain tensor is a batch, which is cut along axis 0. No other axis is ever cut.
struct Input {
  enum class Kind : std::uint8_t { Batch, Samples, Shared };

  Input(const Tensor& batch) : tensors{batch} {}
  Input(Kind of_kind, std::vector<Tensor> all) : kind(of_kind), tensors(std::move(all)) {}

  Kind kind = Kind::Batch;
  std::vector<Tensor> tensors;
  bool already_dealt = false;
};

/// Samples of any shapes, which are dealt out whole.
inline Input samples(std::vector<Tensor> list) { return {Input::Kind::Samples, std::move(list)}; }

/// Every replica gets all of it.
inline Input shared(const Tensor& tensor) { return {Input::Kind::Shared, {tensor}}; }

/// Among processes: this rank's part of the batch, as own_batches() picks it. It may be empty.
inline Input own(Input part) {
  part.already_dealt = true;
  return part;
}

/// One replica's copies of the inputs, on its device.
struct Part {
  /// The input at this position: rows of a batch, or a shared tensor.
  const Tensor& operator[](std::size_t position) const;

  /// Its samples from the list at this position.
  const std::vector<Tensor>& samples(std::size_t position) const;

  std::vector<Input> inputs;
  int replica = 0;
  Device device;
  std::int64_t first = 0;  ///< The position of its first sample in the whole batch.
  std::int64_t size = 0;
};

// These run on all replicas at once. Modules that they call use the replica's tensors.

using Forward = std::function<std::vector<Tensor>(const Part&)>;
using Objective = std::function<Tensor(const Part&)>;

}  // namespace spool::parallel
