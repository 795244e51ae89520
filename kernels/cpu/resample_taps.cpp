// With few lines, listing the taps could cost more than the sums do. So no loop here divides or
// searches for each result of an adaptive pool, and linear interpolation uses vectors.

#include "cpu/resample_taps.h"

#include <algorithm>
#include <cstring>

namespace spool::cpu {
namespace {

using kernels::Resampling;
using Kind = Resampling::Kind;

Taps make_taps(Index first, Index count, Index weight_start) {
  return {static_cast<std::int32_t>(first), static_cast<std::int32_t>(count),
          static_cast<std::int32_t>(weight_start)};
}

/// The sources of consecutive results of a transpose. It follows the ends of the forward spans,
/// which is faster than a search for each result.
class SourceIterator {
 public:
  SourceIterator(const Resampling& resampling, Index first_result)
      : forward_(resampling), span_(resampling.sources(first_result)) {
    forward_.transposed = 0;
    next_begin_change_ = get_forward_span(span_.begin).end;
    next_end_change_ = get_forward_span(span_.end).begin;
  }

  Resampling::Span advance_to(Index result) {
    while (next_begin_change_ <= result) next_begin_change_ = get_forward_span(++span_.begin).end;
    while (next_end_change_ <= result) next_end_change_ = get_forward_span(++span_.end).begin;
    return span_;
  }

 private:
  Resampling::Span get_forward_span(Index source) const {
    return source < forward_.to ? forward_.sources(source) : Resampling::Span{INT64_MAX, INT64_MAX};
  }

  Resampling forward_;
  Resampling::Span span_;
  Index next_begin_change_, next_end_change_;  // The results at which span_ changes.
};

/// For the kinds whose weights are all equal. With `kind` a constant, its tests leave the loop.
template <Kind kind, class T>
[[gnu::flatten]] void list_uniform_taps(Taps* taps, T* weights, Resampling resampling,
                                        Range results, Range sources) {
  resampling.kind = kind;
  Index max_count = 0;
  const auto list = [&](auto get_sources) {
    for (Index result = results.begin; result < results.end; ++result) {
      const auto [begin, end] = get_sources(result);
      *taps++ = make_taps(begin - sources.begin, end - begin, 0);
      max_count = std::max(max_count, end - begin);
    }
  };
  if (resampling.transposed == 0) {
    list([&](Index result) { return resampling.sources(result); });
  } else {
    SourceIterator iterator(resampling, results.begin);
    list([&](Index result) { return iterator.advance_to(result); });
  }
  std::fill_n(weights, max_count, static_cast<T>(resampling.weight(results.begin, sources.begin)));
}

/// Calls `visit(begin, count)` for each window [floor(i * from / to), ceil((i + 1) * from / to)).
template <class Visit>
void for_each_adaptive_window(Index from, Index to, Range windows, Visit visit) {
  const Index step = from / to;
  const Index remainder_step = from % to;
  Index begin = windows.begin * from / to;
  Index remainder = windows.begin * from % to;
  for (Index window = windows.begin; window < windows.end; ++window) {
    const bool carries = remainder >= to - remainder_step;
    remainder += carries ? remainder_step - to : remainder_step;
    const Index advance = step + static_cast<Index>(carries);
    visit(begin, advance + static_cast<Index>(remainder != 0));
    begin += advance;
  }
}

template <class T>
void list_adaptive_taps(Taps* taps, T* weights, const Resampling& resampling, Range results,
                        Range sources) {
  // A window has min_count to min_count + 2 positions.
  const Index min_count = resampling.from / resampling.to;
  T reciprocals[3];
  for (Index extra = 0; extra < 3; ++extra) {
    reciprocals[extra] = static_cast<T>(1.0 / std::max<Index>(min_count + extra, 1));
  }
  if (resampling.transposed == 0) {
    const Index pitch = min_count + 2;
    for (Index extra = 0; extra < 3; ++extra) {
      std::fill_n(weights + extra * pitch, pitch, reciprocals[extra]);
    }
    for_each_adaptive_window(
        resampling.from, resampling.to, results, [&](Index begin, Index count) {
          *taps++ = make_taps(begin - sources.begin, count, (count - min_count) * pitch);
        });
    return;
  }
  // Each source has one weight, and the transpose's windows are those from `to` to `from`.
  for_each_adaptive_window(
      resampling.from, resampling.to, sources,
      [&](Index /*begin*/, Index count) { *weights++ = reciprocals[count - min_count]; });
  for_each_adaptive_window(resampling.to, resampling.from, results, [&](Index begin, Index count) {
    *taps++ = make_taps(begin - sources.begin, count, begin - sources.begin);
  });
}

LinearPositions get_linear_positions(const Resampling& resampling) {
  const auto from = static_cast<double>(resampling.from);
  const auto to = static_cast<double>(resampling.to);
  if (resampling.kind == Kind::Linear) return {0.5, from, to, from - 1};
  return {0, from - 1, std::max(to - 1, 1.0), from - 1};
}

/// How many sources have their first forward tap, and their last, at or before one position.
struct SourceCounts {
  std::int32_t started, ended;
};

/// Positions that the counts cover outside a tile: two before it and one after it.
constexpr Index count_padding = 3;

}  // namespace

template <class T>
TileTaps<T>::TileTaps(const Resampling& resampling, Index result_count, Index source_count,
                      BufferLayout& buffers)
    : resampling_(resampling),
      taps_(buffers.add<Taps>(result_count + linear_taps_padding)),
      // Two for each source or each result, or three runs as long as an adaptive window.
      weights_(buffers.add<T>(3 * source_count + 2 * (result_count + linear_taps_padding))) {
  const bool is_linear = resampling.kind == Kind::Linear || resampling.kind == Kind::LinearAligned;
  if (!is_linear || resampling.transposed == 0) return;
  forward_taps_ = buffers.add<Taps>(source_count + linear_taps_padding);
  forward_weights_ = buffers.add<T>(2 * (source_count + linear_taps_padding));
  source_counts_ = buffers.add<SourceCounts>(result_count + count_padding);
}

template <class T>
void TileTaps<T>::list_taps(void* scratch, Range results, Range sources) const {
  Taps* const taps = get_taps(scratch);
  T* const weights = get_weights(scratch);
  if (resampling_.kind == Kind::Nearest) {
    list_uniform_taps<Kind::Nearest>(taps, weights, resampling_, results, sources);
  } else if constexpr (std::is_floating_point_v<T>) {
    if (resampling_.kind == Kind::Windows) {
      list_uniform_taps<Kind::Windows>(taps, weights, resampling_, results, sources);
    } else if (resampling_.kind == Kind::Adaptive) {
      list_adaptive_taps(taps, weights, resampling_, results, sources);
    } else if (resampling_.transposed == 0) {
      resample_loops<T>().list_linear_taps(taps, weights, get_linear_positions(resampling_),
                                           results.begin, results.size(), sources.begin);
    } else {
      list_transposed_linear_taps(scratch, results, sources);
    }
  }
}

// Transposes the forward taps by counting, with no branch that depends on them. The weight of
// source i at position j is stored at i + counts[j - 1].started, so those of a result are adjacent.
template <class T>
void TileTaps<T>::list_transposed_linear_taps(void* scratch, Range results, Range sources) const {
  Taps* const forward_taps = buffer_at<Taps>(scratch, forward_taps_);
  T* const forward_weights = buffer_at<T>(scratch, forward_weights_);
  if constexpr (std::is_floating_point_v<T>) {
    resample_loops<T>().list_linear_taps(forward_taps, forward_weights,
                                         get_linear_positions(resampling_), sources.begin,
                                         sources.size(), results.begin - 2);
  }
  SourceCounts* const counts = buffer_at<SourceCounts>(scratch, source_counts_);
  std::memset(counts, 0, (results.size() + count_padding) * sizeof(SourceCounts));
  for (Index source = 0; source < sources.size(); ++source) {
    const Taps forward = forward_taps[source];
    const auto count = static_cast<std::int32_t>(source + 1);
    counts[forward.first].started = count;
    counts[forward.first + forward.count - 1].ended = count;
  }

  Taps* const taps = get_taps(scratch);
  SourceCounts previous = counts[1];
  for (Index result = 0; result < results.size(); ++result) {
    SourceCounts& current = counts[result + 2];
    current.started = std::max(current.started, previous.started);
    const std::int32_t ended = std::max(current.ended, previous.ended);
    const SourceCounts next{current.started, ended};
    taps[result] = {previous.ended, next.started - previous.ended,
                    previous.ended + previous.started};
    previous = next;
  }

  T* const weights = get_weights(scratch);
  for (Index source = 0; source < sources.size(); ++source) {
    const Index left = forward_taps[source].first;
    weights[source + counts[left - 1].started] = forward_weights[2 * source];
    weights[source + counts[left].started] = forward_weights[2 * source + 1];
  }
}

template class TileTaps<float>;
template class TileTaps<double>;
template class TileTaps<Index>;

}  // namespace spool::cpu
