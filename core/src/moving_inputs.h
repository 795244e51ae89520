#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "step.h"

namespace spool {

/// A plan's small read-only inputs whose addresses change from run to run, such as the slices of a
/// data set. One kernel copies them to fixed addresses, so a GPU updates that node of its graph
/// instead of each node that reads them.
class MovingInputs {
 public:
  MovingInputs() = default;
  MovingInputs(std::span<const Step> steps, std::span<const Slot> slots);

  /// Chooses the inputs to copy in this run, and returns the bytes that the copies need.
  std::size_t select(const Batch& batch);

  /// Copies them to `buffer`, and points their `bases` there.
  void copy(Backend& backend, std::byte* buffer, std::span<std::byte*> bases) const;

 private:
  struct Input {
    int slot;
    std::int64_t begin, end;  // The bytes that are read, from the slot's base.
    int reader_count;
    std::byte* base = nullptr;
    std::uint8_t move_history = 0;  // Bit i says that it moved i runs ago.
  };

  std::vector<Input> inputs_;
  std::vector<const Input*> selected_;
};

}  // namespace spool
