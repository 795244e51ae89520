#pragma once

#include "spool/storage.h"

namespace spool {

/// Makes this thread's next read or flush() throw the error that lost `storage`, unless some thread
/// throws it first. Call it before you drop a lost storage, which may be another thread's.
void adopt_failure(const Storage& storage);

}  // namespace spool
