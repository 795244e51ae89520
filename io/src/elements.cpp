#include "elements.h"

#include <algorithm>
#include <cstring>

namespace spool::io {
namespace {

struct Match {
  FileType type;
  DType dtype;
};

// Each dtype's own type comes before those that widen to it.
constexpr Match matches[] = {
    {{'f', 4}, DType::Float32},  {{'f', 8}, DType::Float64}, {{'f', 2}, DType::Float16},
    {{'B', 2}, DType::BFloat16}, {{'i', 8}, DType::Int64},   {{'i', 4}, DType::Int32},
    {{'u', 1}, DType::UInt8},    {{'b', 1}, DType::Bool},    {{'i', 1}, DType::Int32},
    {{'i', 2}, DType::Int32},    {{'u', 2}, DType::Int32},   {{'u', 4}, DType::Int64}};

/// Spreads packed integers out to `wide` bytes each, in place and so from the back.
void widen(unsigned char* bytes, std::int64_t count, FileType type, std::size_t wide) {
  for (std::int64_t index = count - 1; index >= 0; --index) {
    unsigned char* element = bytes + index * wide;
    std::memmove(element, bytes + index * type.size, type.size);
    const bool negative = type.kind == 'i' && element[type.size - 1] >= 0x80;
    std::memset(element + type.size, negative ? 0xFF : 0, wide - type.size);
  }
}

}  // namespace

std::optional<DType> dtype_for(FileType type) {
  for (const Match& match : matches) {
    if (match.type.kind == type.kind && match.type.size == type.size) return match.dtype;
  }
  return std::nullopt;
}

FileType file_type_of(DType dtype) {
  return std::ranges::find(matches, dtype, &Match::dtype)->type;
}

Tensor read_elements(const ReadBytes& read, FileType type, const Shape& shape) {
  const Array array = Array::empty(shape, *dtype_for(type), Device());
  const RawAccess raw(array.storage(), Access::Write);
  auto* bytes = static_cast<unsigned char*>(raw.data());
  const std::int64_t count = array.numel();
  read(bytes, count * type.size);
  if (type.big_endian && type.size > 1) {
    for (std::int64_t index = 0; index < count; ++index) {
      std::reverse(bytes + index * type.size, bytes + (index + 1) * type.size);
    }
  }
  if (type.kind == 'b') {
    std::transform(bytes, bytes + count, bytes, [](unsigned char byte) { return byte != 0; });
  }
  if (type.size < size_of(array.dtype())) widen(bytes, count, type, size_of(array.dtype()));
  return Tensor(array);
}

}  // namespace spool::io
