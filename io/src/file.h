#pragma once

// Reading and writing bytes, with errors that name the file.

#include <cstdint>
#include <cstdio>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "spool/tensor.h"

namespace spool::io {

[[noreturn]] void throw_unreadable(const std::string& path, const std::string& cause,
                                   Notes notes = {});

/// Text from a file, made short and printable for a message, in quotes.
std::string excerpt(std::string_view text);

/// The bytes of `shape` elements of `element_size`, or a FileError if no tensor could hold them.
std::uint64_t checked_bytes(const std::string& path, const std::vector<std::int64_t>& shape,
                            std::size_t element_size);

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};

class InputFile {
 public:
  explicit InputFile(const std::string& path);

  const std::string& path() const { return path_; }
  std::uint64_t remaining() const { return remaining_; }

  void read(void* target, std::uint64_t bytes);
  void skip(std::uint64_t bytes);
  std::string read_text(std::uint64_t bytes);
  std::uint64_t read_little_endian(std::size_t bytes);

  [[noreturn]] void fail(const std::string& cause, Notes notes = {}) const {
    throw_unreadable(path_, cause, std::move(notes));
  }

 private:
  void require(std::uint64_t bytes) const;

  std::string path_;
  std::unique_ptr<std::FILE, CloseFile> file_;
  std::uint64_t remaining_ = 0;
};

/// Writes beside `path`, and takes its place only in commit(), once all is on the disk.
class AtomicFile {
 public:
  explicit AtomicFile(const std::string& path);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  void write(std::string_view bytes);
  void write_little_endian(std::uint64_t value, std::size_t bytes);

  /// The elements in row-major order.
  void write(const Tensor& tensor);
  void commit();

 private:
  void check(bool succeeded) const;

  std::string path_;
  std::string target_;  // The path, with links followed.
  std::string folder_;
  std::string temporary_;
  bool named_ = false;  // Whether `temporary_` exists.
  std::unique_ptr<std::FILE, CloseFile> file_;
};

/// Lets `fill` write the file, and commits it. Among ranks, rank 0 does that for all.
void write_file(const std::string& path, const std::function<void(AtomicFile&)>& fill);

/// Opens a file of a format that this program may have saved, perhaps on another rank.
InputFile open_saved(const std::string& path);

}  // namespace spool::io
