#pragma once

// Files for tests.

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <stdexcept>
#include <string>

namespace spool::test {

/// A new folder that goes away with this object.
class TempFolder {
 public:
  TempFolder() : path_(std::filesystem::temp_directory_path() / "spool-test-XXXXXX") {
    if (mkdtemp(path_.data()) == nullptr) throw std::runtime_error("cannot make " + path_);
  }
  ~TempFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;

  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

  /// Returns the file's path.
  std::string write(const std::string& name, const std::string& bytes) const {
    std::filesystem::remove(*this / name);  // Truncating would wait for the disk.
    std::ofstream(*this / name, std::ios::binary) << bytes;
    return *this / name;
  }

  auto file_count() const { return std::distance(std::filesystem::directory_iterator(path_), {}); }

 private:
  std::string path_;
};

inline std::string bytes_of(const std::string& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

/// The folder of public data sets that SPOOL_DATA names, or "" if there is none.
inline std::string data_folder() {
  const char* folder = std::getenv("SPOOL_DATA");
  return folder != nullptr ? folder : "";
}

}  // namespace spool::test
