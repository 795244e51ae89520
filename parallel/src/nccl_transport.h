#pragma once

#include "communicator.h"

namespace spool::parallel {

/// Whether these devices are to use NCCL. Throws if it was asked for and cannot serve them.
bool wants_nccl(Transport transport, const std::vector<Device>& devices, bool among_ranks = false);

/// Sums with NCCL, and leaves the meetings to `host`.
std::unique_ptr<Communicator> nccl_over(std::unique_ptr<Communicator> host);

}  // namespace spool::parallel
