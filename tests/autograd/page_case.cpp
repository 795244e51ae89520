#include "page_case.h"

#include <unistd.h>

#include <filesystem>
#include <sstream>

namespace spool::test {
namespace {

namespace fs = std::filesystem;

std::string contents_of(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

std::string output_of(void (*block)()) {
  std::ostringstream output;
  std::streambuf* console = std::cout.rdbuf(output.rdbuf());
  try {
    block();
    synchronize();
  } catch (const std::exception& error) {
    output << error.what() << '\n';
  }
  std::cout.rdbuf(console);
  return output.str();
}

}  // namespace

void check_page_case(const std::string& expected_output, void (*block)()) {
  const fs::path start = fs::current_path();
  const fs::path folder = fs::temp_directory_path() / ("spool-page-" + std::to_string(getpid()));
  REQUIRE(fs::create_directory(folder));
  fs::current_path(folder);
  const std::string output = output_of(block);
  fs::current_path(start);

  CHECK(output == expected_output);
  for (const auto& entry : fs::directory_iterator(folder)) {
    const fs::path& file = entry.path();
    if (file.extension() != ".dot") continue;
    CHECK(contents_of(file) == contents_of(SPOOL_TESTS / ("../docs/tapes" / file.filename())));
  }
  fs::remove_all(folder);
}

}  // namespace spool::test
