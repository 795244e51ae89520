#include "cuda/race.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cmath>

#include "cuda/gpu_backend.h"
#include "src/winners.h"

namespace spool::gpu::inline SPOOL_TARGET {
namespace {

std::string key_of(const Launch& launch) {
  std::string key = fmt::format("{}: {} at precision {}", GpuBackend::of(launch).properties().name,
                                launch.kernel->name, static_cast<int>(launch.products.precision));
  const auto add = [&](const Operand& operand) {
    key += operand.present()
               ? fmt::format(" {}/{}", to_string(operand.shape), to_string(operand.strides))
               : " -";
  };
  std::ranges::for_each(launch.inputs, add);
  add(launch.outputs[0]);
  for (const std::int64_t word : launch.attribute_words) key += fmt::format(" {}", word);
  return key;
}

/// The output, which starts as NaN so that no entrant profits from an earlier one's work.
std::vector<float> result_of(const Routine& routine, const Arguments& arguments) {
  std::vector<float> values(arguments.launch->outputs[0].shape.numel(), NAN);
  arguments.backend->upload(arguments.outputs[0], values.data(), values.size() * sizeof(float));
  routine.run(arguments);
  arguments.backend->download(values.data(), arguments.outputs[0], values.size() * sizeof(float));
  return values;
}

bool agree(const std::vector<float>& values, const std::vector<float>& expected,
           Precision precision) {
  float scale = 0;
  for (const float value : expected)
    scale = std::max(scale, std::isfinite(value) ? std::abs(value) : 0);
  const float tolerance = scale * (precision == Precision::Float32 ? 1e-4F : 2e-2F);
  return std::ranges::equal(values, expected, [&](float a, float b) {
    return a == b || std::abs(a - b) <= tolerance || (std::isnan(a) && std::isnan(b));
  });
}

/// The best of three bursts, each long enough to hide the wait at its end.
double seconds_of(const Routine& routine, const Arguments& arguments) {
  using Clock = std::chrono::steady_clock;
  const auto burst = [&](int runs) {
    const auto start = Clock::now();
    for (int run = 0; run < runs; ++run) routine.run(arguments);
    arguments.backend->synchronize();
    return std::chrono::duration<double>(Clock::now() - start).count() / runs;
  };
  const auto runs = static_cast<int>(std::clamp(2e-3 / burst(1), 1.0, 100.0));
  return std::min({burst(runs), burst(runs), burst(runs)});
}

std::size_t race(const std::vector<Entrant>& entrants, const Arguments& arguments) {
  // Noise must not unseat the default, which may also gain from fusions that a race leaves out.
  constexpr double default_handicap = 0.9;
  const std::vector<float> expected = result_of(entrants[0].routine, arguments);
  std::size_t winner = 0;
  double best = INFINITY;
  std::string evidence;
  for (std::size_t index = 0; index < entrants.size(); ++index) {
    const auto& [contender, routine] = entrants[index];
    evidence += fmt::format("{}{} ", index == 0 ? "" : ", ", to_string(contender));
    if (!agree(result_of(routine, arguments), expected, arguments.launch->products.precision)) {
      evidence += "DISAGREES";
      continue;
    }
    const double seconds = seconds_of(routine, arguments);
    evidence += fmt::format("{:.1f} us", seconds * 1e6);
    if (seconds >= best) continue;
    best = index == 0 ? seconds * default_handicap : seconds;
    winner = index;
  }
  kernels::record_winner(key_of(*arguments.launch), entrants[winner].contender, evidence);
  return winner;
}

}  // namespace

std::optional<Contender> tuned_contender(const Launch& launch) {
  return kernels::winner_for([&] { return key_of(launch); });
}

Routine prepare_race(std::vector<Entrant> entrants) {
  std::size_t workspace_bytes = 0;
  for (const Entrant& entrant : entrants) {
    workspace_bytes = std::max(workspace_bytes, entrant.routine.workspace_bytes);
  }
  return {[entrants = std::move(entrants)](const Arguments& arguments) mutable {
            if (entrants.size() > 1) entrants = {entrants[race(entrants, arguments)]};
            entrants[0].routine.run(arguments);
          },
          workspace_bytes};
}

}  // namespace spool::gpu::inline SPOOL_TARGET
