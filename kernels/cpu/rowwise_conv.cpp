// A 1-D depthwise convolution of stride 1 whose channels lie in rows. To put them across the vector
// would take two transposes, which cost more than the sums. Positions go across it instead: a row
// is read as a matrix, two vectors wide.

#include <utility>

#include "cpu/conv_host_bytes.h"
#include "cpu/conv_methods.h"
#include "cpu/conv_stage.h"
#include "cpu/simd/formulas.h"
#include "cpu/simd/product.h"

namespace spool::cpu {
namespace {

using kernels::Epilogue;

/// What the forward pass and both gradients share: a row is taken in pieces that fit the cache.
class Rows {
 public:
  Rows(const ConvGeometry& geometry, BufferLayout& buffers)
      : geometry(geometry),
        width(2 * products.lanes),
        pieces(divide_up(axis().steps, std::max<Index>(2048, 4 * axis().span))),
        longest(round_up(divide_up(axis().steps, pieces), width)),
        line_(buffers.add<float>(longest + axis().span)) {}

  const ConvAxis& axis() const { return geometry.axes[width_axis]; }
  Index taps() const { return std::ssize(axis().taps); }
  Index samples() const { return geometry.axes[0].steps; }
  Index channels() const { return geometry.result.sizes[channel_axis]; }
  Range piece(Index index) const { return share(axis().steps, index, pieces); }
  int parts(Index most) const { return parts_for(geometry.cycles(products.lanes), most); }

  /// What that many steps read, from the one at `origin` on. It is copied only if it needs padding.
  const float* window(const float* source, Axes origin, Index steps, void* scratch) const {
    const Index first = std::exchange(origin[width_axis], 0) + axis().least_shift;
    const float* row = source + dot(origin, geometry.source.strides);
    const Range positions{first, first + steps + axis().span - 1};
    return padded_line(row, geometry.source, positions, 1, buffer_at<float>(scratch, line_)).data;
  }

  const ProductLoops<float>& products = product_loops<float>();
  ConvGeometry geometry;
  Index width;
  Index pieces;
  Index longest;  ///< Of the pieces, rounded up to the width.

 private:
  std::size_t line_;
};

class RowwiseConv {
 public:
  RowwiseConv(const Launch& launch, const ConvGeometry& geometry)
      : rows_(geometry, workspace_.each),
        parts_(rows_.parts(rows_.samples() * rows_.channels())),
        relu_(launch.attributes<kernels::Convolution>().epilogue.relu != 0),
        taps_(workspace_.each.add<float>((rows_.taps() + 1) * rows_.width)),
        starts_(workspace_.each.add<Index>(rows_.longest / rows_.width)) {
    const Operand& bias = launch.inputs[Epilogue::bias];
    bias_stride_ = bias.present() ? bias.strides[0] : 0;
  }

  std::size_t workspace_bytes() const { return workspace_.bytes(parts_); }

  void run(const Arguments& arguments) const {
    parallel(parts_, [&](int part) {
      void* scratch = workspace_.of_part(arguments, part);
      const Range own = share(rows_.samples() * rows_.channels(), part, parts_);
      for (Index row = own.begin; row < own.end; ++row) {
        run_row(arguments, scratch, row / rows_.channels(), row % rows_.channels());
      }
    });
  }

 private:
  void run_row(const Arguments& arguments, void* scratch, Index sample, Index channel) const {
    const Index width = rows_.width;
    const float* weight = arguments.input<float>(1) + channel * rows_.geometry.weight_column;
    float* const taps = buffer_at<float>(scratch, taps_);
    float* next = taps;
    for (const ConvAxis::Tap& tap : rows_.axis().taps)
      next = std::fill_n(next, width, weight[tap.weight]);
    const float* bias = arguments.input<float>(Epilogue::bias);
    if (bias != nullptr) std::fill_n(next, width, bias[channel * bias_stride_]);
    const Finish<float> finish{.column_bias = bias != nullptr ? next : nullptr,
                               .addend = arguments.input<float>(Epilogue::addend),
                               .relu = relu_,
                               .gate = arguments.input<float>(Epilogue::gate)};

    const Run run{0, 0, rows_.taps()};
    Index* starts = buffer_at<Index>(scratch, starts_);
    for (Index index = 0; index < rows_.pieces; ++index) {
      const Range steps = rows_.piece(index);
      // The last row of the matrix ends with the piece, so it may overlap the one before.
      const Index count = divide_up(steps.size(), width);
      for (Index at = 0; at < count; ++at) starts[at] = std::min(at * width, steps.size() - width);
      const Axes origin{sample, 0, 0, steps.begin, channel};
      const Index offset = dot(origin, rows_.geometry.result.strides);
      rows_.products.multiply(
          {.rows = count,
           .columns = width,
           .runs = {&run, 1},
           .a = rows_.window(arguments.input<float>(0), origin, steps.size(), scratch),
           .a_rows = starts,
           .a_step = rows_.axis().tap_spacing(),
           .lanewise = true,
           .b = taps,
           .b_step = width,
           .c = arguments.output<float>(0) + offset,
           .c_rows = starts,
           .finish = finish.from(offset, 0)});
    }
  }

  Workspace workspace_;
  Rows rows_;
  int parts_;
  bool relu_;
  Index bias_stride_ = 0;
  std::size_t taps_, starts_;
};

class RowwiseWeightGrad {
 public:
  explicit RowwiseWeightGrad(const ConvGeometry& geometry)
      : rows_(geometry, workspace_.each),
        parts_(rows_.parts(rows_.channels())),
        sums_(workspace_.each.add<float>(rows_.taps() * rows_.width)),
        totals_(workspace_.each.add<double>(rows_.taps())) {
    for (Index tap = 0; tap < rows_.taps(); ++tap) {
      a_rows_.push_back(tap * rows_.axis().tap_spacing());
      c_rows_.push_back(tap * rows_.width);
    }
  }

  std::size_t workspace_bytes() const { return workspace_.bytes(parts_); }

  void run(const Arguments& arguments) const {
    parallel(parts_, [&](int part) {
      void* scratch = workspace_.of_part(arguments, part);
      double* totals = buffer_at<double>(scratch, totals_);
      const Range own = share(rows_.channels(), part, parts_);
      for (Index channel = own.begin; channel < own.end; ++channel) {
        std::fill_n(totals, rows_.taps(), 0);
        for (Index unit = 0; unit < rows_.samples() * rows_.pieces; ++unit) {
          add_piece(arguments, scratch, unit / rows_.pieces, channel,
                    rows_.piece(unit % rows_.pieces));
        }
        float* weight = arguments.output<float>(0) + channel * rows_.geometry.weight_column;
        for (Index tap = 0; tap < rows_.taps(); ++tap) {
          weight[rows_.axis().taps[tap].weight] = static_cast<float>(totals[tap]);
        }
      }
    });
  }

 private:
  void add_piece(const Arguments& arguments, void* scratch, Index sample, Index channel,
                 Range steps) const {
    const Axes origin{sample, 0, 0, steps.begin, channel};
    const float* x = rows_.window(arguments.input<float>(0), origin, steps.size(), scratch);
    const float* dy = arguments.input<float>(1) + dot(origin, rows_.geometry.result.strides);
    float* sums = buffer_at<float>(scratch, sums_);
    const Run run{0, 0, steps.size() / rows_.width};
    rows_.products.multiply({.rows = rows_.taps(),
                             .columns = rows_.width,
                             .runs = {&run, 1},
                             .a = x,
                             .a_rows = a_rows_.data(),
                             .a_step = rows_.width,
                             .lanewise = true,
                             .b = dy,
                             .b_step = rows_.width,
                             .c = sums,
                             .c_rows = c_rows_.data()});
    const Index done = run.length * rows_.width;
    for (Index tap = 0; tap < rows_.taps(); ++tap, sums += rows_.width) {
      for (Index at = done; at < steps.size(); ++at)
        sums[at - done] += x[a_rows_[tap] + at] * dy[at];
      float sum = 0;
      loops<float>().row_sums(&sum, sums, 1, rows_.width);
      buffer_at<double>(scratch, totals_)[tap] += sum;
    }
  }

  Workspace workspace_;
  Rows rows_;
  int parts_;
  std::size_t sums_, totals_;
  std::vector<Index> a_rows_, c_rows_;
};

/// Measured cycles for one channel of one sample.
struct RowCost {
  double fixed, per_tap, per_step, per_product;

  double operator()(const ConvAxis& axis) const {
    const auto taps = static_cast<double>(axis.taps.size());
    return fixed + per_tap * taps + (per_step + per_product * taps) * axis.steps;
  }
};

bool rows_pay(const ConvGeometry& geometry, RowCost rowwise, RowCost direct) {
  const ConvAxis& axis = geometry.axes[width_axis];
  const Index lanes = product_loops<float>().lanes;
  // The direct method leaves lanes empty if the channels are few.
  return geometry.depthwise && geometry.is_one_dimensional() && axis.stride == 1 &&
         axis.phases == 1 && !axis.taps.empty() && std::ssize(axis.taps) <= most_terms &&
         geometry.source.strides[width_axis] == 1 && geometry.result.strides[width_axis] == 1 &&
         axis.steps >= 2 * lanes && axis.span <= 2 * axis.steps &&
         rowwise(axis) * geometry.columns < direct(axis) * round_up(geometry.columns, lanes);
}

}  // namespace

bool rowwise_conv_pays(const Launch& launch, const ConvGeometry& geometry) {
  const auto lies_as_result = [&](std::size_t input) {
    return BoxLayout(launch.inputs[input]).matches(geometry.result.strides);
  };
  return rows_pay(geometry, {220, 15, 0.3, 0.09}, {0, 0, 1.3, 0.06}) &&
         launch.outputs.size() == 1 && lies_as_result(Epilogue::addend) &&
         lies_as_result(Epilogue::gate);
}

bool rowwise_weight_grad_pays(const ConvGeometry& geometry) {
  return rows_pay(geometry, {200, 45, 0.35, 0.1}, {0, 0, 0.7, 0.06});
}

Routine rowwise_conv(const Launch& launch, const ConvGeometry& geometry) {
  return add_table_bytes(routine_of(RowwiseConv(launch, geometry)), geometry);
}

Routine rowwise_weight_grad(const ConvGeometry& geometry) {
  return add_table_bytes(routine_of(RowwiseWeightGrad(geometry)), geometry,
                         std::ssize(geometry.taps));
}

}  // namespace spool::cpu
