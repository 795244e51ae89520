#include "batch.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "spool/backend.h"

namespace spool {
namespace {

// A launch is its kernel, a LaunchHeader, the attribute words and the operands. An operand is an
// OperandHeader and, if present, its offset, sizes and strides. A SlotRecord for each slot ends it.
struct LaunchHeader {
  std::uint8_t inputs, outputs, scalars, guarded : 4, skippable : 4;
  std::uint32_t attribute_words : 24, precision : 4, contender : 4;
};

struct OperandHeader {
  std::int32_t slot;
  DType dtype;
  std::uint8_t rank;
  DeviceType device_type;
  std::uint8_t device_index;
};

struct SlotRecord {
  std::uint64_t fresh : 1, held : 1, local : 1;
  std::uint64_t detail : 61;  // The size if fresh, or else the base's misalignment.
};

constexpr std::size_t most_launches = 2048;
constexpr std::size_t most_new_bytes = std::size_t{1} << 30;
constexpr std::size_t most_dropped_bytes = std::size_t{64} << 20;
constexpr std::size_t word = sizeof(std::int64_t);
static_assert(most_launches <= std::size_t{32} * FaultRecord::word_count);

template <class T>
void reserve_more(std::vector<T>& items, std::size_t count) {
  if (items.size() + count > items.capacity()) items.reserve(2 * (items.size() + count));
}

}  // namespace

bool Batch::full() {
  // A loop that makes its batches on the host, and reads nothing, would keep them all alive.
  if (loaded_bytes_ > most_dropped_bytes) {
    loaded_bytes_ = 0;
    if (dropped_bytes() > most_dropped_bytes / 2) return true;
  }
  return origins_.size() >= most_launches || new_bytes_ > most_new_bytes;
}

std::size_t Batch::dropped_bytes() const {
  std::size_t bytes = 0;
  for (const Entry& entry : entries_) {
    const Storage& storage = *entry.storage;
    if (!entry.fresh && entry.storage.use_count() <= storage.pending_batches_)
      bytes += storage.bytes();
  }
  return bytes;
}

std::int64_t* Batch::room_for(std::size_t words) {
  if (word_count_ + words > words_.size()) words_.resize(2 * (word_count_ + words));
  return words_.data() + word_count_;
}

inline int Batch::find(const Storage& storage) const {
  if (storage.pending_batches_.load(std::memory_order_acquire) == 0) return -1;
  const std::uint32_t hint = storage.slot_hint_.load(std::memory_order_relaxed);
  if (hint < entries_.size() && entries_[hint].storage.get() == &storage) {
    return static_cast<int>(hint);
  }
  // The hint is another batch's.
  const auto at = std::find_if(entries_.begin(), entries_.end(),
                               [&](const Entry& entry) { return entry.storage.get() == &storage; });
  return at == entries_.end() ? -1 : static_cast<int>(at - entries_.begin());
}

bool Batch::blocks(const Storage& storage, Access access) const {
  const int slot = find(storage);
  return slot >= 0 && (access == Access::Write || entries_[slot].written);
}

bool Batch::is_used_elsewhere(const Storage& storage) const {
  return storage.pending_batches_.load(std::memory_order_acquire) > (find(storage) >= 0 ? 1 : 0);
}

[[gnu::always_inline]] inline int Batch::enter(const Array& array) {
  Storage& storage = *array.storage();
  if (const int slot = find(storage); slot >= 0) return slot;

  // Offsets count from the first use, so that each slice of a data set gives the same signature.
  const bool fresh = storage.data_ == nullptr;
  const auto base_bytes =
      fresh ? 0 : array.offset() * static_cast<std::int64_t>(size_of(array.dtype()));
  const auto slot = static_cast<std::uint32_t>(entries_.size());
  entries_.push_back({array.storage(), storage.bytes(), base_bytes, fresh});
  storage.pending_batches_.fetch_add(1, std::memory_order_relaxed);
  (fresh ? new_bytes_ : loaded_bytes_) += storage.bytes();
  storage.slot_hint_.store(slot, std::memory_order_relaxed);
  return static_cast<int>(slot);
}

[[gnu::always_inline]] inline std::int64_t* Batch::encode(std::int64_t* out, const Array& array,
                                                          Access access, bool is_required) {
  if (!array.defined()) {
    *out = std::bit_cast<std::int64_t>(OperandHeader{-1, {}, 0, {}, 0});
    return out + 1;
  }
  const int slot = enter(array);
  Entry& entry = entries_[slot];
  if (access == Access::Write && !entry.written) {
    entry.written = true;
    entry.storage->pending_writer_.store(this, std::memory_order_relaxed);
  }
  entry.has_required_write = entry.has_required_write || is_required;
  const int rank = array.rank();
  const Device device = array.device();
  out[0] = std::bit_cast<std::int64_t>(OperandHeader{slot, array.dtype(),
                                                     static_cast<std::uint8_t>(rank), device.type(),
                                                     static_cast<std::uint8_t>(device.index())});
  out[1] = array.offset() * static_cast<std::int64_t>(size_of(array.dtype())) - entry.base_bytes;
  // Copying all eight sizes is quicker than counting them. What follows overwrites the spare ones.
  std::memcpy(out + 2, array.shape().begin(), Shape::max_rank * word);
  std::memcpy(out + 2 + rank, array.strides().begin(), Shape::max_rank * word);
  return out + 2 + 2 * rank;
}

void Batch::append(const Request& request) {
  constexpr std::size_t most_words_of_operands = max_operands * (2 + 2 * Shape::max_rank);
  const std::size_t attribute_words = (request.attributes.size() + word - 1) / word;
  std::int64_t* const header = room_for(2 + attribute_words + most_words_of_operands);
  reserve_more(entries_, max_operands);
  reserve_more(scalars_, max_scalars);
  reserve_more(origins_, 1);
  std::int64_t* const attributes = header + 2;
  if (attribute_words > 0) {
    attributes[attribute_words - 1] = 0;
    std::memcpy(attributes, request.attributes.data(), request.attributes.size());
  }
  header[0] = std::bit_cast<std::int64_t>(request.kernel);
  header[1] = std::bit_cast<std::int64_t>(LaunchHeader{
      static_cast<std::uint8_t>(request.inputs.size()),
      static_cast<std::uint8_t>(request.outputs.size()),
      static_cast<std::uint8_t>(request.scalars.size()), static_cast<std::uint8_t>(request.guarded),
      static_cast<std::uint8_t>(request.skippable), static_cast<std::uint32_t>(attribute_words),
      static_cast<std::uint32_t>(context().products.precision),
      static_cast<std::uint32_t>(context().products.contender)});

  std::int64_t* out = attributes + attribute_words;
  for (const Array* array : request.inputs) out = encode(out, *array, Access::Read);
  const bool is_required = !request.guarded && !request.skippable;
  for (const Array* array : request.outputs) out = encode(out, *array, Access::Write, is_required);
  word_count_ = out - words_.data();
  for (const Scalar scalar : request.scalars) scalars_.push_back(scalar);
  origins_.push_back(context().origin);
  can_fault_ = can_fault_ || request.kernel->throw_fault != nullptr;
}

void Batch::begin_group() {
  if (!group_start_) group_start_ = {word_count_, scalars_.size(), origins_.size()};
}

void Batch::cancel_group() {
  if (!group_start_) return;
  word_count_ = group_start_->word_count;
  scalars_.erase(scalars_.begin() + static_cast<std::ptrdiff_t>(group_start_->scalar_count),
                 scalars_.end());
  origins_.resize(group_start_->launch_count);
  group_start_.reset();
}

Signature Batch::seal() {
  std::int64_t* out = room_for(entries_.size() + 1);
  for (std::size_t slot = 0; slot < entries_.size(); ++slot) {
    const Entry& entry = entries_[slot];
    const Storage& storage = *entry.storage;
    SlotRecord record{};
    record.fresh = entry.fresh;
    record.held = entry.storage.use_count() > 1 || storage.borrowed_;
    record.local = storage.device() == device_;
    if (entry.fresh) {
      record.detail = storage.bytes();
    } else if (!storage.device().is_cpu()) {
      record.detail = std::bit_cast<std::uintptr_t>(base(static_cast<int>(slot))) % 16;
    }
    *out++ = std::bit_cast<std::int64_t>(record);
  }
  *out++ = std::ssize(entries_);
  return {words_.data(), out};
}

Graph Batch::decode() const {
  const std::int64_t* in = words_.data();
  const auto read_operand = [&in] {
    const auto header = std::bit_cast<OperandHeader>(*in++);
    Operand operand;
    if (header.slot < 0) return operand;
    operand.slot = header.slot;
    operand.dtype = header.dtype;
    operand.device = Device(header.device_type, header.device_index);
    operand.offset = *in++ / static_cast<std::int64_t>(size_of(header.dtype));
    for (int axis = 0; axis < header.rank; ++axis) operand.shape.push_back(*in++);
    for (int axis = 0; axis < header.rank; ++axis) operand.strides.push_back(*in++);
    return operand;
  };

  Graph graph;
  graph.launches.resize(origins_.size());
  int position = 0;
  int next_scalar = 0;
  for (Launch& launch : graph.launches) {
    launch.source = position++;
    launch.kernel = std::bit_cast<const Kernel*>(*in++);
    const auto header = std::bit_cast<LaunchHeader>(*in++);
    launch.guarded = header.guarded != 0;
    launch.skippable = header.skippable != 0;
    launch.products = {static_cast<Precision>(header.precision),
                       static_cast<Contender>(header.contender)};
    launch.attribute_words.assign(in, in + header.attribute_words);
    in += header.attribute_words;
    launch.inputs.resize(header.inputs);
    launch.outputs.resize(header.outputs);
    for (Operand& input : launch.inputs) input = read_operand();
    for (Operand& output : launch.outputs) output = read_operand();
    for (int count = 0; count < header.scalars; ++count) launch.scalars.push_back(next_scalar++);
  }
  graph.slots.resize(entries_.size());
  for (Slot& slot : graph.slots) {
    const auto record = std::bit_cast<SlotRecord>(*in++);
    slot = {record.fresh != 0, record.held != 0, record.local != 0,
            record.fresh != 0 ? static_cast<std::size_t>(record.detail) : 0};
  }
  return graph;
}

void Batch::try_allocate_at(int slot, void* block) {
  Storage& storage = *entries_[slot].storage;
  if (storage.data_ == nullptr && storage.backend_->memory().try_reuse(block, storage.bytes())) {
    storage.data_ = block;
  }
}

Stamp Batch::stamp(int slot) const {
  // A slot past the end is a temporary that a rewrite made.
  if (slot >= std::ssize(entries_) || entries_[slot].written) return {};
  const Storage& storage = *entries_[slot].storage;
  return storage.exposures_ > 0 ? Stamp() : Stamp{storage.id(), storage.get_cache_version()};
}

bool Batch::covers_storage(const Operand& operand) const {
  return operand.slot < get_slot_count() &&
         operand.shape.numel() * size_of(operand.dtype) == entries_[operand.slot].bytes;
}

void Batch::mark_lost(int slot, const std::shared_ptr<Failure>& failure) {
  if (slot >= get_slot_count() || !entries_[slot].storage) return;
  entries_[slot].storage->set_failure(failure);
}

void Batch::release(int slot) {
  Entry& entry = entries_[slot];
  if (!entry.storage) return;
  if (entry.written) entry.storage->pending_writer_.store(nullptr, std::memory_order_release);
  entry.storage->pending_batches_.fetch_sub(1, std::memory_order_release);
  entry.storage.reset();
}

void Batch::clear() {
  for (int slot = 0; slot < std::ssize(entries_); ++slot) release(slot);
  entries_.clear();
  word_count_ = 0;
  scalars_.clear();
  origins_.clear();
  new_bytes_ = 0;
  loaded_bytes_ = 0;
  can_fault_ = false;
  group_start_.reset();
}

}  // namespace spool
