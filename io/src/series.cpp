#include "spool/io/series.h"

#include <algorithm>

#include "file.h"
#include "series_builder.h"
#include "text.h"

namespace spool::io {
namespace {

/// The lines that hold more than separators or a comment. They end with LF, CRLF or CR.
std::vector<Line> lines_of(std::string_view text) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  std::vector<Line> lines;
  for (std::size_t number = 1; !text.empty(); ++number) {
    const auto* end = std::ranges::find_if(text, [](char c) { return c == '\n' || c == '\r'; });
    const std::string_view line(text.begin(), end);
    text.remove_prefix(line.size());
    text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<std::size_t>(1, text.size()));
    const bool is_blank = line.find_first_not_of(" \t,;\"\x1A") == std::string_view::npos;
    if (!is_blank && !line.starts_with("# ")) lines.push_back({number, line});
  }
  return lines;
}

Series read_file(const std::string& path, const SeriesOptions& options) {
  InputFile file(path);
  const std::string text = file.read_text(file.remaining());
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    file.fail("it is UTF-16 text", {{"fix", "save it as UTF-8"}});
  }
  if (text.find('\0') != std::string::npos) {
    file.fail("it is not text", {{"fix", "unpack it, or export it as CSV in UTF-8"}});
  }
  const std::vector<Line> lines = lines_of(text);
  const bool is_ts = std::ranges::any_of(
      lines, [](const Line& line) { return to_lower(trim(line.text).substr(0, 6)) == "@data"; });
  SeriesBuilder builder(path);
  is_ts ? read_ts(lines, builder) : read_table(lines, builder);
  return builder.finish(options);
}

}  // namespace

Series read_series(const std::string& path, const SeriesOptions& options, Where where) {
  const OpScope scope("read_series", where);
  try {
    return read_file(path, options);
  } catch (const std::bad_alloc&) {
    throw OutOfMemoryError("there is not enough memory to read '" + path + "'.",
                           {{"fix", "split the file, or save the series as .npy"}});
  }
}

}  // namespace spool::io
