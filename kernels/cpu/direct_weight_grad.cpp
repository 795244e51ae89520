// The weight's gradient: a product whose rows are a window's terms, summed over all steps.

#include "cpu/conv_host_bytes.h"
#include "cpu/conv_methods.h"
#include "cpu/conv_stage.h"
#include "cpu/conv_weights.h"
#include "cpu/weight_sums.h"
#include "spool/kernels/convert.h"

namespace spool::cpu {
namespace {

template <class T>
class DirectWeightGrad {
 public:
  explicit DirectWeightGrad(ConvGeometry geometry)
      : loops_(product_loops<T>()), geometry_(std::move(geometry)) {
    const Index per_step =
        geometry_.channels * geometry_.axes[width_axis].stride + geometry_.columns;
    split_ = {geometry_, loops_.lanes, geometry_.steps(),
              std::clamp<Index>(65536 / per_step, most_terms / 2, most_terms)};
    const Axes& largest = split_.chunks().largest();
    stage_ = {geometry_, largest, loops_.lanes};
    sums_ = {geometry_, split_, std::ssize(geometry_.taps), workspace_};
    for (const Index tap : stage_.tap_offsets()) {
      for (Index at = 0; at < geometry_.depth; ++at) {
        c_rows_.push_back(std::ssize(a_rows_) * sums_.pitch());
        a_rows_.push_back(tap + at);
      }
    }
    // Packing keeps a panel in the first-level cache, which only many rows repay.
    const BoxLayout& dy = geometry_.result;
    by_sample_ = largest[0] > largest[width_axis] && geometry_.terms() > 12;
    packs_dy_ = by_sample_ || geometry_.columns < loops_.lanes ||
                (dy.sizes[channel_axis] > 32 && geometry_.terms() > 48) ||
                !dy.matches(dense_strides(dy.sizes, dy.sizes[channel_axis]));

    const Index pitch = round_up(split_.most_columns(), loops_.lanes);
    staged_ = workspace_.each.add<T>(stage_.size());
    packed_ = workspace_.each.add<T>(packs_dy_ ? points_in(largest) * pitch : 0);
    runs_ = workspace_.each.add<Run>(points_in(largest) / in_run_order(largest)[width_axis]);
  }

  std::size_t workspace_bytes() const { return workspace_.bytes(split_.parts()); }

  void run(const Arguments& arguments) const {
    sums_.run(
        arguments, workspace_, geometry_.depth,
        [&](const ConvTask& task, T* sums, void* scratch) {
          sum_chunks(arguments, scratch, task, sums);
        },
        [&](Index group, Range channels, Range columns, T* sums, void* /*scratch*/) {
          write_weights<T>(geometry_,
                           {sums, sums_.plane_stride(), sums_.pitch(), group, channels, columns},
                           arguments.output<T>(0));
        });
  }

 private:
  Axes in_run_order(Axes axes) const {
    if (by_sample_) std::swap(axes[0], axes[width_axis]);
    return axes;
  }

  void sum_chunks(const Arguments& arguments, void* scratch, const ConvTask& task, T* sums) const {
    const Axes& dy_strides = geometry_.result.strides;
    const T* x = arguments.input<T>(0) + geometry_.source_offset(task.group);
    const T* dy = arguments.input<T>(1) + geometry_.result_offset(task.group) +
                  task.columns.begin * dy_strides[channel_axis];
    T* staged = buffer_at<T>(scratch, staged_);
    const Range range = task.chunks;
    Chunk previous{};
    for (Index index = range.begin; index < range.end; ++index) {
      const Chunk chunk = split_.chunks()[index];
      stage_.fill(geometry_, staged, x, chunk, index == range.begin ? nullptr : &previous);
      previous = chunk;

      const Index a_step = stage_.step_strides()[by_sample_ ? 0 : width_axis];
      const Axes sizes = in_run_order(chunk.sizes);
      const Axes strides = in_run_order(stage_.step_strides());
      RunList runs(buffer_at<Run>(scratch, runs_), a_step);
      Index steps = 0;
      for_each_line(sizes, [&](const Axes& line) {
        runs.add(dot(line, strides), steps, sizes[width_axis]);
        steps += sizes[width_axis];
      });
      Product<T> product{.rows = geometry_.terms(),
                         .columns = std::max(task.columns.size(), loops_.lanes),
                         .runs = runs.runs(),
                         .a = staged,
                         .a_rows = a_rows_.data(),
                         .a_step = a_step,
                         .lanewise = geometry_.depthwise,
                         .b = dy + dot(chunk.origin, dy_strides),
                         .b_step = geometry_.result.sizes[channel_axis],
                         .c = sums,
                         .c_rows = c_rows_.data(),
                         .accumulate = index > range.begin};
      if (packs_dy_) {
        pack(buffer_at<T>(scratch, packed_), product.b, sizes, task.columns.size());
        product.b = buffer_at<T>(scratch, packed_);
        product.packed_rows = steps;
      }
      loops_.multiply(product);
    }
  }

  void pack(T* packed, const T* dy, Axes sizes, Index columns) const {
    const Index steps = points_in(sizes);
    const Axes strides = in_run_order(geometry_.result.strides);
    if (columns < loops_.lanes) std::fill_n(packed, steps * loops_.lanes, 0);
    Panels{columns, loops_.lanes}.for_each([&](Index first, Index width, Index pitch) {
      sizes[channel_axis] = width;
      copy_box(packed + first * steps, dense_strides(sizes, pitch),
               dy + first * strides[channel_axis], strides, sizes);
    });
  }

  const ProductLoops<T>& loops_;
  ConvGeometry geometry_;
  ConvSplit split_;
  ConvStage stage_;
  WeightSums<T> sums_;
  std::vector<Index> a_rows_, c_rows_;
  bool by_sample_ = false;  // Runs go along the batch, because lines are short.
  bool packs_dy_ = false;
  Workspace workspace_;
  std::size_t staged_ = 0, packed_ = 0, runs_ = 0;
};

}  // namespace

Routine direct_weight_grad(const Launch& launch, const ConvGeometry& geometry) {
  return kernels::with_real_type(launch.outputs[0].dtype, [&]<class T>(T) {
    return add_table_bytes(routine_of(DirectWeightGrad<T>(geometry)), geometry, geometry.terms());
  });
}

}  // namespace spool::cpu
