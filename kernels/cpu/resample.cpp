// Vectors run across neighbouring lines. Lines that do not lie side by side are transposed in
// cache.

#include "spool/kernels/resample.h"

#include "cpu/platform.h"
#include "cpu/resample_taps.h"
#include "cpu/resample_wide.h"
#include "cpu/row_blocks.h"
#include "cpu/simd/resample.h"
#include "spool/kernels/map.h"
#include "src/element_types.h"

namespace spool::cpu {
namespace {

using kernels::Resampling;

template <class T>
Routine prepare_reverse(const RowBlocks<2>& blocks) {
  return {[=](const Arguments& arguments) {
    blocks.for_each([&](const auto& block, int /*part*/) {
      auto x = blocks.plane(arguments.input<T>(0), block, 0).from(0, blocks.length() - 1);
      x.column_stride = -x.column_stride;
      const Plane<T> y = blocks.plane(arguments.output<T>(0), block, 1);
      if constexpr (std::is_same_v<T, kernels::ComputeType<T>>) {
        copy_plane(y, x, block.rows, blocks.length());
      } else {
        const Index length = blocks.length();
        for (Index row = 0; row < block.rows; ++row) {
          for (Index column = 0; column < length; ++column) y.at(row, column) = x.at(row, column);
        }
      }
    });
  }};
}

// Each part writes whole slices, so it has one run of the output, as in the kernels around it.
template <class T>
Routine prepare_reverse_of_slices(const Shape& shape) {
  const Index slices = shape[0];
  const Index size = shape.numel() / slices;
  const int parts = parts_for(0.5 * shape.numel(), slices);
  return {[=](const Arguments& arguments) {
    parallel(parts, [&](int part) {
      const Range own = share(slices, part, parts);
      for (Index slice = own.begin; slice < own.end; ++slice) {
        std::copy_n(arguments.input<T>(0) + (slices - 1 - slice) * size, size,
                    arguments.output<T>(0) + slice * size);
      }
    });
  }};
}

bool has_long_slices(const Operand& operand) {
  const Shape& shape = operand.shape;
  return operand.strides == contiguous_strides(shape) && shape[0] >= 8 && operand.strides[0] >= 64;
}

/// For windows of few taps. A line is taken in tiles of results, whose taps each part lists in
/// its scratch memory and then uses for all of its lines. Parts divide either the lines or the
/// tiles.
template <class T>
class Resample {
 public:
  Resample(const Launch& launch, const RowBlocks<2>& blocks)
      : blocks_(blocks),
        resampling_(launch.attributes<Resampling>()),
        dtype_(launch.outputs[0].dtype),
        result_count_(launch.outputs[0].shape[resampling_.axis]) {
    constexpr Index max_tile_length = 2048;
    const double results_per_source = static_cast<double>(result_count_) / blocks.length();
    tile_length_ =
        std::clamp<Index>(std::min(results_per_source, 1.0) * max_tile_length, 1, result_count_);
    const Index tile_count = divide_up(result_count_, tile_length_);
    part_count_ = blocks.parts();
    // With few lines, parts that divide them would spend most of their time listing the same taps.
    const Index line_count = launch.outputs[0].shape.numel() / result_count_;
    const int tile_part_count =
        parts_for(4.0 * std::max(result_count_, blocks.length()), tile_count / 2);
    divides_tiles_ = line_count < 16 * part_count_ && tile_part_count >= part_count_;
    if (divides_tiles_) {
      part_count_ = tile_part_count;
      blocks_ = {{&launch.inputs[0], &launch.outputs[0]},
                 {.axis = static_cast<int>(resampling_.axis), .cycles_per_element = 0}};
    }
    Index source_count = 0;
    for (int part = 0; part < (divides_tiles_ ? part_count_ : 1); ++part) {
      for_each_tile(part, [&](Range /*results*/, Range sources) {
        source_count = std::max(source_count, sources.size());
      });
    }
    BufferLayout& buffers = workspace_.each;
    taps_ = {resampling_, tile_length_, source_count, buffers};
    x_buffer_ = buffers.add<T>(is_direct(0) ? 0 : blocks_.most_rows() * source_count);
    y_buffer_ = buffers.add<T>(is_direct(1) ? 0 : blocks_.most_rows() * tile_length_);
  }

  std::size_t workspace_bytes() const { return workspace_.bytes(part_count_); }

  void run(const Arguments& arguments) const {
    parallel(part_count_, [&](int part) {
      void* scratch = workspace_.of_part(arguments, part);
      for_each_tile(part, [&](Range results, Range sources) {
        taps_.list_taps(scratch, results, sources);
        blocks_.for_each_in_part(divides_tiles_ ? 0 : part, [&](const auto& block) {
          run_block(scratch,
                    blocks_.get_view(arguments.inputs[0], dtype_, block, 0, sources).transposed(),
                    blocks_.get_view(arguments.outputs[0], dtype_, block, 1, results).transposed());
        });
      });
    });
  }

 private:
  bool is_direct(std::size_t operand) const {
    return dtype_ == kernels::compute_type(dtype_) &&
           (blocks_.row_step(operand) == 1 || blocks_.most_rows() == 1);
  }

  template <class Visit>
  void for_each_tile(int part, Visit visit) const {
    const Range results =
        divides_tiles_ ? share(result_count_, part, part_count_) : Range{0, result_count_};
    for (Index first = results.begin; first < results.end; first += tile_length_) {
      const Index end = std::min(first + tile_length_, results.end);
      visit(Range{first, end},
            Range{resampling_.sources(first).begin, resampling_.sources(end - 1).end});
    }
  }

  /// Both views have a row for each position, and a column for each line.
  void run_block(void* scratch, const TileView& source, const TileView& target) const {
    const Index line_count = target.columns;
    Plane<const T> x = source.as<const T>();
    if (!is_direct(0)) {
      x = {buffer_at<T>(scratch, x_buffer_), line_count, 1};
      if (source.rows > 0) load_tile(buffer_at<T>(scratch, x_buffer_), source);
    }
    const Plane<T> y =
        is_direct(1) ? target.as<T>() : Plane<T>{buffer_at<T>(scratch, y_buffer_), line_count, 1};
    const std::span<const Taps> taps(taps_.get_taps(scratch), target.rows);
    if constexpr (std::is_integral_v<T>) {
      for (Index row = 0; row < target.rows; ++row) {
        std::copy_n(&x.at(taps[row].first, 0), line_count, &y.at(row, 0));
      }
    } else {
      resample_loops<T>().blend(y, x, line_count, taps, taps_.get_weights(scratch));
    }
    if (!is_direct(1)) store_tile<T>(target, y.data);
  }

  RowBlocks<2> blocks_;
  Resampling resampling_;
  DType dtype_;
  Index result_count_;
  Index tile_length_ = 1;
  int part_count_ = 1;
  bool divides_tiles_ = false;
  Workspace workspace_;
  TileTaps<T> taps_;
  std::size_t x_buffer_ = 0, y_buffer_ = 0;
};

Routine prepare_resample(const Launch& launch) {
  constexpr Index max_float32_taps = 128;  // Longer sums need float64 to keep their error small.
  const auto resampling = launch.attributes<Resampling>();
  const Operand& x = launch.inputs[0];
  const Operand& y = launch.outputs[0];
  const auto axis = static_cast<int>(resampling.axis);
  const bool reverses = resampling.kind == Resampling::Kind::Reverse;
  const RowBlocks<2> blocks(
      {&x, &y},
      {.axis = axis, .cycles_per_element = 0.5, .block_size = reverses ? INT64_MAX : 2048});
  if (reverses) {
    return kernels::dispatch_stored_type(y.dtype, [&]<class T>(T) {
      return axis == 0 && has_long_slices(x) && has_long_slices(y)
                 ? prepare_reverse_of_slices<T>(y.shape)
                 : prepare_reverse<T>(blocks);
    });
  }
  if (resampling.estimate_tap_count() > max_float32_taps) {
    return prepare_wide_resample(launch, blocks);
  }
  return kernels::with_compute_type(kernels::compute_type(y.dtype), [&]<class T>(T) {
    return routine_of(Resample<T>(launch, blocks));
  });
}

}  // namespace

void install_resample() { kernels::resample_kernel.implement(DeviceType::Cpu, prepare_resample); }

}  // namespace spool::cpu
