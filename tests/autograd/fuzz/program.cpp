#include "program.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace spool::test {
namespace {

using model::Number;
using model::Variable;

constexpr Int most_elements = 400;

// Rounding could put such a value on either side of relu's kink.
bool near_kink(const Variable& x) {
  return std::ranges::any_of(x.numbers(), [](Number number) {
    return std::abs(number.value) < 1e-4 * number.error_scale;
  });
}

Number rectified(model::Tape& tape, Number a) {
  return tape.derived(std::max(a.value, 0.0), a, {a.value > 0 ? 1.0 : 0.0, 0 * a.error_scale});
}

Variable viewed(const Variable& x, const Shape& shape, const std::function<Position(At)>& source) {
  return {x.family, generate(shape, [&](At at) { return x.places[source(at)]; })};
}

}  // namespace

Program::Program(std::uint64_t steps, std::uint64_t sizes, std::uint64_t numbers, Device device,
                 Outcomes& outcomes)
    : steps_(steps),
      sizes_(~sizes),
      numbers_(numbers * 7919 + 1),
      device_(device),
      dtype_(steps_.coin() ? DType::Float32 : DType::Float64),
      outcomes_(outcomes) {}

void Program::require(const Verdict& verdict, const char* what) const {
  if (!verdict) throw std::logic_error(what + (": " + verdict.complaint));
}

Dense Program::draw_values(const Shape& shape) {
  Dense drawn = numbers_.reals(shape, -1, 1);
  if (worker_ == nullptr || drawn.values.empty()) return drawn;
  const Int count = std::ssize(drawn.values);
  if (numbers_.coin(0.3)) {
    for (double& value : drawn.values)
      value = std::ldexp(value, static_cast<int>(numbers_.between(-12, 6)));
  }
  if (numbers_.coin(0.3)) {
    const Int first = numbers_.between(0, count - 1);
    std::fill_n(drawn.values.begin() + first, numbers_.between(1, count - first), 0);
  }
  if (numbers_.coin(0.08))
    drawn.values[numbers_.between(0, count - 1)] = std::numeric_limits<double>::infinity();
  return drawn;
}

Program::Pair Program::create(const Shape& shape, bool learned) {
  const Dense values = draw_values(shape);
  Pair pair{strided(values, dtype_, device_, steps_).requires_grad_(learned),
            tape_.create(values, learned)};
  if (learned) leaves_.push_back({pair, std::vector<Number>(shape.numel())});
  return pair;
}

Program::Pair Program::pick() {
  const Int last = std::ssize(variables_) - 1;
  return variables_[steps_.coin(0.4) ? last : steps_.between(0, last)];
}

Program::Pair Program::operand_for(const Shape& shape) {
  Pair x = pick();
  if (x.real.dim() > shape.rank() || x.real.numel() == 0 || steps_.coin(0.15)) {
    return create(steps_.smaller(shape), steps_.coin());
  }
  for (int axis = 0; axis < x.real.dim(); ++axis) {
    const Int size = x.real.size(axis);
    const Int wanted = shape[shape.rank() - x.real.dim() + axis];
    const Int count = size >= wanted ? wanted : 1;
    const Int start = sizes_.between(0, size - count);
    if (count == size) continue;
    x = {x.real.slice(axis, start, start + count),
         viewed(x.model, with(x.model.shape(), axis, count),
                [&](At at) { return with(at, axis, at[axis] + start); })};
  }
  return x;
}

void Program::keep(const char* step, Pair result) {
  log_ += std::string(step) + to_string(result.real.shape()) + " ";
  require({result.real.shape() == result.model.shape() ? "" : "it differs"}, "shape");
  variables_.push_back(std::move(result));
  // Dropping handles lets the planner fuse their values away.
  while (variables_.size() > 2 && (variables_.size() > 6 || steps_.coin(0.4))) {
    variables_.erase(variables_.begin() + steps_.between(0, std::ssize(variables_) - 2));
  }
}

void Program::apply_unary() {
  const auto [real, x] = pick();
  const double factor = numbers_.real(-1.5, 1.5);
  const auto apply = [&, &x = x](const std::function<Number(Number)>& function) {
    return tape_.compute(x.shape(), {x}, [&](At at) { return function(x[at]); });
  };
  const Int choice = steps_.between(0, 4);
  if (choice == 0) {
    keep("scale", {real * factor, apply([&](Number a) { return tape_.mul(a, {factor}); })});
  } else if (choice == 1) {
    keep("clone", {real.clone(), apply([](Number a) { return a; })});
  } else if (choice == 2) {
    const Variable y = apply([&](Number a) {
      return tape_.derived(std::sin(a.value), a, {std::cos(a.value), 1 + a.error_scale});
    });
    tape_.needs(y, x);
    keep("sin", {sin(real), y});
  } else if (choice == 3 || near_kink(x)) {
    const Variable y = apply([&](Number a) {
      return tape_.derived(std::tanh(a.value), a,
                           {std::pow(std::cosh(a.value), -2), 1 + a.error_scale});
    });
    tape_.needs(y, y);
    keep("tanh", {tanh(real), y});
  } else {
    const Variable y = apply([&](Number a) { return rectified(tape_, a); });
    tape_.needs(y, y);
    keep("relu", {relu(real), y});
  }
}

void Program::apply_binary() {
  const Pair a = pick();
  const Pair b = operand_for(a.real.shape());
  const Int choice = steps_.between(0, 2);
  const Variable y = tape_.compute(a.model.shape(), {a.model, b.model}, [&](At at) {
    if (choice == 0) return tape_.mul(a.model[at], b.model[at]);
    return tape_.add(b.model[at], tape_.mul(a.model[at], {choice == 1 ? 1.0 : -1.0}));
  });
  if (choice > 0) return keep("add", {choice == 1 ? a.real + b.real : b.real - a.real, y});
  if (a.model.requires_grad()) tape_.needs(y, b.model);
  if (b.model.requires_grad()) tape_.needs(y, a.model);
  keep("mul", {a.real * b.real, y});
}

void Program::apply_sum() {
  const Pair x = pick();
  if (x.real.dim() == 0) return;
  const int axis = steps_.axis(x.real.shape());
  const Variable y = tape_.compute(with(x.real.shape(), axis, 1), {x.model}, [&](At at) {
    Number total;
    for (Int k = 0; k < x.real.size(axis); ++k)
      total = tape_.add(total, x.model[with(at, axis, k)]);
    return total;
  });
  keep("sum", {sum(x.real, axis, true), y});
}

void Program::apply_cat() {
  const Pair a = pick();
  if (a.real.dim() == 0 || a.real.numel() > most_elements / 2) return;
  const Shape shape = a.real.shape();
  const Pair b = operand_for(shape);
  const int axis = steps_.axis(shape);
  const Int size = shape[axis];
  const Variable y = tape_.compute(with(shape, axis, 2 * size), {a.model, b.model}, [&](At at) {
    return at[axis] < size ? a.model[at] : b.model[with(at, axis, at[axis] - size)];
  });
  keep("cat", {cat({a.real, b.real.expand(shape)}, axis), y});
}

void Program::apply_linear() {
  const Pair x = pick();
  if (x.real.dim() != 2) return;
  const Int in = x.real.size(1);
  const Int out = steps_.coin() ? std::min<Int>(in, 8) : sizes_.between(1, 5);
  const Pair w = operand_for({out, in});
  const Pair b = operand_for({out});
  const Variable y = tape_.compute({x.real.size(0), out}, {x.model, w.model, b.model}, [&](At at) {
    Number total = b.model[at];
    for (Int k = 0; k < in; ++k) {
      total = tape_.add(total, tape_.mul(x.model[{at[0], k}], w.model[{at[1], k}]));
    }
    return total;
  });
  if (x.model.requires_grad()) tape_.needs(y, w.model);
  if (w.model.requires_grad()) tape_.needs(y, x.model);
  keep("linear", {linear(x.real, w.real.expand({out, in}), b.real.expand({out})), y});
}

void Program::apply_conv() {
  const Pair x = pick();
  if (x.real.dim() != 3 || x.real.numel() == 0) return;
  const Shape shape = x.real.shape();
  const Int out = steps_.coin() ? std::min<Int>(shape[1], 4) : sizes_.between(1, 4);
  const Shape taps = {out, shape[1], steps_.between(1, 3)};
  const Pair w = operand_for(taps);
  const Pair b = operand_for({out});
  const Variable y = tape_.compute(with(shape, 1, out), {x.model, w.model, b.model}, [&](At at) {
    Number total = b.model[{at[1]}];
    for_each_position({taps[1], taps[2]}, [&](At tap) {
      const Int from = at[2] + tap[1] - (taps[2] - 1);
      const Number input = from < 0 ? Number() : x.model[{at[0], tap[0], from}];
      total = tape_.add(total, tape_.mul(input, w.model[{at[1], tap[0], tap[1]}]));
    });
    return total;
  });
  if (x.model.requires_grad()) tape_.needs(y, w.model);
  if (w.model.requires_grad()) tape_.needs(y, x.model);
  keep("conv",
       {conv1d(x.real, w.real.expand(taps), b.real.expand({out}), {.padding = "causal"}), y});
}

void Program::apply_index_select() {
  const Pair x = pick();
  if (x.real.dim() == 0 || x.real.numel() == 0) return;
  const int axis = steps_.axis(x.real.shape());
  const Int size = x.real.size(axis);
  Dense indices = sizes_.indices({std::min<Int>(size, 3)}, size);
  if (worker_ != nullptr && steps_.coin()) {
    indices.values[0] = static_cast<double>(size);
    ++bad_index_count_;
    log_ += "(bad) ";
  }
  const Shape shape = with(x.real.shape(), axis, indices.shape[0]);
  const std::size_t first_op = tape_.get_op_count();
  const Variable y = tape_.compute(shape, {x.model}, [&](At at) {
    const auto index = static_cast<Int>(indices.values[at[axis]]);
    return index < size ? x.model[with(at, axis, index)] : Number{.depends_on_fault = true};
  });
  if (indices.values[0] == static_cast<double>(size)) {
    y.family->buffer->may_be_lost = true;
    tape_.mark_failed_from(first_op);
  }
  tape_.needs(y, tape_.create(indices, false));
  keep("index_select", {index_select(x.real, axis, strided(indices, dtype_, device_, steps_)), y});
}

void Program::take_view() {
  const auto [real, x] = pick();
  const Shape shape = x.shape();
  const Int choice = steps_.between(0, 7);
  if (choice == 0) return keep("detach", {real.detach(), model::Tape::detach(x)});
  if (choice == 1 || shape.empty()) {
    if (shape.rank() == 3 || shape.numel() > most_elements / 2) return;
    Shape wider = shape;
    wider.insert(0, sizes_.between(1, 2));
    return keep("expand", {real.expand(wider), viewed(x, wider, [](At at) { return at; })});
  }
  const int axis = steps_.axis(shape);
  const Int size = shape[axis];
  if (choice == 2) {
    const auto swapped = [&](At at) { return with(with(at, 0, at[axis]), axis, at[0]); };
    keep("transpose", {real.transpose(0, axis), viewed(x, swapped(shape), swapped)});
  } else if (choice == 3) {
    const Shape flat = {size, size == 0 ? 0 : shape.numel() / size};
    const Tensor y = real.reshape(flat);
    const bool copied = y.array().storage() != real.array().storage();
    const Variable source =
        copied ? tape_.compute(shape, {x}, [&x = x](At at) { return x[at]; }) : x;
    keep("reshape", {y, {source.family, reshaped(source.places, flat)}});
  } else if (choice == 4 && size > 0) {
    const Int index = sizes_.between(0, size - 1);
    Shape rest = shape;
    rest.erase(axis);
    keep("select", {real.select(axis, index), viewed(x, rest, [&](Position at) {
                      at.insert(axis, index);
                      return at;
                    })});
  } else if (choice == 5 && size > 1) {
    const Int half = (size + 1) / 2;
    const std::vector<Tensor> pieces = real.split(half, axis);
    for (const Int piece : {0, 1}) {
      keep("split", {pieces[piece], viewed(x, pieces[piece].shape(), [&](At at) {
                       return with(at, axis, at[axis] + piece * half);
                     })});
    }
  } else {
    const Int start = sizes_.between(0, size / 2);
    const Int step = steps_.between(1, 2);
    keep("slice", {real.slice(axis, start, size, step),
                   viewed(x, with(shape, axis, (size - start + step - 1) / step),
                          [&](At at) { return with(at, axis, start + at[axis] * step); })});
  }
}

void Program::write() {
  enum Kind : std::uint8_t { Add, Multiply, Copy, Scale, Fill, Relu };
  const Pair target = pick();
  const Variable& x = target.model;
  auto kind = static_cast<Kind>(steps_.between(Add, Relu));
  if (kind == Relu && near_kink(x)) kind = Scale;
  const Pair source = kind <= Copy ? operand_for(x.shape()) : target;
  const double factor = numbers_.real(-1.5, 1.5);
  const bool grad_mode = steps_.coin(0.85);
  log_ += std::string(std::array{"add_", "mul_", "copy_", "scale_", "fill_", "relu_"}[kind]) +
          (grad_mode ? " " : "(NoGrad) ");
  const auto write_real = [&] {
    const GradMode mode(grad_mode);
    const Tensor& y = target.real;
    if (kind == Add) return y.add_(source.real);
    if (kind == Multiply) return y.mul_(source.real);
    if (kind == Copy) return y.copy_(source.real);
    if (kind == Scale) return y.mul_(factor);
    return kind == Fill ? y.fill_(factor) : y.relu_();
  };

  const bool had_gradient = x.requires_grad();
  const bool source_has_gradient = source.model.requires_grad();
  const bool recorded = grad_mode && (had_gradient || source_has_gradient);
  if (x.overlaps() || (recorded && (x.family->is_leaf || x.family->overlaps))) {
    ++outcomes_.refused_writes;
    return require(throws<InPlaceError>(write_real), "a write that must be refused");
  }
  write_real();
  // mul_ keeps a copy of the old values, which nothing can overwrite.
  const Variable old = tape_.compute(x.shape(), {}, [&](At at) { return x[at]; });
  tape_.write(x, {source.model}, recorded, [&](At at) {
    if (kind == Add) return tape_.add(x[at], source.model[at]);
    if (kind == Multiply) return tape_.mul(x[at], source.model[at]);
    if (kind == Copy) return source.model[at];
    if (kind == Scale) return tape_.mul(x[at], {factor});
    return kind == Fill ? Number{factor} : rectified(tape_, x[at]);
  });
  if (!recorded) return;
  ++outcomes_.recorded_writes;
  if (kind == Relu) tape_.needs(x, x);
  if (kind == Multiply && had_gradient) tape_.needs(x, source.model);
  if (kind == Multiply && source_has_gradient) tape_.needs(x, old);
}

void Program::backward() {
  const Pair root = pick();
  require({root.real.requires_grad() == root.model.requires_grad() ? "" : "it differs"},
          "requires_grad");
  if (!root.model.requires_grad()) return;
  const Dense weights = numbers_.reals(root.real.shape(), -1, 1);
  const bool has_hook = worker_ != nullptr && steps_.coin(0.2);
  const bool retains = has_hook || steps_.coin(0.7);
  log_ += retains ? "backward(retain) " : "backward ";
  const model::Obstacles obstacles = tape_.obstacles(root.model);
  if (obstacles.failed) return;
  const auto run_backward = [&] {
    root.real.backward(strided(weights, dtype_, device_, steps_), {.retain_graph = retains});
  };
  try {
    if (!has_hook) run_backward();
    if (has_hook && backward_with_throwing_hook(run_backward)) return;
  } catch (const InPlaceError& error) {
    ++outcomes_.stale_tapes;
    return require({obstacles.overwritten ? "" : error.what()}, "nothing was overwritten");
  } catch (const AutogradError& error) {
    ++outcomes_.freed_tapes;
    return require({obstacles.freed ? "" : error.what()}, "nothing was freed");
  }
  ++outcomes_.gradients;
  if (!retains) tape_.free(root.model);
  const std::vector<Number> adjoints = tape_.adjoints(root.model, weights);
  for (Leaf& leaf : leaves_) {
    auto total = leaf.gradient.begin();
    for (const Number number : leaf.pair.model.numbers()) {
      total->value += adjoints[number.entry].value;
      total++->error_scale += adjoints[number.entry].error_scale;
    }
  }
}

// An element that has read an infinity may be anything.
Verdict Program::compare(const Tensor& actual, const std::vector<Number>& expected) const {
  const double tolerance = dtype_ == DType::Float32 ? 1e-6 : 2e-15;
  const std::vector<double> values = actual.to_vector<double>();
  for (std::size_t index = 0; index < expected.size(); ++index) {
    const double bound = tolerance * expected[index].error_scale + 1e-18;
    if (!std::isfinite(bound) || std::abs(values.at(index) - expected[index].value) <= bound)
      continue;
    std::ostringstream text;
    text.precision(17);
    text << "element " << index << " is " << values[index] << ", expected " << expected[index].value
         << " within " << bound;
    return {text.str()};
  }
  return {};
}

void Program::check_values(const Pair& pair) {
  log_ += "read ";
  require(compare(pair.real, pair.model.numbers()), "values");
}

void Program::check_gradients() {
  log_ += "read gradients ";
  for (const Leaf& leaf : leaves_) {
    const Tensor gradient = leaf.pair.real.grad();
    require(compare(gradient.defined() ? gradient : zeros_like(leaf.pair.real), leaf.gradient),
            "a gradient");
  }
}

void Program::apply_op(Int choice) {
  if (choice < 16) {
    apply_unary();
  } else if (choice < 32) {
    apply_binary();
  } else if (choice < 35) {
    apply_sum();
  } else if (choice < 37) {
    apply_cat();
  } else if (choice < 50) {
    variables_.back().real.dim() == 3 ? apply_conv() : apply_linear();
  } else if (choice < 70) {
    take_view();
  } else {
    write();
  }
}

void Program::run() {
  for (const bool learned : {false, true}) {
    Shape shape;
    for (Int rank = steps_.between(1, 3); rank > 0; --rank) shape.push_back(sizes_.between(1, 4));
    if (steps_.coin(0.2)) shape[steps_.axis(shape)] = sizes_.size_or_zero(20);
    keep("create", create(shape, learned));
  }
  // Large values would make rounding, and not the tape, decide the comparison.
  for (Int left = steps_.between(5, 40); left > 0; --left) {
    if (tape_.largest_value() > get_value_limit()) break;
    const Int choice = steps_.between(0, worker_ != nullptr ? 115 : 105);
    if (choice < 87) {
      run_on_any_thread([&] { apply_op(choice); });
    } else if (choice < 95) {
      run_on_any_thread([&] { backward(); });
    } else if (choice < 100) {
      report_bad_indices();
      run_on_any_thread([&] { choice < 98 ? check_values(pick()) : check_gradients(); });
    } else if (choice < 110) {
      run_on_any_thread([&] { apply_index_select(); });
    } else {
      fail_allocation();
    }
  }
  backward();
  report_bad_indices();
  check_gradients();
  for (const Pair& pair : variables_) check_values(pair);
}

}  // namespace spool::test
