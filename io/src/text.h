#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace spool::io {

std::string_view trim(std::string_view text);
std::string to_lower(std::string_view text);

/// The trimmed parts between separators. A separator of ' ' means any run of blanks. A part in
/// double quotes may hold separators, and loses its quotes.
std::vector<std::string_view> split(std::string_view text, char separator);

/// The value of text that is one number and nothing else.
std::optional<double> parse_number(std::string_view text);
std::optional<std::int64_t> parse_integer(std::string_view text);

}  // namespace spool::io
