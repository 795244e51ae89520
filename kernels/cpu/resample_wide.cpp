// Wide windows are summed in float64. Those that overlap form a group around a position that all of
// them contain: each is a running sum backward from that pivot plus one forward. The time then does
// not grow with the width, and nothing is subtracted, so no value affects a window that lacks it.

#include "cpu/resample_wide.h"

#include "spool/kernels/convert.h"
#include "spool/kernels/resample.h"

namespace spool::cpu {
namespace {

using kernels::Resampling;

/// Adds the weighted rows of `values` to `sums`, in order. `width` sums at a time stay in
/// registers.
template <int width, class T>
void add_weighted_rows(double* sums, Plane<const T> values, Index column_count,
                       std::span<const double> weights) {
  for (; column_count >= width; column_count -= width, sums += width, values.data += width) {
    double totals[width];
    std::copy_n(sums, width, totals);
    const T* row = values.data;
    for (const double weight : weights) {
      for (int column = 0; column < width; ++column) totals[column] += weight * row[column];
      row += values.row_stride;
    }
    std::copy_n(totals, width, sums);
  }
  if constexpr (width > 1) add_weighted_rows<width / 2>(sums, values, column_count, weights);
}

/// Sources are loaded as T, their compute type.
template <class T>
class WideResample {
 public:
  WideResample(const Launch& launch, const RowBlocks<2>& blocks)
      : blocks_(blocks),
        resampling_(launch.attributes<Resampling>()),
        dtype_(launch.outputs[0].dtype),
        result_count_(launch.outputs[0].shape[resampling_.axis]),
        max_group_size_(resampling_.kind == Resampling::Kind::Windows
                            ? std::min<Index>(result_count_, 4096)
                            : 1),
        spans_(workspace_.each.add<Resampling::Span>(max_group_size_)),
        totals_(workspace_.each.add<double>(max_group_size_ * blocks.most_rows())),
        running_(workspace_.each.add<double>(blocks.most_rows())),
        values_(workspace_.each.add<T>(load_length * blocks.most_rows())) {}

  std::size_t workspace_bytes() const { return workspace_.bytes(blocks_.parts()); }

  void run(const Arguments& arguments) const {
    blocks_.for_each([&](const Block& block, int part) {
      void* scratch = workspace_.of_part(arguments, part);
      for (Index first = 0; first < result_count_;) {
        const std::span<const Resampling::Span> spans = list_group(scratch, first);
        run_group(arguments, scratch, block, first, spans);
        first += std::ssize(spans);
      }
    });
  }

 private:
  using Block = RowBlocks<2>::Block;

  static constexpr Index load_length = 128;

  std::span<const Resampling::Span> list_group(void* scratch, Index first) const {
    auto* spans = buffer_at<Resampling::Span>(scratch, spans_);
    Index count = 0;
    for (; count < std::min(max_group_size_, result_count_ - first); ++count) {
      spans[count] = resampling_.sources(first + count);
      if (count > 0 && spans[count].begin >= spans[0].end) break;
    }
    return {spans, spans + count};
  }

  void run_group(const Arguments& arguments, void* scratch, const Block& block, Index first,
                 std::span<const Resampling::Span> spans) const {
    const Index line_count = block.rows;
    double* const totals = buffer_at<double>(scratch, totals_);
    double* const running = buffer_at<double>(scratch, running_);
    const Index pivot = spans[0].end;

    std::fill_n(running, line_count, 0);
    for (Index index = std::ssize(spans) - 1, end = pivot; index >= 0; --index) {
      add_sources(arguments, scratch, block, first, {spans[index].begin, end});
      std::copy_n(running, line_count, totals + index * line_count);
      end = spans[index].begin;
    }
    std::fill_n(running, line_count, 0);
    for (Index index = 1; index < std::ssize(spans); ++index) {
      add_sources(arguments, scratch, block, first, {spans[index - 1].end, spans[index].end});
      for (Index line = 0; line < line_count; ++line) {
        totals[index * line_count + line] += running[line];
      }
    }
    const Range results{first, first + std::ssize(spans)};
    store_tile(blocks_.get_view(arguments.outputs[0], dtype_, block, 1, results).transposed(),
               totals);
  }

  /// Adds `sources` to the running sums, with the weights of `result`, which its group shares.
  void add_sources(const Arguments& arguments, void* scratch, const Block& block, Index result,
                   Range sources) const {
    double* const running = buffer_at<double>(scratch, running_);
    T* const values = buffer_at<T>(scratch, values_);
    const bool has_equal_weights = resampling_.has_equal_weights();
    double weights[load_length];
    if (has_equal_weights) {
      std::fill_n(weights, std::clamp<Index>(sources.size(), 0, load_length),
                  resampling_.weight(result, sources.begin));
    }
    for (Index first = sources.begin; first < sources.end; first += load_length) {
      const Range loaded{first, std::min(first + load_length, sources.end)};
      load_tile(values,
                blocks_.get_view(arguments.inputs[0], dtype_, block, 0, loaded).transposed());
      for (Index index = 0; !has_equal_weights && index < loaded.size(); ++index) {
        weights[index] = resampling_.weight(result, first + index);
      }
      add_weighted_rows<8>(running, Plane<const T>{values, block.rows, 1}, block.rows,
                           {weights, static_cast<std::size_t>(loaded.size())});
    }
  }

  RowBlocks<2> blocks_;
  Resampling resampling_;
  DType dtype_;
  Index result_count_;
  Index max_group_size_;
  Workspace workspace_;
  std::size_t spans_, totals_, running_, values_;
};

}  // namespace

Routine prepare_wide_resample(const Launch& launch, const RowBlocks<2>& blocks) {
  return kernels::with_real_type(launch.outputs[0].dtype, [&]<class T>(T) {
    return routine_of(WideResample<T>(launch, blocks));
  });
}

}  // namespace spool::cpu
