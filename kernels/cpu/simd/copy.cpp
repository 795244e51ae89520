#include "cpu/simd/copy.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <tuple>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/copy.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// A last vector that would pass the end of a row is moved back to overlap the one before it.
template <bool broadcast, class D, class T>
HWY_INLINE void copy_rows(D d, Plane<T> to, Plane<const T> from, Index rows, Index columns) {
  constexpr Index lanes = hn::MaxLanes(D());
  if constexpr (lanes > 1) {
    if (columns < lanes) return copy_rows<broadcast>(hn::Half<D>(), to, from, rows, columns);
  }
  const Index last = columns - lanes;
  for (Index row = 0; row < rows; ++row, to.data += to.row_stride, from.data += from.row_stride) {
    const auto end = broadcast ? hn::Set(d, *from.data) : hn::LoadU(d, from.data + last);
    for (Index at = 0; at < last; at += lanes) {
      hn::StoreU(broadcast ? end : hn::LoadU(d, from.data + at), d, to.data + at);
    }
    hn::StoreU(end, d, to.data + last);
  }
}

template <class D, class T>
HWY_INLINE void fill_rows(D d, Plane<T> to, Plane<const T> from, Index rows, Index columns) {
  if (from.row_stride != 0 || columns < 1024 || *from.data != 0 || std::signbit(*from.data)) {
    return copy_rows<true>(d, to, from, rows, columns);
  }
  // memset writes whole cache lines without fetching them.
  for (Index row = 0; row < rows; ++row) std::memset(&to.at(row, 0), 0, columns * sizeof(T));
}

template <class D, class T>
HWY_INLINE void reverse_rows(D d, Plane<T> to, Plane<const T> from, Index rows, Index columns) {
  constexpr Index lanes = hn::MaxLanes(D());
  for (Index row = 0; row < rows; ++row, to.data += to.row_stride, from.data += from.row_stride) {
    const T* lowest = from.data - (columns - 1);
    const Index last = columns - lanes;
    for (Index at = 0; at < last; at += lanes) {
      hn::StoreU(hn::Reverse(d, hn::LoadU(d, lowest + at)), d, to.data + last - at);
    }
    hn::StoreU(hn::Reverse(d, hn::LoadU(d, lowest + last)), d, to.data);
  }
}

#if HWY_TARGET != HWY_SCALAR
// Four rows of the target at a time. Shuffles stay within 128 bits, and loads do the rest.
template <class D>
HWY_INLINE void transpose(D d, Plane<float> to, Plane<const float> from, Index rows,
                          Index columns) {
  constexpr Index lanes = hn::MaxLanes(D());
  if constexpr (lanes > 4) {
    if (columns < lanes) return transpose(hn::Half<D>(), to, from, rows, columns);
  }
  const Index step = from.column_stride;
  const hn::Full128<float> quad;
  const hn::Repartition<std::uint64_t, D> pairs;
  constexpr Index band = 32;  // Few enough source lines to stay in cache at any stride.
  for (Index first = 0; first < columns; first += band) {
    for (Index next_row = 0; next_row < rows; next_row += 4) {
      const Index row = std::min(next_row, rows - 4);
      for (Index next = first; next < std::min(first + band, columns); next += lanes) {
        const Index column = std::min(next, columns - lanes);
        const float* in = from.data + row + column * step;
        hn::Vec<D> v[4];
        for (int k = 0; k < 4; ++k) {
          if constexpr (lanes == 4) {
            v[k] = hn::LoadU(d, in + k * step);
          } else {
            v[k] = hn::Combine(d, hn::LoadU(quad, in + (k + 4) * step),
                               hn::LoadU(quad, in + k * step));
          }
        }
        const auto low01 = hn::BitCast(pairs, hn::InterleaveLower(d, v[0], v[1]));
        const auto low23 = hn::BitCast(pairs, hn::InterleaveLower(d, v[2], v[3]));
        const auto high01 = hn::BitCast(pairs, hn::InterleaveUpper(d, v[0], v[1]));
        const auto high23 = hn::BitCast(pairs, hn::InterleaveUpper(d, v[2], v[3]));
        const Index pitch = to.row_stride;
        float* out = to.data + row * pitch + column;
        hn::StoreU(hn::BitCast(d, hn::InterleaveLower(pairs, low01, low23)), d, out);
        hn::StoreU(hn::BitCast(d, hn::InterleaveUpper(pairs, low01, low23)), d, out + pitch);
        hn::StoreU(hn::BitCast(d, hn::InterleaveLower(pairs, high01, high23)), d, out + 2 * pitch);
        hn::StoreU(hn::BitCast(d, hn::InterleaveUpper(pairs, high01, high23)), d, out + 3 * pitch);
      }
    }
  }
}
#endif

/// The source holds its two or three rows in turns, as a kernel's taps or a pixel's colours do.
template <int rows, class D, class T>
HWY_INLINE void deinterleave(D d, Plane<T> to, const T* from, Index columns) {
  constexpr Index lanes = hn::MaxLanes(D());
  for (Index next = 0; next < columns; next += lanes) {
    const Index at = std::min(next, columns - lanes);
    hn::Vec<D> v[3];
    if constexpr (rows == 2) {
      hn::LoadInterleaved2(d, from + at * rows, v[0], v[1]);
    } else {
      hn::LoadInterleaved3(d, from + at * rows, v[0], v[1], v[2]);
    }
    for (int row = 0; row < rows; ++row) hn::StoreU(v[row], d, to.data + row * to.row_stride + at);
  }
}

template <class T>
void copy_any(const Plane<T>& target, const Plane<const T>& source, Index rows, Index columns,
              const Layers& layers) {
  Plane<T> to = target;
  Plane<const T> from = source;
  const auto turn = [&] {
    to = to.transposed();
    from = from.transposed();
    std::swap(rows, columns);
  };
  const auto each_layer = [&](auto copy) HWY_ATTR {
    for (Index layer = 0; layer < layers.count; ++layer) {
      to.data = target.data + layer * layers.to;
      from.data = source.data + layer * layers.from;
      copy();
    }
  };
  if (columns == 1 || (rows > 1 && std::abs(to.row_stride) < to.column_stride)) turn();
  if (to.column_stride == 1) {
    const hn::ScalableTag<T> d;
    const bool fills_vector = columns >= static_cast<Index>(hn::Lanes(d));
    if (from.column_stride == 1) {
      return each_layer([&]() HWY_ATTR { copy_rows<false>(d, to, from, rows, columns); });
    }
    if (from.column_stride == 0)
      return each_layer([&]() HWY_ATTR { fill_rows(d, to, from, rows, columns); });
    if (from.column_stride == -1 && fills_vector) {
      return each_layer([&]() HWY_ATTR { reverse_rows(d, to, from, rows, columns); });
    }
#if HWY_TARGET != HWY_SCALAR
    if constexpr (std::is_same_v<T, float>) {
      const hn::CappedTag<float, 8> eight;
      if (from.row_stride == 1 && rows >= 4 && columns >= 4) {
        return each_layer([&]() HWY_ATTR { transpose(eight, to, from, rows, columns); });
      }
      if (from.row_stride == 1 && from.column_stride == rows && fills_vector) {
        if (rows == 2)
          return each_layer([&]() HWY_ATTR { deinterleave<2>(d, to, from.data, columns); });
        if (rows == 3)
          return each_layer([&]() HWY_ATTR { deinterleave<3>(d, to, from.data, columns); });
      }
    }
#endif
  }
  if (columns < 4 && rows > columns) turn();
  each_layer([&] {
    for (Index row = 0; row < rows; ++row) {
      for (Index column = 0; column < columns; ++column) to.at(row, column) = from.at(row, column);
    }
  });
}

auto plane_copies() { return std::tuple(&copy_any<float>, &copy_any<double>, &copy_any<Index>); }

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu {

HWY_EXPORT(plane_copies);

template <class T>
void copy_plane(const Plane<T>& to, const Plane<const T>& from, Index rows, Index columns,
                const Layers& layers) {
  static const auto best = std::get<decltype(&copy_plane<T>)>(HWY_DYNAMIC_DISPATCH(plane_copies)());
  best(to, from, rows, columns, layers);
}

template void copy_plane(const Plane<float>&, const Plane<const float>&, Index, Index,
                         const Layers&);
template void copy_plane(const Plane<double>&, const Plane<const double>&, Index, Index,
                         const Layers&);
template void copy_plane(const Plane<Index>&, const Plane<const Index>&, Index, Index,
                         const Layers&);

}  // namespace spool::cpu
#endif
