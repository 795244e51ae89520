#include "host_sum.h"

#include <cstring>

namespace spool::parallel {
namespace {

template <class T>
T value_at(const void* values, std::int64_t at) {
  T value;
  std::memcpy(&value, static_cast<const char*>(values) + at * sizeof(T), sizeof(T));
  return value;
}

template <class T>
void add_as(std::int64_t count, std::span<const void* const> terms, T* sum) {
  const void* so_far = terms[0];
  for (const void* term : terms.subspan(1)) {
    for (std::int64_t at = 0; at < count; ++at)
      sum[at] = value_at<T>(so_far, at) + value_at<T>(term, at);
    so_far = sum;
  }
}

}  // namespace

void add_up(DType dtype, std::int64_t count, std::span<const void* const> terms, void* sum) {
  if (dtype == DType::Float32) return add_as(count, terms, static_cast<float*>(sum));
  if (dtype == DType::Float64) return add_as(count, terms, static_cast<double*>(sum));
  add_as(count, terms, static_cast<std::uint64_t*>(sum));
}

}  // namespace spool::parallel
