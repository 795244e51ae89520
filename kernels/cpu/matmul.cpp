#include "spool/kernels/matmul.h"

#include "cpu/platform.h"
#include "cpu/product_output.h"
#include "cpu/simd/copy.h"
#include "cpu/simd/dots.h"
#include "cpu/sparse_product.h"
#include "spool/kernels/convert.h"

namespace spool::cpu {
namespace {

using kernels::Epilogue;

/// A matrix, or a batch of them, as a box: rows are its width and columns its channels.
BoxLayout as_box(const Operand& operand, bool transposed) {
  BoxLayout box;
  if (!operand.present()) return box;
  const int rank = operand.shape.rank();
  const int row = rank - (transposed ? 1 : 2);
  const int column = rank - (transposed ? 2 : 1);
  box.sizes = {rank == 3 ? operand.shape[0] : 1, 1, 1, operand.shape[row], operand.shape[column]};
  box.strides = {operand.strides[0], 0, 0, operand.strides[row], operand.strides[column]};
  return box;
}

template <class T>
Plane<const T> plane_of(const T* data, const BoxLayout& box, Index batch) {
  return {data + batch * box.strides[0], box.strides[width_axis], box.strides[channel_axis]};
}

/// The launch as C = A B or, if `swapped`, as its transpose.
struct Orientation {
  Orientation(const Launch& launch, bool swap)
      : swapped(swap),
        a(as_box(launch.inputs[swap ? 1 : 0], swap)),
        b(as_box(launch.inputs[swap ? 0 : 1], swap)),
        c(as_box(launch.outputs[0], swap)) {}

  Index batches() const { return c.sizes[0]; }
  Index rows() const { return c.sizes[width_axis]; }
  Index columns() const { return c.sizes[channel_axis]; }
  Index depth() const { return a.sizes[channel_axis]; }

  /// Dots win if the rows are too few to repay transposing B, or the columns to fill vectors.
  bool suits_dots(Index lanes) const {
    return depth() >= lanes && a.strides[channel_axis] == 1 && b.strides[width_axis] == 1 &&
           cycles_by_dots(lanes) < cycles_by_panels(lanes);
  }

  /// An estimate for one product.
  double cycles(Index lanes) const {
    const bool stores_vectors = c.strides[channel_axis] == 1 && columns() >= lanes;
    return (suits_dots(lanes) ? cycles_by_dots(lanes) : cycles_by_panels(lanes)) +
           (stores_vectors ? 0 : 0.7 * rows() * columns());
  }

  double cycles_by_dots(Index lanes) const {
    const double for_each_vector = rows() == 1 ? 1 : 0.56;
    return (for_each_vector * divide_up(depth(), lanes) + 2.5) * rows() * round_up(columns(), 4);
  }

  double cycles_by_panels(Index lanes) const {
    const double sums = 0.5 * round_up(rows(), 4) * divide_up(columns(), lanes);
    return (sums + columns() * (b.strides[channel_axis] == 1 ? 0.1 : 0.5)) * depth();
  }

  bool swapped;
  BoxLayout a, b, c;
};

template <class T>
class Matmul {
 public:
  Matmul(const Launch& launch, const Orientation& how, bool alone = false)
      : how_(how), loops_(product_loops<T>()) {
    const Index lanes = loops_.lanes;
    by_dots_ = how.suits_dots(lanes);
    output_ = {launch,
               {how.c, as_box(launch.inputs[Epilogue::addend], how.swapped),
                as_box(launch.inputs[Epilogue::gate], how.swapped), how.swapped},
               launch.attributes<Epilogue>().relu != 0,
               how.columns()};
    divide_work(alone);
    // Each part packs its own copy of an operand, which one thread need not do twice. The sums, and
    // so their bits, do not depend on the cut.
    if (parts_ > 1) uncut_ = std::make_shared<Matmul>(launch, how, true);

    const Index terms = std::min(how.depth(), most_terms);
    // Rows a multiple of a kilobyte apart, or a few pages, would fight over the cache.
    const auto crowds_cache = [&](Index stride) {
      return stride * terms > 16384 || (stride % 128 == 0 && stride * terms > 4096);
    };
    packs_b_ = how.b.strides[channel_axis] != 1 || how.columns() < lanes ||
               how.b.strides[width_axis] == 0 ||
               (most_rows_ >= 24 && crowds_cache(how.b.strides[width_axis]));
    packs_a_ = (most_columns_ >= 64 && crowds_cache(how.a.strides[channel_axis] / 2)) ||
               (most_columns_ >= 256 && how.a.strides[width_axis] % 512 == 0);
    BufferLayout& buffers = workspace_.each;
    output_.reserve(buffers, most_rows_, most_columns_);
    c_rows_ = buffers.add<Index>(most_rows_);
    if (by_dots_) return;
    packed_a_ = buffers.add<T>(packs_a_ ? std::min(most_rows_, packed_a_rows) * terms : 0);
    packed_b_ = buffers.add<T>(packs_b_ ? terms * round_up(most_columns_, lanes) : 0);
    a_rows_ = buffers.add<Index>(most_rows_);
    if (std::is_same_v<T, float>) sparse_ = {most_rows_, terms, most_columns_, buffers};
  }

  std::size_t workspace_bytes() const {
    return std::max(workspace_.bytes(parts_), uncut_ ? uncut_->workspace_.bytes(1) : 0);
  }
  std::vector<Overwrite> overwrites() const {
    return output_.overwrites(!by_dots_ && how_.depth() <= most_terms);
  }

  void run(const Arguments& arguments) const {
    if (uncut_ && WorkAlone::now()) return uncut_->run(arguments);
    parallel(parts_, [&](int part) {
      void* scratch = workspace_.of_part(arguments, part);
      const Index blocks = row_blocks_ * column_blocks_;
      const Range range = share(how_.batches() * blocks, part, parts_);
      for (Index block = range.begin; block < range.end; ++block) {
        const Range rows = share(how_.rows(), block % blocks / column_blocks_, row_blocks_);
        const Range columns = panels().block(block % column_blocks_, column_blocks_);
        run_block(arguments, scratch, {block / blocks, 0, 0, rows.begin, columns.begin},
                  {1, 1, 1, rows.size(), columns.size()});
      }
    });
  }

 private:
  static constexpr Index packed_a_rows = 96;
  static constexpr Index most_rows_in_sweep = 256;

  Panels panels() const { return {how_.columns(), loops_.lanes}; }

  // Other kernels cut each matrix across its outermost axis. The better cut is the one that has a
  // core touch fewer elements that another core holds.
  bool prefers_column_cut(Index row_blocks, Index column_blocks) const {
    const double m = static_cast<double>(how_.rows()) / row_blocks;
    const double n = static_cast<double>(how_.columns()) / column_blocks;
    const auto k = static_cast<double>(how_.depth());
    const auto row_major = [](const BoxLayout& box) { return box.strides[channel_axis] == 1; };
    const double by_rows =
        k * n + (row_major(how_.a) ? 0 : m * k / 2) + (row_major(how_.c) ? 0 : m * n);
    const double by_columns =
        m * k + (row_major(how_.b) ? k * n / 2 : 0) + (row_major(how_.c) ? m * n : 0);
    return by_columns < by_rows;
  }

  void divide_work(bool alone) {
    row_blocks_ = divide_up(how_.rows(), output_.is_direct() ? 1024 : 256);
    // A wider block of B spills from the second-level cache, but a tall A is read less often.
    const Index widest = how_.rows() > 512 || how_.depth() <= most_terms / 2 ? 512 : 256;
    column_blocks_ =
        divide_up(panels().most_blocks(), std::max<Index>(widest / (2 * loops_.lanes), 1));
    const Index row_units = divide_up(how_.rows(), 6);
    parts_ = alone ? 1
                   : parts_for(how_.cycles(loops_.lanes) * how_.batches(),
                               how_.batches() * std::max(row_units, panels().most_blocks()));
    // Parts take runs of blocks, so they get rows only if there are enough blocks of rows. That
    // matters for a result that is still in their caches when the next kernel reads it.
    if (how_.batches() == 1 && how_.rows() * how_.columns() <= 1 << 19 && row_units >= parts_ &&
        !prefers_column_cut(1, 1)) {
      row_blocks_ = round_up(row_blocks_, parts_);
    }
    const auto blocks = [&] { return how_.batches() * row_blocks_ * column_blocks_; };
    while (blocks() % parts_ != 0 && blocks() < 8 * parts_) {
      const bool columns_left = column_blocks_ < panels().most_blocks();
      const bool rows_left = row_blocks_ < row_units;
      if (!columns_left && !rows_left) break;
      ++(columns_left && (!rows_left || prefers_column_cut(row_blocks_, column_blocks_))
             ? column_blocks_
             : row_blocks_);
    }
    most_rows_ = divide_up(how_.rows(), row_blocks_);
    most_columns_ = panels().widest_block(column_blocks_);
  }

  void run_block(const Arguments& arguments, void* scratch, const Axes& origin,
                 const Axes& sizes) const {
    const auto a = plane_of(arguments.input<T>(how_.swapped ? 1 : 0), how_.a, origin[0])
                       .from(origin[width_axis], 0);
    const auto b = plane_of(arguments.input<T>(how_.swapped ? 0 : 1), how_.b, origin[0])
                       .from(0, origin[channel_axis]);
    const auto block = output_.open(arguments, scratch, origin, sizes);
    Index* c_rows = buffer_at<Index>(scratch, c_rows_);
    list_points(c_rows, sizes, block.strides);
    if (by_dots_) {
      run_dots(a, b, block, c_rows);
    } else {
      run_products(scratch, a, b, block, c_rows);
    }
    output_.close(arguments, block);
  }

  void run_dots(Plane<const T> a, Plane<const T> b, const ProductOutput<T>::Block& block,
                const Index* c_rows) const {
    const Index rows = block.sizes[width_axis];
    multiply_by_dots<T>({.rows = rows,
                         .columns = block.sizes[channel_axis],
                         .terms = how_.depth(),
                         .a = a.data,
                         .a_stride = a.row_stride,
                         .b = b.data,
                         .b_stride = b.column_stride,
                         .c = block.c,
                         .c_rows = c_rows});
    // A product of no terms is only the epilogue.
    loops_.multiply({.rows = rows,
                     .columns = block.columns,
                     .a = a.data,
                     .a_rows = c_rows,
                     .b = b.data,
                     .c = block.c,
                     .c_rows = c_rows,
                     .accumulate = true,
                     .finish = block.finish});
  }

  void run_products(void* scratch, Plane<const T> a, Plane<const T> b,
                    const ProductOutput<T>::Block& block, const Index* c_rows) const {
    const Index rows = block.sizes[width_axis];
    const Index passes = divide_up(how_.depth(), most_terms);
    for (Index pass = 0; pass < passes; ++pass) {
      const Range terms = share(how_.depth(), pass, passes);
      const Run run{0, 0, terms.size()};
      Product<T> product{.rows = rows,
                         .columns = block.columns,
                         .runs = {&run, 1},
                         .c = block.c,
                         .c_rows = c_rows,
                         .accumulate = pass > 0,
                         .contended = pass == 0 && parts_ > 1 && output_.is_direct()};
      if (pass + 1 == passes) product.finish = block.finish;
      if constexpr (std::is_same_v<T, float>) {
        if (sparse_.try_multiply(product, a.from(0, terms.begin), b.from(terms.begin, 0),
                                 terms.size(), scratch))
          continue;
      }
      multiply_dense(scratch, product, a.from(0, terms.begin), b.from(terms.begin, 0),
                     block.sizes[channel_axis]);
    }
  }

  /// Does `product` with these factors, of which B has that many columns before any padding.
  void multiply_dense(void* scratch, Product<T> product, Plane<const T> a, Plane<const T> b,
                      Index columns) const {
    const Index rows = product.rows;
    const Index terms = product.runs[0].length;
    const Index step = packs_a_ ? packed_a_rows : rows;
    Index* a_rows = buffer_at<Index>(scratch, a_rows_);
    list_points(a_rows, {1, 1, 1, std::min(step, rows)},
                {0, 0, 0, packs_a_ ? terms : a.row_stride});
    product.a = a.data;
    product.a_rows = a_rows;
    product.a_step = packs_a_ ? 1 : a.column_stride;
    T* packed_b = buffer_at<T>(scratch, packed_b_);
    product.b = packs_b_ ? packed_b : b.data;
    product.b_step = b.row_stride;
    product.packed_rows = packs_b_ ? terms : 0;

    // If one sweep over A uses a panel up, it need never leave the first-level cache.
    if (packs_b_ && !packs_a_ && rows <= most_rows_in_sweep) {
      return Panels{columns, loops_.lanes}.for_each([&](Index first, Index width, Index pitch) {
        pack(packed_b, b.from(0, first), terms, width);
        Product<T> panel = product;
        panel.columns = columns < loops_.lanes ? pitch : width;
        panel.c += first;
        panel.finish = product.finish.from(0, first);
        loops_.multiply(panel);
      });
    }
    if (packs_b_) pack(packed_b, b, terms, columns);
    for (Index top = 0; top < rows; top += step) {
      product.rows = std::min(step, rows - top);
      if (packs_a_) {
        T* packed_a = buffer_at<T>(scratch, packed_a_);
        copy_plane<T>({packed_a, terms, 1}, a.from(top, 0), product.rows, terms);
        product.a = packed_a;
      }
      loops_.multiply(product);
      product.c_rows += product.rows;
      if (product.finish.row_bias != nullptr) product.finish.row_bias += product.rows;
    }
  }

  void pack(T* packed, Plane<const T> b, Index rows, Index columns) const {
    if (columns < loops_.lanes) std::fill_n(packed, rows * loops_.lanes, 0);
    Panels{columns, loops_.lanes}.for_each([&](Index first, Index width, Index pitch) {
      copy_plane<T>({packed + first * rows, pitch, 1}, b.from(0, first), rows, width);
    });
  }

  Orientation how_;
  const ProductLoops<T>& loops_;
  ProductOutput<T> output_;
  SparseProduct sparse_;
  bool by_dots_ = false;
  bool packs_a_ = false;
  bool packs_b_ = false;
  int parts_ = 1;
  Index row_blocks_ = 1, column_blocks_ = 1;
  Index most_rows_ = 0, most_columns_ = 0;
  Workspace workspace_;
  std::shared_ptr<const Matmul> uncut_;
  std::size_t packed_a_ = 0, packed_b_ = 0, a_rows_ = 0, c_rows_ = 0;
};

}  // namespace

void install_matmul() {
  kernels::matmul_kernel.implement(DeviceType::Cpu, [](const Launch& launch) {
    return kernels::with_real_type(launch.outputs[0].dtype, [&]<class T>(T) {
      const Index lanes = product_loops<T>().lanes;
      const Orientation plain(launch, false);
      const Orientation swapped(launch, true);
      return routine_of(
          Matmul<T>(launch, swapped.cycles(lanes) < plain.cycles(lanes) ? swapped : plain));
    });
  });
}

}  // namespace spool::cpu
