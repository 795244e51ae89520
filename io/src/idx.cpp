#include <fmt/core.h>
#include <zlib.h>

#include <algorithm>
#include <array>

#include "elements.h"
#include "file.h"
#include "spool/io/arrays.h"

namespace spool::io {
namespace {

/// Reads a gzipped file, or any other as it is.
class GzipFile {
 public:
  explicit GzipFile(const std::string& path)
      : path_(path), file_(gzopen(path.c_str(), "rbe"), gzclose) {
    if (file_ == nullptr) throw_unreadable(path, "it cannot be opened");
  }

  /// Fewer bytes come only at the end.
  std::uint64_t read_some(void* target, std::uint64_t bytes) {
    const std::uint64_t count = gzfread(target, 1, bytes, file_.get());
    int status = Z_OK;
    gzerror(file_.get(), &status);
    if (status != Z_OK) throw_unreadable(path_, "its compressed data is damaged or cut short");
    return count;
  }

  void read(void* target, std::uint64_t bytes) {
    if (read_some(target, bytes) != bytes) throw_unreadable(path_, "it is cut short");
  }

  /// How many bytes are left, counting no further than just past `most`. It keeps its place.
  std::uint64_t count_remaining(std::uint64_t most) {
    const auto start = gztell(file_.get());
    std::vector<char> scratch(1 << 16);
    std::uint64_t total = 0;
    while (const std::uint64_t count = read_some(scratch.data(), scratch.size())) {
      total += count;
      if (total > most) break;
    }
    gzrewind(file_.get());
    read(scratch.data(), start);
    return total;
  }

 private:
  std::string path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
};

constexpr std::array<std::pair<int, FileType>, 6> types = {{{0x08, {'u', 1, true}},
                                                            {0x09, {'i', 1, true}},
                                                            {0x0B, {'i', 2, true}},
                                                            {0x0C, {'i', 4, true}},
                                                            {0x0D, {'f', 4, true}},
                                                            {0x0E, {'f', 8, true}}}};

}  // namespace

Tensor read_idx(const std::string& path, Where where) {
  const OpScope scope("read_idx", where);
  const InputFile checked(path);
  GzipFile file(path);
  std::array<unsigned char, 4> word = {};
  file.read(word.data(), word.size());
  const auto* type = std::ranges::find(types, word[2], &std::pair<int, FileType>::first);
  if (word[0] != 0 || word[1] != 0 || type == types.end()) checked.fail("it is not an IDX file");

  std::vector<std::int64_t> shape(word[3]);
  for (std::int64_t& size : shape) {
    file.read(word.data(), word.size());
    for (const unsigned char byte : word) size = size * 256 + byte;
  }
  // A gzip file does not state its size reliably, so a first pass counts before any allocation.
  const std::uint64_t bytes = checked_bytes(path, shape, type->second.size);
  if (const std::uint64_t found = file.count_remaining(bytes); found != bytes) {
    checked.fail(fmt::format("the shape {} takes {} bytes, but it has {}", to_string(Shape(shape)),
                             bytes, found > bytes ? "more" : std::to_string(found)));
  }
  return read_elements([&](void* target, std::uint64_t count) { file.read(target, count); },
                       type->second, shape);
}

}  // namespace spool::io
