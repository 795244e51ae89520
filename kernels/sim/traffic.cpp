#include "sim/traffic.h"

#include <fmt/core.h>

#include <algorithm>
#include <span>

namespace spool::sim {
namespace {

constexpr int sector_bytes = 32;
constexpr int banks = 32;
constexpr int bank_bytes = 4;

/// The distinct units of `unit` bytes that these accesses of `bytes` touch.
std::vector<std::uintptr_t> units_of(std::span<const std::uintptr_t> addresses, int bytes,
                                     int unit) {
  std::vector<std::uintptr_t> units;
  for (const std::uintptr_t address : addresses) {
    if (address == 0) continue;
    for (auto at = address / unit; at <= (address + bytes - 1) / unit; ++at) units.push_back(at);
  }
  std::sort(units.begin(), units.end());
  units.erase(std::unique(units.begin(), units.end()), units.end());
  return units;
}

// Shared memory serves 128 bytes a pass: a whole warp of words, or 8 lanes of 16 bytes.
int conflicts_of(std::span<const std::uintptr_t> addresses, int bytes) {
  const std::size_t lanes_per_pass = banks * bank_bytes / std::clamp(bytes, bank_bytes, 16);
  int conflicts = 0;
  for (std::size_t first = 0; first + lanes_per_pass <= addresses.size(); first += lanes_per_pass) {
    int words[banks] = {};
    int most = 1;
    for (const auto word :
         units_of(addresses.subspan(first, lanes_per_pass), std::min(bytes, 16), bank_bytes)) {
      most = std::max(most, ++words[word % banks]);
    }
    conflicts += most - 1;
  }
  return conflicts;
}

}  // namespace

void WarpTraffic::note(int lane, Space space, std::uintptr_t address, Touch touch, Site site) {
  Instruction& instruction = instructions_[{site.file_name(), site.line(), site.column(), space,
                                            touch.bytes, touch.writes}];
  const std::size_t run = instruction.runs[lane]++;
  if (run == instruction.requests.size()) instruction.requests.emplace_back();
  instruction.requests[run][lane] = address;
}

void WarpTraffic::settle(KernelCounts& counts) {
  for (const auto& [key, instruction] : instructions_) {
    const int bytes = std::get<int>(key);
    for (const Request& request : instruction.requests) {
      if (std::get<Space>(key) == Space::Shared) {
        ++counts.shared_requests;
        counts.bank_conflicts += conflicts_of(request, bytes);
        continue;
      }
      const std::int64_t named = std::ssize(units_of(request, 1, 1)) * bytes;
      counts.global_bytes += named;
      counts.wide_bytes += bytes == 16 ? named : 0;
      counts.global_sectors += std::ssize(units_of(request, bytes, sector_bytes));
    }
  }
  instructions_.clear();
}

std::string to_string(const Counts& counts) {
  constexpr auto row = "{:<18}{:>14}{:>14}{:>14}{:>17}{:>16}{:>10}\n";
  std::string text = fmt::format(row, "kernel", "global bytes", "16-byte wide", "sectors",
                                 "shared requests", "bank conflicts", "mma");
  for (const KernelCounts& kernel : counts.kernels) {
    text +=
        fmt::format(row, kernel.name, kernel.global_bytes, kernel.wide_bytes, kernel.global_sectors,
                    kernel.shared_requests, kernel.bank_conflicts, kernel.mma_instructions);
  }
  return text + fmt::format(
                    "kernels: {}, single launches: {}, graph launches: {}, graphs created: {}, "
                    "node updates: {}\n",
                    counts.kernels.size(), counts.single_launches, counts.graph_launches,
                    counts.graphs_created, counts.node_updates);
}

}  // namespace spool::sim
