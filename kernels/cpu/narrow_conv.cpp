// A 1-D convolution with too few result channels to fill a vector, such as a one-channel head or a
// first layer's input gradient. Positions go across the vector instead: one product gives each
// tap's share at every position of the source, and the shares are then added up, shifted.

#include "cpu/conv_host_bytes.h"
#include "cpu/conv_methods.h"
#include "cpu/conv_stage.h"
#include "cpu/simd/copy.h"
#include "cpu/simd/formulas.h"

namespace spool::cpu {
namespace {

using kernels::Epilogue;

class NarrowConv {
 public:
  NarrowConv(const Launch& launch, const ConvGeometry& geometry)
      : geometry_(geometry), relu_(launch.attributes<kernels::Convolution>().epilogue.relu != 0) {
    const Operand& bias = launch.inputs[Epilogue::bias];
    bias_stride_ = bias.present() ? bias.strides[0] : 0;
    Index rows = 0;
    Index span = 0;
    for (Index tap = 0; tap < std::ssize(axis().taps); tap = tap_blocks_.back().taps.end) {
      const TapBlock& block = tap_blocks_.emplace_back(make_tap_block(tap));
      rows = std::max(rows, block.taps.size() * geometry.columns);
      span = std::max(span, block.shifts.size());
    }
    const Index target_length = std::max<Index>({32768 / (rows + geometry.depth), 4 * span, 64});
    const Index pieces = divide_up(axis().steps, target_length);
    const Index lines = geometry.axes[0].steps * geometry.groups;
    parts_ = parts_for(geometry.cycles(loops_.lanes) / 4, lines * divide_up(axis().steps, 32));
    pieces_ = lines >= parts_ ? pieces : round_up(pieces, parts_);
    pieces_ = std::min(pieces_, axis().steps);
    pitch_ = odd_lines(std::max(divide_up(axis().steps, pieces_) + span - 1, loops_.lanes));
    a_rows_ = workspace_.each.add<Index>(rows);
    c_rows_ = workspace_.each.add<Index>(rows);
    source_ = workspace_.each.add<float>(geometry.depth * pitch_);
    shares_ = workspace_.each.add<float>(rows * pitch_);
    sums_ = workspace_.each.add<float>(geometry.columns * axis().phases * pitch_);
  }

  std::size_t workspace_bytes() const { return workspace_.bytes(parts_); }

  void run(const Arguments& arguments) const {
    parallel(parts_, [&](int part) {
      void* scratch = workspace_.of_part(arguments, part);
      const Range units = share(geometry_.axes[0].steps * geometry_.groups * pieces_, part, parts_);
      for (Index unit = units.begin; unit < units.end; ++unit) {
        const Index sample = unit / pieces_ / geometry_.groups;
        const Index group = unit / pieces_ % geometry_.groups;
        const Range steps = share(axis().steps, unit % pieces_, pieces_);
        const Index first_channel = group * geometry_.columns;
        const float* bias = arguments.input<float>(Epilogue::bias);
        for (Index column = 0; column < geometry_.columns; ++column) {
          std::fill_n(get_sums(scratch, column), axis().phases * pitch_,
                      bias != nullptr ? bias[(first_channel + column) * bias_stride_] : 0);
        }
        for (const TapBlock& block : tap_blocks_) {
          find_shares(arguments, scratch, sample, group, steps, block);
          add_shares(scratch, steps, block);
        }
        for (Index column = 0; column < geometry_.columns; ++column) {
          store_sums(arguments, get_sums(scratch, column), sample, first_channel + column, steps);
        }
      }
    });
  }

 private:
  /// Taps whose shares are computed together.
  struct TapBlock {
    Range taps, shifts;
  };

  const ConvAxis& axis() const { return geometry_.axes[width_axis]; }

  float* get_sums(void* scratch, Index column) const {
    return buffer_at<float>(scratch, sums_) + column * axis().phases * pitch_;
  }

  // Shares take memory in proportion to their rows times their span, so blocks bound both.
  TapBlock make_tap_block(Index first) const {
    constexpr Index max_rows = 256;
    constexpr Index max_area = 16384;
    const std::vector<ConvAxis::Tap>& taps = axis().taps;
    TapBlock block{{first, first + 1}, {taps[first].shift, taps[first].shift + 1}};
    for (Index tap = first + 1; tap < std::ssize(taps); ++tap) {
      const Range shifts{std::min(block.shifts.begin, taps[tap].shift),
                         std::max(block.shifts.end, taps[tap].shift + 1)};
      const Index rows = (tap + 1 - first) * geometry_.columns;
      if (rows > max_rows || rows * shifts.size() > max_area) break;
      block = {{first, tap + 1}, shifts};
    }
    return block;
  }

  void find_shares(const Arguments& arguments, void* scratch, Index sample, Index group,
                   Range steps, const TapBlock& block) const {
    const BoxLayout& layout = geometry_.source;
    const Index first = steps.begin + block.shifts.begin;
    const Index length = std::max(steps.size() + block.shifts.size() - 1, loops_.lanes);
    const Range inside = reads_inside(first, 1, length, layout.sizes[width_axis]);
    const Plane<float> staged{buffer_at<float>(scratch, source_), pitch_, 1};
    if (inside.size() < length) std::fill_n(staged.data, geometry_.depth * pitch_, 0);
    if (inside.size() > 0) {
      const Plane<const float> source{
          arguments.input<float>(0) + sample * layout.strides[0] + geometry_.source_offset(group),
          layout.strides[channel_axis], layout.strides[width_axis]};
      copy_plane(staged.from(0, inside.begin), source.from(0, first + inside.begin),
                 geometry_.depth, inside.size());
    }
    const Run run{0, 0, geometry_.depth};
    Index* const a_rows = buffer_at<Index>(scratch, a_rows_);
    Index* const c_rows = buffer_at<Index>(scratch, c_rows_);
    Index rows = 0;
    for (Index tap = block.taps.begin; tap < block.taps.end; ++tap) {
      for (Index column = 0; column < geometry_.columns; ++column, ++rows) {
        a_rows[rows] = axis().taps[tap].weight + column * geometry_.weight_column;
        c_rows[rows] = rows * pitch_;
      }
    }
    loops_.multiply({.rows = rows,
                     .columns = length,
                     .runs = {&run, 1},
                     .a = arguments.input<float>(1) + group * geometry_.weight_group,
                     .a_rows = a_rows,
                     .a_step = geometry_.weight_depth,
                     .b = staged.data,
                     .b_step = pitch_,
                     .c = buffer_at<float>(scratch, shares_),
                     .c_rows = c_rows});
  }

  void add_shares(void* scratch, Range steps, const TapBlock& block) const {
    const float* shares = buffer_at<float>(scratch, shares_);
    for (Index index = block.taps.begin; index < block.taps.end; ++index) {
      const ConvAxis::Tap& tap = axis().taps[index];
      for (Index column = 0; column < geometry_.columns; ++column, shares += pitch_) {
        float* line = get_sums(scratch, column) + tap.phase * pitch_;
        add_(line, line, shares + tap.shift - block.shifts.begin, nullptr, nullptr, steps.size());
      }
    }
  }

  void store_sums(const Arguments& arguments, float* sums, Index sample, Index channel,
                  Range steps) const {
    const Index phases = axis().phases;
    if (relu_) rectify_(sums, sums, nullptr, nullptr, nullptr, phases * pitch_);

    // The last step may lack some of its phases.
    const BoxLayout& layout = geometry_.result;
    const Index stride = layout.strides[width_axis];
    const Index count =
        std::min(steps.end * phases, layout.sizes[width_axis]) - steps.begin * phases;
    const Index whole = count / phases;
    const Plane<float> to{arguments.output<float>(0) +
                              dot({sample, 0, 0, steps.begin * phases, channel}, layout.strides),
                          phases * stride, stride};
    const Plane<const float> from{sums, 1, pitch_};
    if (whole > 0) copy_plane(to, from, whole, phases);
    if (count % phases > 0) copy_plane(to.from(whole, 0), from.from(whole, 0), 1, count % phases);
  }

  const ProductLoops<float>& loops_ = product_loops<float>();
  FormulaLoop<float> add_ = loops<float>().formula(kernels::Formula::Add);
  FormulaLoop<float> rectify_ = loops<float>().formula(kernels::Formula::Relu);
  ConvGeometry geometry_;
  bool relu_;
  Index bias_stride_ = 0, pieces_ = 1, pitch_ = 0;
  int parts_ = 1;
  std::vector<TapBlock> tap_blocks_;
  Workspace workspace_;
  std::size_t source_ = 0, shares_ = 0, sums_ = 0, a_rows_ = 0, c_rows_ = 0;
};

}  // namespace

bool is_narrow(const Launch& launch, const ConvGeometry& geometry) {
  const ConvAxis& axis = geometry.axes[width_axis];
  return geometry.is_one_dimensional() && !geometry.depthwise && axis.stride == 1 &&
         2 * geometry.columns <= product_loops<float>().lanes && !axis.taps.empty() &&
         launch.outputs.size() == 1 && axis.steps >= std::max<Index>(24, 2 * axis.span) &&
         !launch.inputs[Epilogue::addend].present() && !launch.inputs[Epilogue::gate].present();
}

Routine narrow_conv(const Launch& launch, const ConvGeometry& geometry) {
  return add_table_bytes(routine_of(NarrowConv(launch, geometry)), geometry);
}

}  // namespace spool::cpu
