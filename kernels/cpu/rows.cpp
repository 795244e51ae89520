#include "spool/kernels/rows.h"

#include <cmath>

#include "cpu/extreme.h"
#include "cpu/fault.h"
#include "cpu/platform.h"
#include "cpu/row_blocks.h"
#include "cpu/simd/formulas.h"
#include "cpu/simd/rows.h"
#include "spool/kernels/convert.h"

namespace spool::cpu {
namespace {

/// The vector loops need contiguous rows of a vector or more. Others go through a buffer.
template <class T>
class Staging {
 public:
  template <class Blocks>
  Staging(const Blocks& blocks, bool contiguous, BufferLayout& buffers)
      : length_(blocks.length()),
        width_(std::max(length_, row_loops<T>().lanes)),
        direct_(contiguous && width_ == length_),
        buffer_(buffers.add<T>(direct_ ? 0 : blocks.most_rows() * width_)) {}

  Index width() const { return width_; }

  /// Short rows are filled up with `filler`.
  Plane<const T> load(void* scratch, Plane<const T> x, Index rows, T filler) const {
    if (direct_) return x;
    T* buffer = buffer_at<T>(scratch, buffer_);
    if (width_ > length_) std::fill_n(buffer, rows * width_, filler);
    copy_plane<T>({buffer, width_, 1}, x, rows, length_);
    return {buffer, width_, 1};
  }

  /// Where to compute the result that store() brings to y.
  Plane<T> target(void* scratch, Plane<T> y) const {
    return direct_ ? y : Plane<T>{buffer_at<T>(scratch, buffer_), width_, 1};
  }

  void store(void* scratch, Plane<T> y, Index rows) const {
    if (!direct_) copy_plane<T>(y, {buffer_at<T>(scratch, buffer_), width_, 1}, rows, length_);
  }

 private:
  Index length_;
  Index width_;
  bool direct_;
  std::size_t buffer_;
};

template <class T>
Routine prepare_softmax(const Launch& launch) {
  const bool log = launch.attributes<kernels::SoftmaxForm>() == kernels::SoftmaxForm::Log;
  const RowBlocks<2> blocks({&launch.inputs[0], &launch.outputs[0]}, {});
  Workspace workspace;
  const Staging<T> staging(blocks, blocks.column_step(0) == 1 && blocks.column_step(1) == 1,
                           workspace.each);
  const auto run = [=](const Arguments& arguments) {
    blocks.for_each([&](const auto& block, int part) {
      void* scratch = workspace.of_part(arguments, part);
      const auto x = blocks.plane(arguments.input<T>(0), block, 0);
      const auto y = blocks.plane(arguments.output<T>(0), block, 1);
      row_loops<T>().softmax({.y = staging.target(scratch, y),
                              .x = staging.load(scratch, x, block.rows, -INFINITY),
                              .rows = block.rows,
                              .length = staging.width(),
                              .log = log});
      staging.store(scratch, y, block.rows);
    });
  };
  return {run, workspace.bytes(blocks.parts())};
}

template <class T>
Routine prepare_cross_entropy(const Launch& launch) {
  const RowBlocks<4> blocks(
      {&launch.inputs[0], &launch.inputs[1], &launch.outputs[0], &launch.outputs[1]},
      {.cycles_per_element = 4, .in_order = true});
  const Index classes = blocks.length();
  Workspace workspace;
  const Staging<T> staging(blocks, blocks.column_step(0) == 1 && blocks.column_step(3) == 1,
                           workspace.each);
  const std::size_t per_row = workspace.each.add<T>(2 * blocks.most_rows());
  const auto run = [=](const Arguments& arguments) {
    const auto ignored = arguments.scalars[0].to<Index>();
    blocks.for_each([&](const auto& block, int part) {
      void* scratch = workspace.of_part(arguments, part);
      const auto x = blocks.plane(arguments.input<T>(0), block, 0);
      const auto targets = blocks.plane(arguments.input<Index>(1), block, 1);
      const auto losses = blocks.plane(arguments.output<T>(0), block, 2);
      const auto output = blocks.plane(arguments.output<T>(1), block, 3);
      const Plane<T> slopes = staging.target(scratch, output);
      T* maxima = buffer_at<T>(scratch, per_row);
      T* sums = maxima + block.rows;
      row_loops<T>().softmax({slopes, staging.load(scratch, x, block.rows, -INFINITY), block.rows,
                              staging.width(), false, maxima, sums});
      loops<T>().formula(kernels::Formula::Log)(sums, sums, nullptr, nullptr, nullptr, block.rows);
      for (Index row = 0; row < block.rows; ++row) {
        const Index target = targets.at(row, 0);
        const bool counts = target != ignored && target >= 0 && target < classes;
        if (!counts && target != ignored) {
          raise_fault(arguments, block.first_row + row, target, classes);
        }
        if (arguments.outputs[0] != nullptr) {
          losses.at(row, 0) = counts ? sums[row] - (x.at(row, target) - maxima[row]) : 0;
        }
        if (counts) slopes.at(row, target) -= 1;
        if (!counts) std::fill_n(&slopes.at(row, 0), classes, 0);
      }
      if (arguments.outputs[1] != nullptr) staging.store(scratch, output, block.rows);
    });
  };
  return {run, workspace.bytes(blocks.parts())};
}

}  // namespace

void install_rows() {
  kernels::softmax_kernel.implement(DeviceType::Cpu, [](const Launch& launch) {
    return kernels::with_real_type(launch.inputs[0].dtype,
                                   [&]<class T>(T) { return prepare_softmax<T>(launch); });
  });
  kernels::cross_entropy_kernel.implement(DeviceType::Cpu, [](const Launch& launch) {
    return kernels::with_real_type(launch.inputs[0].dtype,
                                   [&]<class T>(T) { return prepare_cross_entropy<T>(launch); });
  });
  kernels::extreme_kernel.implement(DeviceType::Cpu, prepare_extreme);
}

}  // namespace spool::cpu
