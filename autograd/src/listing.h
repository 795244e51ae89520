#pragma once

#include <optional>
#include <string>
#include <vector>

#include "walk.h"

namespace spool::autograd {

/// A tape in words. Its nodes are numbered from the oldest.
class Listing {
 public:
  struct Argument {
    int node = -1;  ///< -1 for an input that needs no gradient.
    int output = 0;
    std::string type;  ///< As "float32 [2, 3]".
  };

  struct Kept {
    enum class State : std::uint8_t { Held, Stale, Gone };

    State state;
    std::vector<std::string> phrases;
  };

  struct Line {
    std::string op;
    std::string place;
    std::vector<Argument> arguments;
    std::vector<std::string> types;  ///< Of each output; empty for one that nothing here uses.
    std::vector<Kept> kept;
    bool is_leaf = false;
  };

  /// It has no lines if the root is not on a tape.
  explicit Listing(const Tensor& root);

  const std::vector<Line>& lines() const { return lines_; }
  int number_of(const Node* node) const;

  /// As "%2 = mul(%0, _)".
  std::string formula(int number) const;

 private:
  std::string reference(int number, int output) const;
  Kept describe_kept(const Saved& saved) const;

  std::optional<Walk> walk_;
  std::vector<Line> lines_;
};

}  // namespace spool::autograd
