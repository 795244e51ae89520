#pragma once

// Linear maps along one axis, in which each result is a weighted sum of neighbouring values.

#include <cstdint>

#include "spool/kernels/portable.h"
#include "spool/queue.h"

namespace spool::kernels {

/// Takes `from` positions to `to`. Both are under 2^31, but for Reverse.
struct Resampling {
  enum class Kind : std::int64_t {
    Windows,   ///< Means of `size` positions, every `stride`, over `padding` zeros at each end.
    Adaptive,  ///< Means of windows that cover the input evenly.
    Nearest,
    Linear,
    LinearAligned,  ///< The first and last positions stay where they are.
    Reverse,        ///< Its own transpose.
  };

  struct Span {
    std::int64_t begin, end;
  };

  Kind kind = Kind::Reverse;
  std::int64_t axis = 0, from = 0, to = 0;
  std::int64_t size = 1, stride = 1, padding = 0;
  std::int64_t transposed = 0;  ///< If 1, it takes a gradient back from `to` positions to `from`.

  /// The positions that a result sums.
  SPOOL_HOST_DEVICE Span sources(std::int64_t result) const {
    if (transposed == 0 || kind == Kind::Reverse) return reads(result);
    if (kind == Kind::Windows) {
      const std::int64_t padded = result + padding;
      const std::int64_t first = padded < size ? 0 : (padded - size) / stride + 1;
      const std::int64_t end = padded / stride + 1;
      return {first < to ? first : to, end < to ? end : to};
    }
    const std::int64_t begin =
        find_first(result * to / from, [=](Span span) { return span.end > result; });
    return {begin, find_first(begin, [=](Span span) { return span.begin > result; })};
  }

  /// The taps of the results in the middle of a line, by which a kernel chooses its method.
  std::int64_t estimate_tap_count() const;

  /// Whether all the taps of one result have the same weight.
  SPOOL_HOST_DEVICE bool has_equal_weights() const {
    return !is_linear() && (kind != Kind::Adaptive || transposed == 0);
  }

  SPOOL_HOST_DEVICE double weight(std::int64_t result, std::int64_t source) const {
    const std::int64_t i = transposed != 0 ? source : result;
    const std::int64_t j = transposed != 0 ? result : source;
    if (kind == Kind::Windows) return 1.0 / size;
    if (kind == Kind::Adaptive) return 1.0 / (reads(i).end - reads(i).begin);
    if (!is_linear()) return 1;
    const double gap = place_of(i) - j;
    return 1 - (gap < 0 ? -gap : gap);
  }

 private:
  SPOOL_HOST_DEVICE bool is_linear() const {
    return kind == Kind::Linear || kind == Kind::LinearAligned;
  }

  SPOOL_HOST_DEVICE double place_of(std::int64_t i) const {
    if (kind == Kind::LinearAligned) return to == 1 ? 0 : 1.0 * i * (from - 1) / (to - 1);
    const double place = (i + 0.5) * from / to - 0.5;
    return place < 0 ? 0 : place > from - 1 ? from - 1 : place;
  }

  /// Neither end moves back as i grows, but for Reverse.
  SPOOL_HOST_DEVICE Span reads(std::int64_t i) const {
    if (kind == Kind::Reverse) return {from - 1 - i, from - i};
    if (kind == Kind::Adaptive) return {i * from / to, ((i + 1) * from + to - 1) / to};
    if (kind == Kind::Nearest) {
      const std::int64_t nearest = find_nearest(i);
      return {nearest, nearest + 1};
    }
    if (is_linear()) {
      // A neighbour of weight 0 is not read, because it may be infinite.
      const double position = place_of(i);
      const auto begin = static_cast<std::int64_t>(position);
      return {begin, position > static_cast<double>(begin) ? begin + 2 : begin + 1};
    }
    const std::int64_t begin = i * stride - padding;
    return {begin < 0 ? 0 : begin, begin + size > from ? from : begin + size};
  }

  /// PyTorch's rule. It rounds in float32, so it can differ from i * from / to.
  SPOOL_HOST_DEVICE std::int64_t find_nearest(std::int64_t i) const {
    if (to == 2 * from) return i / 2;
    const float scale = static_cast<float>(from) / static_cast<float>(to);
    const auto index = static_cast<std::int64_t>(static_cast<float>(i) * scale);
    return index < from ? index : from - 1;
  }

  /// The first i that passes test(reads(i)), or `to`. An exponential search from `guess`.
  template <class Test>
  SPOOL_HOST_DEVICE std::int64_t find_first(std::int64_t guess, Test test) const {
    std::int64_t low = 0;
    for (std::int64_t high = to, step = 1; low < high; step = step < to ? 2 * step : to) {
      const std::int64_t probe = guess >= low && guess < high ? guess : (low + high) / 2;
      if (test(reads(probe))) {
        high = probe;
        guess = probe - step;
      } else {
        low = probe + 1;
        guess = probe + step;
      }
    }
    return low;
  }
};

/// Input: x, not empty. Output: y, of its dtype. Both have any strides. Attributes: Resampling.
/// Integers and bools can only be copied: by Reverse, or by Nearest that is not transposed.
extern Kernel resample_kernel;

}  // namespace spool::kernels
