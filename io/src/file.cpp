#include "file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <filesystem>
#include <random>
#include <system_error>

#include "spool/shared_files.h"

namespace spool::io {
namespace {

static_assert(std::endian::native == std::endian::little, "the formats are read as they lie");

std::string last_system_error() { return std::generic_category().message(errno); }

}  // namespace

void throw_unreadable(const std::string& path, const std::string& cause, Notes notes) {
  throw FileError(fmt::format("cannot read '{}': {}.", path, cause), std::move(notes));
}

std::string excerpt(std::string_view text) {
  constexpr std::size_t longest = 80;
  std::string shown(text.substr(0, longest));
  std::ranges::replace_if(
      shown, [](unsigned char letter) { return letter < ' ' || letter == 0x7F; }, '?');
  return fmt::format("'{}{}'", shown, text.size() > longest ? "..." : "");
}

std::uint64_t checked_bytes(const std::string& path, const std::vector<std::int64_t>& shape,
                            std::size_t element_size) {
  if (shape.size() > Shape::max_rank) {
    throw_unreadable(path, fmt::format("it has an array of {} axes, and the limit is {}",
                                       shape.size(), Shape::max_rank));
  }
  try {
    return checked_numel(shape) * element_size;
  } catch (const ShapeError&) {
    throw_unreadable(path, fmt::format("no array can have the shape {}", to_string(Shape(shape))));
  }
}

InputFile::InputFile(const std::string& path) : path_(path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) fail(last_system_error());
  if (!S_ISREG(status.st_mode)) {
    fail(S_ISDIR(status.st_mode) ? "it is a folder" : "it is not a regular file");
  }
  file_.reset(std::fopen(path.c_str(), "rbe"));
  // The size must be that of the file opened: a save may have replaced it meanwhile.
  if (file_ == nullptr || fstat(fileno(file_.get()), &status) != 0) fail(last_system_error());
  remaining_ = status.st_size;
  if (remaining_ == 0) fail("it is empty");
}

void InputFile::require(std::uint64_t bytes) const {
  if (bytes <= remaining_) return;
  fail(
      fmt::format("it is cut short: {} more bytes are needed, and {} are left", bytes, remaining_));
}

void InputFile::read(void* target, std::uint64_t bytes) {
  require(bytes);
  if (bytes > 0 && std::fread(target, 1, bytes, file_.get()) != bytes) {
    fail(std::feof(file_.get()) != 0 ? "it shrank while it was read" : last_system_error());
  }
  remaining_ -= bytes;
}

void InputFile::skip(std::uint64_t bytes) {
  require(bytes);
  if (fseeko(file_.get(), static_cast<off_t>(bytes), SEEK_CUR) != 0) fail(last_system_error());
  remaining_ -= bytes;
}

std::string InputFile::read_text(std::uint64_t bytes) {
  require(bytes);
  std::string text(bytes, '\0');
  read(text.data(), bytes);
  return text;
}

std::uint64_t InputFile::read_little_endian(std::size_t bytes) {
  std::uint64_t value = 0;
  read(&value, bytes);
  return value;
}

AtomicFile::AtomicFile(const std::string& path) : path_(path) {
  std::error_code ignored;  // open() below reports what is wrong with the path.
  std::filesystem::path target = std::filesystem::weakly_canonical(path, ignored);
  if (target.empty()) target = path;
  target_ = target;
  folder_ = target.has_parent_path() ? target.parent_path() : ".";
  temporary_ = fmt::format("{}/.spool-{:08x}.tmp", folder_, std::random_device()());

  struct stat old{};
  if (stat(folder_.c_str(), &old) != 0 && errno == ENOENT) {
    throw FileError(fmt::format("cannot write '{}': {}.", path, last_system_error()),
                    {{"cause", fmt::format("there is no folder '{}'", folder_)},
                     {"fix", "make it first, with std::filesystem::create_directories"}});
  }
  const bool replaces = stat(target_.c_str(), &old) == 0;
  if (replaces && !S_ISREG(old.st_mode)) {
    throw FileError(fmt::format("cannot write '{}': it is not a regular file.", path));
  }
  // A file without a name leaves nothing behind if the process is killed.
  int descriptor = -1;
  if (access("/proc/self/fd", X_OK) == 0) {
    descriptor = open(folder_.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  }
  if (descriptor < 0) {
    descriptor = open(temporary_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
    check(descriptor >= 0);
    named_ = true;
  }
  if (replaces) fchmod(descriptor, old.st_mode & 0777);
  file_.reset(fdopen(descriptor, "wb"));
  check(file_ != nullptr);
}

AtomicFile::~AtomicFile() {
  if (named_) unlink(temporary_.c_str());
}

void AtomicFile::check(bool succeeded) const {
  if (succeeded) return;
  throw FileError(fmt::format("cannot write '{}': {}.", path_, last_system_error()));
}

void AtomicFile::write(std::string_view bytes) {
  check(bytes.empty() || std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) == bytes.size());
}

void AtomicFile::write_little_endian(std::uint64_t value, std::size_t bytes) {
  write(std::string_view(reinterpret_cast<const char*>(&value), bytes));
}

void AtomicFile::write(const Tensor& tensor) {
  if (tensor.numel() == 0) return;
  const Array array = tensor.detach().contiguous().to(Device()).array();
  const RawAccess raw(array.storage(), Access::Read);
  const std::size_t size = size_of(array.dtype());
  write(std::string_view(static_cast<const char*>(raw.data()) + array.offset() * size,
                         array.numel() * size));
}

void AtomicFile::commit() {
  const int descriptor = fileno(file_.get());
  check(std::fflush(file_.get()) == 0 && fsync(descriptor) == 0);
  if (!named_) {
    const std::string self = fmt::format("/proc/self/fd/{}", descriptor);
    check(linkat(AT_FDCWD, self.c_str(), AT_FDCWD, temporary_.c_str(), AT_SYMLINK_FOLLOW) == 0);
    named_ = true;
  }
  check(std::rename(temporary_.c_str(), target_.c_str()) == 0);
  named_ = false;

  // Makes the new name survive a power cut, on the file systems that can.
  const int folder = open(folder_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder >= 0) {
    fsync(folder);
    close(folder);
  }
}

void write_file(const std::string& path, const std::function<void(AtomicFile&)>& fill) {
  const auto write = [&] {
    AtomicFile file(path);
    fill(file);
    file.commit();
  };
  shared_files != nullptr ? shared_files->write(path, write) : write();
}

InputFile open_saved(const std::string& path) {
  if (shared_files != nullptr) shared_files->before_reading(path);
  return InputFile(path);
}

}  // namespace spool::io
