#include "spool/kernels/index.h"

#include "cpu/fault.h"
#include "cpu/odometer.h"
#include "cpu/platform.h"
#include "src/add_stored.h"

namespace spool::cpu {
namespace {

/// Pairs each element of `walked`, which has the index's shape, with the one of `indexed` that its
/// index picks. It goes by lines along the last axis.
class Pairing {
 public:
  Pairing(const Operand& walked, const Operand& index, const Operand& indexed, int axis)
      : shape_(index.shape),
        strides_{walked.strides, index.strides, indexed.strides, contiguous_strides(shape_)},
        limit_(indexed.shape[axis]),
        index_step_(indexed.strides[axis]) {
    strides_[2][axis] = 0;
    // Lines of one element would be all overhead.
    while (shape_.rank() > 1 && shape_.back() == 1) shape_.erase(shape_.rank() - 1);
  }

  const Shape& shape() const { return shape_; }

  Index limit() const { return limit_; }

  /// Whether each line has one index, which pairs two contiguous rows.
  bool pairs_rows() const {
    const int last = shape_.rank() - 1;
    return strides_[1][last] == 0 && strides_[0][last] == 1 && strides_[2][last] == 1;
  }

  /// Calls `pair(walked offset, indexed offset, whether the index is good)` over a range of an
  /// axis. If it pairs rows, it skips those whose index is good but not `wanted`.
  template <class Pair>
  void walk(const Arguments& arguments, int axis, Range range, Range wanted, Pair pair) const {
    Shape lines = shape_;
    lines[axis] = range.size();
    const int last = lines.rank() - 1;
    const Index length = lines[last];
    lines.erase(last);
    const Index walked_step = strides_[0][last];
    const Index chosen_step = strides_[1][last];
    const Index indexed_step = strides_[2][last];
    const bool by_rows = pairs_rows();
    Odometer<4> line(lines, strides_, 0);
    for (Index left = lines.numel(); left > 0; --left, line.advance()) {
      const auto start = [&](int operand) {
        return line[operand] + range.begin * strides_[operand][axis];
      };
      const Index* chosen = arguments.input<Index>(1) + start(1);
      const Index walked = start(0);
      const Index indexed = start(2);
      const auto valid = [limit = static_cast<std::uint64_t>(limit_)](Index index) {
        return static_cast<std::uint64_t>(index) < limit;
      };
      if (by_rows && valid(*chosen)) {
        if (*chosen < wanted.begin || *chosen >= wanted.end) continue;
        const Index row = indexed + *chosen * index_step_;
        for (Index at = 0; at < length; ++at) pair(walked + at, row + at, true);
        continue;
      }
      // The loop that does the work makes no call, so all that it needs stays in registers.
      const Index index_step = index_step_;
      Index at = 0;
      if (chosen_step == 1 && walked_step == 1 && indexed_step == 0 && index_step == 1) {
        for (; at < length && valid(chosen[at]); ++at)
          pair(walked + at, indexed + chosen[at], true);
      }
      for (; at < length; ++at) {
        for (; at < length && valid(chosen[at * chosen_step]); ++at) {
          pair(walked + at * walked_step,
               indexed + at * indexed_step + chosen[at * chosen_step] * index_step, true);
        }
        if (at == length) break;
        raise_fault(arguments, start(3) + at, chosen[at * chosen_step], limit_);
        pair(walked + at * walked_step, 0, false);
      }
    }
  }

 private:
  Shape shape_;
  std::array<Shape, 4> strides_;
  Index limit_;
  Index index_step_;
};

/// The first axis but `except` that is long enough to share out, or else the longest; -1 if none.
int axis_to_share(const Shape& shape, int except) {
  int best = -1;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (axis != except && (best < 0 || (shape[best] < 32 && shape[axis] > shape[best])))
      best = axis;
  }
  return best;
}

template <class T>
Routine prepare_gather(const Launch& launch) {
  const Pairing pairing(launch.outputs[0], launch.inputs[1], launch.inputs[0],
                        static_cast<int>(launch.attributes<Index>()));
  const int axis = axis_to_share(pairing.shape(), -1);
  const int parts = parts_for(1.0 * pairing.shape().numel(), pairing.shape()[axis]);
  return {[=](const Arguments& arguments) {
    const T* source = arguments.input<T>(0);
    T* output = arguments.output<T>(0);
    parallel(parts, [&](int part) {
      pairing.walk(
          arguments, axis, share(pairing.shape()[axis], part, parts), {0, pairing.limit()},
          [=](Index to, Index from, bool good) { output[to] = good ? source[from] : T{}; });
    });
  }};
}

template <class Target, class Stored>
Routine prepare_scatter_add(const Launch& launch) {
  const int indexed_axis = static_cast<int>(launch.attributes<kernels::ScatterAttributes>().axis);
  const Pairing pairing(launch.inputs[0], launch.inputs[1], launch.outputs[0], indexed_axis);
  // Parts that differ along another axis never meet in the target.
  const int other = axis_to_share(pairing.shape(), indexed_axis);
  const int axis = other < 0 ? 0 : other;
  // Nor do parts that each keep to their own rows of it, as the kernels around this one do.
  const bool by_rows = pairing.pairs_rows() && pairing.limit() >= pairing.shape()[axis];
  const Index most = by_rows ? pairing.limit() : other < 0 ? 0 : pairing.shape()[axis];
  const int parts = parts_for(1.0 * pairing.shape().numel(), most / 16);
  return {[=](const Arguments& arguments) {
    const Stored* values = arguments.input<Stored>(0);
    Target* target = arguments.output<Target>(0);
    parallel(parts, [&](int part) {
      const auto own = [&](Index count, bool shared) {
        return shared ? share(count, part, parts) : Range{0, count};
      };
      pairing.walk(arguments, axis, own(pairing.shape()[axis], !by_rows),
                   own(pairing.limit(), by_rows), [=](Index from, Index to, bool good) {
                     if (good) target[to] = kernels::add_stored(target[to], values[from]);
                   });
    });
  }};
}

}  // namespace

void install_index() {
  kernels::gather_kernel.implement(DeviceType::Cpu, [](const Launch& launch) {
    return kernels::with_element_type(launch.outputs[0].dtype,
                                      [&]<class T>(T) { return prepare_gather<T>(launch); });
  });
  kernels::scatter_add_kernel.implement(DeviceType::Cpu, [](const Launch& launch) {
    const DType target_dtype = launch.outputs[0].dtype;
    return kernels::with_element_type(launch.inputs[0].dtype, [&]<class Stored>(Stored) {
      if constexpr (!std::is_integral_v<Stored>) {
        if (target_dtype == DType::Float64) return prepare_scatter_add<double, Stored>(launch);
      }
      if constexpr (kernels::is_narrow_float<Stored>) {
        if (target_dtype == DType::Float32) return prepare_scatter_add<float, Stored>(launch);
      }
      return prepare_scatter_add<Stored, Stored>(launch);
    });
  });
}

}  // namespace spool::cpu
