#pragma once

// cuBLASLt and cuDNN. vendor.cpp puts launches in their terms, native/ calls them, and
// sim/vendor.cpp follows the same descriptions by the libraries' rules, to test the arithmetic.

#include <optional>

#include "cuda/product.h"

namespace spool::gpu::inline SPOOL_TARGET::vendor {

/// Both libraries are promised this alignment of every operand.
inline constexpr unsigned alignment = 16;

/// Which of a launch's operands something is.
enum class Source : std::uint8_t { FirstInput, SecondInput, Output };

inline void* address_of(Source source, const Arguments& arguments) {
  return source == Source::Output ? arguments.outputs[0]
                                  : arguments.inputs[static_cast<int>(source)];
}

/// Column-major, as it is stored. The product takes its transpose if `transposed`.
struct Matrix {
  Source source;
  std::int64_t rows, columns, leading, batch_stride;
  bool transposed;
  DType dtype;
};

/// d = a b, `batch` times.
struct Gemm {
  Matrix a, b, d;
  std::int64_t batch;
  Precision precision;
};

struct Layout {
  Source source;
  Shape sizes, strides;
};

/// A cross-correlation over two or three axes. The channel counts imply the groups.
struct Correlation {
  Pass pass;
  Layout x, w, y;
  Shape strides, dilations, padding_before, padding_after;
  DType dtype;  ///< Of all three.
  Precision precision;
};

/// These give nothing for a launch that the library has no words for.
std::optional<Gemm> describe_gemm(const Launch& launch);
std::optional<Correlation> describe_correlation(const Launch& launch, Pass pass);

/// These leave out the epilogue. They give nothing if the library is missing, or has no kernel that
/// is repeatable, as precise as asked and free of transforms that would spread a NaN.
std::optional<Routine> prepare(const Gemm& gemm, int device);
std::optional<Routine> prepare(const Correlation& call, int device);

}  // namespace spool::gpu::inline SPOOL_TARGET::vendor
