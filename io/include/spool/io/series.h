#pragma once

#include "spool/tensor.h"

namespace spool::io {

/// Labelled time series, on the CPU.
struct Series {
  Tensor x;        ///< float32 [N, C, L], with zeros after the end of a shorter series.
  Tensor y;        ///< int64 [N]: positions in `classes`.
  Tensor lengths;  ///< int64 [N].
  std::vector<std::string> classes;  ///< Sorted: by value if all are numbers, or else as text.
};

struct SeriesOptions {
  /// Numbers the labels by this list. Give a test file the classes of its training file.
  std::vector<std::string> classes;
};

/// Reads a `.ts` file, or a table with a series in each row and its label first, as in the UCR
/// archive. NaN or empty cells at the end of a row make it a shorter series; elsewhere they throw.
Series read_series(const std::string& path, const SeriesOptions& options = {},
                   Where where = Where::current());

}  // namespace spool::io
