#include "spool/outside.h"

#include "thread_queues.h"

namespace spool {

/// Read access that also keeps the storage among the shared ones.
class ExportedAccess : public RawAccess {
 public:
  explicit ExportedAccess(const std::shared_ptr<Storage>& storage)
      : RawAccess(storage, Access::Read), exported_(*storage) {
    exported_.begin_sharing();
  }
  ~ExportedAccess() { exported_.end_sharing(); }
  ExportedAccess(const ExportedAccess&) = delete;
  ExportedAccess& operator=(const ExportedAccess&) = delete;

 private:
  Storage& exported_;
};

std::shared_ptr<RawAccess> expose(const std::shared_ptr<Storage>& storage) {
  // Queued readers must finish as for a write, but none is counted: the tape stays valid.
  finish_work_on(*storage, Access::Write);
  return std::make_shared<ExportedAccess>(storage);
}

}  // namespace spool
