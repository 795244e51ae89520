#pragma once

// What the readers of `.ts` files and of tables share.

#include <map>
#include <span>

#include "spool/io/series.h"

namespace spool::io {

struct Line {
  std::size_t number;  ///< From 1.
  std::string_view text;
};

/// Whether a cell stands for no value: it is empty, "NaN", "?" or the like.
bool is_missing(std::string_view cell);

/// A number with a decimal point or a decimal comma.
std::optional<double> parse_cell(std::string_view cell);

/// Collects samples, and pads them into a Series.
class SeriesBuilder {
 public:
  explicit SeriesBuilder(std::string path) : path_(std::move(path)) {}

  /// Only these labels will be accepted, and all of them become classes.
  void declare_classes(std::span<const std::string_view> labels);

  /// A sample is its channels, and then its label. `first_column` counts from 1, for messages.
  void add_channel(const Line& line, std::span<const std::string_view> cells,
                   std::size_t first_column);
  void end_sample(const Line& line, std::string_view label);

  Series finish(const SeriesOptions& options) const;

  [[noreturn]] void fail(const std::string& cause, Notes notes = {}) const;
  [[noreturn]] void fail(const Line& line, const std::string& cause, Notes notes = {}) const;

 private:
  float parse_value(const Line& line, std::string_view cell, std::size_t column);

  std::string path_;
  std::vector<float> values_;
  std::vector<std::int64_t> lengths_;
  std::vector<std::string> labels_;
  std::map<std::string, std::size_t> first_rows_;  // Of each class; 0 if it is only declared.
  bool declared_ = false;
  std::int64_t channels_ = 0;
  std::int64_t open_channels_ = 0;  // Of the sample that is being added.
  char decimal_mark_ = 0;
  bool commas_may_group_ = true;  // Every comma so far could be separating thousands.
};

void read_ts(std::span<const Line> lines, SeriesBuilder& builder);
void read_table(std::span<const Line> lines, SeriesBuilder& builder);

}  // namespace spool::io
