// The weight's gradient by Winograd's method: each plane sums its products over all tiles.

#include <atomic>

#include "cpu/conv_host_bytes.h"
#include "cpu/conv_methods.h"
#include "cpu/conv_weights.h"
#include "cpu/weight_sums.h"
#include "cpu/winograd_weight_grad_guard.h"

namespace spool::cpu {
namespace {

class WinogradWeightGrad {
 public:
  WinogradWeightGrad(const ConvGeometry& geometry, Routine direct)
      : geometry_(geometry), direct_(std::move(direct)), tiles_(geometry) {
    BufferLayout& buffers = workspace_.each;
    tiles_.split(geometry, 160, buffers);
    const ConvSplit& work = tiles_.work();
    sums_ = {geometry, work, tiles_.planes() * tiles_.segments(), workspace_};
    for (Index segment = 0; segment < tiles_.segments(); ++segment) {
      for (Index channel = 0; channel < geometry.channels; ++channel) {
        c_rows_.push_back(std::ssize(a_rows_) * sums_.pitch());
        a_rows_.push_back(segment * tiles_.dilation() * tiles_.input_pitch() + channel);
      }
    }
    const Axes& largest = work.chunks().largest();
    gradient_plane_ = odd_lines(tiles_.most_tiles() * round_up(work.most_columns(), loops_.lanes));
    gradient_ = buffers.add<float>(tiles_.planes() * gradient_plane_);
    line_ = buffers.add<float>(largest[width_axis] * tiles_.block_length() * 3 * loops_.lanes);
    taps_ = buffers.add<float>(tiles_.padded_taps() * channels_at_a_time * 3 * loops_.lanes);
    runs_ = buffers.add<Run>(largest[0]);
    guard_ = {geometry, tiles_, buffers};
  }

  std::size_t workspace_bytes() const {
    return std::max(workspace_.bytes(tiles_.work().parts()), direct_.workspace_bytes);
  }

  void run(const Arguments& arguments) const {
    std::atomic<bool> rejected = false;
    sums_.run(
        arguments, workspace_, channels_at_a_time,
        [&](const ConvTask& task, float* sums, void* scratch) {
          const float* x = arguments.input<float>(0) + geometry_.source_offset(task.group);
          const float* dy = arguments.input<float>(1) + geometry_.result_offset(task.group);
          if (!rejected &&
              !guard_.accepts(scratch, geometry_, tiles_, task, x, dy, {sums, sums_.pitch(), 1})) {
            rejected = true;
          }
          for (Index index = task.chunks.begin; index < task.chunks.end && !rejected; ++index) {
            sum_chunk(x, dy, scratch, task, index, sums);
          }
        },
        [&](Index group, Range channels, Range columns, const float* sums, void* scratch) {
          if (rejected) return;
          const Index pitch = round_up(columns.size(), loops_.lanes);
          const WeightPanel<float> panel{buffer_at<float>(scratch, taps_),
                                         pitch,
                                         tiles_.padded_taps() * pitch,
                                         group,
                                         channels,
                                         columns};
          // With five taps, each segment's last is then overwritten by the next one's first.
          tiles_.transforms().collect_weight(
              {panel.data, pitch, panel.channel_stride, winograd_outputs * pitch},
              {sums, plane_stride(), sums_.pitch(), sums_.plane_stride()},
              {tiles_.segments(), channels.size(), columns.size()});
          write_weights(geometry_, panel, arguments.output<float>(0));
        });
    if (rejected) direct_.run(arguments);
  }

 private:
  static constexpr Index channels_at_a_time = 32;

  Index plane_stride() const { return tiles_.segments() * sums_.plane_stride(); }

  void sum_chunk(const float* x, const float* dy, void* scratch, const ConvTask& task, Index index,
                 float* sums) const {
    const Chunk chunk = tiles_.work().chunks()[index];
    const float* input = tiles_.spread_input(geometry_, scratch, x, chunk);
    spread_gradient(scratch, dy, task.columns, chunk);

    const Index tiles = chunk.sizes[width_axis] * tiles_.dilation();
    RunList runs(buffer_at<Run>(scratch, runs_), tiles_.input_pitch());
    for (Index sample = 0; sample < chunk.sizes[0]; ++sample) {
      runs.add(sample * tiles_.input_sample(chunk), sample * tiles, tiles);
    }
    for (Index plane = 0; plane < tiles_.planes(); ++plane) {
      const Range segments = tiles_.segments_in(plane);
      const Range rows{segments.begin * geometry_.channels, segments.end * geometry_.channels};
      for (Index row = 0; index == task.chunks.begin && row < std::ssize(c_rows_); ++row) {
        if (row >= rows.begin && row < rows.end) continue;
        std::fill_n(sums + plane * plane_stride() + c_rows_[row], task.columns.size(), 0);
      }
      loops_.multiply({.rows = rows.size(),
                       .columns = task.columns.size(),
                       .runs = runs.runs(),
                       .a = input + plane * tiles_.input_plane(),
                       .a_rows = a_rows_.data() + rows.begin,
                       .a_step = tiles_.input_pitch(),
                       .b = buffer_at<float>(scratch, gradient_) + plane * gradient_plane_,
                       .packed_rows = chunk.sizes[0] * tiles,
                       .c = sums + plane * plane_stride(),
                       .c_rows = c_rows_.data() + rows.begin,
                       .accumulate = index > task.chunks.begin});
    }
  }

  void spread_gradient(void* scratch, const float* dy, Range columns, const Chunk& chunk) const {
    const BoxLayout& layout = geometry_.result;
    const Index blocks = chunk.sizes[width_axis];
    const Index tiles = blocks * tiles_.dilation();
    const Index start = chunk.origin[width_axis] * tiles_.block_length();
    for (Index sample = 0; sample < chunk.sizes[0]; ++sample) {
      Panels{columns.size(), loops_.lanes}.for_each([&](Index first, Index width, Index pitch) {
        const Axes origin{chunk.origin[0] + sample, 0, 0, 0, columns.begin + first};
        float* panel = buffer_at<float>(scratch, gradient_) + first * chunk.sizes[0] * tiles;
        tiles_.for_each_piece(
            dy + dot(origin, layout.strides), layout, start, blocks, 0, width,
            buffer_at<float>(scratch, line_), [&](Range some, const TileRows<const float>& signal) {
              float* own = panel + (sample * tiles + some.begin * tiles_.dilation()) * pitch;
              tiles_.transforms().spread_output(tiles_.in_planes(own, gradient_plane_, pitch),
                                                signal, {some.size(), tiles_.dilation(), width});
            });
      });
    }
  }

  const ProductLoops<float>& loops_ = product_loops<float>();
  ConvGeometry geometry_;
  Routine direct_;
  WinogradTiles tiles_;
  WeightGradGuard guard_;
  WeightSums<float> sums_;
  std::vector<Index> a_rows_, c_rows_;
  Index gradient_plane_ = 0;
  Workspace workspace_;
  std::size_t gradient_ = 0, line_ = 0, taps_ = 0, runs_ = 0;
};

}  // namespace

Routine winograd_weight_grad(const ConvGeometry& geometry, Routine direct) {
  const std::size_t direct_bytes = direct.host_bytes;
  Routine routine = routine_of(WinogradWeightGrad(geometry, std::move(direct)));
  routine.host_bytes = direct_bytes;
  // Its product has a row for each channel of each segment of the filter.
  return add_table_bytes(std::move(routine), geometry,
                         divide_up(geometry.terms(), winograd_outputs));
}

}  // namespace spool::cpu
