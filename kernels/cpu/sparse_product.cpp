#include "cpu/sparse_product.h"

namespace spool::cpu {
namespace {

constexpr Index most_rows_in_strip = 256;
constexpr Index floats_in_cache = 6656;

/// The most terms to take at a time against a panel of this pitch.
Index band_size(Index pitch) { return std::min<Index>(floats_in_cache / pitch, 64); }

bool has_many_zeros(Plane<const float> a, Index rows, Index terms) {
  // Large prime steps spread the samples over rows and columns alike.
  constexpr int samples = 128;
  const Index row_step = 1009 % rows;
  const Index term_step = 617 % terms;
  int zeros = 0;
  Index row = 0;
  Index term = 0;
  for (int count = 0; count < samples; ++count) {
    zeros += static_cast<int>(a.at(row, term) == 0);
    row += row_step - (row + row_step >= rows ? rows : 0);
    term += term_step - (term + term_step >= terms ? terms : 0);
  }
  return zeros >= samples * 7 / 16;
}

}  // namespace

SparseProduct::SparseProduct(Index rows, Index terms, Index columns, BufferLayout& buffers)
    : lanes_(product_loops<float>().lanes) {
  if (!suits(rows, terms, columns)) {
    lanes_ = 0;
    return;
  }
  const Index strip = std::min(rows, most_rows_in_strip);
  const Index widest = SparseLoops::most_vectors * lanes_;
  a_ = buffers.add<float>(strip * odd_lines(terms));
  nonzeros_ = buffers.add<std::uint64_t>(strip * divide_up(terms, band_size(widest)));
  packed_b_ = buffers.add<float>(floats_in_cache);
  sums_ = buffers.add<float>(strip * widest);
}

// Packing B must be repaid by the rows, and listing A's elements by the columns.
bool SparseProduct::suits(Index rows, Index terms, Index columns) const {
  return lanes_ > 1 && rows >= 24 && terms >= 24 && columns > SparseLoops::fewest_vectors * lanes_;
}

bool SparseProduct::try_multiply(const Product<float>& product, Plane<const float> a,
                                 Plane<const float> b, Index terms, void* scratch) const {
  if (!suits(product.rows, terms, product.columns) || !has_many_zeros(a, product.rows, terms)) {
    return false;
  }
  const SparseLoops& loops = sparse_loops();
  const Index vectors = divide_up(product.columns, lanes_);
  const Index panels = divide_up(vectors, SparseLoops::most_vectors);
  const Index bands = divide_up(terms, band_size(divide_up(vectors, panels) * lanes_));
  const Index strips = divide_up(product.rows, most_rows_in_strip);
  auto* nonzeros = buffer_at<std::uint64_t>(scratch, nonzeros_);
  for (Index strip = 0; strip < strips; ++strip) {
    const Range rows = share(product.rows, strip, strips);
    Plane<const float> own = a.from(rows.begin, 0);
    if (own.column_stride != 1) {
      const Plane<float> copy{buffer_at<float>(scratch, a_), odd_lines(terms), 1};
      copy_plane(copy, own, rows.size(), terms);
      own = {copy.data, copy.row_stride, 1};
    }
    for (Index panel = 0; panel < panels; ++panel) {
      const Range span = share(vectors, panel, panels);
      const Index column = span.begin * lanes_;
      Finish<float> finish = product.finish.from(0, column);
      if (finish.row_bias != nullptr) finish.row_bias += rows.begin;
      for (Index band = 0; band < bands; ++band) {
        const Range some = share(terms, band, bands);
        const float* values = &own.at(0, some.begin);
        std::uint64_t* bits = nonzeros + band * rows.size();
        if (panel == 0) loops.find_nonzeros(bits, values, own.row_stride, rows.size(), some.size());
        loops.multiply({.rows = rows.size(),
                        .terms = some.size(),
                        .columns = std::min(span.end * lanes_, product.columns) - column,
                        .a = values,
                        .a_stride = own.row_stride,
                        .nonzeros = bits,
                        .b = b.from(some.begin, column),
                        .packed_b = buffer_at<float>(scratch, packed_b_),
                        .sums = buffer_at<float>(scratch, sums_),
                        .continues = band > 0,
                        .c = band + 1 == bands ? product.c + column : nullptr,
                        .c_rows = product.c_rows + rows.begin,
                        .accumulate = product.accumulate,
                        .finish = finish});
      }
    }
  }
  return true;
}

}  // namespace spool::cpu
