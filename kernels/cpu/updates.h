#pragma once

#include "spool/graph.h"

namespace spool::cpu {

/// Joins neighbouring guarded maps that share no storage, such as an optimizer's updates, so that
/// the threads meet once for all of them.
void join_updates(Graph& graph);

}  // namespace spool::cpu
