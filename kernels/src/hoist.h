#pragma once

#include <functional>

#include "spool/graph.h"

namespace spool::kernels {

/// Whether a slot's present values are needed by nothing but the two launches being joined.
using IsDead = std::function<bool(int slot)>;

/// Makes `host` do the work of `guest` too and returns true, or changes nothing.
using Absorb = bool (*)(Launch& host, const Launch& guest, const IsDead& is_dead);

/// Offers each launch to the last one that it must wait for. Running there keeps every dependency.
void hoist(Graph& graph, Absorb absorb);

}  // namespace spool::kernels
