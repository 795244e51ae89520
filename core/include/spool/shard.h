#pragma once

#include <cstdint>
#include <unordered_map>

#include "spool/array.h"

namespace spool {

struct Request;

/// Where a view runs through a replica's samples.
struct SampleAxis {
  int axis = -1;          ///< -1 if that is not known.
  std::int64_t rows = 1;  ///< Of each sample, as T in a view [N * T, C].

  explicit operator bool() const { return axis >= 0; }
};

/// One replica's part of a batch. While it is the thread's shard, the ops in which samples meet use
/// it to reach the other replicas, and what is computed from split storage is marked as split.
class Shard {
 public:
  struct Sum {
    Array values;
    std::int64_t tally = 0;
  };

  /// Sums contiguous `values` and a number over all replicas, which each get the same bits. All
  /// must call it for the same op, with the same shape.
  virtual Sum all_reduce(const Array& values, std::int64_t tally) = 0;

  /// Whether the array holds values of this replica's samples.
  bool is_split(const Array& array) const { return split->contains(array.storage()->id()); }
  void mark_split(const Array& array, SampleAxis samples = {}) const;
  SampleAxis sample_axis(const Array& array) const;

  /// Marks the outputs of a launch that reads split storage.
  virtual void pass_on_split(const Request& request) const = 0;

  /// For each split storage: how many elements lie from one sample to the next, or 0 if unknown.
  using StorageIds = std::unordered_map<std::uint64_t, std::int64_t>;
  StorageIds* split = nullptr;  ///< Those of the running call.

  int replica = 0;
  int replicas = 1;
  int lead = 0;  ///< The first replica that has samples.

  std::int64_t first = 0;  ///< The position of its first sample in the whole batch.
  std::int64_t count = 0;  ///< Never 0: a replica without samples runs no ops.
  std::int64_t total = 0;

  bool listed = false;       ///< Some samples came in a list, so not all tensors have a batch axis.
  bool in_backward = false;  ///< Derivatives sum over their own samples, and rightly so.

 protected:
  ~Shard() = default;
};

/// Null unless this thread works on a batch that is split among replicas.
inline constinit thread_local Shard* current_shard = nullptr;

}  // namespace spool
