// Runs a MapProgram one tile at a time: each step is a vector loop over values in the cache.

#include "cpu/map.h"

#include <array>

#include "cpu/chains.h"
#include "cpu/plain_copy.h"
#include "cpu/platform.h"
#include "cpu/tile_io.h"
#include "cpu/tile_sum.h"
#include "spool/kernels/convert.h"

namespace spool::cpu {
namespace {

using kernels::MapProgram;
using Cursor = MapTiling::Cursor;

struct Stream {
  Shape strides;
  DType dtype = DType::Float32;
  int value = 0;
  bool direct = false;  // Steps use the operand's own memory, with no buffer between.
};

template <class T>
class MapRoutine {
 public:
  explicit MapRoutine(const Launch& launch)
      : tiling_(kernels::map_layout(launch), tile_size_for(launch)),
        program_(launch.attributes<MapProgram>()),
        scalar_count_(static_cast<int>(launch.scalars.size())) {
    std::array<int, MapProgram::value_count> last_use{};
    for (int index = 0; index < program_.step_count; ++index) {
      const MapProgram::Step& step = program_.steps[index];
      steps_.push_back({loops<T>().formula(step.formula), {}});
      for (int place = 0; place < 4; ++place) {
        const int value = step.arguments[place < arity_of(step.formula) ? place : 0];
        steps_.back().arguments[place] = value;
        last_use[value] = index;
      }
    }
    for (std::size_t output = 0; output < launch.outputs.size(); ++output) {
      last_use[program_.results[output]] = program_.step_count;
    }
    describe_operands(launch, last_use);
    assign_buffers(last_use);
    if (std::is_same_v<T, float>) find_chains(last_use);
    divide_work();
  }

  std::size_t workspace_bytes() const { return workspace_.bytes(parts_); }
  std::vector<Overwrite> overwrites() const { return overwrites_; }

  void run(const Arguments& arguments) const {
    parallel(parts_, [&](int part) { run_part(arguments, part); });
    if (splits_stacks_) combine_parts(arguments);
  }

 private:
  friend MapParts;

  static constexpr bool is_logic = std::is_same_v<T, std::uint8_t>;

  struct Step {
    FormulaLoop<T> loop;
    int arguments[4];
    ChainLoop chain = nullptr;  // One that starts here.
    int length = 1;
  };

  /// What one part knows as it goes from tile to tile.
  struct State {
    T* values[MapProgram::value_count];
    TileView loaded[MapProgram::max_inputs];
  };

  // The tiles that are in use together must fit the first-level cache.
  static Index tile_size_for(const Launch& launch) {
    const std::size_t tiles = launch.inputs.size() + launch.scalars.size() + launch.outputs.size() +
                              std::min<int>(launch.attributes<MapProgram>().step_count, 2);
    return MapTiling::most_in_tile * (is_logic ? 8 : 1) / (tiles * sizeof(T) > 24 ? 2 : 1);
  }

  void describe_operands(const Launch& launch,
                         const std::array<int, MapProgram::value_count>& last_use) {
    const auto stream = [&](const Operand& operand, const Shape& strides, int value) {
      return Stream{strides, operand.dtype, value,
                    (is_logic || operand.dtype == dtype_of<T>()) && tiling_.is_dense(strides)};
    };
    const kernels::MapLayout& layout = tiling_.layout();
    for (int index = 0; index < std::ssize(launch.inputs); ++index) {
      inputs_.push_back(stream(launch.inputs[index], layout.input_strides[index], index));
    }
    for (int index = 0; index < std::ssize(launch.outputs); ++index) {
      const int value = program_.results[index];
      Stream output = stream(launch.outputs[index], layout.output_strides[index], value);
      const bool summed = (layout.summed_outputs >> index & 1U) != 0;
      const auto has_value = [&](const Stream& other) { return other.value == value; };
      output.direct = output.direct && !summed && value >= MapProgram::first_step &&
                      std::none_of(outputs_.begin(), outputs_.end(), has_value);
      // An input that this output replaces must not change while it is still needed.
      for (Stream& input : inputs_) {
        if (launch.inputs[input.value].slot != launch.outputs[index].slot) continue;
        if (last_use[input.value] > value - MapProgram::first_step) output.direct = false;
        if (last_use[input.value] == program_.step_count) input.direct = false;
      }
      if (summed) summed_.push_back(index);
      outputs_.push_back(output);
    }
    for (int index = 0; index < std::ssize(outputs_); ++index) {
      if ((layout.summed_outputs >> index & 1U) != 0) continue;
      const Stream& output = outputs_[index];
      const int written =
          output.direct ? output.value - MapProgram::first_step : program_.step_count - 1;
      for (const Stream& input : inputs_) {
        if (last_use[input.value] <= written) overwrites_.push_back({index, input.value});
      }
    }
  }

  // A step takes over the buffer of one that is no longer needed, to keep the tile in cache.
  void assign_buffers(const std::array<int, MapProgram::value_count>& last_use) {
    const auto fresh = [&] { return workspace_.each.template add<T>(tile_size()); };
    for (const Stream& input : inputs_) buffers_[input.value] = input.direct ? 0 : fresh();
    for (int index = 0; index < scalar_count_; ++index) {
      buffers_[MapProgram::first_scalar + index] = fresh();
    }
    std::vector<int> owners;
    for (int index = 0; index < std::ssize(steps_); ++index) {
      const int value = MapProgram::first_step + index;
      const auto done = std::find_if(owners.begin(), owners.end(),
                                     [&](int owner) { return last_use[owner] <= index; });
      buffers_[value] = done == owners.end() ? fresh() : buffers_[*done];
      (done == owners.end() ? owners.emplace_back() : *done) = value;
    }
    pending_ = workspace_.each.template add<T>(tile_size() * std::ssize(summed_));
    totals_ = workspace_.each.template add<Total<T>>(tile_size() * std::ssize(summed_));
  }

  void find_chains(std::span<const int> last_use) {
    for (int index = 0; index < program_.step_count; index += steps_[index].length) {
      const int chain = find_chain(program_, index, last_use);
      if (chain < 0) continue;
      steps_[index].chain = chain_loop(chain);
      steps_[index].length = chains[chain].length;
    }
  }

  void divide_work() {
    const auto loops_per_element = inputs_.size() + steps_.size() + outputs_.size();
    const double cycles =
        (is_logic ? 0.05 : 0.2) * tiling_.layout().sizes.numel() * loops_per_element;
    parts_ = parts_for(cycles, std::max(tiling_.stacks(), tiling_.depth()));
    splits_stacks_ = parts_ > 1 && tiling_.stacks() < 4 * parts_ && tiling_.depth() >= parts_;
    if (splits_stacks_) {
      workspace_.shared.template add<Total<T>>(parts_ * tiling_.stacks() * totals_in_stack());
    }
  }

  Index tile_size() const { return tiling_.rows() * tiling_.columns(); }
  Index totals_in_stack() const { return tile_size() * std::ssize(summed_); }
  Total<T>* shared_totals(const Arguments& arguments, int part, Index stack) const {
    return static_cast<Total<T>*>(arguments.workspace) +
           (part * tiling_.stacks() + stack) * totals_in_stack();
  }

  TileView view(const Stream& stream, void* base, const Cursor& tile) const {
    return tile.view(base, stream.dtype, stream.strides);
  }

  void run_part(const Arguments& arguments, int part) const {
    void* scratch = workspace_.of_part(arguments, part);
    State state;
    for (const Stream& input : inputs_) {
      state.values[input.value] = buffer_at<T>(scratch, buffers_[input.value]);
      state.loaded[input.value].data = nullptr;
    }
    for (int value = MapProgram::first_step; value < MapProgram::first_step + std::ssize(steps_);
         ++value) {
      state.values[value] = buffer_at<T>(scratch, buffers_[value]);
    }
    for (int index = 0; index < scalar_count_; ++index) {
      const Scalar scalar = arguments.scalars[index];
      T number = scalar_as<T>(scalar);
      if (is_logic && number != scalar.to<double>()) number = 2;  // It equals no bool.
      const int value = MapProgram::first_scalar + index;
      state.values[value] = buffer_at<T>(scratch, buffers_[value]);
      load_tile(state.values[value], {&number, dtype_of<T>(), 0, 0, 1, tile_size()});
    }
    if (!summed_.empty()) return sum_stacks(arguments, part, scratch, state);

    const Range tiles = share(tiling_.stacks(), part, parts_);
    Cursor tile(tiling_, tiles.begin, 0);
    for (Index left = tiles.size(); left > 0; --left, tile.advance()) {
      run_tile(arguments, tile, state);
    }
  }

  void run_tile(const Arguments& arguments, const Cursor& tile, State& state) const {
    T** values = state.values;
    for (const Stream& input : inputs_) {
      if (input.direct) {
        values[input.value] =
            static_cast<T*>(arguments.inputs[input.value]) + tile.offset(input.strides);
        continue;
      }
      // A broadcast operand often gives the tile that it gave last time.
      const TileView wanted = view(input, arguments.inputs[input.value], tile);
      TileView& loaded = state.loaded[input.value];
      if (wanted.data != loaded.data || wanted.columns != loaded.columns ||
          wanted.rows > loaded.rows) {
        load_tile(values[input.value], loaded = wanted);
      }
    }
    for (std::size_t index = 0; index < outputs_.size(); ++index) {
      const Stream& output = outputs_[index];
      if (!output.direct) continue;
      values[output.value] = arguments.output<T>(index) + tile.offset(output.strides);
    }
    run_steps(values, tile.rows() * tile.columns());
    for (std::size_t index = 0; index < outputs_.size(); ++index) {
      const Stream& output = outputs_[index];
      if (output.direct || (tiling_.layout().summed_outputs >> index & 1U) != 0) continue;
      store_tile(view(output, arguments.outputs[index], tile), values[output.value]);
    }
  }

  void run_steps(T** values, Index count) const {
    for (int index = 0; index < program_.step_count;) {
      const int end = index + steps_[index].length;
      Index done = 0;
      if constexpr (std::is_same_v<T, float>) {
        if (const ChainLoop chain = steps_[index].chain)
          done = chain(program_, index, values, count);
      }
      for (; index < end && done < count; ++index) {
        const int* in = steps_[index].arguments;
        steps_[index].loop(values[MapProgram::first_step + index] + done, values[in[0]] + done,
                           values[in[1]] + done, values[in[2]] + done, values[in[3]] + done,
                           count - done);
      }
      index = end;
    }
  }

  void sum_stacks(const Arguments& arguments, int part, void* scratch, State& state) const {
    const Range stacks =
        splits_stacks_ ? Range{0, tiling_.stacks()} : share(tiling_.stacks(), part, parts_);
    const Range levels =
        splits_stacks_ ? share(tiling_.depth(), part, parts_) : Range{0, tiling_.depth()};
    TileSum<T> sums[MapProgram::max_outputs];
    Cursor tile(tiling_, stacks.begin, levels.begin);
    for (Index stack = stacks.begin; stack < stacks.end; ++stack) {
      Total<T>* totals = splits_stacks_ ? shared_totals(arguments, part, stack)
                                        : buffer_at<Total<T>>(scratch, totals_);
      if (splits_stacks_) tile = {tiling_, stack, levels.begin};
      const Cursor first = tile;
      for (std::size_t index = 0; index < summed_.size(); ++index) {
        sums[index] = {tiling_, buffer_at<T>(scratch, pending_) + index * tile_size(),
                       totals + index * tile_size()};
        sums[index].start(first.rows(), first.columns());
      }
      for (Index left = levels.size(); left > 0; --left, tile.advance()) {
        run_tile(arguments, tile, state);
        for (std::size_t index = 0; index < summed_.size(); ++index) {
          const T* values = state.values[outputs_[summed_[index]].value];
          sums[index].add(values, tile.rows(), tile.columns(), left == 1);
        }
      }
      if (!splits_stacks_) store_totals(arguments, first, totals, 1);
    }
  }

  void combine_parts(const Arguments& arguments) const {
    for (Index stack = 0; stack < tiling_.stacks(); ++stack) {
      store_totals(arguments, {tiling_, stack, 0}, shared_totals(arguments, 0, stack), parts_);
    }
  }

  void store_totals(const Arguments& arguments, const Cursor& tile, Total<T>* totals,
                    int parts) const {
    for (const int index : summed_) {
      TileView target = view(outputs_[index], arguments.outputs[index], tile);
      if (tiling_.is_summed(tiling_.row_axis())) target.rows = 1;
      if (tiling_.is_summed(tiling_.column_axis())) target.columns = 1;
      for (int part = 1; part < parts; ++part) {
        const Total<T>* other = totals + part * tiling_.stacks() * totals_in_stack();
        for (Index at = 0; at < target.rows * target.columns; ++at) totals[at] += other[at];
      }
      store_tile(target, totals);
      totals += tile_size();
    }
  }

  MapTiling tiling_;
  MapProgram program_;
  int scalar_count_;
  std::vector<Step> steps_;
  std::vector<Stream> inputs_;
  std::vector<Stream> outputs_;
  std::vector<int> summed_;
  std::vector<Overwrite> overwrites_;

  Workspace workspace_;
  std::array<std::size_t, MapProgram::value_count> buffers_{};
  std::size_t pending_ = 0;
  std::size_t totals_ = 0;
  int parts_ = 1;
  bool splits_stacks_ = false;  // Each part sums some of every stack.
};

/// Whether all values are 0 or 1, but for numbers that they are compared with. Bytes then do.
bool is_logic(const Launch& launch) {
  using kernels::Formula;
  const auto program = launch.attributes<MapProgram>();
  const auto is_bool = [](const Operand& operand) { return operand.dtype == DType::Bool; };
  const auto is_truth = [](int value) {
    return value < MapProgram::first_scalar || value >= MapProgram::first_step;
  };
  const auto keeps_truth = [&](const MapProgram::Step& step) {
    const bool first = is_truth(step.arguments[0]);
    if (step.formula == Formula::Minimum || step.formula == Formula::Maximum) {
      return first && is_truth(step.arguments[1]);
    }
    return first && (step.formula == Formula::Copy || step.formula == Formula::Equal ||
                     step.formula == Formula::NotEqual);
  };
  return std::ranges::all_of(launch.inputs, is_bool) &&
         std::ranges::all_of(launch.outputs, is_bool) &&
         std::all_of(program.steps, program.steps + program.step_count, keeps_truth) &&
         std::all_of(program.results, program.results + launch.outputs.size(), is_truth) &&
         program.compute == DType::Int64 && kernels::map_layout(launch).summed_outputs == 0;
}

}  // namespace

MapParts::MapParts(const Launch& launch) {
  kernels::with_compute_type(launch.attributes<MapProgram>().compute, [&]<class T>(T) {
    MapRoutine<T> map(launch);
    count = map.parts_;
    run = [kept = std::move(map)](const Arguments& arguments, int part) {
      kept.run_part(arguments, part);
    };
  });
}

void install_map() {
  kernels::map_kernel.implement(DeviceType::Cpu, [](const Launch& launch) {
    if (is_plain_copy(launch)) return plain_copy(launch);
    if (is_logic(launch)) return routine_of(MapRoutine<std::uint8_t>(launch));
    return kernels::with_compute_type(launch.attributes<MapProgram>().compute, [&]<class T>(T) {
      return routine_of(MapRoutine<T>(launch));
    });
  });
}

}  // namespace spool::cpu
