#include "spool/storage.h"

#include "failure.h"
#include "spool/backend.h"
#include "spool/error.h"
#include "spool/queue.h"
#include "thread_queues.h"

namespace spool {
namespace {

constinit std::atomic<std::uint64_t> unused_id = 1;

std::uint64_t next_storage_id() { return unused_id.fetch_add(1, std::memory_order_relaxed); }

}  // namespace

Storage::Storage(std::size_t bytes, Device device)
    : bytes_(bytes), device_(device), backend_(&backend_of(device)), id_(next_storage_id()) {
  // Refusing now puts the error at the line that asked. Small sizes skip the allocator's lock.
  if (bytes >= (std::size_t{1} << 20)) backend_->memory().check_possible(bytes);
}

Storage::Storage(void* data, std::size_t bytes, Device device, std::shared_ptr<void> owner)
    : data_(data),
      bytes_(bytes),
      device_(device),
      backend_(&backend_of(device)),
      id_(next_storage_id()),
      owner_(std::move(owner)),
      borrowed_(true),
      version_(0),
      exposures_(1) {
  begin_sharing();
}

Storage::~Storage() {
  if (borrowed_) end_sharing();
  if (data_ != nullptr && !borrowed_) backend_->memory().release(data_, bytes_);
}

std::uint64_t Storage::next_id() { return unused_id.load(std::memory_order_relaxed); }

bool Storage::is_unshared(const std::shared_ptr<Storage>& storage) {
  // Another thread may flush meanwhile, so a queue counts only if it is there before and after.
  const int queues = storage->pending_batches_.load();
  return !storage->borrowed_ && storage.use_count() == 1 + queues &&
         storage->pending_batches_.load() == queues;
}

void Storage::allocate() {
  if (data_ == nullptr && bytes_ > 0) data_ = backend_->memory().allocate(bytes_);
}

void Storage::set_failure(std::shared_ptr<Failure> failure) {
  failure_ = std::move(failure);
  lost_.store(failure_ != nullptr, std::memory_order_release);
}

void Storage::throw_lost() const {
  failure_->throw_if_unreported();
  Notes notes = {{"made by", to_string(last_writer_)}};
  if (failure_->origin.op != nullptr) notes.push_back({"failed in", to_string(failure_->origin)});
  notes.push_back({"fix",
                   "deal with the earlier error, then compute the tensor again or overwrite all of "
                   "it; for a gradient, call zero_grad() first"});
  throw Error("this tensor has no values, because the work that makes it failed earlier.",
              std::move(notes));
}

RawAccess::RawAccess(std::shared_ptr<Storage> storage, Access access)
    : storage_(std::move(storage)), access_(access), origin_(context().origin) {
  // Filling a new storage reads nothing, so it is no reason to wait for a device.
  const bool filling = access == Access::Write && storage_->version_ < 0;
  if (!filling) finish_work_on(*storage_, access);
  storage_->throw_if_lost();
  try {
    storage_->allocate();
  } catch (const OutOfMemoryError&) {
    flush();  // Queued launches may hold tensors that the program has dropped.
    storage_->allocate();
  }
  if (!storage_->device_.is_cpu()) storage_->backend_->synchronize();
  ++storage_->exposures_;
  if (access == Access::Write) {
    ++storage_->open_writes_;
    storage_->mark_written();
  }
  launches_at_start_ = submitted_launches();
}

RawAccess::~RawAccess() {
  --storage_->exposures_;
  if (access_ == Access::Write) --storage_->open_writes_;
  // An op inside the scope may have read values that the pointer changed afterwards.
  if (access_ == Access::Write && submitted_launches() != launches_at_start_) {
    const OpScope scope(origin_);
    storage_->mark_written();
  }
}

}  // namespace spool
