// The `.ts` format: "@" headers up to "@data", then a sample in each row, as
// "channel:channel:label" with commas between a channel's values.

#include <fmt/core.h>

#include "series_builder.h"
#include "text.h"

namespace spool::io {
namespace {

struct Header {
  std::optional<std::int64_t> dimensions;
  std::optional<std::int64_t> length;
  bool equal_length = false;
  bool ended = false;
};

void read_header_line(const Line& line, Header& header, SeriesBuilder& builder) {
  const std::vector<std::string_view> words = split(line.text, ' ');
  const std::string key = to_lower(words[0]);
  const std::string value = words.size() > 1 ? to_lower(words[1]) : "";
  if (key == "@data") {
    header.ended = true;
  } else if (key == "@relation" || key == "@attribute") {
    builder.fail("it is an ARFF file", {{"fix", "use the data set's .ts, .tsv or .txt file"}});
  } else if (key == "@timestamps" && value == "true") {
    builder.fail("its values have time stamps", {{"fix", "resample it to even steps"}});
  } else if (key == "@targetlabel" && value == "true") {
    builder.fail("it has regression targets, not class labels");
  } else if (key == "@classlabel") {
    if (value != "true") builder.fail("it has no class labels");
    builder.declare_classes(std::span(words).subspan(2));
  } else if (key == "@dimensions" || key == "@dimension") {
    header.dimensions = parse_integer(value);
  } else if (key == "@serieslength") {
    header.length = parse_integer(value);
  } else if (key == "@equallength") {
    header.equal_length = value == "true";
  }
}

void read_sample(const Line& line, const Header& header, SeriesBuilder& builder) {
  const std::vector<std::string_view> parts = split(line.text, ':');
  const std::int64_t channels = std::ssize(parts) - 1;
  if (channels == 0) builder.fail(line, "has no ':' before a label");
  if (channels != header.dimensions.value_or(channels)) {
    builder.fail(
        line, fmt::format("has {} channels, but @dimensions is {}", channels, *header.dimensions));
  }
  std::size_t column = 1;
  for (const std::string_view channel : std::span(parts).first(channels)) {
    const std::vector<std::string_view> cells = split(channel, ',');
    if (header.equal_length && header.length > 0 && std::ssize(cells) != header.length) {
      builder.fail(line, fmt::format("has a series of {} values, but @seriesLength is {}",
                                     cells.size(), *header.length));
    }
    builder.add_channel(line, cells, column);
    column += cells.size();
  }
  builder.end_sample(line, parts.back());
}

}  // namespace

void read_ts(std::span<const Line> lines, SeriesBuilder& builder) {
  Header header;
  for (const Line& line : lines) {
    const char first = trim(line.text).front();
    if (first == '#' || first == '%') continue;
    if (header.ended) {
      read_sample(line, header, builder);
    } else {
      read_header_line(line, header, builder);
    }
  }
}

}  // namespace spool::io
