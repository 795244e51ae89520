#include "spool/kernels/order.h"

#include <algorithm>
#include <numeric>

#include "cpu/platform.h"
#include "cpu/workers.h"
#include "src/element_types.h"

namespace spool::cpu {
namespace {

using kernels::convert;
using kernels::Direction;

template <class T>
Routine prepare_cumsum(const Launch& launch) {
  using Total = kernels::Total<kernels::ComputeType<T>>;
  using Sum = kernels::SumType<T>;
  constexpr Index most_lanes = 256;  // Neighbouring lines, which advance together.
  const Shape shape = launch.inputs[0].shape;
  const Index length = shape[1];
  const Index inner = shape[2];
  const Index groups = divide_up(inner, most_lanes);
  const bool down = launch.attributes<Direction>() == Direction::Down;
  const Index step = down ? -inner : inner;
  const int parts = parts_for(2.0 * shape.numel(), shape[0] * groups);
  return {[=](const Arguments& arguments) {
    const T* x = arguments.input<T>(0);
    Sum* sums = arguments.output<Sum>(0);
    const auto add = [=](Total& total, Index at) {
      sums[at] = convert<Sum>(total += convert<Total>(x[at]));
    };
    parallel(parts, [&](int part) {
      const Range range = share(shape[0] * groups, part, parts);
      for (Index piece = range.begin; piece < range.end; ++piece) {
        const Index first_lane = piece % groups * most_lanes;
        const Index lanes = std::min(most_lanes, inner - first_lane);
        Index at = (piece / groups * length + (down ? length - 1 : 0)) * inner + first_lane;
        if (lanes == 1) {
          Total total = 0;
          for (Index done = 0; done < length; ++done, at += step) add(total, at);
          continue;
        }
        Total totals[most_lanes];
        std::fill_n(totals, lanes, 0);
        for (Index done = 0; done < length; ++done, at += step) {
          for (Index lane = 0; lane < lanes; ++lane) add(totals[lane], at + lane);
        }
      }
    });
  }};
}

template <class Key>
struct Entry {
  Key key;
  Index position;

  bool operator<(const Entry& other) const {
    return key != other.key ? key < other.key : position < other.position;
  }
};

/// A stable sort, a byte at a time, that moves between two buffers. Returns the one it ends in.
template <class Key>
Entry<Key>* radix_sort(Entry<Key>* from, Entry<Key>* to, Index count) {
  for (std::size_t shift = 0; shift < 8 * sizeof(Key); shift += 8) {
    const auto digit = [shift](const Entry<Key>& entry) { return (entry.key >> shift) & 255; };
    Index starts[256] = {};
    for (Index at = 0; at < count; ++at) ++starts[digit(from[at])];
    if (starts[digit(from[0])] == count) continue;
    std::exclusive_scan(starts, starts + 256, starts, Index{0});
    for (Index at = 0; at < count; ++at) to[starts[digit(from[at])]++] = from[at];
    std::swap(from, to);
  }
  return from;
}

/// Sorts the least `selected_count` of `count` entries into `entries`, which holds no others.
template <class Item, class GetEntry>
void select_least(Item* entries, Index selected_count, Index count, GetEntry get_entry) {
  Item* const end = entries + selected_count;
  for (Index index = 0; index < selected_count; ++index) entries[index] = get_entry(index);
  std::make_heap(entries, end);
  for (Index index = selected_count; index < count; ++index) {
    const Item entry = get_entry(index);
    if (entry.key >= entries[0].key) continue;
    std::pop_heap(entries, end);
    end[-1] = entry;
    std::push_heap(entries, end);
  }
  std::sort_heap(entries, end);
}

template <class T>
Routine prepare_argsort(const Launch& launch) {
  using Value = kernels::ComputeType<T>;
  using Item = Entry<decltype(kernels::sort_key(Value{}, {}))>;
  const auto direction = launch.attributes<Direction>();
  const Index rows = launch.inputs[0].shape[0];
  const Index length = launch.inputs[0].shape[1];
  const Index wanted = launch.outputs[0].shape[1];
  const int parts = parts_for(30.0 * rows * length, rows);
  Workspace workspace;
  const bool selects = wanted * 32 <= length;
  workspace.each.add<Item>(selects ? wanted : 2 * length);
  const auto run = [=](const Arguments& arguments) {
    parallel(parts, [&](int part) {
      const Range range = share(rows, part, parts);
      for (Index row = range.begin; row < range.end; ++row) {
        auto* items = static_cast<Item*>(workspace.of_part(arguments, part));
        const T* x = arguments.input<T>(0) + row * length;
        const auto get_entry = [&](Index at) {
          return Item{kernels::sort_key(convert<Value>(x[at]), direction), at};
        };
        for (Index at = 0; !selects && at < length; ++at) items[at] = get_entry(at);
        if (selects) {
          select_least(items, wanted, length, get_entry);
        } else if (length < 64) {
          std::sort(items, items + length);
        } else {
          items = radix_sort(items, items + length, length);
        }
        Index* positions = arguments.output<Index>(0) + row * wanted;
        for (Index at = 0; at < wanted; ++at) positions[at] = items[at].position;
      }
    });
  };
  return {run, workspace.bytes(parts)};
}

}  // namespace

void install_order() {
  kernels::cumsum_kernel.implement(DeviceType::Cpu, [](const Launch& launch) {
    return kernels::dispatch_stored_type(launch.inputs[0].dtype,
                                         [&]<class T>(T) { return prepare_cumsum<T>(launch); });
  });
  kernels::argsort_kernel.implement(DeviceType::Cpu, [](const Launch& launch) {
    return kernels::dispatch_stored_type(launch.inputs[0].dtype,
                                         [&]<class T>(T) { return prepare_argsort<T>(launch); });
  });
}

}  // namespace spool::cpu
