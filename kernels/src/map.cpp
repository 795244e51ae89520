#include "spool/kernels/map.h"

#include <algorithm>
#include <cstddef>

#include "spool/error.h"

namespace spool::kernels {
namespace {

std::string list_formulas(const Launch& launch) {
  const auto program = launch.attributes<MapProgram>();
  std::string text;
  for (int step = 0; step < program.step_count; ++step) {
    text += (step == 0 ? "" : " ") + std::string(to_string(program.steps[step].formula));
  }
  return text;
}

}  // namespace

constinit Kernel map_kernel{.name = "map", .detail = list_formulas, .any_strides = true};

void Map::throw_too_long() {
  throw ValueError("this Map is too long for one launch.", {{"fix", "split it in two"}});
}

void Map::submit(bool guarded, bool skippable) {
  const std::span inputs(inputs_, input_count_);
  const std::span outputs(outputs_, output_count_);
  const auto is_empty = [](const Array* array) { return array->numel() == 0; };
  if (std::any_of(inputs.begin(), inputs.end(), is_empty)) {
    for (const Array* output : outputs) fill(*output, 0);
    return;
  }
  const std::size_t used =
      offsetof(MapProgram, steps) + program_.step_count * sizeof(MapProgram::Step);
  spool::submit({.kernel = &map_kernel,
                 .inputs = inputs,
                 .outputs = outputs,
                 .attributes = std::as_bytes(std::span(&program_, 1)).first(used),
                 .scalars = {scalars_, scalar_count_},
                 .guarded = guarded,
                 .skippable = skippable});
}

void map(Formula formula, DType compute, const Array& output, std::initializer_list<Term> arguments,
         bool guarded) {
  Map launch(compute);
  Map::Value values[4] = {};
  std::transform(arguments.begin(), arguments.end(), values,
                 [&](const Term& term) { return launch.load(term); });
  launch.store(output, launch.apply(formula, {values[0], values[1], values[2], values[3]}));
  launch.launch(guarded);
}

void copy(const Array& output, const Array& input) {
  map(Formula::Copy, compute_type(input.dtype()), output, {input});
}

void fill(const Array& output, Scalar value) {
  const bool rounds = !value.is_integer() && !is_floating(output.dtype());
  map(Formula::Copy, rounds ? DType::Float64 : compute_type(output.dtype()), output, {value});
}

}  // namespace spool::kernels
