#pragma once

// What every C++ contender shares: its data, its clock and the way compare.py talks to it.
// peers/harness.py is the same for Python.

#include <algorithm>
#include <chrono>
#include <cmath>
#include <functional>
#include <iostream>
#include <numeric>

#include "case.h"

namespace bench {

inline constexpr int batches = 8;  ///< A step takes each in turn.
inline constexpr int checked_steps = 3;
inline constexpr int chain_length = 1000;
inline constexpr double learning_rate = 1e-3;

/// Salts for pattern(). Parameter i has salt i.
enum Salt : std::uint32_t { Input = 1001, Target, Gradient, Probe };

inline std::int64_t count_of(const Sizes& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), std::int64_t{1}, std::multiplies());
}

/// Hashed values in [-scale, scale), the same for every contender.
inline std::vector<float> pattern(std::int64_t count, std::uint32_t salt, double scale = 1) {
  std::vector<float> values(count);
  std::uint32_t index = 0;
  for (float& value : values) {
    std::uint32_t hash = ++index * 2654435761U + salt * 40503U;
    hash = (hash ^ (hash >> 15)) * 2246822519U;
    hash = (hash ^ (hash >> 13)) * 3266489917U;
    value = static_cast<float>((static_cast<double>(hash >> 8) / (1 << 23) - 1) * scale);
  }
  return values;
}

inline std::vector<std::int64_t> targets(std::int64_t count, std::int64_t classes) {
  std::vector<std::int64_t> chosen;
  for (const double value : pattern(count, Target)) {
    chosen.push_back(static_cast<std::int64_t>((value + 1) / 2 * static_cast<double>(classes)));
  }
  return chosen;
}

/// A conv's or a linear layer's first weight or bias.
inline double initial_scale(const Layer& layer) {
  return std::sqrt(static_cast<double>(layer.groups) /
                   static_cast<double>(layer.in * layer.kernel));
}

/// Adds two numbers that stand for a result: its direction along a fixed vector, and its size.
inline void add_fingerprint(std::vector<double>& check, double dot_product, double squared_norm) {
  squared_norm += 1e-30;
  check.push_back(dot_product / std::sqrt(squared_norm));
  check.push_back(std::log(squared_norm) / 2);
}

inline void add_fingerprint(std::vector<double>& check, const std::vector<float>& values) {
  const std::vector<float> probe = pattern(std::ssize(values), Probe);
  double along = 0;
  double squares = 0;
  for (std::size_t at = 0; at < values.size(); ++at) {
    along += static_cast<double>(values[at]) * probe[at];
    squares += static_cast<double>(values[at]) * values[at];
  }
  add_fingerprint(check, along, squares);
}

/// One case, set up by one contender.
struct Trial {
  std::function<void()> call;  ///< Returns once its results exist.
  std::vector<double> check;   ///< Must agree between contenders.
  double peak_bytes = 0;       ///< Of tensors, while a step runs. Zero if unknown.
};

/// The mean time of a call over about `duration`, and at least one call, in seconds.
inline double time_round(const std::function<void()>& call, double duration) {
  using Clock = std::chrono::steady_clock;
  const auto start = Clock::now();
  double elapsed = 0;
  double calls = 0;
  for (int burst = 1; elapsed < duration;
       burst += burst < 64 && elapsed < duration / 16 ? burst : 0) {
    for (int left = burst; left > 0; --left) call();
    calls += burst;
    elapsed = std::chrono::duration<double>(Clock::now() - start).count();
  }
  return elapsed / calls;
}

/// Answers each line of standard input with a line: {"case": ...} sets a case up and gives its
/// check, and {"seconds": ...} times one round of it.
inline void serve(const std::function<Trial(const Case&)>& set_up) {
  Trial trial;
  for (std::string line; std::getline(std::cin, line);) {
    const auto request = nlohmann::json::parse(line);
    nlohmann::json answer;
    if (request.contains("case")) {
      trial = {};
      trial = set_up(request["case"].get<Case>());
      answer = {{"check", trial.check}, {"peak_bytes", trial.peak_bytes}};
      if (!trial.call) answer = nlohmann::json::object();  // It sits this case out.
    } else {
      answer = {{"seconds", time_round(trial.call, request["seconds"])}};
    }
    std::cout << answer << '\n' << std::flush;
  }
}

}  // namespace bench
