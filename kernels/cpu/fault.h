#pragma once

#include <mutex>

#include "spool/launch.h"

namespace spool::cpu {

/// Reports a bad value. Of one kernel's reports the lowest position stays, whatever the threads do.
inline void raise_fault(const Arguments& arguments, std::int64_t position, std::int64_t value,
                        std::int64_t limit) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  auto& [fault, raised_bits] = *reinterpret_cast<FaultRecord*>(arguments.fault);
  raised_bits[FaultRecord::get_word_index(arguments.ticket)] |=
      FaultRecord::get_bit(arguments.ticket);
  if (fault.ticket == 0 || (fault.ticket == arguments.ticket && position < fault.position)) {
    fault = {arguments.ticket, position, value, limit};
  }
}

}  // namespace spool::cpu
