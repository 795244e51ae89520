#pragma once

#include "cpu/conv_split.h"
#include "cpu/product_output.h"

namespace spool::cpu {

/// Direct sums for selected output positions of a float32 1-D convolution of stride 1.
class DirectRows {
 public:
  DirectRows() = default;

  /// A block has up to `sample_count` samples of `output_length` positions.
  DirectRows(const ConvGeometry& geometry, Index sample_count, Index output_length,
             BufferLayout& buffers);

  /// Overwrites `rows` of the block: ascending values of sample * the block's length + position.
  void compute(const ConvGeometry& geometry, const Arguments& arguments, void* scratch,
               const ConvTask& task, const ProductOutput<float>::Block& block,
               std::span<const Index> rows) const;

 private:
  std::size_t windows_ = 0, panel_ = 0, a_rows_ = 0, c_rows_ = 0, runs_ = 0;
};

}  // namespace spool::cpu
