#include "moving_inputs.h"

#include <algorithm>
#include <utility>

namespace spool {
namespace {

// A longer copy, or one that saves fewer updates, takes more time than they do.
constexpr std::size_t max_copied_bytes = std::size_t{2} << 20;
constexpr int min_reader_count = 3;

/// With a margin in which the copy can keep its source's alignment.
std::size_t get_buffer_bytes(std::size_t bytes) {
  return (bytes / block_alignment + 2) * block_alignment;
}

}  // namespace

MovingInputs::MovingInputs(std::span<const Step> steps, std::span<const Slot> slots) {
  std::vector<bool> is_excluded(slots.size());
  for (int slot = 0; slot < std::ssize(slots); ++slot) {
    inputs_.push_back({slot, INT64_MAX, INT64_MIN, 0});
    is_excluded[slot] = slots[slot].fresh || !slots[slot].local;
  }
  for (const Step& step : steps) {
    for (const Operand& output : step.launch().outputs) {
      if (output.present()) is_excluded[output.slot] = true;
    }
    for (const Operand& operand : step.launch().inputs) {
      if (!operand.present()) continue;
      // A collective keeps its addresses past the end of the plan.
      if (is_host_routine(*step.launch().kernel, operand.device)) is_excluded[operand.slot] = true;
      const auto element_bytes = static_cast<std::int64_t>(size_of(operand.dtype));
      if (element_bytes % CopyRange::unit != 0) is_excluded[operand.slot] = true;
      Input& input = inputs_[operand.slot];
      input.begin = std::min(input.begin, operand.offset * element_bytes);
      input.end = std::max(
          input.end, (operand.offset + extent_of(operand.shape, operand.strides)) * element_bytes);
      ++input.reader_count;
    }
  }
  std::erase_if(inputs_, [&](const Input& input) {
    return is_excluded[input.slot] || input.end <= input.begin;
  });
}

std::size_t MovingInputs::select(const Batch& batch) {
  selected_.clear();
  std::size_t bytes = 0;
  int reader_count = 0;
  for (Input& input : inputs_) {
    std::byte* const previous = std::exchange(input.base, batch.base(input.slot));
    const bool has_moved = previous != nullptr && previous != input.base;
    input.move_history = static_cast<std::uint8_t>(input.move_history << 1 | (has_moved ? 1 : 0));
    const std::size_t needed = get_buffer_bytes(input.end - input.begin);
    if (input.move_history == 0 || bytes + needed > max_copied_bytes ||
        selected_.size() == CopyRange::max_count) {
      continue;
    }
    selected_.push_back(&input);
    bytes += needed;
    reader_count += input.reader_count;
  }
  if (reader_count >= min_reader_count) return bytes;
  selected_.clear();
  return 0;
}

void MovingInputs::copy(Backend& backend, std::byte* buffer, std::span<std::byte*> bases) const {
  if (selected_.empty()) return;
  CopyRange ranges[CopyRange::max_count];
  for (std::size_t index = 0; index < selected_.size(); ++index) {
    const Input& input = *selected_[index];
    const std::byte* source = input.base + input.begin;
    std::byte* target = buffer + reinterpret_cast<std::uintptr_t>(source) % 16;
    ranges[index] = {target, source, static_cast<std::size_t>(input.end - input.begin)};
    bases[input.slot] = target - input.begin;
    buffer += get_buffer_bytes(ranges[index].bytes);
  }
  backend.copy_ranges({ranges, selected_.size()});
}

}  // namespace spool
