#pragma once

#include <source_location>
#include <string>
#include <string_view>

#include "spool/product_mode.h"

namespace spool {

class Generator;
class SlotResolver;

/// Who did something: kept with every write and every saved tensor, so it is small.
struct Origin {
  const char* op = nullptr;
  const char* module = nullptr;  ///< Dotted path, or null outside any child module.
  std::source_location where;
  bool backward = false;  ///< It was the op's derivative.
};

/// As "relu in 'refine.fc.1', train.cpp:41".
std::string to_string(const Origin& origin);

/// What the calling thread is doing. Copy it to carry the same state into a worker.
struct Context {
  Origin origin;
  bool inside_op = false;
  bool line_pinned = false;  ///< Library code is calling ops, so their lines mean nothing to users.
  bool grad_enabled = true;
  bool detect_anomaly = false;
  ProductMode products;
  Generator* generator = nullptr;       ///< Replaces the thread's generator while set.
  const SlotResolver* slots = nullptr;  ///< Gives modules a replica's tensors while set.
};

namespace detail {
extern constinit thread_local Context current_context;
}

inline Context& context() { return detail::current_context; }

/// A copy of `text` that lives as long as the process; equal texts share one.
const char* intern(std::string_view text);

/// Marks the running op. Ops that it is built from are attributed to it.
class OpScope {
 public:
  OpScope(const char* op, std::source_location where)
      : outer_(context().origin), was_inside_(context().inside_op) {
    if (was_inside_) return;
    Context& now = context();
    now.inside_op = true;
    now.origin.op = op;
    now.origin.backward = false;
    if (!now.line_pinned) now.origin.where = where;
  }

  /// Works on behalf of an earlier op, as backward does.
  explicit OpScope(const Origin& origin)
      : outer_(context().origin), was_inside_(context().inside_op) {
    context().origin = origin;
    context().inside_op = true;
  }

  ~OpScope() {
    context().origin = outer_;
    context().inside_op = was_inside_;
  }
  OpScope(const OpScope&) = delete;
  OpScope& operator=(const OpScope&) = delete;

 private:
  Origin outer_;
  bool was_inside_;
};

/// Marks a call of a module.
class ModuleScope {
 public:
  /// `name` is the module's interned name in its parent, or null for a module called directly.
  /// While a `built_in` module runs, errors keep pointing at the user's line `where`.
  ModuleScope(const char* name, std::source_location where, bool built_in);
  ~ModuleScope();
  ModuleScope(const ModuleScope&) = delete;
  ModuleScope& operator=(const ModuleScope&) = delete;

 private:
  Origin outer_;
  bool was_pinned_;
};

/// Turns recording on or off for its lifetime.
class GradMode {
 public:
  explicit GradMode(bool enabled) : was_enabled_(context().grad_enabled) {
    context().grad_enabled = enabled;
  }
  ~GradMode() { context().grad_enabled = was_enabled_; }
  GradMode(const GradMode&) = delete;
  GradMode& operator=(const GradMode&) = delete;

 private:
  bool was_enabled_;
};

/// Nothing is recorded on this thread while a NoGrad lives.
class [[maybe_unused]] NoGrad : GradMode {
 public:
  [[nodiscard]] NoGrad() : GradMode(false) {}
};

}  // namespace spool
