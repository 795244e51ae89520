#include "listing.h"

#include <fmt/core.h>

#include "leaf.h"

namespace spool::autograd {
namespace {

using State = Listing::Kept::State;

std::string type_of(DType dtype, const Shape& shape, Device device) {
  return fmt::format("{} {}{}", to_string(dtype), to_string(shape),
                     device.is_cpu() ? "" : " on " + to_string(device));
}

std::string type_of(const Array& array) {
  return type_of(array.dtype(), array.shape(), array.device());
}

std::string op_of(Node& node) {
  if (const Leaf* leaf = Leaf::from(&node)) {
    return leaf->name != nullptr ? fmt::format("leaf '{}'", leaf->name) : "leaf";
  }
  return fmt::format("{}{}", node.origin.op != nullptr ? node.origin.op : "op",
                     node.origin.backward ? "_backward" : "");
}

}  // namespace

Listing::Listing(const Tensor& root) {
  const Edge edge = edge_of(root);
  if (!edge) return;
  walk_.emplace(edge.node.get());
  lines_.resize(walk_->stops.size());
  for (int number = 0; number < std::ssize(lines_); ++number) {
    Node& node = *walk_->stops[lines_.size() - 1 - number].node;
    Line& line = lines_[number];
    line.op = op_of(node);
    line.is_leaf = Leaf::from(&node) != nullptr;
    if (!line.is_leaf)
      line.place = to_string(Origin{nullptr, node.origin.module, node.origin.where});
    line.types.resize(node.output_count);
    for (const Input& input : node.inputs) {
      Argument& argument = line.arguments.emplace_back();
      if (!input.edge) continue;
      argument = {number_of(input.edge.node.get()), input.edge.output,
                  type_of(input.dtype, input.shape, input.device)};
      lines_[argument.node].types[argument.output] = argument.type;
    }
    if (node.freed_by.op != nullptr) {
      line.kept.push_back(
          {State::Gone, {"nothing any more", "freed by " + to_string(node.freed_by)}});
      continue;
    }
    for (const Saved& saved : node.saved) {
      if (saved.needed_for != 0) line.kept.push_back(describe_kept(saved));
    }
  }
  lines_.back().types[edge.output] = type_of(root.array());
}

Listing::Kept Listing::describe_kept(const Saved& saved) const {
  std::string what = "a constant";
  if (saved.name != nullptr) {
    what = fmt::format("'{}'", saved.name);
  } else if (saved.output >= 0) {
    what = "its output";
  } else if (const int number = saved.edge ? number_of(saved.edge.node.get()) : -1; number >= 0) {
    what = reference(number, saved.edge.output);
  }
  if (saved.recomputed >= 0) return {State::Gone, {what, "to be recomputed"}};

  Kept kept{State::Held,
            {what, fmt::format("{}, version {}", type_of(saved.array), saved.version)}};
  if (saved.stale()) {
    const Storage& storage = *saved.array.storage();
    kept.state = State::Stale;
    kept.phrases.push_back(fmt::format("STALE: version {} by {}", storage.version(),
                                       to_string(storage.last_writer())));
  }
  return kept;
}

int Listing::number_of(const Node* node) const {
  const int stop = walk_->find(node);
  return stop < 0 ? -1 : static_cast<int>(lines_.size()) - 1 - stop;
}

std::string Listing::reference(int number, int output) const {
  if (number < 0) return "_";
  return lines_[number].types.size() > 1 ? fmt::format("%{}.{}", number, output)
                                         : fmt::format("%{}", number);
}

std::string Listing::formula(int number) const {
  const Line& line = lines_[number];
  std::string text = fmt::format("%{} = {}", number, line.op);
  for (const Argument& argument : line.arguments) {
    text += &argument == line.arguments.data() ? "(" : ", ";
    text += reference(argument.node, argument.output);
  }
  return line.is_leaf ? text : text + ")";
}

}  // namespace spool::autograd
