#include "spool/tuning.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "gpu/cases.h"
#include "spool/sim.h"

namespace spool::test {
namespace {

/// A file for one test.
class TuningFile {
 public:
  TuningFile() = default;
  TuningFile(const TuningFile&) = delete;
  TuningFile& operator=(const TuningFile&) = delete;
  ~TuningFile() { std::filesystem::remove(path); }

  void load(const std::string& text) const {
    std::ofstream(path) << text;
    load_tuning(path);
  }

  std::string save() const {
    save_tuning(path);
    std::ostringstream text;
    text << std::ifstream(path).rdbuf();
    return text.str();
  }

  const std::string path =
      std::filesystem::temp_directory_path() / ("spool-tuning-" + std::to_string(getpid()));
};

}  // namespace

TEST_ON_EACH_GPU("a race checks every contender, and leaves the right result") {
  const TuningFile file;
  Cases cases(1);
  const Tensor x = cases.values({2, 6, 20});
  const Tensor w = cases.values({5, 6, 3});
  const Tensor b = cases.values({5});
  const auto there = [&](const Tensor& t) { return t.to(DType::Float32).to(device); };
  for (int round = 0; round < 3; ++round) {
    const ProductScope mode({.contender = Contender::Fastest});
    CHECK(matches(relu(conv1d(there(x), there(w), there(b))), relu(conv1d(x, w, b))));
  }
  const std::string text = file.save();
  INFO(text);
  for (const char* word : {"conv at", "default ", "direct ", "tiled ", "tensor-cores ",
                           "tap-reuse ", "low-latency "}) {
    CHECK(text.find(word) != std::string::npos);
  }
  CHECK(text.find("DISAGREES") == std::string::npos);
  file.load("");
}

TEST_CASE("a loaded winner replaces the default for its launch alone") {
  const TuningFile file;
  const auto mma_count = [](std::int64_t rows, Contender contender) {
    const Tensor a = ones({rows, 7}, {.device = "sim:0"});
    sim::start_counting("sim:0");
    const ProductScope mode({.contender = contender});
    const Tensor product = matmul(a, a.transpose(0, 1));
    return sim::stop_counting("sim:0").kernels.back().mma_instructions;
  };
  mma_count(11, Contender::Fastest);
  const std::string text = file.save();
  const std::string launch = text.substr(text.find("\tsimulator"));
  file.load("\r\ntiled" + launch);
  CHECK(mma_count(11, Contender::Default) == 0);
  CHECK(mma_count(12, Contender::Default) > 0);

  CHECK_ERROR(FileError, file.load("vendor" + launch + "quick" + launch), "line 2");
  CHECK_ERROR(FileError, load_tuning(file.path + "/none"), "cannot read");
  CHECK_ERROR(FileError, save_tuning(file.path + "/none"), "cannot write");
  CHECK(file.save().find("\ntiled\t") != std::string::npos);
  file.load("");
}

TEST_CASE("the vendor contender takes dense operands, and leaves others to Spool's kernels") {
  const Tensor x = ones({4, 4, 12}, {.device = "sim:0"});
  const auto uses_own_kernel = [&](auto work) {
    sim::start_counting("sim:0");
    const ProductScope mode({.contender = Contender::Vendor});
    const Tensor result = work();
    return sim::stop_counting("sim:0").kernels.back().mma_instructions > 0;
  };
  CHECK_FALSE(uses_own_kernel([&] { return matmul(x, x.transpose(1, 2)); }));
  CHECK_FALSE(uses_own_kernel([&] { return matmul(x.transpose(1, 2), x); }));
  CHECK_FALSE(uses_own_kernel([&] { return conv1d(x, x, {}, {.stride = 2, .padding = {3, 0}}); }));
  CHECK(uses_own_kernel([&] { return matmul(x.slice(2, 1, 5), x); }));
  CHECK(uses_own_kernel([&] { return conv1d(x.slice(2, 0, 12, 2), x.slice(2, 0, 3)); }));
}

}  // namespace spool::test
