#pragma once

// How several processes that run one program take turns at its files.

#include <functional>
#include <string>

namespace spool {

class SharedFiles {
 public:
  /// Calls `write`, or waits until another process has written that file instead.
  virtual void write(const std::string& path, const std::function<void()>& write) = 0;

  /// Waits until the file holds what the program has saved so far.
  virtual void before_reading(const std::string& path) = 0;

 protected:
  ~SharedFiles() = default;
};

/// Null unless this thread is one of several ranks.
inline constinit thread_local SharedFiles* shared_files = nullptr;

}  // namespace spool
