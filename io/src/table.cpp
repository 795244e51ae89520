// Tables with a series in each row and its label first. Titles and a header may stand above them.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "file.h"
#include "series_builder.h"
#include "text.h"

namespace spool::io {
namespace {

using Cells = std::vector<std::string_view>;

bool is_number(std::string_view cell) { return parse_cell(cell).has_value(); }

/// How many more numbers than words stand after the label.
std::int64_t surplus_of_numbers(const Cells& cells) {
  std::int64_t balance = 0;
  for (std::size_t index = 1; index < cells.size(); ++index) {
    if (!is_missing(cells[index])) balance += is_number(cells[index]) ? 1 : -1;
  }
  return balance;
}

bool looks_like_data(const Cells& cells) { return surplus_of_numbers(cells) > 0; }

/// The separator under which most of the last rows look like data. A comma comes late, because it
/// may be the decimal mark.
char find_separator(std::span<const Line> lines) {
  const std::span<const Line> sample = lines.last(std::min<std::size_t>(lines.size(), 16));
  return std::ranges::max({'\t', ';', '|', ',', ' '}, {}, [&](char separator) {
    return std::ranges::count_if(
        sample, [&](const Line& line) { return looks_like_data(split(line.text, separator)); });
  });
}

/// The cells up to the last that is not empty.
std::size_t filled_width(const Cells& cells) {
  std::size_t width = cells.size();
  while (width > 0 && cells[width - 1].empty()) --width;
  return width;
}

bool names_labels(std::string_view cell) {
  constexpr std::string_view names[] = {"label", "labels", "class", "target", "category"};
  return std::ranges::count(names, to_lower(cell)) > 0;
}

bool names_summary(std::string_view cell) {
  constexpr std::string_view names[] = {"total", "totals", "grand total", "sum", "mean", "average"};
  if (cell.ends_with(':')) cell.remove_suffix(1);
  return std::ranges::count(names, to_lower(cell)) > 0;
}

bool counts_from_zero(const Cells& cells) {
  for (std::int64_t index = 0; index < std::ssize(cells); ++index) {
    if (parse_integer(cells[index]) != index) return false;
  }
  return cells.size() >= 3;
}

/// From this width on, a row that counts from zero is unlikely to be a sample.
constexpr std::size_t telling_width = 8;

/// What the rows that may be data have in common.
struct Body {
  std::size_t rows = 0;
  std::size_t width = 0;
  std::size_t number_labels = 0;
  std::size_t fraction_labels = 0;
  bool has_fractions = false;
  std::map<std::string_view, std::size_t> label_counts;
};

Body survey(std::span<const Line> lines, char separator) {
  Body body;
  for (const Line& line : lines) {
    const Cells cells = split(line.text, separator);
    if (cells.empty()) continue;
    const std::optional<double> label = parse_cell(cells[0]);
    ++body.rows;
    ++body.label_counts[cells[0]];
    body.number_labels += label ? 1 : 0;
    body.fraction_labels += label && *label != std::floor(*label) ? 1 : 0;
    body.width = std::max(body.width, filled_width(cells));
    body.has_fractions |=
        line.text.find_first_of(separator == ',' ? "." : ".,") != std::string::npos;
  }
  return body;
}

/// Whether a row at the top is a title or a header, and not a sample. A damaged sample must not
/// pass for one, so it takes a sign beyond a bad cell.
bool is_heading(const Cells& cells, const Body& body) {
  if (cells.empty()) return true;
  const std::string_view label = cells[0];
  if (is_number(label)) {
    const bool has_words = std::ranges::any_of(
        cells, [](std::string_view cell) { return !is_missing(cell) && !is_number(cell); });
    const bool is_short = 2 * filled_width(cells) <= body.width;
    return (has_words && is_short && !looks_like_data(cells)) ||
           (counts_from_zero(cells) && cells.size() >= telling_width && body.has_fractions);
  }
  if (std::ranges::none_of(cells, is_number)) return true;
  if (body.label_counts.at(label) > 1) return false;
  if (surplus_of_numbers(cells) < 0 || names_labels(label) || label.starts_with('#')) return true;
  const bool has_digit = label.find_first_of("0123456789") != std::string_view::npos;
  const bool only_word = body.number_labels >= 2 && body.number_labels + 3 >= body.rows &&
                         2 * body.number_labels > body.rows;
  return only_word && !label.empty() && !has_digit;
}

}  // namespace

void read_table(std::span<const Line> lines, SeriesBuilder& builder) {
  const char separator = find_separator(lines);
  const Body all = survey(lines, separator);
  const Notes label_first = {{"fix", "put the class label in the first column"}};
  for (; !lines.empty(); lines = lines.subspan(1)) {
    const Cells cells = split(lines[0].text, separator);
    const bool labels_elsewhere = cells.size() > 1 && cells.size() >= all.width &&
                                  !names_labels(cells[0]) &&
                                  std::ranges::any_of(cells, names_labels);
    if (labels_elsewhere) {
      builder.fail(lines[0], "is a header whose label column is not the first", label_first);
    }
    if (is_heading(cells, all)) continue;
    if (counts_from_zero(cells) && (cells.size() >= telling_width || all.has_fractions)) {
      builder.fail(
          lines[0], "counts from 0, so it may be a header of column numbers or a sample",
          {{"fix",
            "delete the row, as with pandas' header=False, or if it is a sample, write 1 as 1.0"}});
    }
    break;
  }

  const Body body = survey(lines, separator);
  if (2 * body.fraction_labels > body.rows && 2 * body.label_counts.size() > body.rows) {
    builder.fail("its first column holds measurements, not class labels", label_first);
  }
  const std::size_t first_width = lines.empty() ? 0 : split(lines[0].text, separator).size();
  for (const Line& line : lines) {
    const Cells cells = split(line.text, separator);
    if (cells.size() < 2) builder.fail(line, "holds only " + excerpt(trim(line.text)));
    if (&line == &lines.back() && names_summary(cells[0]) && body.label_counts.at(cells[0]) == 1) {
      builder.fail(line, "looks like a summary, since only it has the label " + excerpt(cells[0]),
                   {{"fix", "delete the row or, if it is a sample, move it up"}});
    }
    if (std::ranges::count(line.text, '"') % 2 != 0) {
      builder.fail(line, "has a quote that is not closed", {{"fix", "keep each cell on one line"}});
    }
    builder.add_channel(line, std::span(cells).subspan(1), 2);
    builder.end_sample(line, cells[0]);
    // Beyond a separator at the end, a difference means that the row was cut or joined.
    if (cells.size() != first_width && std::min(cells.size(), first_width) < body.width) {
      builder.fail(line,
                   fmt::format("has {} columns, but row {} has {}", cells.size(), lines[0].number,
                               first_width),
                   {{"fix", "if the series differ in length, pad the short rows with NaN"}});
    }
  }
}

}  // namespace spool::io
