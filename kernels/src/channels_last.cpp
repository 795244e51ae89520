#include <algorithm>
#include <optional>

#include "spool/kernels/conv.h"
#include "spool/kernels/map.h"
#include "spool/kernels/pool.h"
#include "spool/kernels/resample.h"
#include "spool/kernels/rewrites.h"

namespace spool::kernels {
namespace {

/// A row-major storage taken as [samples, channels, points].
struct Signal {
  std::int64_t channels;
  std::int64_t points;
};

/// The same view once the storage is [samples, points, channels], if strides can express it.
std::optional<Operand> with_channels_last(Operand view, Signal signal) {
  const std::int64_t sample = signal.channels * signal.points;
  std::int64_t last_channel = view.offset % sample / signal.points;
  std::int64_t last_point = view.offset % signal.points;
  view.offset = view.offset / sample * sample + last_point * signal.channels + last_channel;
  for (int axis = 0; axis < view.shape.rank(); ++axis) {
    std::int64_t& stride = view.strides[axis];
    if (stride % sample == 0) continue;
    if (stride % signal.points == 0) {
      stride /= signal.points;
      last_channel += (view.shape[axis] - 1) * stride;
    } else {
      last_point += (view.shape[axis] - 1) * stride;
      stride *= signal.channels;
    }
  }
  if (last_channel >= signal.channels || last_point >= signal.points) return std::nullopt;
  return view;
}

bool is_conv(const Kernel* kernel) {
  return kernel == &conv_kernel || kernel == &conv_input_grad_kernel ||
         kernel == &conv_weight_grad_kernel;
}

/// These run fastest when their operands share one layout, so a choice spreads through them.
bool spreads_layout(const Kernel* kernel) {
  return kernel == &map_kernel || kernel == &max_pool_kernel || kernel == &max_pool_grad_kernel ||
         kernel == &resample_kernel;
}

class Relayout {
 public:
  explicit Relayout(Graph& graph) : graph_(graph), uses_(graph.slots.size()) {
    for (Launch& launch : graph.launches) {
      for (auto* operands : {&launch.inputs, &launch.outputs}) {
        for (Operand& operand : *operands) {
          if (operand.present()) uses_[operand.slot].push_back({&launch, &operand});
        }
      }
    }
  }

  void run() {
    for (Launch& launch : graph_.launches) {
      if (!is_conv(launch.kernel)) continue;
      pending_.push_back(&launch.inputs[0]);
      pending_.push_back(launch.kernel == &conv_weight_grad_kernel ? &launch.inputs[1]
                                                                   : &launch.outputs[0]);
    }
    while (!pending_.empty()) {
      const Operand* operand = pending_.back();
      pending_.pop_back();
      convert(*operand);
    }
  }

 private:
  struct Use {
    Launch* launch;
    Operand* operand;
  };

  /// Converts the storage of an operand [N, C, spatial...], if that is a temporary's whole.
  void convert(const Operand& whole) {
    const Shape& shape = whole.shape;
    const Slot& slot = graph_.slots[whole.slot];
    if (!slot.temporary() || shape.rank() < 3 || whole.strides != contiguous_strides(shape) ||
        static_cast<std::size_t>(shape.numel()) * size_of(whole.dtype) != slot.bytes) {
      return;
    }
    // With fewer channels than a vector has lanes, long rows are better for everything but conv.
    const Signal signal{shape[1], whole.strides[1]};
    if (signal.channels < 8 || signal.points == 1) return;

    const std::vector<Use> uses = std::move(uses_[whole.slot]);
    const auto allows = [&](const Use& use) {
      return use.launch->kernel->any_strides && use.operand->dtype == whole.dtype &&
             with_channels_last(*use.operand, signal).has_value();
    };
    if (!std::ranges::all_of(uses, allows)) return;
    for (const auto [launch, operand] : uses) {
      *operand = *with_channels_last(*operand, signal);
      if (!spreads_layout(launch->kernel)) continue;
      for (auto* operands : {&launch->inputs, &launch->outputs}) {
        for (const Operand& other : *operands) {
          if (other.shape.rank() == shape.rank() && other.shape[1] == signal.channels) {
            pending_.push_back(&other);
          }
        }
      }
    }
  }

  Graph& graph_;
  std::vector<std::vector<Use>> uses_;  // Emptied once a slot is decided.
  std::vector<const Operand*> pending_;
};

}  // namespace

void put_channels_last(Graph& graph) {
  const auto convolves = [](const Launch& launch) { return is_conv(launch.kernel); };
  if (std::ranges::any_of(graph.launches, convolves)) Relayout(graph).run();
}

}  // namespace spool::kernels
