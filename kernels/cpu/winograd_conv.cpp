// The forward convolution and the input's gradient by Winograd's method: one product for each
// plane.

#include <numeric>

#include "cpu/conv_host_bytes.h"
#include "cpu/conv_methods.h"
#include "cpu/conv_moments.h"
#include "cpu/conv_output.h"
#include "cpu/conv_weights.h"
#include "cpu/direct_rows.h"
#include "cpu/packed_weights.h"
#include "cpu/winograd_guard.h"

namespace spool::cpu {
namespace {

class WinogradConv {
 public:
  WinogradConv(const Launch& launch, const ConvGeometry& geometry)
      : geometry_(geometry),
        tiles_(geometry),
        output_(conv_output<float>(launch, geometry)),
        moments_(launch) {
    BufferLayout& buffers = workspace_.each;
    tiles_.split(geometry, terms() * geometry.columns > 16384 ? 96 : 54, buffers);
    const Index columns = tiles_.work().most_columns();
    const Index tiles = tiles_.most_tiles();
    weight_plane_ = odd_lines(terms() * round_up(columns, lanes()));
    sums_pitch_ = round_up(std::min(columns, columns_at_a_time + 2 * lanes()), lanes());
    sums_plane_ = odd_lines(tiles * sums_pitch_);
    taps_ = buffers.add<float>(tiles_.padded_taps() * channels_at_a_time * 3 * lanes());
    weight_ = buffers.add<float>(get_ratio_offset() + 1);
    kept_ = {tiles_.work().task_count(), (get_ratio_offset() + 1) * sizeof(float)};
    estimator_ = buffers.add<float>(NormRatioEstimator::get_buffer_size(3 * lanes()));
    sums_ = buffers.add<float>(tiles_.planes() * sums_plane_);
    output_.reserve(buffers, tiles * winograd_outputs, columns);
    a_rows_ = buffers.add<Index>(tiles);
    for (Index tile = 0; tile < tiles; ++tile) c_rows_.push_back(tile * sums_pitch_);
    runs_ = runs_of(0);
    last_runs_ = runs_of(tiles_.planes() - 1);
    guard_ = {geometry, tiles_, buffers};
    const Axes& largest = tiles_.work().chunks().largest();
    direct_ = {geometry, largest[0], largest[width_axis] * tiles_.block_length(), buffers};
  }

  std::size_t workspace_bytes() const { return workspace_.bytes(tiles_.work().parts()); }

  void run(const Arguments& arguments) const {
    const ConvSplit& work = tiles_.work();
    moments_.clear(arguments);
    parallel(work.parts(), [&](int part) {
      void* scratch = workspace_.of_part(arguments, part);
      work.for_each_task(part, [&](const ConvTask& task) {
        const float* weight = arguments.input<float>(1);
        const float* spread =
            kept_.get(task.index, arguments, weight, buffer_at<float>(scratch, weight_),
                      [&](float* memory) { spread_weight(memory, scratch, weight, task); });
        for (Index index = task.chunks.begin; index < task.chunks.end; ++index) {
          run_chunk(arguments, part, spread, task, work.chunks()[index]);
        }
      });
    });
  }

 private:
  // So that sums are still in the cache when they are collected, and taps when they are spread.
  static constexpr Index columns_at_a_time = 64;
  static constexpr Index channels_at_a_time = 32;

  Index lanes() const { return loops_.lanes; }
  Index terms() const { return tiles_.segments() * geometry_.channels; }

  /// A transformed weight ends with the guard's ratio, so that the two are cached together.
  Index get_ratio_offset() const { return tiles_.planes() * weight_plane_; }

  std::vector<Run> runs_of(Index plane) const {
    std::vector<Run> memory(tiles_.segments());
    RunList runs(memory.data(), 1);
    const Range segments = tiles_.segments_in(plane);
    for (Index segment = segments.begin; segment < segments.end; ++segment) {
      runs.add(segment * tiles_.dilation() * tiles_.input_pitch(), segment * geometry_.channels,
               geometry_.channels);
    }
    memory.resize(runs.runs().size());
    return memory;
  }

  void spread_weight(float* spread, void* scratch, const float* weight,
                     const ConvTask& task) const {
    float* taps = buffer_at<float>(scratch, taps_);
    const Index size = std::ssize(geometry_.taps);
    float& min_ratio = spread[get_ratio_offset()];
    min_ratio = 0;
    Panels{task.columns.size(), lanes()}.for_each([&](Index first, Index width, Index pitch) {
      NormRatioEstimator estimator(buffer_at<float>(scratch, estimator_), width);
      const Index column = task.columns.begin + first;
      for (Index channel = 0; channel < geometry_.channels; channel += channels_at_a_time) {
        const Index count = std::min(channels_at_a_time, geometry_.channels - channel);
        const Index step = tiles_.padded_taps() * pitch;
        const auto clear = [&](Range cleared) {
          const float zero = 0;
          if (cleared.size() == 0) return;
          copy_plane<float>({taps + cleared.begin * pitch, step, 1}, {&zero, 0, 0}, count,
                            cleared.size() * pitch);
        };
        read_weights<float>(
            geometry_,
            {taps, pitch, step, task.group, {channel, channel + count}, {column, column + width}},
            weight);
        const auto add_to_estimator = [&] {
          for (Index tap = 0; tap < size; ++tap)
            estimator.add({taps + tap * pitch, 1, step}, count);
        };
        if (channel == 0) {
          add_to_estimator();
          estimator.set_levels();
        }
        add_to_estimator();
        clear({size, tiles_.padded_taps()});
        float* panel = spread + first * terms() + channel * pitch;
        // Each segment clears its first tap, which the one before would take as its fifth.
        for (Index segment = tiles_.segments() - 1; segment >= 0; --segment) {
          const Index tap = segment * winograd_outputs;
          tiles_.transforms().spread_weight(
              {panel + segment * geometry_.channels * pitch, weight_plane_, pitch, 0},
              {taps + tap * pitch, pitch, step, 0}, {1, count, width});
          if (segment > 0) clear({tap, tap + 1});
        }
      }
      min_ratio = std::max(min_ratio, estimator.get_min_ratio());
    });
  }

  void run_chunk(const Arguments& arguments, int part, const float* weight, const ConvTask& task,
                 const Chunk& chunk) const {
    void* scratch = workspace_.of_part(arguments, part);
    const float* input = tiles_.spread_input(
        geometry_, scratch, arguments.input<float>(0) + geometry_.source_offset(task.group), chunk,
        guard_.get_position_sums(scratch));
    const Range outputs = tiles_.get_output_range(geometry_, chunk);
    const auto block = output_.open(
        arguments, scratch,
        {chunk.origin[0], 0, 0, outputs.begin, task.group * geometry_.columns + task.columns.begin},
        {chunk.sizes[0], 1, 1, outputs.size(), task.columns.size()});
    std::span<Index> direct_rows = guard_.find_inexact_rows(scratch, tiles_, chunk, outputs.size(),
                                                            weight[get_ratio_offset()]);
    // Winograd's method saves about half of the work, so it must supply more rows than that.
    if (2 * std::ssize(direct_rows) < points_in(block.sizes)) {
      multiply_tiles(scratch, input, weight, chunk, block);
    } else {
      direct_rows = {direct_rows.data(), static_cast<std::size_t>(points_in(block.sizes))};
      std::iota(direct_rows.begin(), direct_rows.end(), 0);
    }
    direct_.compute(geometry_, arguments, scratch, task, block, direct_rows);
    moments_.add(arguments, part, block);
    output_.close(arguments, block);
  }

  void multiply_tiles(void* scratch, const float* input, const float* weight, const Chunk& chunk,
                      const ProductOutput<float>::Block& block) const {
    const Index samples = chunk.sizes[0];
    const Index blocks = chunk.sizes[width_axis];
    const Index tiles = blocks * tiles_.dilation();
    const Index length = block.sizes[width_axis];
    Index* a_rows = buffer_at<Index>(scratch, a_rows_);
    list_points(a_rows, {samples, 1, 1, tiles},
                {tiles_.input_sample(chunk), 0, 0, tiles_.input_pitch()});

    float* sums = buffer_at<float>(scratch, sums_);
    const Panels panels{block.sizes[channel_axis], lanes()};
    const Index passes = divide_up(panels.most_blocks() * 2 * lanes(), columns_at_a_time);
    const Index step = std::max<Index>(block.strides[width_axis], 1);
    for (Index pass = 0; pass < passes; ++pass) {
      const Range columns = panels.block(pass, passes);
      for (Index plane = 0; plane < tiles_.planes(); ++plane) {
        loops_.multiply({.rows = samples * tiles,
                         .columns = columns.size(),
                         .runs = plane + 1 < tiles_.planes() ? runs_ : last_runs_,
                         .a = input + plane * tiles_.input_plane(),
                         .a_rows = a_rows,
                         .b = weight + plane * weight_plane_ + columns.begin * terms(),
                         .packed_rows = terms(),
                         .c = sums + plane * sums_plane_,
                         .c_rows = c_rows_.data()});
      }
      for (Index sample = 0; sample < samples; ++sample) {
        const Index start = sample * block.strides[0];
        tiles_.transforms().collect_output(
            tiles_.in_signal(block.c + start + columns.begin, step),
            tiles_.in_planes<const float>(sums + sample * tiles * sums_pitch_, sums_plane_,
                                          sums_pitch_),
            {blocks, tiles_.dilation(), columns.size()}, length * step,
            block.finish.from(start, columns.begin));
      }
    }
  }

  const ProductLoops<float>& loops_ = product_loops<float>();
  ConvGeometry geometry_;
  WinogradTiles tiles_;
  WindowGuard guard_;
  DirectRows direct_;
  ProductOutput<float> output_;
  ConvMoments moments_;
  std::vector<Run> runs_, last_runs_;
  std::vector<Index> c_rows_;
  Index weight_plane_ = 0, sums_pitch_ = 0, sums_plane_ = 0;
  PackedWeights kept_;
  Workspace workspace_;
  std::size_t taps_ = 0, weight_ = 0, estimator_ = 0, sums_ = 0, a_rows_ = 0;
};

}  // namespace

Routine winograd_conv(const Launch& launch, const ConvGeometry& geometry) {
  return add_table_bytes(routine_of(WinogradConv(launch, geometry), 1), geometry);
}

}  // namespace spool::cpu
