#include "series_builder.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "file.h"
#include "spool/ops/create.h"
#include "text.h"

namespace spool::io {
namespace {

// Padding may add this many elements, or this multiple of the file's own, whichever is more.
constexpr std::int64_t free_padding = std::int64_t{1} << 26;
constexpr std::int64_t most_padding_ratio = 64;

/// One name for all spellings of a whole number, such as "1" and "1.0000000e+00".
std::string class_name(std::string_view label) {
  const std::optional<double> value = parse_cell(label);
  if (!value || std::abs(*value) > 1e15 || *value != std::floor(*value)) return std::string(label);
  return std::to_string(static_cast<std::int64_t>(*value));
}

void sort_classes(std::vector<std::string>& names) {
  const auto is_number = [](const std::string& name) {
    return std::isfinite(parse_cell(name).value_or(NAN));
  };
  if (!std::ranges::all_of(names, is_number)) return;
  std::ranges::stable_sort(names, {}, [](const std::string& name) { return *parse_cell(name); });
}

}  // namespace

bool is_missing(std::string_view cell) {
  if (cell.size() > 4) return false;
  const std::string lower = to_lower(cell);
  return std::ranges::count(std::initializer_list<std::string_view>{"", "?", "nan", "-nan", "na",
                                                                    "n/a", "#n/a", "null"},
                            lower) > 0;
}

std::optional<double> parse_cell(std::string_view cell) {
  const std::size_t comma = cell.find(',');
  if (comma == std::string_view::npos) return parse_number(cell);
  std::string pointed(cell);
  pointed[comma] = '.';
  return parse_number(pointed);
}

void SeriesBuilder::fail(const std::string& cause, Notes notes) const {
  throw_unreadable(path_, cause, std::move(notes));
}

void SeriesBuilder::fail(const Line& line, const std::string& cause, Notes notes) const {
  fail(fmt::format("row {} {}", line.number, cause), std::move(notes));
}

void SeriesBuilder::declare_classes(std::span<const std::string_view> labels) {
  for (const std::string_view label : labels) first_rows_.emplace(class_name(label), 0);
  declared_ = !labels.empty();
}

float SeriesBuilder::parse_value(const Line& line, std::string_view cell, std::size_t column) {
  const auto refuse = [&](const std::string& cause, Notes notes = {}) {
    fail(fmt::format("row {}, column {} {}", line.number, column, cause), std::move(notes));
  };
  if (is_missing(cell)) {
    refuse("is a gap inside a series", {{"fix", "fill the gap, for example by interpolation"}});
  }
  const std::optional<double> value = parse_cell(cell);
  if (!value) refuse(fmt::format("holds {}, which is not a number", excerpt(cell)));
  if (!(std::abs(*value) <= std::numeric_limits<float>::max())) {
    refuse(fmt::format("holds {}, which is not a finite float32", excerpt(cell)));
  }
  // With both marks in one file, one of them would be grouping thousands.
  if (const std::size_t at = cell.find_first_of(".,"); at != std::string_view::npos) {
    if (decimal_mark_ != 0 && cell[at] != decimal_mark_) {
      refuse(fmt::format("holds {}, but the decimal mark was '{}'", excerpt(cell), decimal_mark_),
             {{"fix", "save the numbers with one decimal mark and no thousands separators"}});
    }
    decimal_mark_ = cell[at];
    commas_may_group_ &= cell.size() == at + 4 && std::abs(*value) >= 1 && std::abs(*value) < 1000;
  }
  return static_cast<float>(*value);
}

void SeriesBuilder::add_channel(const Line& line, std::span<const std::string_view> cells,
                                std::size_t first_column) {
  while (!cells.empty() && is_missing(cells.back())) cells = cells.first(cells.size() - 1);
  if (cells.empty()) fail(line, "has a series with no values");
  for (std::size_t index = 0; index < cells.size(); ++index) {
    values_.push_back(parse_value(line, cells[index], first_column + index));
  }
  if (open_channels_++ == 0) lengths_.push_back(std::ssize(cells));
  if (std::ssize(cells) != lengths_.back()) {
    fail(line, fmt::format("has {} values in channel 1, but {} in channel {}", lengths_.back(),
                           cells.size(), open_channels_));
  }
}

void SeriesBuilder::end_sample(const Line& line, std::string_view label) {
  if (labels_.empty()) channels_ = open_channels_;
  if (open_channels_ != channels_) {
    fail(line,
         fmt::format("has {} channels, but the rows before it have {}", open_channels_, channels_));
  }
  open_channels_ = 0;
  if (label.empty() || to_lower(label) == "nan") fail(line, "has no label");
  labels_.push_back(class_name(label));
  if (declared_ && !first_rows_.contains(labels_.back())) {
    fail(line, fmt::format("has the label {}, which @classLabel does not list", excerpt(label)));
  }
  std::size_t& first_row = first_rows_[labels_.back()];
  if (first_row == 0) first_row = line.number;
}

Series SeriesBuilder::finish(const SeriesOptions& options) const {
  if (labels_.empty()) fail("it has no rows of numbers");
  if (decimal_mark_ == ',' && commas_may_group_) {
    fail("its commas, as in 1,234, may mark decimals or thousands",
         {{"fix", "save the numbers with a decimal point and no thousands separators"}});
  }
  Series series{.classes = options.classes};
  if (series.classes.empty()) {
    for (const auto& item : first_rows_) series.classes.push_back(item.first);
    sort_classes(series.classes);
  }
  std::map<std::string, std::int64_t> numbers;
  for (std::int64_t index = 0; index < std::ssize(series.classes); ++index) {
    numbers.emplace(class_name(series.classes[index]), index);
  }
  std::vector<std::int64_t> y;
  for (const std::string& label : labels_) {
    const auto found = numbers.find(label);
    if (found == numbers.end()) {
      fail(fmt::format("row {} has the label {}, which is not among the classes given",
                       first_rows_.at(label), excerpt(label)));
    }
    y.push_back(found->second);
  }

  const std::int64_t longest = std::ranges::max(lengths_);
  const Shape shape{std::ssize(labels_), channels_, longest};
  if (shape.numel() - std::ssize(values_) >
      std::max(free_padding, most_padding_ratio * std::ssize(values_))) {
    fail(fmt::format("padding its {} values to {} would waste too much memory", values_.size(),
                     to_string(shape)),
         {{"fix", "cut the longest series, or put it in a file of its own"}});
  }
  series.x = Tensor(Array::empty(shape, DType::Float32, Device()));
  const RawData<float> padded = series.x.write<float>();
  const float* source = values_.data();
  for (std::int64_t row = 0; row < shape[0] * channels_; ++row) {
    const std::int64_t length = lengths_[row / channels_];
    std::fill_n(std::copy_n(source, length, &padded[row * longest]), longest - length, 0.0F);
    source += length;
  }
  series.y = tensor(y);
  series.lengths = tensor(lengths_);
  return series;
}

}  // namespace spool::io
