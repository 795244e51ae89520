#include "spool/dtype.h"

namespace spool {

const char* to_string(DType dtype) {
  constexpr const char* names[] = {"float32", "float64",  "int64", "bool",
                                   "float16", "bfloat16", "int32", "uint8"};
  return names[static_cast<int>(dtype)];
}

}  // namespace spool
