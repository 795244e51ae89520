// Names of modules and types, for messages.

#include <cxxabi.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "state.h"

namespace spool::nn {
namespace {

/// The fewest edits that turn `name` into some stretch of `text`.
std::size_t distance_to_part(std::string_view name, std::string_view text) {
  std::vector<std::size_t> row(name.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::size_t best = row.back();
  for (const char letter : text) {
    std::size_t diagonal = 0;
    for (std::size_t at = 1; at < row.size(); ++at) {
      const std::size_t replaced = diagonal + (name[at - 1] == letter ? 0 : 1);
      diagonal = row[at];
      row[at] = std::min({replaced, row[at] + 1, row[at - 1] + 1});
    }
    best = std::min(best, row.back());
  }
  return best;
}

}  // namespace

std::string near_names(std::string_view name, const std::vector<std::string>& candidates) {
  constexpr std::size_t shown = 4;
  std::vector<std::tuple<std::size_t, std::size_t, std::string_view>> ranked;
  for (const std::string& candidate : candidates) {
    const std::size_t forward = distance_to_part(name, candidate);
    ranked.emplace_back(forward, distance_to_part(candidate, name), candidate);
  }
  std::ranges::sort(ranked);
  std::string text;
  for (std::size_t index = 0; index < std::min(shown, ranked.size()); ++index) {
    text += fmt::format("{}'{}'", index == 0 ? "" : ", ", std::get<2>(ranked[index]));
  }
  return text.empty() ? "none" : text;
}

namespace detail {

std::string join_names(std::string_view prefix, std::string_view name) {
  return prefix.empty() ? std::string(name) : fmt::format("{}.{}", prefix, name);
}

std::string type_name(const std::type_info& type) {
  const std::unique_ptr<char, void (*)(void*)> demangled(
      abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr), std::free);
  std::string name = demangled != nullptr ? demangled.get() : type.name();
  const bool built_in = name.starts_with("spool::nn::");
  const std::size_t scope = name.rfind("::", name.ends_with('>') ? name.find('<') : name.size());
  if (scope != std::string::npos) name.erase(0, scope + 2);
  if (built_in && name.ends_with('>')) {
    const std::size_t open = name.find('<');
    name = fmt::format("{}{}d", name.substr(0, open), name[open + 1]);
  }
  return name;
}

void throw_unknown_name(const char* kind, std::string_view name,
                        const std::vector<std::string>& candidates) {
  throw ValueError(fmt::format("the model has no {} named '{}'.", kind, name),
                   {{"nearest", near_names(name, candidates)}});
}

}  // namespace detail
}  // namespace spool::nn
