#include "src/winners.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <mutex>
#include <sstream>

#include "spool/error.h"

namespace spool {
namespace {

constexpr const char* contender_names[] = {"default",      "direct",    "tiled",
                                           "tensor-cores", "tap-reuse", "low-latency",
                                           "warpgroup",    "vendor",    "fastest"};

struct Winner {
  Contender contender;
  std::string evidence;
};

struct Winners {
  std::mutex mutex;
  std::map<std::string, Winner> by_key;
};

Winners& winners() {
  static auto& instance = *new Winners;  // Static objects' destructors may still run ops.
  return instance;
}

}  // namespace

const char* to_string(Contender contender) { return contender_names[static_cast<int>(contender)]; }

void save_tuning(const std::string& path) {
  const std::lock_guard lock(winners().mutex);
  const std::string draft = fmt::format("{}.{}.tmp", path, getpid());
  std::ofstream file(draft);
  file << "# Spool's GPU tuning: winner, launch and times, separated by tabs.\n";
  for (const auto& [key, winner] : winners().by_key) {
    file << to_string(winner.contender) << '\t' << key << '\t' << winner.evidence << '\n';
  }
  file.close();
  if (file && std::rename(draft.c_str(), path.c_str()) == 0) return;
  const std::string cause = std::strerror(errno);
  std::remove(draft.c_str());
  throw FileError(fmt::format("cannot write '{}': {}.", path, cause));
}

void load_tuning(const std::string& path) {
  const Notes fix = {{"fix", "make one with save_tuning(), after a step under Contender::Fastest"}};
  std::ifstream file(path);
  std::map<std::string, Winner> loaded;
  int number = 0;
  for (std::string line; std::getline(file, line);) {
    ++number;
    line.erase(line.find_last_not_of(" \r") + 1);
    if (line.empty() || line[0] == '#') continue;
    std::istringstream fields(line);
    std::string name, key, evidence;
    for (std::string* field : {&name, &key, &evidence}) std::getline(fields, *field, '\t');
    const auto* fastest = contender_names + static_cast<int>(Contender::Fastest);
    const auto* found = std::find(contender_names, fastest, name);
    if (found == fastest || key.empty()) {
      throw FileError(fmt::format("line {} of '{}' is not a contender's name, a tab and a launch.",
                                  number, path),
                      fix);
    }
    loaded[key] = {static_cast<Contender>(found - contender_names), evidence};
  }
  if (!file.eof())
    throw FileError(fmt::format("cannot read '{}': {}.", path, std::strerror(errno)), fix);
  const std::lock_guard lock(winners().mutex);
  winners().by_key = std::move(loaded);
}

namespace kernels {

std::optional<Contender> winner_for(const std::function<std::string()>& key) {
  const std::lock_guard lock(winners().mutex);
  if (winners().by_key.empty()) return std::nullopt;
  const auto found = winners().by_key.find(key());
  if (found == winners().by_key.end()) return std::nullopt;
  return found->second.contender;
}

void record_winner(const std::string& key, Contender winner, const std::string& evidence) {
  const std::lock_guard lock(winners().mutex);
  winners().by_key[key] = {winner, evidence};
}

void load_tuning_from_environment() {
  [[maybe_unused]] static const bool loaded = [] {
    const char* path = std::getenv("SPOOL_TUNING");
    if (path != nullptr && *path != '\0') load_tuning(path);
    return true;
  }();
}

}  // namespace kernels
}  // namespace spool
