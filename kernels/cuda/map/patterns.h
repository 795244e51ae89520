#pragma once

// The map programs that have compiled kernels. To compile another, add it to make_pattern_table().

#include <cstdint>
#include <initializer_list>
#include <optional>

#include "spool/gpu/target.h"
#include "spool/kernels/map.h"

namespace spool::gpu::inline SPOOL_TARGET {

enum class PatternKind : std::uint8_t {
  Dense,    ///< On contiguous float32 tensors: one, or several in a launch.
  Update,   ///< The same, but always through the kernel for several tensors.
  Strided,  ///< With any strides and broadcasting. Each input also matches a scalar.
};

/// A float32 MapProgram, with its values numbered in the same way.
struct MapPattern {
  using Value = kernels::MapProgram::Value;
  static constexpr int max_inputs = 5;
  static constexpr int max_scalars = 6;
  static constexpr int max_steps = 6;
  static constexpr int max_outputs = 4;

  constexpr Value add_input() { return static_cast<Value>(input_count++); }
  constexpr Value add_scalar() {
    return static_cast<Value>(kernels::MapProgram::first_scalar + scalar_count++);
  }
  constexpr Value apply(kernels::Formula formula, Value a, Value b = 0, Value c = 0, Value d = 0) {
    steps[step_count] = {formula, {a, b, c, d}};
    return static_cast<Value>(kernels::MapProgram::first_step + step_count++);
  }
  constexpr void store(Value result) { results[output_count++] = result; }
  constexpr void store_in_place(Value input, Value result) {
    in_place_outputs[input] = output_count;
    ++in_place_count;
    store(result);
  }

  PatternKind kind = PatternKind::Dense;
  int input_count = 0;
  int scalar_count = 0;
  int step_count = 0;
  int output_count = 0;
  int in_place_count = 0;
  kernels::MapProgram::Step steps[max_steps] = {};
  Value results[max_outputs] = {};
  int in_place_outputs[max_inputs] = {-1, -1, -1, -1, -1};  ///< The output that each input is.
};

struct PatternTable {
  constexpr MapPattern& add(PatternKind kind) {
    patterns[count].kind = kind;
    return patterns[count++];
  }

  constexpr void add_formula(PatternKind kind, kernels::Formula formula, int arity) {
    MapPattern& pattern = add(kind);
    pattern.input_count = arity;
    if (formula == kernels::Formula::Copy) return pattern.store(0);
    pattern.store(
        pattern.apply(formula, 0, arity > 1 ? 1 : 0, arity > 2 ? 2 : 0, arity > 3 ? 3 : 0));
  }

  /// A Strided pattern whose result is that of its last step.
  constexpr void add_chain(int input_count,
                           std::initializer_list<kernels::MapProgram::Step> steps) {
    MapPattern& pattern = add(PatternKind::Strided);
    pattern.input_count = input_count;
    for (const kernels::MapProgram::Step& step : steps) pattern.steps[pattern.step_count++] = step;
    pattern.store(kernels::MapProgram::first_step + pattern.step_count - 1);
  }

  MapPattern patterns[80] = {};
  int count = 0;
};

enum class WeightDecay : std::uint8_t { None, Coupled, Decoupled };
enum class Momentum : std::uint8_t { None, Plain, Dampened, Nesterov };

/// The program of optim::Adam::update.
constexpr void build_adam(MapPattern& map, WeightDecay decay, bool amsgrad) {
  using enum kernels::Formula;
  const auto parameter = map.add_input(), old_mean = map.add_input(), old_square = map.add_input();
  auto gradient = map.add_input();
  auto decayed = parameter;
  if (decay == WeightDecay::Decoupled) decayed = map.apply(Mul, parameter, map.add_scalar());
  if (decay == WeightDecay::Coupled) {
    gradient = map.apply(MulAdd, parameter, map.add_scalar(), gradient);
  }
  const auto mean = map.apply(Lerp, old_mean, gradient, map.add_scalar());
  auto square = map.apply(LerpSquare, old_square, gradient, map.add_scalar());
  map.store_in_place(old_mean, mean);
  map.store_in_place(old_square, square);
  if (amsgrad) {
    const auto old_maximum = map.add_input();
    square = map.apply(Maximum, old_maximum, square);
    map.store_in_place(old_maximum, square);
  }
  const auto correction = map.add_scalar(), eps = map.add_scalar();
  const auto direction = map.apply(AdamDirection, mean, square, correction, eps);
  map.store_in_place(parameter, map.apply(MulAdd, direction, map.add_scalar(), decayed));
}

/// The program of optim::SGD::update.
constexpr void build_sgd(MapPattern& map, bool has_decay, Momentum momentum) {
  using enum kernels::Formula;
  const auto parameter = map.add_input();
  auto direction = map.add_input();
  if (has_decay) direction = map.apply(MulAdd, parameter, map.add_scalar(), direction);
  if (momentum != Momentum::None) {
    const auto buffer = map.add_input(), factor = map.add_scalar();
    const auto term =
        momentum == Momentum::Dampened ? map.apply(Mul, direction, map.add_scalar()) : direction;
    const auto velocity = map.apply(MulAdd, buffer, factor, term);
    map.store_in_place(buffer, velocity);
    direction =
        momentum == Momentum::Nesterov ? map.apply(MulAdd, velocity, factor, direction) : velocity;
  }
  map.store_in_place(parameter, map.apply(MulAdd, direction, map.add_scalar(), parameter));
}

constexpr PatternTable make_pattern_table() {
  using enum kernels::Formula;
  using enum PatternKind;
  PatternTable table;
  table.add_formula(Dense, Relu, 1);
  table.add_formula(Dense, ReluGate, 2);
  table.add_formula(Dense, Copy, 1);
  table.add_formula(Dense, Add, 2);
  MapPattern& fill = table.add(Dense);
  fill.store(fill.add_scalar());
  MapPattern& scale = table.add(Dense);
  scale.store(scale.apply(Mul, scale.add_input(), scale.add_scalar()));

  MapPattern& moving_average = table.add(Update);
  moving_average.input_count = 2;
  moving_average.store_in_place(
      0, moving_average.apply(MovingAverage, 0, 1, moving_average.add_scalar()));
  for (const bool flag : {false, true}) {
    for (int decay = 0; decay <= static_cast<int>(WeightDecay::Decoupled); ++decay) {
      build_adam(table.add(Update), static_cast<WeightDecay>(decay), flag);
    }
    for (int momentum = 0; momentum <= static_cast<int>(Momentum::Nesterov); ++momentum) {
      build_sgd(table.add(Update), flag, static_cast<Momentum>(momentum));
    }
  }

  // The range reduction of sin and cos would give every formula of their kernel a stack frame.
#define SPOOL_X(name, arity, expression) \
  if (name != Sin && name != Cos) table.add_formula(Strided, name, arity);
  SPOOL_FORMULAS(SPOOL_X)  // NOLINT(misc-redundant-expression)
#undef SPOOL_X

  // In no chain does a product feed a sum, which nvcc would contract and so round unlike the
  // interpreter.
  constexpr MapPattern::Value first = kernels::MapProgram::first_step, second = first + 1;
  table.add_chain(2, {{Add, {0, 1}}, {Relu, {first}}});
  table.add_chain(4, {{Normalize, {0, 1, 2, 3}}, {Relu, {first}}});
  table.add_chain(1, {{Sigmoid, {0}}, {Mul, {0, first}}});         // silu
  table.add_chain(3, {{Maximum, {0, 1}}, {Minimum, {first, 2}}});  // clamp
  table.add_chain(4, {{Mul, {0, 1}}, {Where, {2, first, 3}}});     // dropout
  // Gradients.
  table.add_chain(3, {{Div, {0, 1}}, {ReluGate, {first, 2}}});  // A mean after relu.
  table.add_chain(3, {{Mul, {0, 1}}, {Div, {first, 2}}});       // A scaled mean loss.
  table.add_chain(3, {{Mul, {0, 1}}, {GeluGate, {2, first}}});
  table.add_chain(3, {{Sub, {0, 1}}, {Mul, {first, 2}}});                      // softmax
  table.add_chain(3, {{Sub, {0, 1}}, {Mul, {1, first}}, {Mul, {2, second}}});  // sigmoid
  return table;
}

inline constexpr PatternTable pattern_table = make_pattern_table();

/// The value of a launch's program that each input and scalar of a pattern stands for.
struct PatternMatch {
  int pattern_index = 0;
  MapPattern::Value inputs[MapPattern::max_inputs] = {};
  MapPattern::Value scalars[MapPattern::max_scalars] = {};
};

/// Compares a launch that has a MapProgram with the patterns of one kind. It ignores strides.
std::optional<PatternMatch> match_pattern(const Launch& map, PatternKind kind);

}  // namespace spool::gpu::inline SPOOL_TARGET
