// Tensors as text.

#include <fmt/core.h>

#include <ostream>

#include "spool/ops.h"

namespace spool {
namespace {

constexpr std::int64_t most_in_full = 1000;  // Elements.
constexpr std::int64_t shown_at_each_end = 3;
constexpr std::string_view opening = "tensor(";

// The layout of `shown`, which is the tensor less the middle of each long axis.
struct Printer {
  const Shape& full;
  const Shape& shown;
  const std::vector<std::string>& elements;
  std::size_t next = 0;
  std::string text;

  void print(int axis) {
    if (axis == shown.rank()) {
      text += elements[next++];
      return;
    }
    const std::string separator =
        axis + 1 == shown.rank() ? ", " : ",\n" + std::string(opening.size() + axis + 1, ' ');
    text += '[';
    for (std::int64_t index = 0; index < shown[axis]; ++index) {
      if (index > 0) text += separator;
      if (index == shown_at_each_end && shown[axis] < full[axis]) text += "..." + separator;
      print(axis + 1);
    }
    text += ']';
  }
};

std::vector<std::string> format_elements(const Tensor& tensor) {
  std::vector<std::string> texts;
  if (is_floating(tensor.dtype())) {
    for (const double value : tensor.to_vector<double>()) {
      texts.push_back(value != value ? "nan" : fmt::format("{:.6g}", value));
    }
    return texts;
  }
  for (const std::int64_t value : tensor.to_vector<std::int64_t>()) {
    texts.push_back(tensor.dtype() == DType::Bool ? fmt::format("{}", value != 0)
                                                  : fmt::format("{}", value));
  }
  return texts;
}

}  // namespace

std::string to_string(const Tensor& tensor) {
  if (!tensor.defined()) return "tensor(undefined)";
  const OpScope scope("to_string", Where());
  Tensor shown = tensor.detach();
  for (int axis = 0; axis < tensor.dim() && tensor.numel() > most_in_full; ++axis) {
    const std::int64_t size = tensor.size(axis);
    if (size <= 2 * shown_at_each_end) continue;
    shown =
        cat({shown.slice(axis, 0, shown_at_each_end), shown.slice(axis, -shown_at_each_end, size)},
            axis);
  }
  const std::vector<std::string> elements = format_elements(shown);
  Printer printer{tensor.shape(), shown.shape(), elements};
  if (!elements.empty()) printer.print(0);
  return fmt::format("{}{}, {}{})", opening, elements.empty() ? "[]" : printer.text,
                     describe(tensor.array()), tensor.requires_grad() ? ", requires grad" : "");
}

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  return out << to_string(tensor);
}

}  // namespace spool
