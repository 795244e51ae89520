#pragma once

#include "cpu/simd/resample.h"
#include "cpu/workers.h"
#include "spool/kernels/resample.h"

namespace spool::cpu {

/// The taps and weights of one tile of a resampling's results, in a part's scratch memory.
/// For float, double and Index.
template <class T>
class TileTaps {
 public:
  TileTaps() = default;

  /// A tile has up to `result_count` results, which read up to `source_count` positions.
  TileTaps(const kernels::Resampling& resampling, Index result_count, Index source_count,
           BufferLayout& buffers);

  /// `sources` are the positions that `results` read. Taps are relative to the first of them.
  void list_taps(void* scratch, Range results, Range sources) const;

  Taps* get_taps(void* scratch) const { return buffer_at<Taps>(scratch, taps_); }
  T* get_weights(void* scratch) const { return buffer_at<T>(scratch, weights_); }

 private:
  void list_transposed_linear_taps(void* scratch, Range results, Range sources) const;

  kernels::Resampling resampling_;
  std::size_t taps_ = 0, weights_ = 0;
  std::size_t forward_taps_ = 0, forward_weights_ = 0, source_counts_ = 0;
};

}  // namespace spool::cpu
