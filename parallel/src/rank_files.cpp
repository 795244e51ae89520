#include "rank_files.h"

#include <fmt/core.h>

#include <filesystem>

#include "mpi_session.h"
#include "spool/context.h"

namespace spool::parallel {
namespace {

std::string full_name(const std::string& path) {
  std::error_code ignored;  // Opening the file reports what is wrong with the path.
  return std::filesystem::absolute(path, ignored).lexically_normal();
}

}  // namespace

void RankFiles::write(const std::string& path, const std::function<void()>& write) {
  const std::string event = fmt::format("the writing of '{}'", full_name(path));
  if (rank_ == 0) {
    try {
      write();
    } catch (const std::exception& error) {
      mpi::announce(event, error.what());
      throw;
    }
    return mpi::announce(event, {});
  }
  const std::optional<std::string> error = mpi::await(event, timeout_);
  if (!error) return write();
  if (error->empty()) return;
  throw FileError(fmt::format("rank 0 could not write '{}'.", path), {{"its error", *error}});
}

void RankFiles::before_reading(const std::string& path) {
  // With the line, because rank 0 may have read an older version of the file alone.
  const std::source_location& where = context().origin.where;
  const std::string event =
      fmt::format("the reading of '{}' at {}", full_name(path), to_string(Origin{.where = where}));
  if (rank_ == 0) return mpi::announce(event, {});
  mpi::await(event, timeout_);
}

}  // namespace spool::parallel
