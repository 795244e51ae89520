// The forward convolution and the input's gradient: chunk by chunk, a product of the staged windows
// and the packed weight.

#include "cpu/conv_host_bytes.h"
#include "cpu/conv_methods.h"
#include "cpu/conv_moments.h"
#include "cpu/conv_nonfinite.h"
#include "cpu/conv_output.h"
#include "cpu/conv_stage.h"
#include "cpu/conv_weights.h"
#include "cpu/packed_weights.h"
#include "spool/kernels/convert.h"

namespace spool::cpu {
namespace {

template <class T>
class DirectConv {
 public:
  DirectConv(const Launch& launch, ConvGeometry geometry)
      : loops_(product_loops<T>()),
        geometry_(std::move(geometry)),
        output_(conv_output<T>(launch, geometry_)),
        moments_(launch),
        padding_check_(launch, geometry_) {
    const Index phases = std::ssize(geometry_.phases);
    const Index per_step = geometry_.channels * geometry_.axes[width_axis].stride +
                           (output_.is_direct() ? 0 : phases * geometry_.columns);
    // A chunk should fit the cache, but have enough steps to repay reading a large weight.
    const Index least = geometry_.terms() * geometry_.columns > 65536 ? 192 : 48;
    split_ = {geometry_, loops_.lanes, geometry_.steps(),
              std::clamp<Index>(16384 / per_step, least, 512)};
    stage_ = {geometry_, split_.chunks().largest(), loops_.lanes};

    BufferLayout& buffers = workspace_.each;
    const Index steps = points_in(split_.chunks().largest());
    const Index slab = geometry_.terms() * round_up(split_.most_columns(), loops_.lanes);
    kept_ = {split_.task_count(), slab * sizeof(T)};
    packed_ = buffers.add<T>(slab);
    staged_ = buffers.add<T>(stage_.size());
    output_.reserve(buffers, steps * phases, split_.most_columns());
    a_rows_ = buffers.add<Index>(steps);
    c_rows_ = buffers.add<Index>(steps);
    runs_ = buffers.add<Run>(std::ssize(geometry_.taps));
  }

  std::size_t workspace_bytes() const { return workspace_.bytes(split_.parts()); }
  std::vector<Overwrite> overwrites() const {
    return output_.overwrites(geometry_.terms() <= most_terms);
  }

  void run(const Arguments& arguments) const {
    moments_.clear(arguments);
    const bool skips_padding = padding_check_.must_skip_padding(arguments);
    parallel(split_.parts(), [&](int part) {
      void* scratch = workspace_.of_part(arguments, part);
      split_.for_each_task(part, [&](const ConvTask& task) {
        const T* weight = arguments.input<T>(1);
        const T* packed = kept_.get(task.index, arguments, weight, buffer_at<T>(scratch, packed_),
                                    [&](T* memory) { pack(memory, weight, task); });
        Chunk previous{};
        for (Index index = task.chunks.begin; index < task.chunks.end; ++index) {
          const Chunk chunk = split_.chunks()[index];
          stage_.fill(geometry_, buffer_at<T>(scratch, staged_),
                      arguments.input<T>(0) + geometry_.source_offset(task.group), chunk,
                      index == task.chunks.begin ? nullptr : &previous);
          run_chunk(arguments, part, packed, task, chunk, skips_padding);
          previous = chunk;
        }
      });
    });
  }

 private:
  void pack(T* packed, const T* weight, const ConvTask& task) const {
    const Index terms = geometry_.terms();
    Panels{task.columns.size(), loops_.lanes}.for_each([&](Index first, Index width, Index pitch) {
      if (width < loops_.lanes) std::fill_n(packed, terms * pitch, 0);
      const Index column = task.columns.begin + first;
      read_weights<T>(geometry_,
                      {packed + first * terms,
                       geometry_.depth * pitch,
                       pitch,
                       task.group,
                       {0, geometry_.depth},
                       {column, column + width}},
                      weight);
    });
  }

  void run_chunk(const Arguments& arguments, int part, const T* packed, const ConvTask& task,
                 const Chunk& chunk, bool skips_padding) const {
    void* scratch = workspace_.of_part(arguments, part);
    Axes origin{0, 0, 0, 0, task.group * geometry_.columns + task.columns.begin};
    Axes sizes{0, 0, 0, 0, task.columns.size()};
    for (int axis = 0; axis < channel_axis; ++axis) {
      const Index phases = geometry_.axes[axis].phases;
      origin[axis] = chunk.origin[axis] * phases;
      sizes[axis] =
          std::min(chunk.sizes[axis] * phases, geometry_.result.sizes[axis] - origin[axis]);
    }
    const auto block = output_.open(arguments, scratch, origin, sizes);
    Index* a_rows = buffer_at<Index>(scratch, a_rows_);
    Index* c_rows = buffer_at<Index>(scratch, c_rows_);

    for (const ConvGeometry::Phase& phase : geometry_.phases) {
      Axes steps{};
      Axes c_strides{};
      for (int axis = 0; axis < channel_axis; ++axis) {
        const Index phases = geometry_.axes[axis].phases;
        steps[axis] = divide_up(sizes[axis] - phase.position[axis], phases);
        c_strides[axis] = block.strides[axis] * phases;
      }
      list_points(a_rows, steps, stage_.step_strides());
      list_points(c_rows, steps, c_strides);

      // A depthwise sum has one term for each tap, and taps are evenly spaced.
      const std::vector<Index>& offsets = stage_.tap_offsets();
      const Index first_step = chunk.origin[width_axis];
      const Range taps =
          geometry_.needed_taps(phase, {first_step, first_step + chunk.sizes[width_axis]});
      const Index a_step = geometry_.depth == 1 && taps.size() > 1
                               ? offsets[taps.begin + 1] - offsets[taps.begin]
                               : 1;
      const auto list_runs = [&](auto includes) {
        RunList runs(buffer_at<Run>(scratch, runs_), a_step);
        for (Index tap = taps.begin; tap < taps.end; ++tap) {
          if (includes(tap)) runs.add(offsets[tap], tap * geometry_.depth, geometry_.depth);
        }
        return runs.runs();
      };

      const Index shift = dot(phase.position, block.strides);
      Product<T> product{.rows = points_in(steps),
                         .columns = block.columns,
                         .a = buffer_at<T>(scratch, staged_),
                         .a_rows = a_rows,
                         .a_step = a_step,
                         .lanewise = geometry_.depthwise,
                         .b = packed,
                         .packed_rows = geometry_.terms(),
                         .c = block.c + shift,
                         .c_rows = c_rows,
                         .finish = block.finish.from(shift, 0)};
      if (!skips_padding) {
        product.runs = list_runs([](Index /*tap*/) { return true; });
        loops_.multiply(product);
        continue;
      }
      product.rows = 1;
      for_each_line(steps, [&](Axes step) {
        for (int axis = 0; axis < channel_axis; ++axis) step[axis] += chunk.origin[axis];
        for (Index index = 0; index < steps[width_axis]; ++index, ++step[width_axis]) {
          product.runs = list_runs(
              [&](Index tap) { return geometry_.reads_source(step, geometry_.taps[tap]); });
          loops_.multiply(product);
          ++product.a_rows;
          ++product.c_rows;
        }
      });
    }
    if constexpr (std::is_same_v<T, float>) moments_.add(arguments, part, block);
    output_.close(arguments, block);
  }

  const ProductLoops<T>& loops_;
  ConvGeometry geometry_;
  ProductOutput<T> output_;
  ConvMoments moments_;
  PaddingCheck padding_check_;
  ConvSplit split_;
  ConvStage stage_;
  PackedWeights kept_;
  Workspace workspace_;
  std::size_t packed_ = 0, staged_ = 0, a_rows_ = 0, c_rows_ = 0, runs_ = 0;
};

}  // namespace

Routine direct_conv(const Launch& launch, const ConvGeometry& geometry) {
  return kernels::with_real_type(launch.outputs[0].dtype, [&]<class T>(T) {
    return add_table_bytes(routine_of(DirectConv<T>(launch, geometry), 1), geometry);
  });
}

}  // namespace spool::cpu
