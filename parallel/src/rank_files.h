#pragma once

#include "spool/parallel/options.h"
#include "spool/shared_files.h"

namespace spool::parallel {

/// Rank 0 writes for all. It never waits, since the others may not come: it tells them of each file
/// that it has written or is about to read, and they wait for that. Once it has gone on to a
/// collective without a word of their file, the file is their own.
class RankFiles final : public SharedFiles {
 public:
  RankFiles(int rank, Seconds timeout) : rank_(rank), timeout_(timeout) {}

  void write(const std::string& path, const std::function<void()>& write) override;
  void before_reading(const std::string& path) override;

 private:
  int rank_;
  Seconds timeout_;
};

}  // namespace spool::parallel
