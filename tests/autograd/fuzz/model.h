#pragma once

// The fuzzer's oracle: autograd one float64 number at a time. Each number's slopes are copied when
// it is computed, so no later write can spoil them.

#include <cmath>
#include <memory>

#include "autograd/dense.h"

namespace spool::test::model {

struct Number {
  double value = 0;
  int entry = -1;  ///< On the tape, or -1 for a constant.

  /// Its rounding error is at most a small multiple of this times the unit roundoff. It comes from
  /// the number's own terms alone, and is not finite if one of them is not.
  double error_scale = std::abs(value);
  bool depends_on_fault = false;
};

/// A derivative, with an error scale like a Number's.
struct Slope {
  double value = 0;
  double error_scale = 0;
};

struct Buffer {
  std::vector<Number> values;  ///< Their entries mean nothing: each family has its own.
  int version = 0;
  bool may_be_lost = false;  ///< It was computed from a buffer that a bad index spoiled.
};

/// A tensor and its views. detach() starts another family on the same buffer.
struct Family {
  std::shared_ptr<Buffer> buffer;
  std::vector<int> entries;  ///< For each value of the buffer.
  int op = -1;               ///< The last recorded op, or -1 if it requires no gradient.
  bool is_leaf = false;
  bool overlaps = false;  ///< It began as the detach() of an expanded view.
};

struct Variable {
  const Shape& shape() const { return places.shape; }
  bool requires_grad() const { return family->op >= 0; }
  bool overlaps() const;

  /// Broadcasts, as Dense does.
  Number operator[](const Position& at) const;
  std::vector<Number> numbers() const;

  std::shared_ptr<Family> family;
  Dense places;  ///< Where each element is in the buffer.
};

/// What would stop a backward pass that saves by reference.
struct Obstacles {
  bool overwritten = false;
  bool freed = false;
  bool failed = false;  ///< A saved value may be lost.
};

class Tape {
 public:
  using Formula = std::function<Number(const Position&)>;

  /// A number with these slopes with respect to a and b.
  Number derived(double value, Number a, Slope by_a, Number b = {}, Slope by_b = {});
  Number add(Number a, Number b);
  Number mul(Number a, Number b);

  Variable create(const Dense& values, bool learned);
  Variable compute(const Shape& shape, const std::vector<Variable>& inputs, const Formula& formula);
  static Variable detach(const Variable& x);

  /// An unrecorded write of the whole buffer.
  static void fill_buffer(const Variable& x, double value);

  std::size_t get_op_count() const { return ops_.size(); }
  void mark_failed_from(std::size_t first_op);

  /// All new values are computed before any is stored. An unrecorded write changes values only.
  void write(const Variable& target, const std::vector<Variable>& sources, bool recorded,
             const Formula& formula);

  /// Notes that the last op of `result` needs these values for its derivative.
  void needs(const Variable& result, const Variable& values);

  Obstacles obstacles(const Variable& root) const;
  void free(const Variable& root);

  /// The gradient of sum(root * weights) with respect to every entry.
  std::vector<Number> adjoints(const Variable& root, const Dense& weights) const;

  double largest_value() const { return largest_; }

 private:
  struct Entry {
    int parents[2];
    Slope slopes[2];
  };
  struct Op {
    std::vector<int> inputs;
    std::vector<std::pair<std::shared_ptr<Buffer>, int>> needed;  // With its version then.
    bool freed = false;
    bool failed = false;
    std::ptrdiff_t first_entry = 0, end_entry = 0;
  };

  int record(const std::vector<Variable>& inputs);
  void assign_entries(int op, std::ptrdiff_t first_entry);
  std::vector<int> ops_behind(const Variable& root) const;

  std::vector<Entry> entries_;
  std::vector<Op> ops_;
  double largest_ = 0;
};

}  // namespace spool::test::model
