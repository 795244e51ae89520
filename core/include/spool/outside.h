#pragma once

// How the queue keeps in order with code outside Spool. Users call spool/interop.h.

#include <array>
#include <memory>

#include "spool/storage.h"

namespace spool {

/// Finishes all launches on the storage, and keeps later ones from waiting while the result lives.
/// The holder may read and write, and reports its writes itself.
std::shared_ptr<RawAccess> expose(const std::shared_ptr<Storage>& storage);

/// For each type of device that has streams: makes one device wait for a stream of the user's.
inline constinit std::array<void (*)(int index, void* stream), device_type_count> stream_waits = {};

}  // namespace spool
