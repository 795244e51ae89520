// The maximum or minimum of each row. Rows that the vector loops cannot read as they are stored are
// converted a segment at a time.

#include "cpu/extreme.h"

#include <cmath>
#include <limits>

#include "cpu/row_blocks.h"
#include "cpu/simd/rows.h"
#include "spool/kernels/map.h"
#include "spool/kernels/rows.h"

namespace spool::cpu {
namespace {

template <class T>
class RowExtreme {
 public:
  explicit RowExtreme(const Launch& launch)
      : blocks_({&launch.inputs[0], &launch.outputs[0], &launch.outputs[1]},
                {.cycles_per_element = 0.5}),
        dtype_(launch.inputs[0].dtype),
        is_maximum_(launch.attributes<kernels::Extreme>() == kernels::Extreme::Max),
        is_direct_(dtype_ == kernels::compute_type(dtype_) && blocks_.column_step(0) == 1 &&
                   blocks_.length() >= loops_.lanes),
        segment_length_(is_direct_ ? blocks_.length() : std::min<Index>(blocks_.length(), 1024)),
        pitch_(std::max(segment_length_, loops_.lanes)),
        segment_(workspace_.each.add<T>(is_direct_ ? 0 : blocks_.most_rows() * pitch_)),
        extremes_(workspace_.each.add<T>(blocks_.most_rows())) {}

  std::size_t workspace_bytes() const { return workspace_.bytes(blocks_.parts()); }

  void run(const Arguments& arguments) const {
    const auto find = is_maximum_ ? loops_.find_maximum : loops_.find_minimum;
    blocks_.for_each([&](const auto& block, int part) {
      void* scratch = workspace_.of_part(arguments, part);
      T* const extremes = buffer_at<T>(scratch, extremes_);
      const Plane<Index> indices = blocks_.plane(arguments.output<Index>(1), block, 2);
      for (Index first = 0; first < blocks_.length(); first += segment_length_) {
        const Range columns{first, std::min(first + segment_length_, blocks_.length())};
        const Plane<const T> x =
            load_segment(scratch, blocks_.get_view(arguments.inputs[0], dtype_, block, 0, columns));
        for (Index row = 0; row < block.rows; ++row) {
          const Index index = find(&x.at(row, 0), std::max(columns.size(), loops_.lanes));
          if (first > 0 && !replaces(x.at(row, index), extremes[row])) continue;
          extremes[row] = x.at(row, index);
          indices.at(row, 0) = first + index;
        }
      }
      store_tile<T>(blocks_.get_view(arguments.outputs[0], dtype_, block, 1, {0, 1}), extremes);
    });
  }

 private:
  bool replaces(T later, T earlier) const {
    return !std::isnan(earlier) && !(is_maximum_ ? later <= earlier : later >= earlier);
  }

  /// Rows shorter than a vector are padded with a value that cannot win.
  Plane<const T> load_segment(void* scratch, const TileView& view) const {
    if (is_direct_) return view.as<const T>();
    using Limits = std::numeric_limits<T>;
    const T highest = Limits::has_infinity ? Limits::infinity() : Limits::max();
    const T lowest = Limits::has_infinity ? -highest : Limits::lowest();
    T* const buffer = buffer_at<T>(scratch, segment_);
    if (view.columns < loops_.lanes) {
      std::fill_n(buffer, view.rows * pitch_, is_maximum_ ? lowest : highest);
    }
    load_plane<T>({buffer, pitch_, 1}, view);
    return {buffer, pitch_, 1};
  }

  const RowLoops<T>& loops_ = row_loops<T>();
  RowBlocks<3> blocks_;
  DType dtype_;
  bool is_maximum_, is_direct_;
  Index segment_length_, pitch_;
  Workspace workspace_;
  std::size_t segment_, extremes_;
};

}  // namespace

Routine prepare_extreme(const Launch& launch) {
  const DType dtype = launch.inputs[0].dtype;
  // float32 holds every byte exactly, in twice as many lanes as int64.
  return kernels::with_compute_type(
      size_of(dtype) == 1 ? DType::Float32 : kernels::compute_type(dtype),
      [&]<class T>(T) { return routine_of(RowExtreme<T>(launch)); });
}

}  // namespace spool::cpu
