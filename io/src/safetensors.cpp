// The file is an 8-byte length, a JSON header of that length, and then the tensors' bytes.

#include "safetensors.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "elements.h"
#include "file.h"

namespace spool::io {
namespace {

using Json = nlohmann::json;

constexpr std::uint64_t longest_header = 100'000'000;  // The reference implementation's limit.
constexpr const char* metadata_key = "__metadata__";

struct NamedType {
  std::string_view name;
  FileType type;
};
constexpr NamedType types[] = {{"F64", {'f', 8}},  {"F32", {'f', 4}}, {"F16", {'f', 2}},
                               {"BF16", {'B', 2}}, {"I64", {'i', 8}}, {"I32", {'i', 4}},
                               {"I16", {'i', 2}},  {"I8", {'i', 1}},  {"U32", {'u', 4}},
                               {"U16", {'u', 2}},  {"U8", {'u', 1}},  {"BOOL", {'b', 1}}};

struct Entry {
  std::string name;
  FileType type;
  Shape shape;
  std::pair<std::int64_t, std::int64_t> range;
};

Json read_header(InputFile& file) {
  const std::uint64_t size = file.read_little_endian(8);
  if (size > std::min(longest_header, file.remaining())) {
    if ((size & 0xFFFF) == ('K' << 8 | 'P')) {
      file.fail("it is a zip archive, as torch.save writes",
                {{"fix", "in Python, call safetensors.torch.save_file(model.state_dict(), path)"}});
    }
    file.fail(
        fmt::format("it is cut short or no safetensors file: its header claims {} bytes, and "
                    "there is room for {}",
                    size, std::min(longest_header, file.remaining())));
  }
  const std::string text = file.read_text(size);
  // A first pass keeps nothing. Left alone, the parser would nest without limit and keep the last
  // of two equal names.
  std::set<std::string> names;
  const auto check = [&](int depth, Json::parse_event_t event, const Json& value) {
    if (depth > 3) file.fail("its header is nested too deeply");
    if (event != Json::parse_event_t::key || depth != 1) return depth == 0;
    const auto& name = value.get_ref<const std::string&>();
    if (!names.insert(name).second) file.fail(fmt::format("it names {} twice", excerpt(name)));
    return false;
  };
  Json header = Json::parse(text, check, /*allow_exceptions=*/false);
  if (header.is_object()) header = Json::parse(text);
  if (!header.is_object()) file.fail("its header is not a JSON object");
  return header;
}

std::vector<std::int64_t> sizes_in(const InputFile& file, const std::string& name,
                                   const Json& entry, const char* key) {
  const auto is_size = [](const Json& size) {
    return size.is_number_unsigned() && size.get<std::int64_t>() >= 0;
  };
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() ||
      !std::all_of(list->begin(), list->end(), is_size)) {
    file.fail(fmt::format("{} has no valid {}", excerpt(name), key));
  }
  return *list;
}

Entry parse_entry(const InputFile& file, const std::string& name, const Json& entry) {
  const auto dtype = entry.find("dtype");
  const std::string type_name = dtype != entry.end() && dtype->is_string() ? *dtype : "";
  const NamedType* type = std::ranges::find(types, type_name, &NamedType::name);
  if (type == std::end(types)) {
    file.fail(fmt::format("{} has the dtype {}, which Spool does not have", excerpt(name),
                          excerpt(type_name)));
  }
  const std::vector<std::int64_t> shape = sizes_in(file, name, entry, "shape");
  const std::vector<std::int64_t> range = sizes_in(file, name, entry, "data_offsets");
  const auto bytes = static_cast<std::int64_t>(checked_bytes(file.path(), shape, type->type.size));
  if (range.size() != 2 || range[1] - range[0] != bytes) {
    file.fail(
        fmt::format("{} takes {} bytes, but its data_offsets say otherwise", excerpt(name), bytes));
  }
  return {name, type->type, shape, {range[0], range[1]}};
}

Metadata parse_metadata(const InputFile& file, const Json& json) {
  if (json.is_null()) return {};
  const auto is_text = [](const Json& value) { return value.is_string(); };
  if (!json.is_object() || !std::all_of(json.begin(), json.end(), is_text)) {
    file.fail("its metadata is not a table of texts");
  }
  return json;
}

void check_entries_fill(const InputFile& file, const std::vector<Entry>& entries) {
  std::int64_t end = 0;
  for (const Entry& entry : entries) {
    if (entry.range.first != end) {
      file.fail(fmt::format("the bytes of {} overlap others or leave a gap", excerpt(entry.name)));
    }
    end = entry.range.second;
  }
  if (static_cast<std::uint64_t>(end) != file.remaining()) {
    file.fail(fmt::format("its tensors take {} bytes, but it has {}", end, file.remaining()));
  }
}

std::string_view name_of(DType dtype) {
  const FileType own = file_type_of(dtype);
  return std::ranges::find_if(types,
                              [&](const NamedType& named) {
                                return named.type.kind == own.kind && named.type.size == own.size;
                              })
      ->name;
}

}  // namespace

Safetensors read_safetensors(const std::string& path,
                             const std::function<bool(const std::string& name)>& wanted) {
  InputFile file = open_saved(path);
  const Json header = read_header(file);
  Safetensors result;
  std::vector<Entry> entries;
  for (const auto& item : header.items()) {
    if (item.key() == metadata_key) {
      result.metadata = parse_metadata(file, item.value());
    } else {
      entries.push_back(parse_entry(file, item.key(), item.value()));
    }
  }
  std::ranges::sort(entries, {}, &Entry::range);
  check_entries_fill(file, entries);

  const auto read = [&](void* target, std::uint64_t bytes) { file.read(target, bytes); };
  for (const Entry& entry : entries) {
    if (wanted(entry.name)) {
      result.tensors.emplace(entry.name, read_elements(read, entry.type, entry.shape));
    } else {
      file.skip(entry.range.second - entry.range.first);
    }
  }
  return result;
}

TensorMap load_tensors(const std::string& path, Where where) {
  const OpScope scope("load_tensors", where);
  return read_safetensors(path, [](const std::string&) { return true; }).tensors;
}

Metadata load_metadata(const std::string& path, Where where) {
  const OpScope scope("load_metadata", where);
  return read_safetensors(path, [](const std::string&) { return false; }).metadata;
}

void save_tensors(const TensorMap& tensors, const std::string& path, const Metadata& metadata,
                  Where where) {
  const OpScope scope("save_tensors", where);
  // Wide types go first, which keeps every tensor aligned for readers that map the file.
  std::vector<std::pair<std::string, Tensor>> ordered(tensors.begin(), tensors.end());
  for (const auto& [name, tensor] : ordered) {
    if (name == metadata_key) throw ValueError("no tensor may be named '__metadata__'.");
    if (!tensor.defined()) throw ValueError(fmt::format("{} is undefined.", excerpt(name)));
  }
  std::ranges::stable_sort(ordered, std::greater(),
                           [](const auto& item) { return size_of(item.second.dtype()); });

  Json header = Json::object();
  if (!metadata.empty()) header[metadata_key] = metadata;
  std::uint64_t offset = 0;
  for (const auto& [name, tensor] : ordered) {
    const std::uint64_t end = offset + tensor.numel() * size_of(tensor.dtype());
    header[name] = {{"dtype", name_of(tensor.dtype())},
                    {"shape", std::vector(tensor.shape().begin(), tensor.shape().end())},
                    {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string text;
  try {
    text = header.dump();
  } catch (const Json::type_error&) {
    throw ValueError("the names and the metadata of a safetensors file must be UTF-8.");
  }
  text.append((8 - text.size() % 8) % 8, ' ');
  if (text.size() > longest_header) {
    throw ValueError(fmt::format("the names and the metadata take {} bytes, and the limit is {}.",
                                 text.size(), longest_header));
  }

  write_file(path, [&](AtomicFile& file) {
    file.write_little_endian(text.size(), 8);
    file.write(text);
    for (const auto& item : ordered) file.write(item.second);
  });
}

}  // namespace spool::io
