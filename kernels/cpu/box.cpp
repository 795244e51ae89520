#include "cpu/box.h"

#include <algorithm>
#include <cstdlib>

#include "cpu/simd/copy.h"
#include "spool/kernels/window.h"

namespace spool::cpu {

void list_points(Index* offsets, const Axes& sizes, const Axes& strides) {
  const Index count = sizes[width_axis];
  const Index step = strides[width_axis];
  for_each_line(sizes, [&](const Axes& line) {
    Index offset = dot(line, strides);
    for (Index at = 0; at < count; ++at, offset += step) offsets[at] = offset;
    offsets += count;
  });
}

BoxLayout::BoxLayout(const Operand& operand) {
  if (!operand.present()) return;
  const Operand full = kernels::with_three_spatial_axes(operand);
  constexpr int source[box_axes] = {0, 2, 3, 4, 1};
  for (int axis = 0; axis < box_axes; ++axis) {
    sizes[axis] = full.shape[source[axis]];
    strides[axis] = full.strides[source[axis]];
  }
}

bool BoxLayout::matches(const Axes& other_strides) const {
  for (int axis = 0; axis < box_axes; ++axis) {
    if (sizes[axis] > 1 && strides[axis] != other_strides[axis]) return false;
  }
  return true;
}

template <class T>
void copy_box(T* to, const Axes& to_strides, const T* from, const Axes& from_strides,
              const Axes& sizes) {
  struct Loop {
    Index size = 1, to = 0, from = 0;
  };
  Loop loops[box_axes];
  int count = 0;
  for (int axis = box_axes - 1; axis >= 0; --axis) {
    if (sizes[axis] == 1) continue;
    const Loop next{sizes[axis], to_strides[axis], from_strides[axis]};
    Loop& inner = loops[std::max(count - 1, 0)];
    if (count > 0 && next.to == inner.to * inner.size && next.from == inner.from * inner.size) {
      inner.size *= next.size;
    } else {
      loops[count++] = next;
    }
  }
  // The plane has the axis on which each side is nearest to contiguous.
  for (int index = 1; index < count; ++index) {
    if (std::abs(loops[index].to) < std::abs(loops[0].to)) std::swap(loops[index], loops[0]);
  }
  for (int index = 2; index < count; ++index) {
    if (std::abs(loops[index].from) < std::abs(loops[1].from)) std::swap(loops[index], loops[1]);
  }
  const auto [columns, rows, first, second, third] = loops;
  for (Index k = 0; k < third.size; ++k) {
    for (Index j = 0; j < second.size; ++j) {
      copy_plane<T>({to + k * third.to + j * second.to, rows.to, columns.to},
                    {from + k * third.from + j * second.from, rows.from, columns.from}, rows.size,
                    columns.size, {first.size, first.to, first.from});
    }
  }
}

template void copy_box(float*, const Axes&, const float*, const Axes&, const Axes&);
template void copy_box(double*, const Axes&, const double*, const Axes&, const Axes&);

}  // namespace spool::cpu
