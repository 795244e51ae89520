#pragma once

#include "cpu/box.h"
#include "cpu/simd/product.h"
#include "spool/kernels/epilogue.h"

namespace spool::cpu {

/// Where the sums of a matmul or a convolution go, and their epilogue. A product needs contiguous
/// columns, so for any other output it works on a buffer, which is copied out afterwards.
template <class T>
class ProductOutput {
 public:
  struct Layouts {
    BoxLayout output, addend, gate;
    bool bias_per_row = false;  ///< Rows are then the width axis.
  };

  ProductOutput() = default;

  /// Products will have `narrowest` columns or more.
  ProductOutput(const Launch& launch, const Layouts& layouts, bool relu, Index narrowest)
      : layouts_(layouts), relu_(relu), lanes_(product_loops<T>().lanes) {
    const auto has = [&](std::size_t input) { return launch.inputs[input].present(); };
    has_addend_ = has(Epilogue::addend);
    has_gate_ = has(Epilogue::gate);
    bias_stride_ = has(Epilogue::bias) ? launch.inputs[Epilogue::bias].strides[0] : 0;
    const Axes& strides = layouts.output.strides;
    direct_ = narrowest >= lanes_ && (strides[channel_axis] == 1) &&
              (!has_addend_ || layouts.addend.matches(strides)) &&
              (!has_gate_ || layouts.gate.matches(strides));
  }

  bool is_direct() const { return direct_; }

  /// The gate and the addend are read at the end, so only a product made in one pass, or in a
  /// buffer, can take their place.
  std::vector<Overwrite> overwrites(bool one_pass) const {
    if (direct_ && !one_pass) return {};
    return {{0, Epilogue::gate}, {0, Epilogue::addend}};
  }

  /// Makes room for the largest block.
  void reserve(BufferLayout& buffers, Index rows, Index columns) {
    const Index count = direct_ ? 0 : rows * round_up(columns, lanes_);
    sums_ = buffers.add<T>(count);
    addend_ = buffers.add<T>(has_addend_ ? count : 0);
    gate_ = buffers.add<T>(has_gate_ ? count : 0);
    bias_ = buffers.add<T>(std::max(layouts_.bias_per_row ? rows : columns, lanes_));
  }

  /// One block of the output, from open() to close().
  struct Block {
    Axes origin, sizes;
    T* c;
    Axes strides;
    Index columns;  ///< With padding, if they are fewer than a vector.
    Finish<T> finish;
  };

  Block open(const Arguments& arguments, void* scratch, const Axes& origin,
             const Axes& sizes) const {
    Block block{origin,
                sizes,
                nullptr,
                layouts_.output.strides,
                std::max(sizes[channel_axis], lanes_),
                {.relu = relu_}};
    if (direct_) {
      block.c = arguments.output<T>(0) + dot(origin, block.strides);
    } else {
      block.c = buffer_at<T>(scratch, sums_);
      block.strides = dense_strides(sizes, round_up(block.columns, lanes_));
    }
    const auto bring = [&](std::size_t input, const BoxLayout& layout, std::size_t buffer) {
      const T* values = arguments.input<T>(input) + dot(origin, layout.strides);
      if (direct_) return values;
      copy_box(buffer_at<T>(scratch, buffer), block.strides, values, layout.strides, sizes);
      return buffer_at<const T>(scratch, buffer);
    };
    if (has_addend_) block.finish.addend = bring(Epilogue::addend, layouts_.addend, addend_);
    if (has_gate_) block.finish.gate = bring(Epilogue::gate, layouts_.gate, gate_);
    if (const T* bias = arguments.input<T>(Epilogue::bias)) {
      const int axis = layouts_.bias_per_row ? width_axis : channel_axis;
      bias += origin[axis] * bias_stride_;
      if (bias_stride_ != 1 || sizes[axis] < lanes_) {
        T* dense = buffer_at<T>(scratch, bias_);
        std::fill_n(dense, lanes_, 0);
        for (Index at = 0; at < sizes[axis]; ++at) dense[at] = bias[at * bias_stride_];
        bias = dense;
      }
      (layouts_.bias_per_row ? block.finish.row_bias : block.finish.column_bias) = bias;
    }
    return block;
  }

  void close(const Arguments& arguments, const Block& block) const {
    if (direct_) return;
    const Axes& strides = layouts_.output.strides;
    copy_box(arguments.output<T>(0) + dot(block.origin, strides), strides, block.c, block.strides,
             block.sizes);
  }

 private:
  using Epilogue = kernels::Epilogue;

  Layouts layouts_;
  bool relu_ = false;
  bool has_addend_ = false;
  bool has_gate_ = false;
  bool direct_ = false;
  Index bias_stride_ = 0;
  Index lanes_ = 1;
  std::size_t sums_ = 0, addend_ = 0, gate_ = 0, bias_ = 0;
};

}  // namespace spool::cpu
