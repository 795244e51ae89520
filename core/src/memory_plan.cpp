#include "memory_plan.h"

#include <utility>

namespace spool {
namespace {

bool is_only_use(const Launch& launch, int slot) {
  int uses = 0;
  for_each_slot(launch, [&](int used) { uses += static_cast<int>(used == slot); });
  return uses == 1;
}

bool same_layout(Operand a, const Operand& b) {
  a.slot = b.slot;
  return a == b;
}

/// The buffers of a plan's temporaries. One that an output can overwrite passes on to that output.
class Lifetimes {
 public:
  Lifetimes(std::span<const Slot> slots, std::span<const int> last_use, const Backend& backend)
      : slots_(slots), last_use_(last_use), backend_(backend), buffer_of_(slots.size(), -1) {}

  int add(Buffer buffer) {
    buffer.last_step += backend_.get_reuse_delay(buffer.bytes);
    buffers_.push_back(buffer);
    return static_cast<int>(buffers_.size()) - 1;
  }

  int add_slot(int slot, int position) {
    return buffer_of_[slot] = add({slots_[slot].bytes, position, last_use_[slot]});
  }

  /// The buffer of an input that ends at this step and that `slot` may overwrite, or -1.
  int inherit(int slot, const Step& step, int position) {
    if (backend_.get_reuse_delay(slots_[slot].bytes) > 0) return -1;
    const Launch& launch = step.launch();
    for (const Overwrite& overwrite : step.overwrites()) {
      const Operand& input = launch.inputs[overwrite.input];
      const Operand& output = launch.outputs[overwrite.output];
      if (output.slot != slot || !input.present() || buffer_of_[input.slot] < 0 ||
          last_use_[input.slot] != position || slots_[input.slot].bytes < slots_[slot].bytes ||
          !same_layout(input, output) || !is_only_use(launch, input.slot) ||
          !is_only_use(launch, slot)) {
        continue;
      }
      buffer_of_[slot] = std::exchange(buffer_of_[input.slot], -1);
      buffers_[buffer_of_[slot]].last_step = last_use_[slot];
      return buffer_of_[slot];
    }
    return -1;
  }

  std::span<const Buffer> buffers() const { return buffers_; }

 private:
  std::span<const Slot> slots_;
  std::span<const int> last_use_;
  const Backend& backend_;
  std::vector<int> buffer_of_;
  std::vector<Buffer> buffers_;
};

}  // namespace

MemoryPlan::MemoryPlan(std::span<const Step> steps, std::span<const Slot> slots,
                       std::span<const int> last_use, const Backend& backend) {
  Lifetimes lifetimes(slots, last_use, backend);
  std::vector<Lender> lenders;
  std::vector<int> birth_buffers;
  std::vector<int> workspace_buffers;
  std::vector<bool> seen(slots.size());

  for (int position = 0; position < std::ssize(steps); ++position) {
    const Step& step = steps[position];
    for_each_slot(step.launch(), [&](int slot) {
      if (seen[slot]) return;
      seen[slot] = true;
      const Slot& info = slots[slot];
      if (info.temporary()) {
        const int inherited = lifetimes.inherit(slot, step, position);
        births.push_back({slot, position, {}, inherited < 0 ? info.bytes : 0});
        birth_buffers.push_back(inherited < 0 ? lifetimes.add_slot(slot, position) : inherited);
        return;
      }
      stored_slots.push_back(slot);
      if (!info.fresh || !info.local) return;
      lenders.push_back({slot, info.bytes, position});
      births.push_back({slot, position, {.lender = slot}, info.bytes});
      birth_buffers.push_back(-1);
    });
    const std::size_t bytes = step.workspace_bytes();
    workspace_buffers.push_back(bytes > 0 ? lifetimes.add({bytes, position, position}) : -1);
  }

  const ArenaLayout layout(lifetimes.buffers(), lenders);
  arena_bytes = layout.bytes;
  for (std::size_t index = 0; index < births.size(); ++index) {
    if (birth_buffers[index] >= 0) births[index].place = layout.places[birth_buffers[index]];
  }
  for (const int buffer : workspace_buffers) {
    workspaces.push_back(buffer >= 0 ? layout.places[buffer] : Place());
  }
}

}  // namespace spool
