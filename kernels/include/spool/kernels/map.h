#pragma once

// The one kernel behind every elementwise op, cast, copy, fill, sum and optimizer update.

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>

#include "spool/kernels/formulas.h"
#include "spool/queue.h"

namespace spool::kernels {

/// A short straight-line program that runs at each point of its domain.
///
/// Inputs broadcast to the domain and convert to `compute`. Each output converts from it. An output
/// smaller than the domain gets its value summed over the axes along which it would broadcast; all
/// such outputs of a launch are summed over the same axes, in an order that repeats from run to run
/// and with an error that does not grow with the count.
///
/// A full-size output may be exactly one of the inputs, so all of a point's inputs are read before
/// any of its outputs is written. Operands overlap in no other way. The domain is never empty.
struct MapProgram {
  static constexpr int max_inputs = 12;
  static constexpr int max_outputs = 8;
  static constexpr int max_steps = 24;

  /// An input's index, or first_scalar or first_step plus an index.
  using Value = std::uint8_t;
  static constexpr int first_scalar = max_inputs;
  static constexpr int first_step = first_scalar + max_scalars;
  static constexpr int value_count = first_step + max_steps;

  struct Step {
    Formula formula;
    Value arguments[4];
  };

  DType compute = DType::Float32;  ///< Float32, Float64 or Int64.
  std::uint8_t step_count = 0;
  std::uint8_t unused[6] = {};
  Value results[max_outputs] = {};  ///< What each output gets: any value, an input too.
  Step steps[max_steps] = {};
  Shape domain;  ///< If it has no axes, the domain is all operands' shapes broadcast together.
};

/// Attributes: MapProgram. It obeys Launch::guarded.
extern Kernel map_kernel;

/// The type in which formulas work on values of this dtype.
constexpr DType compute_type(DType dtype) {
  if (dtype == DType::Float64) return dtype;
  return is_floating(dtype) ? DType::Float32 : DType::Int64;
}

/// An argument of a formula: an array, which must outlive the launch's submission, or a number.
struct Term {
  Term(const Array& value) : array(&value) {}
  Term(Scalar value) : scalar(value) {}
  template <class T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
  Term(T value) : scalar(value) {}

  const Array* array = nullptr;
  Scalar scalar;
};

/// Builds one launch of several formulas. It refers to its arrays until launch() returns.
class Map {
 public:
  struct Value {
    MapProgram::Value index;
  };

  explicit Map(DType compute) { program_.compute = compute; }

  Value load(const Term& term);

  /// Takes up to four arguments. Those past the formula's count mean nothing.
  Value apply(Formula formula, std::initializer_list<Value> arguments);
  void store(const Array& output, Value value);

  /// An empty domain gives zeros in the summed outputs.
  void launch(bool guarded = false) { submit(guarded, false); }

  /// See Launch::skippable.
  void launch_skippable() { submit(false, true); }

 private:
  void submit(bool guarded, bool skippable);
  static void check_room(std::size_t used, std::size_t room) {
    if (used == room) throw_too_long();
  }
  [[noreturn]] static void throw_too_long();

  MapProgram program_;
  const Array* inputs_[MapProgram::max_inputs];
  const Array* outputs_[MapProgram::max_outputs];
  union {  // Left uninitialised, which every op would otherwise pay for.
    Scalar scalars_[max_scalars];
  };
  std::uint8_t input_count_ = 0;
  std::uint8_t output_count_ = 0;
  std::uint8_t scalar_count_ = 0;
};

inline Map::Value Map::load(const Term& term) {
  if (term.array == nullptr) {
    check_room(scalar_count_, max_scalars);
    std::construct_at(scalars_ + scalar_count_, term.scalar);
    return {static_cast<MapProgram::Value>(MapProgram::first_scalar + scalar_count_++)};
  }
  check_room(input_count_, MapProgram::max_inputs);
  inputs_[input_count_] = term.array;
  return {input_count_++};
}

inline Map::Value Map::apply(Formula formula, std::initializer_list<Value> arguments) {
  if (formula == Formula::Copy) return *arguments.begin();
  check_room(program_.step_count, MapProgram::max_steps);
  MapProgram::Step& step = program_.steps[program_.step_count];
  step.formula = formula;
  MapProgram::Value* place = step.arguments;
  for (const Value argument : arguments) *place++ = argument.index;
  return {static_cast<MapProgram::Value>(MapProgram::first_step + program_.step_count++)};
}

inline void Map::store(const Array& output, Value value) {
  check_room(output_count_, MapProgram::max_outputs);
  program_.results[output_count_] = value.index;
  outputs_[output_count_++] = &output;
}

/// output = formula(arguments...), summed down if `output` is smaller than the arguments.
void map(Formula formula, DType compute, const Array& output, std::initializer_list<Term> arguments,
         bool guarded = false);

/// Broadcasts, converts and, into a smaller output, sums. Both are on one device.
void copy(const Array& output, const Array& input);

void fill(const Array& output, Scalar value);

}  // namespace spool::kernels
