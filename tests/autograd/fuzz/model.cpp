#include "model.h"

#include <algorithm>
#include <cmath>

namespace spool::test::model {
namespace {

/// What the error of `x` adds to a result, with the second-order term at float32's precision.
double scale_error(Number x, Slope slope) {
  return x.error_scale * (std::abs(slope.value) + 1e-6 * slope.error_scale);
}

bool may_be_lost(const std::vector<Variable>& variables) {
  return std::ranges::any_of(variables,
                             [](const Variable& x) { return x.family->buffer->may_be_lost; });
}

}  // namespace

bool Variable::overlaps() const {
  std::vector<double> sorted = places.values;
  std::sort(sorted.begin(), sorted.end());
  return std::adjacent_find(sorted.begin(), sorted.end()) != sorted.end();
}

Number Variable::operator[](const Position& at) const {
  const auto place = static_cast<std::size_t>(places[at]);
  Number number = family->buffer->values[place];
  number.entry = family->entries[place];
  return number;
}

std::vector<Number> Variable::numbers() const {
  std::vector<Number> all;
  for_each_position(shape(), [&](const Position& at) { all.push_back((*this)[at]); });
  return all;
}

Number Tape::derived(double value, Number a, Slope by_a, Number b, Slope by_b) {
  if (std::isfinite(value)) largest_ = std::max(largest_, std::abs(value));
  Number result{.value = value,
                .error_scale = std::abs(value) + scale_error(a, by_a) + scale_error(b, by_b),
                .depends_on_fault = a.depends_on_fault || b.depends_on_fault};
  if (a.entry < 0 && b.entry < 0) return result;
  entries_.push_back({{a.entry, b.entry}, {by_a, by_b}});
  result.entry = static_cast<int>(entries_.size()) - 1;
  return result;
}

Number Tape::mul(Number a, Number b) {
  return derived(a.value * b.value, a, {b.value, b.error_scale}, b, {a.value, a.error_scale});
}

Number Tape::add(Number a, Number b) {
  // Terms that cancel here may leave a trace in other arithmetic, so the sum is not a sure zero.
  const double sum = a.value + b.value;
  return derived(sum == 0 && a.value != 0 ? 1e-20 : sum, a, {1}, b, {1});
}

Variable Tape::create(const Dense& values, bool learned) {
  Variable x = compute(values.shape, {}, [&](const Position& at) {
    if (!learned) return Number{values[at]};
    entries_.push_back({{-1, -1}, {}});
    return Number{values[at], static_cast<int>(entries_.size()) - 1};
  });
  if (learned) {
    ops_.emplace_back();
    x.family->op = static_cast<int>(ops_.size()) - 1;
    x.family->is_leaf = true;
  }
  return x;
}

int Tape::record(const std::vector<Variable>& inputs) {
  Op op;
  for (const Variable& input : inputs) {
    if (input.requires_grad()) op.inputs.push_back(input.family->op);
  }
  if (op.inputs.empty()) return -1;
  op.failed = may_be_lost(inputs);
  ops_.push_back(op);
  return static_cast<int>(ops_.size()) - 1;
}

void Tape::assign_entries(int op, std::ptrdiff_t first_entry) {
  if (op < 0) return;
  ops_[op].first_entry = first_entry;
  ops_[op].end_entry = std::ssize(entries_);
}

Variable Tape::compute(const Shape& shape, const std::vector<Variable>& inputs,
                       const Formula& formula) {
  const auto family = std::make_shared<Family>(Family{std::make_shared<Buffer>()});
  family->op = record(inputs);
  family->buffer->may_be_lost = may_be_lost(inputs);
  const std::ptrdiff_t first_entry = std::ssize(entries_);
  const Dense positions = generate(shape, [&](const Position& at) {
    const Number number = formula(at);
    family->buffer->values.push_back(number);
    family->entries.push_back(number.entry);
    return family->entries.size() - 1;
  });
  assign_entries(family->op, first_entry);
  return {family, positions};
}

Variable Tape::detach(const Variable& x) {
  Family family{x.family->buffer, std::vector<int>(x.family->entries.size(), -1)};
  family.overlaps = x.overlaps();
  return {std::make_shared<Family>(family), x.places};
}

void Tape::fill_buffer(const Variable& x, double value) {
  std::ranges::fill(x.family->buffer->values, Number{value});
  ++x.family->buffer->version;
}

void Tape::mark_failed_from(std::size_t first_op) {
  for (std::size_t op = first_op; op < ops_.size(); ++op) ops_[op].failed = true;
}

void Tape::write(const Variable& target, const std::vector<Variable>& sources, bool recorded,
                 const Formula& formula) {
  const std::ptrdiff_t first_entry = std::ssize(entries_);
  const std::vector<Number> numbers = compute(target.shape(), {}, formula).numbers();
  Family& family = *target.family;
  for (std::size_t index = 0; index < numbers.size(); ++index) {
    const auto place = static_cast<std::size_t>(target.places.values[index]);
    family.buffer->values[place] = numbers[index];
    if (recorded) family.entries[place] = numbers[index].entry;
  }
  ++family.buffer->version;
  family.buffer->may_be_lost = family.buffer->may_be_lost || may_be_lost(sources);
  if (!recorded) return;
  std::vector<Variable> inputs = sources;
  inputs.push_back(target);
  family.op = record(inputs);
  assign_entries(family.op, first_entry);
}

void Tape::needs(const Variable& result, const Variable& values) {
  if (!result.requires_grad()) return;
  const auto& buffer = values.family->buffer;
  ops_[result.family->op].needed.emplace_back(buffer, buffer->version);
}

std::vector<int> Tape::ops_behind(const Variable& root) const {
  std::vector<bool> reached(ops_.size());
  reached[root.family->op] = true;
  std::vector<int> found;
  for (int op = root.family->op; op >= 0; --op) {
    if (!reached[op]) continue;
    found.push_back(op);
    for (const int input : ops_[op].inputs) reached[input] = true;
  }
  return found;
}

Obstacles Tape::obstacles(const Variable& root) const {
  Obstacles found;
  for (const int op : ops_behind(root)) {
    found.failed = found.failed || ops_[op].failed;
    for (const auto& [buffer, version] : ops_[op].needed) {
      found.overwritten = found.overwritten || buffer->version != version;
      found.freed = found.freed || ops_[op].freed;
    }
  }
  return found;
}

void Tape::free(const Variable& root) {
  for (const int op : ops_behind(root)) ops_[op].freed = true;
}

std::vector<Number> Tape::adjoints(const Variable& root, const Dense& weights) const {
  std::vector<Number> adjoint(entries_.size());
  // Another op passes on no term, not even zero times a slope, which may be infinite.
  std::vector<bool> is_behind_root(entries_.size());
  for (const int op : ops_behind(root)) {
    std::fill(is_behind_root.begin() + ops_[op].first_entry,
              is_behind_root.begin() + ops_[op].end_entry, true);
  }
  const auto add_term = [&](int entry, Number factor, Slope slope) {
    if (entry < 0) return;
    adjoint[entry].value += factor.value * slope.value;
    adjoint[entry].error_scale +=
        scale_error(factor, slope) +
        std::abs(factor.value) * (std::abs(slope.value) + slope.error_scale);
  };
  for_each_position(root.shape(),
                    [&](const Position& at) { add_term(root[at].entry, {weights[at]}, {1}); });
  for (std::size_t index = entries_.size(); index-- > 0;) {
    if (!is_behind_root[index]) continue;
    for (const int side : {0, 1}) {
      add_term(entries_[index].parents[side], adjoint[index], entries_[index].slopes[side]);
    }
  }
  return adjoint;
}

}  // namespace spool::test::model
