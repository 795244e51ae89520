#include "cpu/simd/product.h"

#include <tuple>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/product.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

/// One panel of B against some rows of A, over a few runs.
template <class T>
struct Block {
  const Product<T>& product;
  std::span<const Run> runs;
  Index column;
  Index last_vector;  // It ends with the panel, so it may overlap the vector before it.
  const T* b;
  Index b_step;
  bool accumulate;
  bool finishes;
};

/// Hides a value's origin. GCC would otherwise work out every address of every epilogue up front,
/// and spill them.
template <class T>
HWY_INLINE T opaque(T value) {
  asm volatile("" : "+r"(value));
  return value;
}

/// Starts to take a cache line that will be written.
HWY_INLINE void claim_line(const void* address) {
#if HWY_ARCH_X86
  asm volatile("prefetchw (%0)" : : "r"(address));  // The builtin would only ask to read it.
#else
  __builtin_prefetch(address, 1);
#endif
}

// A tile of C stays in registers for a whole block. Past the last row it repeats that row.
template <int height, int vectors, bool lanewise, class T>
HWY_NOINLINE void multiply_tiles(const Block<T>& block, Index first_row, Index end_row) {
  const hn::ScalableTag<T> d;
  constexpr Index lanes = hn::MaxLanes(decltype(d)());
  const Product<T>& product = block.product;
  const Finish<T>& finish = product.finish;
  const Index last_vector = vectors == 1 ? 0 : block.last_vector;
  const auto across = [=](int j) { return j == vectors - 1 ? last_vector : j * lanes; };
  const Index a_step = product.a_step;
  const Index b_step = block.b_step;

  for (Index top = first_row; top < end_row; top += height) {
    const Index* a_rows = product.a_rows + top;
    const Index* c_rows = product.c_rows + top;
    Index repeated[2][height];
    if (HWY_UNLIKELY(top + height > end_row)) {
      for (int i = 0; i < height; ++i) {
        repeated[0][i] = a_rows[std::min<Index>(i, end_row - top - 1)];
        repeated[1][i] = c_rows[std::min<Index>(i, end_row - top - 1)];
      }
      a_rows = repeated[0];
      c_rows = repeated[1];
    }
    const T* a[height];
    hn::Vec<decltype(d)> sums[height][vectors];
    SPOOL_UNROLLED for (int i = 0; i < height; ++i) {
      a[i] = opaque(product.a + (lanewise ? block.column : 0) + a_rows[i]);
      SPOOL_UNROLLED for (int j = 0; j < vectors; ++j) sums[i][j] = hn::Zero(d);
    }

    if (product.contended) {
      SPOOL_UNROLLED for (int i = 0; i < height; ++i)
          claim_line(product.c + block.column + c_rows[i]);
    }

    for (const Run& run : block.runs) {
      Index at = run.a;
      const T* b = block.b + run.b * b_step;
      const T* const b_end = b + run.length * b_step;
      do {
        hn::Vec<decltype(d)> bs[vectors];
        SPOOL_UNROLLED for (int j = 0; j < vectors; ++j) bs[j] = hn::LoadU(d, b + across(j));
        SPOOL_UNROLLED for (int i = 0; i < height; ++i) {
          SPOOL_UNROLLED for (int j = 0; j < vectors; ++j) {
            const auto value =
                lanewise ? hn::LoadU(d, a[i] + at + across(j)) : hn::Set(d, a[i][at]);
            sums[i][j] = hn::MulAdd(value, bs[j], sums[i][j]);
          }
        }
        at = opaque(at + a_step);
        b += b_step;
      } while (b != b_end);
    }

// Runs `statement` on each `sum`, with `place` as its address in a matrix that is laid out as C.
#define SPOOL_FOR_TILE(matrix, statement)                             \
  SPOOL_UNROLLED for (int j = 0; j < vectors; ++j) {                  \
    auto* const column = opaque((matrix) + block.column + across(j)); \
    SPOOL_UNROLLED for (int i = 0; i < height; ++i) {                 \
      [[maybe_unused]] auto* const place = column + offsets[i];       \
      auto& sum = sums[i][j];                                         \
      statement;                                                      \
    }                                                                 \
  }
    Index offsets[height];
    SPOOL_UNROLLED for (int i = 0; i < height; ++i) offsets[i] = c_rows[i];
    if (block.accumulate) SPOOL_FOR_TILE(product.c, sum += hn::LoadU(d, place))
    if (block.finishes) {
      const auto zero = hn::Zero(d);
      if (finish.column_bias) SPOOL_FOR_TILE(finish.column_bias, sum += hn::LoadU(d, column))
      if (finish.row_bias) {
        const T* bias = opaque(finish.row_bias + top);
        const Index last = opaque(end_row - top - 1);
        SPOOL_FOR_TILE(product.c, sum += hn::Set(d, bias[i < last ? i : last]))
      }
      if (finish.addend) SPOOL_FOR_TILE(finish.addend, sum += hn::LoadU(d, place))
      if (finish.relu) SPOOL_FOR_TILE(product.c, sum = hn::IfThenZeroElse(sum <= zero, sum))
      if (finish.gate) {
        SPOOL_FOR_TILE(finish.gate, sum = hn::IfThenZeroElse(hn::LoadU(d, place) <= zero, sum))
      }
    }
    SPOOL_FOR_TILE(product.c, hn::StoreU(sum, d, place))
#undef SPOOL_FOR_TILE
  }
}

template <int height, int vectors, class T>
void multiply_rows(const Block<T>& block, Index first_row, Index end_row) {
  if (block.product.lanewise) {
    return multiply_tiles<height / 2 + 1, vectors, true>(block, first_row, end_row);
  }
  // Speed in float64 is not worth the code of a second height.
  constexpr int low = std::is_same_v<T, float> ? (height == 6 ? 4 : height / 2) : height;
  const Index left_over = (end_row - first_row) % height;
  Index cut = end_row - (left_over <= low ? left_over : 0);
  if (cut < end_row && cut > first_row && left_over + height <= 2 * low) cut -= height;
  if (first_row < cut) multiply_tiles<height, vectors, false>(block, first_row, cut);
  if (cut < end_row) multiply_tiles<low, vectors, false>(block, cut, end_row);
}

template <class T>
void multiply_runs(const Product<T>& product, std::span<const Run> runs, bool first, bool last) {
  constexpr Index lanes = hn::MaxLanes(hn::ScalableTag<T>());
  constexpr Index rows_in_cache = 144;
  const Panels panels{product.columns, lanes};
  const bool packed = product.packed_rows > 0;
  for (Index top = 0; top < product.rows;) {
    const Index left = product.rows - top;
    const Index bottom = top + (left < rows_in_cache * 3 / 2 ? left : rows_in_cache);
    for (Index column = 0; column < product.columns; column += panels.width(column)) {
      const Index width = panels.width(column);
      const Block<T> block{product,
                           runs,
                           column,
                           width - lanes,
                           product.b + column * (packed ? product.packed_rows : 1),
                           packed ? panels.pitch(column) : product.b_step,
                           product.accumulate || !first,
                           last};
      // Twelve sums and their operands fill sixteen registers.
      if (width > 2 * lanes) {
        multiply_rows<4, 3>(block, top, bottom);
      } else if (width > lanes) {
        multiply_rows<6, 2>(block, top, bottom);
      } else {
        multiply_rows<8, 1>(block, top, bottom);
      }
    }
    top = bottom;
  }
}

template <class T>
void multiply(const Product<T>& product) {
  Index total = 0;
  for (const Run& run : product.runs) total += run.length;
  if (total <= most_terms) return multiply_runs(product, product.runs, true, true);

  const Index terms_in_block = divide_up(total, divide_up(total, most_terms));
  Run pieces[most_terms];
  std::size_t count = 0;
  Index taken = 0;
  Index done = 0;
  for (Run run : product.runs) {
    while (run.length > 0) {
      const Index length = std::min(run.length, terms_in_block - taken);
      pieces[count++] = {run.a, run.b, length};
      run = {run.a + length * product.a_step, run.b + length, run.length - length};
      taken += length;
      if (taken < terms_in_block && done + taken < total) continue;
      multiply_runs(product, {pieces, count}, done == 0, done + taken == total);
      done += taken;
      taken = 0;
      count = 0;
    }
  }
}

template <class T>
ProductLoops<T> loops_of() {
  return {static_cast<Index>(hn::MaxLanes(hn::ScalableTag<T>())), multiply<T>};
}

auto all_product_loops() { return std::tuple(loops_of<float>(), loops_of<double>()); }

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu {

HWY_EXPORT(all_product_loops);

template <class T>
const ProductLoops<T>& product_loops() {
  static const auto best = std::get<ProductLoops<T>>(HWY_DYNAMIC_DISPATCH(all_product_loops)());
  return best;
}

template const ProductLoops<float>& product_loops();
template const ProductLoops<double>& product_loops();

}  // namespace spool::cpu
#endif
