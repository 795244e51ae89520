#include "cpu/simd/dots.h"

#include <tuple>

#include "cpu/simd/product.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/dots.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

/// Stores the sum of the lanes of each of four vectors.
template <class D, class T>
HWY_INLINE void store_lane_sums(D d, const hn::Vec<D>* four, T* out) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (std::is_same_v<T, float>) {
    const auto add_pairs = [](auto tag, auto a, auto b) HWY_ATTR {
      const auto x = hn::BitCast(tag, a);
      const auto y = hn::BitCast(tag, b);
      return hn::BitCast(D(), hn::InterleaveLower(tag, x, y)) +
             hn::BitCast(D(), hn::InterleaveUpper(tag, x, y));
    };
    HWY_ALIGN float quads[hn::MaxLanes(D())];
    hn::Store(add_pairs(hn::Repartition<std::uint64_t, D>(), add_pairs(d, four[0], four[1]),
                        add_pairs(d, four[2], four[3])),
              d, quads);
    const hn::Full128<float> quad;
    auto sums = hn::Load(quad, quads);
    for (std::size_t at = 4; at < std::size(quads); at += 4) sums += hn::Load(quad, quads + at);
    return hn::StoreU(sums, quad, out);
  }
#endif
  for (int j = 0; j < 4; ++j) out[j] = hn::GetLane(hn::SumOfLanes(d, four[j]));
}

// A tile of sums stays in registers, and its rows of B in the first-level cache while those of A go
// by. Past the last row of B it repeats that row.
template <int height, int width, class T>
HWY_NOINLINE void dot_tiles(const Dots<T>& dots, Range rows, Range columns, bool accumulate) {
  const hn::ScalableTag<T> d;
  constexpr Index lanes = hn::MaxLanes(decltype(d)());
  // The first vector gives only the lanes that whole vectors leave over.
  const Index terms = dots.terms;
  const Index head = (terms - 1) % lanes + 1;
  for (Index left = columns.begin; left < columns.end; left += width) {
    const Index count = std::min<Index>(width, columns.end - left);
    const T* b[width];
    SPOOL_UNROLLED for (int j = 0; j < width; ++j) {
      b[j] = dots.b + (left + std::min<Index>(j, count - 1)) * dots.b_stride;
    }
    for (Index top = rows.begin; top < rows.end; top += height) {
      const T* a[height];
      hn::Vec<decltype(d)> sums[height][width];
      SPOOL_UNROLLED for (int i = 0; i < height; ++i) {
        a[i] = dots.a + (top + i) * dots.a_stride;
        SPOOL_UNROLLED for (int j = 0; j < width; ++j) {
          sums[i][j] = hn::LoadU(d, a[i]) * hn::LoadU(d, b[j]);
          if (head < lanes) sums[i][j] = hn::IfThenElseZero(hn::FirstN(d, head), sums[i][j]);
        }
      }
      for (Index at = head; at < terms; at += lanes) {
        hn::Vec<decltype(d)> as[height];
        SPOOL_UNROLLED for (int i = 0; i < height; ++i) as[i] = hn::LoadU(d, a[i] + at);
        SPOOL_UNROLLED for (int j = 0; j < width; ++j) {
          const auto some = hn::LoadU(d, b[j] + at);
          SPOOL_UNROLLED for (int i = 0; i < height; ++i) {
            sums[i][j] = hn::MulAdd(as[i], some, sums[i][j]);
          }
        }
      }
      T totals[height][width];
      SPOOL_UNROLLED for (int i = 0; i < height; ++i) {
        SPOOL_UNROLLED for (int j = 0; j < width; j += 4) {
          store_lane_sums(d, sums[i] + j, totals[i] + j);
        }
      }
      SPOOL_UNROLLED for (int i = 0; i < height; ++i) {
        T* c = dots.c + dots.c_rows[top + i] + left;
        if (count == width && !accumulate) {
          std::memcpy(c, totals[i], sizeof(totals[i]));
        } else {
          for (Index j = 0; j < count; ++j) c[j] = accumulate ? c[j] + totals[i][j] : totals[i][j];
        }
      }
    }
  }
}

template <class T>
void dot_rows(const Dots<T>& dots, Range rows, bool accumulate) {
  if (rows.size() == 1) return dot_tiles<1, 8>(dots, rows, {0, dots.columns}, accumulate);
  // Twelve sums and their operands fill sixteen registers. One or two pairs take the other rows.
  const Index cut = rows.end - (3 - rows.size() % 3) % 3 * 2;
  for (Index left = 0; left < dots.columns; left += 4) {
    const Range columns{left, std::min(left + 4, dots.columns)};
    if (rows.begin < cut) dot_tiles<3, 4>(dots, {rows.begin, cut}, columns, accumulate);
    if (cut < rows.end) dot_tiles<2, 4>(dots, {cut, rows.end}, columns, accumulate);
  }
}

template <class T>
void all_dots(const Dots<T>& dots) {
  // Four rows of B take half of the first-level cache, and a strip of A half of the second.
  constexpr Index most_in_row = 4096 / sizeof(T);
  constexpr Index most_in_strip = (256 << 10) / sizeof(T);
  const Index passes = divide_up(dots.terms, most_in_row);
  const Index strips = divide_up(dots.rows, most_in_strip / divide_up(dots.terms, passes));
  for (Index pass = 0; pass < passes; ++pass) {
    const auto start = [&](Index index) {
      return index == passes ? dots.terms : dots.terms * index / passes / 16 * 16;
    };
    Dots<T> some = dots;
    some.a += start(pass);
    some.b += start(pass);
    some.terms = start(pass + 1) - start(pass);
    for (Index strip = 0; strip < strips; ++strip) {
      dot_rows(some, share(dots.rows, strip, strips), pass > 0);
    }
  }
}

auto dot_loops() { return std::tuple(&all_dots<float>, &all_dots<double>); }

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu {

HWY_EXPORT(dot_loops);

template <class T>
void multiply_by_dots(const Dots<T>& dots) {
  static const auto best = std::get<void (*)(const Dots<T>&)>(HWY_DYNAMIC_DISPATCH(dot_loops)());
  best(dots);
}

template void multiply_by_dots(const Dots<float>&);
template void multiply_by_dots(const Dots<double>&);

}  // namespace spool::cpu
#endif
