#pragma once

// A replica's tensors, and how they follow the model's.

#include <atomic>
#include <span>
#include <unordered_map>

#include "spool/nn/module.h"

namespace spool::parallel {

/// The model's parameters, then its buffers, each once.
struct Inventory {
  explicit Inventory(const nn::Module& model);

  std::vector<Tensor> tensors;
  std::vector<std::string> names;
  std::size_t parameter_count = 0;
  std::unordered_map<const void*, std::size_t> positions;  ///< By Tensor::id.
  std::uint64_t structure = nn::structure_version();
};

/// A copy on `device` that shares nothing with the tensor, off the tape.
Tensor copy_to(const Tensor& tensor, Device device);

/// Copies that last from call to call. One is stale once it or its original has been written.
class Copies final : public SlotResolver {
 public:
  enum class Change : std::uint8_t { None, Written, Replaced };

  explicit Copies(Device device) : device_(device) {}

  /// Brings a copy up to date. With `in_place`, the original itself serves as the copy.
  Change update(const Tensor& original, bool in_place = false);

  const Tensor& resolve(const Tensor& original) const override {
    return entries_.at(original.id()).copy;
  }

  /// Whether the replica has written to its copy since it was up to date.
  bool written(const Tensor& original) const;

  /// Says that both have had the same writes.
  void accept(const Tensor& original);

  void clear() { entries_.clear(); }
  std::uint64_t copied_bytes() const { return copied_bytes_; }

 private:
  struct Entry {
    std::weak_ptr<const void> original;
    Tensor copy;
    std::uint64_t storage = 0;
    std::int64_t original_version = 0;
    std::int64_t copy_version = 0;
  };

  Device device_;
  std::unordered_map<const void*, Entry> entries_;
  std::size_t size_when_pruned_ = 0;
  std::atomic<std::uint64_t> copied_bytes_ = 0;
};

/// What modules see during one call. A parameter becomes a leaf when it is first used, so backward
/// reaches it right after its layer, and one that is never used has no leaf.
class StandIns final : public SlotResolver {
 public:
  StandIns(std::shared_ptr<const Inventory> inventory, const Copies& copies);

  const Tensor& resolve(const Tensor& registered) const override;

  /// Undefined unless the call used it and it requires grad.
  Tensor leaf(std::size_t position) const;

 private:
  std::shared_ptr<const Inventory> inventory_;
  std::vector<Tensor> values_;
  mutable std::vector<Tensor> used_;
};

}  // namespace spool::parallel
