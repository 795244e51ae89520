#include "tape_errors.h"

#include <fmt/core.h>

namespace spool::autograd {
namespace {

// Only the writer is ever blamed: making the saver work in place would save the same storage.
std::string fix_for_write(const Saved& saved, std::string_view writer) {
  if (writer.ends_with("::step")) {
    return fmt::format("call backward before {}, or run the forward pass again after it", writer);
  }
  if (writer == "copy_" || writer == "fill_" || writer == "zero_" || !writer.ends_with('_') ||
      saved.name != nullptr) {
    return "move the write after backward, or clone() the tensor before writing to it";
  }
  writer.remove_suffix(1);
  const std::pair<std::string_view, std::string_view> operators[] = {
      {"add", "a + b"}, {"sub", "a - b"}, {"mul", "a * b"}, {"div", "a / b"}};
  for (const auto& [name, spelling] : operators) {
    if (writer == name) writer = spelling;
  }
  return fmt::format("use the out-of-place {}, or clone() the tensor before writing to it", writer);
}

}  // namespace

std::string describe_saved(const Origin& saver, const Saved& saved) {
  if (saved.name != nullptr) return fmt::format("'{}'", saved.name);
  return fmt::format("{} of {}", saved.output >= 0 ? "the output" : "an input",
                     saver.op != nullptr ? saver.op : "an op");
}

void throw_overwritten(const Origin& saver, const Saved& saved) {
  const Storage& storage = *saved.array.storage();
  const Origin& writer = storage.last_writer();
  const std::int64_t writes = storage.version() - saved.version;
  throw InPlaceError(
      fmt::format("backward needs {}, but it was overwritten.", describe_saved(saver, saved)),
      {{"saved by", fmt::format("{}, {}, at version {}", to_string(saver), describe(saved.array),
                                saved.version)},
       {"overwritten",
        fmt::format("by {}, now at version {}{}", to_string(writer), storage.version(),
                    writes > 1 ? fmt::format(" (the last of {} writes)", writes) : "")},
       {"fix", fix_for_write(saved, writer.op != nullptr ? writer.op : "")}});
}

void throw_freed(const Node& node) {
  throw AutogradError(
      "an earlier backward pass has freed this part of the tape.",
      {{"freed by", to_string(node.freed_by)},
       {"needed for", to_string(node.origin)},
       {"fix",
        "pass {.retain_graph = true} to the earlier call, or detach() a tensor that is carried "
        "from one step to the next"}});
}

void throw_replaced(const Leaf& leaf) {
  throw InPlaceError(
      fmt::format("{} got new storage after this tape was recorded.",
                  leaf.name != nullptr ? fmt::format("'{}'", leaf.name) : "a leaf"),
      {{"replaced by", to_string(leaf.replaced_by)},
       {"fix", "move or convert it before the forward pass, or run the forward pass again"}});
}

}  // namespace spool::autograd
