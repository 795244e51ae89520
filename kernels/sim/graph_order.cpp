#include "sim/graph_order.h"

#include <fmt/core.h>

#include "spool/error.h"

namespace spool::sim {
namespace {

bool have_hazard(const gpu::KernelCall& first, const gpu::KernelCall& second) {
  for (const Range& a : first.ranges) {
    for (const Range& b : second.ranges) {
      const auto a_begin = reinterpret_cast<std::uintptr_t>(a.data);
      const auto b_begin = reinterpret_cast<std::uintptr_t>(b.data);
      const bool overlap =
          std::max(a_begin, b_begin) < std::min(a_begin + a.bytes, b_begin + b.bytes);
      if (overlap && (a.written || b.written)) return true;
    }
  }
  return false;
}

}  // namespace

GraphOrder::GraphOrder(std::span<const gpu::runtime::Predecessors> predecessors)
    : predecessors_(predecessors.begin(), predecessors.end()), successors_(predecessors.size()) {
  for (std::size_t node = 0; node < predecessors.size(); ++node) {
    for (const std::size_t earlier : predecessors[node]) successors_[earlier].push_back(node);
  }
}

std::vector<std::size_t> GraphOrder::shuffle(Shuffler shuffler) const {
  std::vector<std::size_t> order;  // Those that have run, then those that are ready.
  std::vector<std::size_t> wait_counts;
  for (std::size_t node = 0; node < predecessors_.size(); ++node) {
    if (wait_counts.emplace_back(predecessors_[node].size()) == 0) order.push_back(node);
  }
  for (std::size_t done = 0; done < order.size(); ++done) {
    std::swap(order[done], order[done + shuffler.below(order.size() - done)]);
    for (const std::size_t later : successors_[order[done]]) {
      if (--wait_counts[later] == 0) order.push_back(later);
    }
  }
  return order;
}

void GraphOrder::check_hazards(std::span<const std::shared_ptr<const gpu::KernelCall>> calls,
                               std::size_t node) const {
  std::vector<bool> is_ordered(calls.size());
  is_ordered[node] = true;
  const auto mark = [&](std::size_t from, const auto& edges) {
    if (!is_ordered[from]) return;
    for (const std::size_t to : edges[from]) is_ordered[to] = true;
  };
  for (std::size_t from = node + 1; from-- > 0;) mark(from, predecessors_);
  for (std::size_t from = node; from < calls.size(); ++from) mark(from, successors_);

  const auto get_name = [&](std::size_t index) {
    return calls[index]->name != nullptr ? calls[index]->name : "allocate";
  };
  for (std::size_t other = 0; other < calls.size(); ++other) {
    if (is_ordered[other] || !have_hazard(*calls[node], *calls[other])) continue;
    throw DeviceError(
        fmt::format("kernels '{}' and '{}' may run at once in a graph, but one writes memory that "
                    "the other uses.",
                    get_name(node), get_name(other)),
        {{"fix", "make that memory an operand of both launches, or start them with launch()"}});
  }
}

}  // namespace spool::sim
