// The float32 loops. Those of other types are in cpu/scalar_formulas.cpp.

#include "cpu/simd/formulas.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "cpu/chains.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/formulas.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/float_lanes.h"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {

template <kernels::Formula formula>
struct Body;

#define SPOOL_X(name, count, expression)                                    \
  template <>                                                               \
  struct Body<kernels::Formula::name> {                                     \
    using V = Lanes;                                                        \
    static constexpr int arity = count;                                     \
    static HWY_INLINE V of(V a, [[maybe_unused]] V b, [[maybe_unused]] V c, \
                           [[maybe_unused]] V d) {                          \
      return expression;                                                    \
    }                                                                       \
  };
SPOOL_FORMULAS(SPOOL_X)
#undef SPOOL_X

/// Runs `loop` on fewer values than a vector holds.
HWY_NOINLINE void run_padded(FormulaLoop<float> loop, int arity, float* out,
                             const float* const* arguments, Index first, Index count) {
  HWY_ALIGN float padded[4][float_lanes] = {};
  for (int index = 0; index < arity; ++index) {
    for (int lane = 0; lane < float_lanes; ++lane) {
      padded[index][lane] = arguments[index][std::min(first + lane, count - 1)];
    }
  }
  loop(padded[0], padded[0], padded[1], padded[2], padded[3], float_lanes);
  std::copy_n(padded[0], count - first, out + first);
}

template <kernels::Formula formula>
HWY_FLATTEN void formula_loop(float* out, const float* a, const float* b, const float* c,
                              const float* d, Index count) {
  constexpr int arity = Body<formula>::arity;
  const float* const in[4] = {a, arity > 1 ? b : a, arity > 2 ? c : a, arity > 3 ? d : a};
  Index at = 0;
  const auto value = [&](Index first) HWY_ATTR {
    return Body<formula>::of(hn::LoadU(floats, in[0] + first), hn::LoadU(floats, in[1] + first),
                             hn::LoadU(floats, in[2] + first), hn::LoadU(floats, in[3] + first));
  };
  // Two vectors before either is stored, so that the compiler may interleave their long chains.
  for (; at + 2 * float_lanes <= count; at += 2 * float_lanes) {
    const Lanes first = value(at);
    const Lanes second = value(at + float_lanes);
    hn::StoreU(first.raw, floats, out + at);
    hn::StoreU(second.raw, floats, out + at + float_lanes);
  }
  if (at + float_lanes <= count) {
    hn::StoreU(value(at).raw, floats, out + at);
    at += float_lanes;
  }
  if (at == count) return;
  const float* const rest[4] = {a, b, c, d};
  run_padded(formula_loop<formula>, arity, out, rest, at, count);
}

FormulaLoop<float> loop_of(kernels::Formula formula) {
#define SPOOL_X(name, arity, expression) formula_loop<kernels::Formula::name>,
  static constexpr FormulaLoop<float> table[] = {SPOOL_FORMULAS(SPOOL_X)};
#undef SPOOL_X
  return table[static_cast<int>(formula)];
}

/// A link of chains[chain], bound to the tiles of a step.
template <std::size_t chain, int index>
class BoundLink {
 public:
  HWY_INLINE BoundLink(const kernels::MapProgram& program, int first, float* const* values)
      : out_(values[kernels::MapProgram::first_step + first + index]) {
    for (int place = 0; place < Formula::arity; ++place) {
      in_[place] = values[program.steps[first + index].arguments[place]];
      if (link.arguments[place] == Chain::Number) numbers_[place] = hn::Set(floats, *in_[place]);
    }
  }

  HWY_INLINE void compute(hn::Vec<FloatTag>* results, Index at) const {
    results[index] = Formula::of(argument<0>(results, at), argument<1>(results, at),
                                 argument<2>(results, at), argument<3>(results, at))
                         .raw;
  }

  HWY_INLINE void store(const hn::Vec<FloatTag>* results, Index at) const {
    if constexpr (link.stored) hn::StoreU(results[index], floats, out_ + at);
  }

 private:
  static constexpr Chain::Link link = chains[chain].links[index];
  using Formula = Body<link.formula>;

  template <int place>
  HWY_INLINE Lanes argument(const hn::Vec<FloatTag>* results, Index at) const {
    constexpr int source = link.arguments[place];
    if constexpr (place >= Formula::arity) {
      return Lanes(0);
    } else if constexpr (source == Chain::Tile) {
      return hn::LoadU(floats, in_[place] + at);
    } else if constexpr (source == Chain::Number) {
      return numbers_[place];
    } else {
      return results[source];
    }
  }

  hn::Vec<FloatTag> numbers_[4] = {};
  const float* in_[4] = {};
  float* out_;
};

template <class... Links>
HWY_INLINE Index run_links(Index count, const Links&... links) {
  Index at = 0;
  for (; at + float_lanes <= count; at += float_lanes) {
    hn::Vec<FloatTag> results[sizeof...(Links)];
    (links.compute(results, at), ...);
    (links.store(results, at), ...);
  }
  return at;
}

template <std::size_t chain, int... link>
HWY_FLATTEN Index run_chain(const kernels::MapProgram& program, int first, float* const* values,
                            Index count) {
  return run_links(count, BoundLink<chain, link>(program, first, values)...);
}

template <std::size_t chain, int... link>
constexpr ChainLoop loop_of_links(std::integer_sequence<int, link...> /*links*/) {
  return run_chain<chain, link...>;
}

template <std::size_t... chain>
constexpr auto loops_of_chains(std::index_sequence<chain...> /*chains*/) {
  return std::array{
      loop_of_links<chain>(std::make_integer_sequence<int, chains[chain].length>())...};
}

auto chain_loops() { return loops_of_chains(std::make_index_sequence<chains.size()>()); }

void row_sums(float* out, const float* values, Index rows, Index columns) {
  for (Index row = 0; row < rows; ++row, values += columns) {
    if (columns < float_lanes) {
      out[row] = std::accumulate(values + 1, values + columns, values[0]);
      continue;
    }
    // The first vector gives only the lanes that whole vectors leave over.
    Index at = (columns - 1) % float_lanes + 1;
    auto even = hn::IfThenElseZero(hn::FirstN(floats, at), hn::LoadU(floats, values));
    auto odd = hn::Zero(floats);
    for (; at < columns; at += float_lanes) {
      const auto sum = odd + hn::LoadU(floats, values + at);
      odd = even;
      even = sum;
    }
    out[row] = hn::GetLane(hn::SumOfLanes(floats, even + odd));
  }
}

Loops<float> float_loops() { return {loop_of, row_sums}; }

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu {

HWY_EXPORT(float_loops);
HWY_EXPORT(chain_loops);

ChainLoop chain_loop(std::size_t index) {
  static const auto best = HWY_DYNAMIC_DISPATCH(chain_loops)();
  return best[index];
}

template <>
const Loops<float>& loops() {
  static const Loops<float> best = HWY_DYNAMIC_DISPATCH(float_loops)();
  return best;
}

}  // namespace spool::cpu
#endif
