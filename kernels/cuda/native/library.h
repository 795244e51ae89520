#pragma once

#include <dlfcn.h>

#include <string>

namespace spool::gpu {

/// A shared library that is opened when it is first wanted, and never closed.
class Library {
 public:
  Library(const std::string& name, int major_version)
      : handle_(dlopen((name + ".so." + std::to_string(major_version)).c_str(), RTLD_NOW)),
        complete_(handle_ != nullptr) {}

  /// Whether it opened, and had every function asked for.
  bool complete() const { return complete_; }

  template <class Function>
  Function* find(const char* name) {
    void* address = handle_ != nullptr ? dlsym(handle_, name) : nullptr;
    complete_ = complete_ && address != nullptr;
    return reinterpret_cast<Function*>(address);
  }

 private:
  void* handle_;
  bool complete_;
};

/// In a class derived from Library: a member with the name and type of the library's function.
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define SPOOL_LIBRARY_FUNCTION(name) decltype(::name)* name = find<decltype(::name)>(#name)

}  // namespace spool::gpu
