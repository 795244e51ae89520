#include "spool/context.h"

#include <fmt/core.h>

#include <map>
#include <mutex>
#include <set>

namespace spool {
namespace {

const char* join_path(const char* parent, const char* name) {
  if (parent == nullptr) return name;
  thread_local std::map<std::pair<const char*, const char*>, const char*> joined;
  const char*& path = joined[{parent, name}];
  if (path == nullptr) path = intern(fmt::format("{}.{}", parent, name));
  return path;
}

}  // namespace

constinit thread_local Context detail::current_context;

std::string to_string(const Origin& origin) {
  std::string text = origin.op != nullptr ? origin.op : "";
  if (origin.backward) text = "the derivative of " + text;
  if (origin.module != nullptr) {
    text += fmt::format("{}'{}'", text.empty() ? "" : " in ", origin.module);
  }
  if (origin.where.line() != 0) {
    const std::string_view path = origin.where.file_name();
    text += fmt::format("{}{}:{}", text.empty() ? "" : ", ", path.substr(path.rfind('/') + 1),
                        origin.where.line());
  }
  return text;
}

const char* intern(std::string_view text) {
  static std::mutex mutex;
  static auto& texts = *new std::set<std::string, std::less<>>;  // Outlives static tensors.
  const std::lock_guard lock(mutex);
  return texts.emplace(text).first->c_str();
}

ModuleScope::ModuleScope(const char* name, std::source_location where, bool built_in)
    : outer_(context().origin), was_pinned_(context().line_pinned) {
  Context& now = context();
  if (name != nullptr) now.origin.module = join_path(now.origin.module, name);
  if (!was_pinned_) now.origin.where = where;
  now.line_pinned = built_in;
}

ModuleScope::~ModuleScope() {
  context().origin = outer_;
  context().line_pinned = was_pinned_;
}

}  // namespace spool
