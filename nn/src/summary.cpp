#include "spool/nn/summary.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <ostream>
#include <unordered_set>

#include "state.h"

namespace spool::nn {
namespace {

/// Collects output shapes with the model in eval mode, and then restores each module's mode.
class TrialRun {
 public:
  TrialRun(const Module& model, detail::OutputShapes& shapes) {
    for (const auto& [name, module] : model.named_modules()) {
      modes_.emplace_back(module, module.is_training());
    }
    model.eval();
    detail::output_shapes = &shapes;
  }
  ~TrialRun() {
    detail::output_shapes = nullptr;
    for (const auto& [module, training] : modes_) detail::state_of(module).training = training;
  }
  TrialRun(const TrialRun&) = delete;
  TrialRun& operator=(const TrialRun&) = delete;

 private:
  std::vector<std::pair<Module, bool>> modes_;
};

std::string tabulate(const Module& model, const detail::OutputShapes& shapes) {
  std::vector<std::array<std::string, 4>> rows = {
      {"Name", "Module", shapes.empty() ? "" : "Output", "Parameters"}};
  std::unordered_set<const void*> counted;
  std::int64_t total = 0;
  std::int64_t trainable = 0;
  for (const auto& [name, module] : model.named_modules()) {
    std::int64_t own = 0;
    for (const detail::TensorEntry& entry : detail::state_of(module).tensors) {
      const Tensor& tensor = entry.tensor;
      if (!entry.is_parameter || !tensor.defined() || !counted.insert(tensor.id()).second) continue;
      own += tensor.numel();
      if (tensor.requires_grad()) trainable += tensor.numel();
    }
    total += own;
    const auto shape = shapes.find(module.id());
    rows.push_back({name, module.description(),
                    shape != shapes.end() ? to_string(shape->second) : "",
                    own > 0 ? std::to_string(own) : ""});
  }

  std::array<std::size_t, 4> widths = {};
  for (const auto& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], row[column].size());
    }
  }
  std::string text;
  for (const auto& row : rows) {
    text += fmt::format("{:{}}  {:{}}  {:{}}  {:>{}}", row[0], widths[0], row[1], widths[1], row[2],
                        widths[2], row[3], widths[3]);
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text + fmt::format("{} parameters, {} trainable\n", total, trainable);
}

}  // namespace

std::string summary(const Module& model) { return tabulate(model, {}); }

std::string summary(const Module& model, TensorArg input) {
  detail::OutputShapes shapes;
  const TrialRun trial(model, shapes);
  const NoGrad no_grad;
  model(input);
  return tabulate(model, shapes);
}

std::ostream& operator<<(std::ostream& out, const Module& model) { return out << summary(model); }

}  // namespace spool::nn
