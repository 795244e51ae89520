#include "platform/subprocess.h"

#include <doctest/doctest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>

namespace spool::test {
namespace {

constexpr const char* subprocess_variable = "SPOOL_TEST_SUBPROCESS";

/// The command line up to the program's name. A GPU bundle may put a dynamic loader before that.
std::string get_launch_command() {
  std::ifstream command_line("/proc/self/cmdline");
  std::string command;
  for (std::string argument; std::getline(command_line, argument, '\0');) {
    command += "'" + argument + "' ";
    if (argument == program_invocation_name) break;
  }
  return command;
}

}  // namespace

void run_in_subprocess(const std::function<void()>& body) {
  if (std::getenv(subprocess_variable) != nullptr) return body();
  const std::string command =
      std::string(subprocess_variable) + "=1 " + get_launch_command() +
      "--no-colors \"--test-case=" + doctest::getContextOptions()->currentTest->m_name + "\" 2>&1";
  std::FILE* pipe = popen(command.c_str(), "r");
  REQUIRE(pipe != nullptr);
  std::string output;
  for (int byte = 0; (byte = std::fgetc(pipe)) != EOF;) output += static_cast<char>(byte);
  const int wait_status = pclose(pipe);
  INFO(output);
  CHECK(wait_status == 0);
  CHECK(output.find(" 1 passed") != std::string::npos);
}

bool evaluate_in_forked_child(const std::function<bool()>& predicate) {
  const pid_t child = fork();
  if (child == 0) {
    // An exception must not reach doctest, which would run the remaining cases in the child.
    [&]() noexcept { std::_Exit(predicate() ? 0 : 1); }();
  }
  int wait_status = -1;
  return child > 0 && waitpid(child, &wait_status, 0) == child && wait_status == 0;
}

}  // namespace spool::test
