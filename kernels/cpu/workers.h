#pragma once

// How a CPU kernel uses several threads. Work is cut into parts when a routine is made, so its
// result does not depend on which thread runs which part.

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "spool/launch.h"

namespace spool::cpu {

using Index = std::int64_t;

constexpr Index divide_up(Index count, Index step) { return (count + step - 1) / step; }
constexpr Index round_up(Index count, Index step) { return divide_up(count, step) * step; }

/// Room for that many floats. Blocks this far apart never meet in the same cache sets.
constexpr Index odd_lines(Index floats) { return (divide_up(floats, 16) | 1) * 16; }

struct Range {
  Index begin = 0;
  Index end = 0;

  Index size() const { return end - begin; }
};

/// One of `parts` nearly equal pieces of [0, count).
constexpr Range share(Index count, Index part, Index parts) {
  return {count * part / parts, count * (part + 1) / parts};
}

/// How many parts pay for work of about this many processor cycles, which has `most` pieces.
int parts_for(double cycles, Index most);

/// While one lives with `alone` set, this thread runs all parts itself.
class WorkAlone {
 public:
  explicit WorkAlone(bool alone);
  ~WorkAlone();
  WorkAlone(const WorkAlone&) = delete;
  WorkAlone& operator=(const WorkAlone&) = delete;

  static bool now();

 private:
  bool before_;
};

/// A small closure by value, so that it reaches another core in the cache line that offers it.
struct Job {
  void (*run)(const Job& job, int part) = nullptr;
  const void* words[6] = {};
};

void run_parts(int parts, const Job& job);

/// Calls `work(part)` for each part. It must not throw.
template <class Work>
void parallel(int parts, const Work& work) {
  if (parts == 1) return work(0);
  if constexpr (sizeof(Work) > sizeof(Job::words) || !std::is_trivially_copyable_v<Work>) {
    parallel(parts, [&work](int part) { work(part); });
  } else {
    Job job{[](const Job& own, int part) {
      std::array<std::byte, sizeof(Work)> bytes;
      std::memcpy(bytes.data(), static_cast<const void*>(own.words), sizeof(Work));
      std::bit_cast<Work>(bytes)(part);
    }};
    std::memcpy(static_cast<void*>(job.words), &work, sizeof(Work));
    run_parts(parts, job);
  }
}

/// Lays out buffers in a block of memory, each on a cache line of its own.
class BufferLayout {
 public:
  template <class T>
  std::size_t add(Index count) {
    const std::size_t offset = bytes_;
    bytes_ += static_cast<std::size_t>(round_up(count * static_cast<Index>(sizeof(T)), 64));
    return offset;
  }
  std::size_t bytes() const { return bytes_; }

 private:
  std::size_t bytes_ = 0;
};

template <class T>
T* buffer_at(void* block, std::size_t offset) {
  return reinterpret_cast<T*>(static_cast<std::byte*>(block) + offset);
}

/// A routine's working memory: buffers that its parts share, and buffers that each has to itself.
/// Small private ones belong to the thread, so they stay in its cache from kernel to kernel.
struct Workspace {
  BufferLayout shared;
  BufferLayout each;

  std::size_t bytes(int parts) const;
  void* of_part(const Arguments& arguments, int part) const;
};

/// Wraps an object that has run(arguments), workspace_bytes() and perhaps overwrites().
template <class Implementation>
Routine routine_of(Implementation implementation, int cached_input = -1) {
  Routine routine{.workspace_bytes = implementation.workspace_bytes(),
                  .cached_input = cached_input};
  if constexpr (requires { implementation.overwrites(); }) {
    routine.overwrites = implementation.overwrites();
  }
  routine.run = [kept = std::move(implementation)](const Arguments& arguments) {
    kept.run(arguments);
  };
  return routine;
}

}  // namespace spool::cpu
