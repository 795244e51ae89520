#include "step.h"

#include <atomic>

#include "spool/watch.h"

namespace spool {
namespace {

constinit std::atomic<KernelObserver> current_observer = nullptr;

}  // namespace

void set_kernel_observer(KernelObserver observer) { current_observer = observer; }
KernelObserver kernel_observer() { return current_observer.load(std::memory_order_relaxed); }

Step::Step(Launch launch, const Execution& execution) : launch_(std::move(launch)) {
  const OpScope scope(execution.batch.origin(launch_.source));
  const auto type = static_cast<std::size_t>(execution.backend.device().type());
  routine_ = launch_.kernel->implementations[type](launch_);
  pointers_.resize(launch_.inputs.size() + launch_.outputs.size());
  scalars_.resize(launch_.scalars.size());
  addresses_.reserve(pointers_.size());
  for (const auto* operands : {&launch_.inputs, &launch_.outputs}) {
    for (const Operand& operand : *operands) {
      addresses_.push_back(
          {operand.slot, operand.offset * static_cast<std::int64_t>(size_of(operand.dtype))});
    }
  }
}

std::size_t Step::get_host_bytes() const {
  // An allowance for what is not reported: the routine's captured parameters and a GPU graph node.
  constexpr std::size_t fixed_bytes = 4096;
  return fixed_bytes + routine_.host_bytes +
         pointers_.size() * (sizeof(Operand) + sizeof(Address) + sizeof(void*)) +
         launch_.attribute_words.size() * sizeof(std::int64_t);
}

void Step::run(const Execution& execution, std::span<std::byte* const> bases,
               std::byte* workspace) const {
  void** const pointers = pointers_.data();
  for (std::size_t index = 0; index < addresses_.size(); ++index) {
    const Address address = addresses_[index];
    void* pointer = address.slot < 0 ? nullptr : bases[address.slot] + address.offset_bytes;
    // Most stay the same, and a store would take the line from the workers' caches.
    if (pointers[index] != pointer) pointers[index] = pointer;
  }
  Scalar* const scalars = scalars_.data();
  for (std::size_t index = 0; index < launch_.scalars.size(); ++index) {
    scalars[index] = execution.batch.scalar(launch_.scalars[index]);
  }
  const Origin& origin = execution.batch.origin(launch_.source);
  const int cached = routine_.cached_input;
  const Stamp stamp = cached < 0 ? Stamp() : execution.batch.stamp(addresses_[cached].slot);
  const bool can_fault = launch_.kernel->throw_fault != nullptr;
  const OpScope scope(origin);
  const KernelObserver observer = kernel_observer();
  const auto time_when_idle = [&] {
    execution.backend.synchronize();
    return std::chrono::steady_clock::now();
  };
  const auto start =
      observer != nullptr ? time_when_idle() : std::chrono::steady_clock::time_point();
  execution.backend.run(launch_, routine_,
                        {.inputs = pointers,
                         .outputs = pointers + launch_.inputs.size(),
                         .scalars = scalars,
                         .workspace = workspace,
                         .fault = execution.faults.word(),
                         .ticket = can_fault ? FaultLog::get_ticket(launch_) : 0,
                         .backend = &execution.backend,
                         .stamp = stamp,
                         .launch = &launch_});
  if (observer != nullptr) {
    observer({launch_, origin, execution.backend.device(), start, time_when_idle()});
  }
}

std::vector<int> last_uses(const Graph& graph) {
  std::vector<int> last(graph.slots.size(), -1);
  for (int position = 0; position < std::ssize(graph.launches); ++position) {
    for_each_slot(graph.launches[position], [&](int slot) { last[slot] = position; });
  }
  return last;
}

}  // namespace spool
