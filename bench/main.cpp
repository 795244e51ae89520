// Times Spool alone, or serves compare.py, which times it beside its peers.

#include <fmt/core.h>
#include <spool/autocast.h>
#include <spool/runtime.h>
#include <spool/tuning.h>

#include <CLI/CLI.hpp>
#include <fstream>

#include "gpu.h"
#include "peak.h"
#include "spool_trial.h"

namespace {

struct Options {
  std::vector<std::string> suites;
  std::vector<std::string> cases;
  std::string only;
  std::string device = "cpu";
  std::string precision = "float32";
  std::string kernels = "default";
  std::string tune;
  unsigned seed = 1;
  double seconds = 0.05;
  std::int64_t soak = 0;
  std::int64_t lengths = 1;
  bool eager = false;
  bool list = false;
  bool peak = false;
  bool serve = false;
  bool plan = false;
};

std::vector<bench::Case> chosen_cases(Options options) {
  if (options.suites.empty() && options.cases.empty()) options.suites = bench::suite_names();
  const auto too_slow = [&](const bench::Case& what) {
    return bench::is_simulated(options.device) && options.only.empty() && what.flops > 5e7;
  };
  std::vector<bench::Case> cases;
  for (const std::string& suite : options.suites) {
    for (const bench::Case& each : bench::cases_of(suite, options.seed)) {
      if (each.name.find(options.only) != std::string::npos && !too_slow(each))
        cases.push_back(each);
    }
  }
  for (const std::string& text : options.cases)
    cases.push_back(bench::parse_case("own", text, text));
  for (bench::Case& what : cases) {
    what.lengths = options.lengths;
    if (what.lengths > 1 && (what.input.size() != 3 || what.input[2] <= what.lengths)) {
      throw std::invalid_argument("--lengths needs an input longer than that: " + what.text);
    }
  }
  return cases;
}

std::int64_t resident_pages() {
  std::int64_t size = 0;
  std::int64_t resident = 0;
  std::ifstream("/proc/self/statm") >> size >> resident;
  return resident;
}

void soak(const bench::Trial& trial, std::int64_t calls, spool::Device device) {
  for (std::int64_t call = 1; call <= calls; ++call) {
    trial.call();
    if (call % std::max<std::int64_t>(calls / 4, 1) != 0) continue;
    const spool::MemoryStats stats = spool::memory_stats(device);
    fmt::print("  after {} calls: {} pages resident, {} bytes reserved in {} allocations\n", call,
               resident_pages(), stats.reserved, stats.system_allocations);
  }
}

bool agrees(const std::vector<double>& a, const std::vector<double>& b) {
  const bool exact = spool::context().products.precision == spool::Precision::Float32;
  return std::ranges::equal(
      a, b, [&](double x, double y) { return std::abs(x - y) < (exact ? 2e-3 : 5e-2); });
}

/// Returns whether the result is right.
bool measure(const bench::Case& what, const Options& options) {
  const spool::Device device(options.device);
  // With no peer at hand, the check is the CPU without fusion.
  spool::set_eager(true);
  const std::vector<double> expected = bench::spool_trial(what, {}).check;
  spool::set_eager(options.eager);
  const bench::Trial trial = bench::spool_trial(what, device);
  if (!agrees(trial.check, expected)) {
    fmt::print("{:<13} {:>25}  {}\n", what.suite, "WRONG RESULT", what.name);
    return false;
  }
  if (bench::misses_a_vendor(what, device)) {
    fmt::print("{:<13} {:>25}  {}\n", what.suite, "no vendor kernel", what.name);
    return true;
  }
  if (bench::is_simulated(device)) {
    fmt::print("{}: {}\n{}", what.suite, what.name, bench::counts_of(trial.call, device));
    fmt::print("{}\n", options.plan ? spool::last_plan(device) : "");
    return true;
  }
  std::vector<double> rounds(7);
  for (double& round : rounds) round = bench::time_round(trial.call, options.seconds);
  std::ranges::sort(rounds);
  fmt::print("{:<13} {:>10.1f} us {:>6.1f} GFLOP/s  {}\n", what.suite, rounds[3] * 1e6,
             what.flops / rounds[3] / 1e9, what.name);
  if (options.plan) fmt::print("{}", spool::last_plan(device));
  soak(trial, options.soak, device);
  std::fflush(stdout);
  return true;
}

int run(const Options& options) {
  const spool::ProductScope mode(
      {bench::precisions().at(options.precision),
       options.tune.empty() ? bench::contenders().at(options.kernels) : spool::Contender::Fastest});
  if (options.serve) {
    bench::serve([&](const bench::Case& what) {
      const bench::Trial trial = bench::spool_trial(what, options.device);
      return bench::misses_a_vendor(what, options.device) ? bench::Trial() : trial;
    });
    return 0;
  }
  if (options.peak) {
    fmt::print("{{\"flops\": {}, \"bytes\": {}}}\n", bench::peak_flops(), bench::peak_bytes());
    return 0;
  }
  const std::vector<bench::Case> cases = chosen_cases(options);
  if (options.list) {
    std::cout << nlohmann::json(cases) << '\n';
    return 0;
  }
  int status = 0;
  for (const bench::Case& what : cases) status |= measure(what, options) ? 0 : 1;
  if (!options.tune.empty()) {
    spool::save_tuning(options.tune);
    fmt::print("To use the winners, set SPOOL_TUNING={}\n", options.tune);
  }
  return status;
}

}  // namespace

int main(int argc, char** argv) try {
  Options options;
  CLI::App app("Checks and times Spool.");
  app.add_option("--suite", options.suites, "Default: all")
      ->check(CLI::IsMember(bench::suite_names()));
  app.add_option("--case", options.cases, "Such as 'layer 16x128x150 c256/5,p2'");
  app.add_option("--only", options.only, "Keep the cases whose names contain this");
  auto* device = app.add_option("--device", options.device)->capture_default_str();
  app.add_option("--precision", options.precision, "Of a GPU's products")
      ->check(CLI::IsMember(bench::precisions()));
  app.add_option("--kernels", options.kernels, "A GPU's contender")
      ->check(CLI::IsMember(bench::contenders()));
  app.add_option("--tune", options.tune,
                 "Race a GPU's contenders, and save the winners in this file")
      ->needs(device);
  app.add_option("--seed", options.seed, "For the random suites")->capture_default_str();
  app.add_option("--seconds", options.seconds, "Of each of 7 rounds")->check(CLI::PositiveNumber);
  app.add_option("--soak", options.soak, "Then make this many calls and report memory");
  app.add_option("--lengths", options.lengths, "Give steps this many input lengths in turn")
      ->check(CLI::PositiveNumber);
  app.add_flag("--eager", options.eager, "Run without the planner");
  app.add_flag("--plan", options.plan, "Print each case's plan");
  app.add_flag("--list", options.list, "Print the cases as JSON");
  app.add_flag("--peak", options.peak, "Print the CPU's peak rates as JSON");
  app.add_flag("--serve", options.serve, "Answer compare.py");
  CLI11_PARSE(app, argc, argv);
  return run(options);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
