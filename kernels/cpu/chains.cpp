#include "cpu/chains.h"

#include <algorithm>

namespace spool::cpu {

using kernels::MapProgram;

int find_chain(const MapProgram& program, int first, std::span<const int> last_use) {
  const int first_result = MapProgram::first_step + first;
  const auto source_fits = [&](int source, int value) {
    if (source == Chain::Tile) return value < first_result;
    if (source != Chain::Number) return value == first_result + source;
    return value >= MapProgram::first_scalar && value < MapProgram::first_step;
  };
  const auto fits = [&](const Chain& chain) {
    const int end = first + chain.length;
    if (end > program.step_count) return false;
    for (int index = 0; index < chain.length; ++index) {
      const Chain::Link& link = chain.links[index];
      const MapProgram::Step& step = program.steps[first + index];
      const auto sources = std::span(link.arguments).first(arity_of(link.formula));
      if (step.formula != link.formula || (!link.stored && last_use[first_result + index] >= end) ||
          !std::equal(sources.begin(), sources.end(), step.arguments, source_fits)) {
        return false;
      }
    }
    return true;
  };
  const auto index = std::ranges::find_if(chains, fits) - chains.begin();
  return index < std::ssize(chains) ? static_cast<int>(index) : -1;
}

}  // namespace spool::cpu
