#include "text.h"

#include <algorithm>
#include <charconv>

namespace spool::io {
namespace {

constexpr std::string_view blanks = " \t\r\n";

template <class T>
std::optional<T> parse_whole(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

}  // namespace

std::string_view trim(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

std::string to_lower(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return lower;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  const bool by_blanks = separator == ' ';
  const auto separates = [&](char letter) {
    return letter == separator || (by_blanks && letter == '\t');
  };
  std::vector<std::string_view> parts;
  for (std::size_t start = 0, end = 0; start <= text.size(); start = end + 1) {
    end = std::min(text.find_first_not_of(' ', start), text.size());
    const bool has_quotes = end < text.size() && text[end] == '"';
    for (bool inside = false; end < text.size() && (inside || !separates(text[end])); ++end) {
      if (has_quotes && text[end] == '"') inside = !inside;
    }
    std::string_view part = trim(text.substr(start, end - start));
    if (by_blanks && part.empty()) continue;
    if (part.size() >= 2 && part.front() == '"' && part.back() == '"') {
      part = trim(part.substr(1, part.size() - 2));
    }
    parts.push_back(part);
  }
  return parts;
}

std::optional<double> parse_number(std::string_view text) { return parse_whole<double>(text); }

std::optional<std::int64_t> parse_integer(std::string_view text) {
  return parse_whole<std::int64_t>(text);
}

}  // namespace spool::io
