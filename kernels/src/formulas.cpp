#include "spool/kernels/formulas.h"

#include <iterator>

namespace spool::kernels {
namespace {

struct Description {
  const char* name;
  int arity;
};

#define SPOOL_X(name, arity, expression) {#name, arity},
constexpr Description all[] = {SPOOL_FORMULAS(SPOOL_X)};
constexpr Description exact[] = {SPOOL_EXACT_FORMULAS(SPOOL_X)};
#undef SPOOL_X

}  // namespace

int arity_of(Formula formula) { return all[static_cast<int>(formula)].arity; }
const char* to_string(Formula formula) { return all[static_cast<int>(formula)].name; }
bool is_exact(Formula formula) { return static_cast<std::size_t>(formula) < std::size(exact); }

}  // namespace spool::kernels
