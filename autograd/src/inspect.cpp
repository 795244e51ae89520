#include "spool/autograd/inspect.h"

#include <fmt/core.h>

#include <algorithm>
#include <ostream>

#include "listing.h"
#include "pass.h"

namespace spool {
namespace {

using autograd::Listing;

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (const std::string& part : parts) {
    if (!part.empty()) text += fmt::format("{}{}", text.empty() ? "" : separator, part);
  }
  return text;
}

// A DOT string that shows these lines as they are. Graphviz reads backslashes and entities in it.
std::string dot_label(const std::vector<std::string>& lines) {
  std::string text = "\"";
  for (const char letter : join(lines, "\n")) {
    if (letter == '\n') {
      text += "\\n";
    } else if (letter == '&') {
      text += "&amp;";
    } else if (letter == '"' || letter == '\\') {
      text += {'\\', letter};
    } else {
      text += static_cast<unsigned char>(letter) < ' ' ? ' ' : letter;
    }
  }
  return text + '"';
}

std::string dot_of_kept(int number, std::size_t index, const Listing::Kept& kept) {
  constexpr const char* looks[] = {R"(fillcolor="#fff6d5")",
                                   R"(fillcolor="#ffd5d5", color="#c00000", fontcolor="#c00000")",
                                   R"(fillcolor=white, color=gray50, fontcolor=gray40)"};
  std::vector<std::string> phrases = kept.phrases;
  phrases[0] = "saves " + phrases[0];
  return fmt::format(
      "  s{0}_{1} [shape=note, style=filled, {2}, label={3}];\n"
      "  s{0}_{1} -> n{0} [style=dashed, arrowhead=none];\n",
      number, index, looks[static_cast<int>(kept.state)], dot_label(phrases));
}

std::string list_gradients(const char* verb, const std::vector<Tensor>& gradients) {
  std::string text;
  for (std::size_t index = 0; index < gradients.size(); ++index) {
    if (!gradients[index].defined()) continue;
    const std::string label =
        gradients.size() > 1 ? fmt::format("{} {}", verb, index) : std::string(verb);
    const std::string margin = fmt::format("  {:8} ", label);
    text += margin;
    for (const char letter : to_string(gradients[index])) {
      text += letter == '\n' ? '\n' + std::string(margin.size(), ' ') : std::string(1, letter);
    }
    text += '\n';
  }
  return text;
}

}  // namespace

std::string tape_to_string(TensorArg root) {
  const OpScope scope("tape_to_string", root.where);
  const Listing listing(*root);
  const auto& lines = listing.lines();
  if (lines.empty()) return "no tape: the tensor does not require grad\n";

  std::vector<std::string> formulas;
  std::vector<std::string> types;
  std::size_t formula_width = 0;
  std::size_t type_width = 0;
  constexpr std::size_t widest = 48;  // One long cat must not widen every line.
  for (int number = 0; number < std::ssize(lines); ++number) {
    formulas.push_back(listing.formula(number));
    types.push_back(join(lines[number].types, ", "));
    formula_width = std::max(formula_width, std::min(formulas.back().size(), widest));
    type_width = std::max(type_width, std::min(types.back().size(), widest));
  }
  std::string text;
  for (std::size_t number = 0; number < lines.size(); ++number) {
    text += fmt::format("{:{}}  {:{}}  {}", formulas[number], formula_width, types[number],
                        type_width, lines[number].place);
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
    for (const Listing::Kept& kept : lines[number].kept) {
      text += fmt::format("     saves {}\n", join(kept.phrases, ", "));
    }
  }
  return text;
}

std::string tape_to_dot(TensorArg root) {
  const OpScope scope("tape_to_dot", root.where);
  const Listing listing(*root);
  std::string text =
      "digraph tape {\n"
      "  node [fontname=Helvetica, fontsize=11, shape=box, style=\"rounded,filled\"];\n"
      "  edge [fontname=Helvetica, fontsize=10];\n";
  for (int number = 0; number < std::ssize(listing.lines()); ++number) {
    const Listing::Line& line = listing.lines()[number];
    text += fmt::format(
        "  n{} [fillcolor=\"{}\", label={}];\n", number, line.is_leaf ? "#d5e8ff" : "#eeeeee",
        dot_label({fmt::format("%{} = {}", number, line.op), join(line.types, ", "), line.place}));
    for (const Listing::Argument& argument : line.arguments) {
      if (argument.node < 0) continue;
      const bool one_of_many = listing.lines()[argument.node].types.size() > 1;
      text += fmt::format("  n{} -> n{}{};\n", argument.node, number,
                          one_of_many ? fmt::format(" [label=\" {}\"]", argument.output) : "");
    }
    for (std::size_t index = 0; index < line.kept.size(); ++index) {
      text += dot_of_kept(number, index, line.kept[index]);
    }
  }
  return text + "}\n";
}

std::string to_string(const BackwardStep& step) {
  return step.node + '\n' + list_gradients("gets", step.received) +
         list_gradients("gives", step.given);
}

std::ostream& operator<<(std::ostream& out, const BackwardStep& step) {
  return out << to_string(step);
}

struct BackwardStepper::State {
  State(const Tensor& root, const GradOptions& options) : pass(root, options), listing(root) {}

  autograd::Pass pass;
  Listing listing;
};

BackwardStepper::BackwardStepper(TensorArg root, const Tensor& gradient, BackwardOptions options) {
  const OpScope scope("BackwardStepper", root.where);
  // The caller runs between steps, and might write to the gradient that it gave.
  state_ = std::make_unique<State>(
      *root,
      GradOptions{gradient.defined() ? gradient.detach().clone() : gradient, options.retain_graph});
}

BackwardStepper::~BackwardStepper() = default;
BackwardStepper::BackwardStepper(BackwardStepper&&) noexcept = default;
BackwardStepper& BackwardStepper::operator=(BackwardStepper&&) noexcept = default;

std::optional<BackwardStep> BackwardStepper::next(Where where) {
  const OpScope scope("BackwardStepper::next", where);
  std::unique_ptr<State> state = std::move(state_);  // If the step throws, the pass is over.
  if (state == nullptr) return std::nullopt;
  BackwardStep step;
  const autograd::Node* node = state->pass.step(&step);
  if (node == nullptr) {
    state->pass.commit();
    return std::nullopt;
  }
  step.node = state->listing.formula(state->listing.number_of(node));
  step.origin = node->origin;
  state_ = std::move(state);
  return step;
}

}  // namespace spool
