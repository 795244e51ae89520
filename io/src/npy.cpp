#include <fmt/core.h>

#include <algorithm>

#include "elements.h"
#include "file.h"
#include "spool/io/arrays.h"
#include "text.h"

namespace spool::io {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
constexpr std::uint64_t longest_header = 65535;

/// The header is a Python dict. This gives the text of one of its values, without its delimiters.
std::string_view value_of(const InputFile& file, std::string_view header, std::string_view key) {
  std::size_t at = header.find(key);
  if (at != std::string_view::npos) at = header.find(':', at);
  const std::string_view rest = at == std::string_view::npos ? "" : trim(header.substr(at + 1));
  if (rest.empty()) file.fail(fmt::format("its header has no '{}'", key));
  if (rest[0] != '(' && rest[0] != '\'' && rest[0] != '"') {
    return trim(rest.substr(0, rest.find_first_of(",}")));
  }
  return rest.substr(1, rest.find(rest[0] == '(' ? ')' : rest[0], 1) - 1);
}

FileType parse_type(const InputFile& file, std::string_view descr) {
  if (descr.size() == 3 && std::string_view("<>|=").find(descr[0]) != std::string_view::npos) {
    const FileType type{descr[1], static_cast<std::size_t>(descr[2] - '0'), descr[0] == '>'};
    if (type.kind != 'B' && dtype_for(type)) return type;
  }
  file.fail(fmt::format("its elements are of type {}", excerpt(descr)),
            {{"fix", "save a plain array after astype('float32') or astype('int64')"}});
}

std::vector<std::int64_t> parse_shape(const InputFile& file, std::string_view tuple) {
  std::vector<std::string_view> parts = split(tuple, ',');
  if (parts.back().empty()) parts.pop_back();
  std::vector<std::int64_t> shape;
  for (std::string_view part : parts) {
    if (part.ends_with('L')) part.remove_suffix(1);  // As Python 2 wrote it.
    const std::optional<std::int64_t> size = parse_integer(part);
    if (!size) file.fail(fmt::format("its shape is {}", excerpt(tuple)));
    shape.push_back(*size);
  }
  return shape;
}

}  // namespace

Tensor read_npy(const std::string& path, Where where) {
  const OpScope scope("read_npy", where);
  InputFile file = open_saved(path);
  const std::string start = file.read_text(std::min<std::uint64_t>(magic.size(), file.remaining()));
  if (start.starts_with("PK")) {
    file.fail("it is a zip archive, such as .npz", {{"fix", "unzip it, and read each .npy file"}});
  }
  if (start != magic) file.fail("it is not a .npy file");
  const std::uint64_t version = file.read_little_endian(2) & 0xFF;
  if (version < 1 || version > 3) file.fail(fmt::format("its format has version {}", version));
  const std::uint64_t header_size = file.read_little_endian(version == 1 ? 2 : 4);
  if (header_size > longest_header) {
    file.fail(
        fmt::format("its header has {} bytes, and the limit is {}", header_size, longest_header));
  }
  const std::string header = file.read_text(header_size);

  const FileType type = parse_type(file, value_of(file, header, "descr"));
  std::vector<std::int64_t> shape = parse_shape(file, value_of(file, header, "shape"));
  const std::string_view fortran = value_of(file, header, "fortran_order");
  if (fortran != "True" && fortran != "False") {
    file.fail(fmt::format("its fortran_order is {}", excerpt(fortran)));
  }
  const std::uint64_t bytes = checked_bytes(path, shape, type.size);
  if (bytes != file.remaining()) {
    file.fail(fmt::format("the shape {} takes {} bytes, but it has {}", to_string(Shape(shape)),
                          bytes, file.remaining()));
  }

  const auto read = [&](void* target, std::uint64_t count) { file.read(target, count); };
  if (fortran == "False") return read_elements(read, type, shape);
  std::ranges::reverse(shape);
  Shape axes;
  for (std::int64_t axis = std::ssize(shape) - 1; axis >= 0; --axis) axes.push_back(axis);
  return read_elements(read, type, shape).permute(axes).contiguous();
}

void write_npy(const Tensor& tensor, const std::string& path, Where where) {
  const OpScope scope("write_npy", where);
  if (tensor.dtype() == DType::BFloat16) {
    throw DTypeError("a .npy file cannot hold bfloat16.",
                     {{"fix", "convert with to(DType::Float32), or use save_tensors()"}});
  }
  const FileType type = file_type_of(tensor.dtype());
  std::string shape;
  for (const std::int64_t size : tensor.shape()) shape += fmt::format("{},", size);
  std::string header = fmt::format("{{'descr': '{}{}{}', 'fortran_order': False, 'shape': ({}), }}",
                                   type.size == 1 ? '|' : '<', type.kind, type.size, shape);
  const std::size_t used = magic.size() + 4 + header.size() + 1;
  header += std::string((64 - used % 64) % 64, ' ') + '\n';  // The format aligns the elements.

  write_file(path, [&](AtomicFile& file) {
    file.write(magic);
    file.write_little_endian(1, 2);
    file.write_little_endian(header.size(), 2);
    file.write(header);
    file.write(tensor);
  });
}

}  // namespace spool::io
