#include "cpu/tile_io.h"

#include <algorithm>

#include "cpu/simd/convert.h"
#include "spool/kernels/convert.h"

namespace spool::cpu {
namespace {

template <class To, class From>
void convert_row(To* out, const From* in, Index count) {
  if constexpr (std::is_same_v<To, float> || std::is_same_v<From, float>) {
    convert_floats(out, in, count);
  } else {
    for (Index at = 0; at < count; ++at) out[at] = kernels::convert<To>(in[at]);
  }
}

template <class To, class From>
void convert_plane(Plane<To> to, Plane<const From> from, Index rows, Index columns) {
  if constexpr (std::is_same_v<To, From> && sizeof(To) > 1) {
    copy_plane(to, from, rows, columns);
  } else {
    if (columns == 1 && rows > 1) return convert_plane(to.transposed(), from.transposed(), 1, rows);
    for (Index row = 0; row < rows; ++row) {
      To* const out = &to.at(row, 0);
      const From* const in = &from.at(row, 0);
      if (to.column_stride == 1 && from.column_stride == 0) {
        std::fill_n(out, columns, kernels::convert<To>(*in));
      } else if (to.column_stride == 1 && from.column_stride == 1) {
        convert_row(out, in, columns);
      } else {
        for (Index at = 0; at < columns; ++at) {
          out[at * to.column_stride] = kernels::convert<To>(in[at * from.column_stride]);
        }
      }
    }
  }
}

}  // namespace

template <class T>
void load_plane(const Plane<T>& to, const TileView& view) {
  kernels::with_element_type(view.dtype, [&]<class Stored>(Stored) {
    // The compiler vectorises loads of bytes, but not of bools.
    using Loaded = std::conditional_t<std::is_same_v<Stored, bool>, std::uint8_t, Stored>;
    convert_plane(to, view.as<const Loaded>(), view.rows, view.columns);
  });
}

template <class T>
void store_plane(const TileView& view, const Plane<const T>& from) {
  kernels::with_element_type(view.dtype, [&]<class Stored>(Stored) {
    convert_plane(view.as<Stored>(), from, view.rows, view.columns);
  });
}

template void load_plane(const Plane<float>&, const TileView&);
template void store_plane(const TileView&, const Plane<const float>&);
template void load_plane(const Plane<double>&, const TileView&);
template void store_plane(const TileView&, const Plane<const double>&);
template void load_plane(const Plane<Index>&, const TileView&);
template void store_plane(const TileView&, const Plane<const Index>&);
template void load_plane(const Plane<std::uint8_t>&, const TileView&);
template void store_plane(const TileView&, const Plane<const std::uint8_t>&);

}  // namespace spool::cpu
