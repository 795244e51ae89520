#include "model_state.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>

#include "file.h"
#include "spool/ops.h"

namespace spool::io {
namespace {

std::string list_names(const std::vector<std::string>& names) {
  constexpr std::size_t shown = 8;
  std::string text;
  for (std::size_t index = 0; index < std::min(shown, names.size()); ++index) {
    text += (index == 0 ? "" : ", ") + excerpt(names[index]);
  }
  return names.size() > shown ? fmt::format("{} and {} more", text, names.size() - shown) : text;
}

/// What stands before every missing name in the file, as "module." does after PyTorch's wrappers.
std::string common_prefix(const LoadResult& result, const TensorMap& file) {
  if (result.missing.empty()) return "";
  const std::string& first = result.missing[0];
  for (const std::string& name : result.unexpected) {
    if (!name.ends_with("." + first)) continue;
    std::string prefix = name.substr(0, name.size() - first.size());
    const auto is_there = [&](const std::string& own) { return file.contains(prefix + own); };
    if (std::ranges::all_of(result.missing, is_there)) return prefix;
  }
  return "";
}

[[noreturn]] void throw_other_names(const LoadResult& result, const TensorMap& file,
                                    const LoadOptions& options) {
  Notes notes;
  if (!result.missing.empty()) notes.push_back({"model only", list_names(result.missing)});
  if (!result.unexpected.empty()) notes.push_back({"file only", list_names(result.unexpected)});
  const std::string prefix = options.strip_prefix + common_prefix(result, file);
  if (prefix != options.strip_prefix) {
    notes.push_back({"fix", fmt::format("load with {{.strip_prefix = \"{}\"}}", prefix)});
    throw FileError(fmt::format("the file's names start with '{}'.", prefix), std::move(notes));
  }
  notes.push_back({"fix", "build the model that was saved, or load a part with .skip or .strict"});
  throw FileError("the file's names are not the model's.", std::move(notes));
}

/// Removes what the options skip from both sides.
void drop_skipped(const nn::Module& model, const LoadOptions& options, NamedTensors& own,
                  TensorMap& file) {
  if (options.skip.empty()) return;
  std::vector<std::string> known;
  for (const auto& item : own) known.push_back(item.first);
  for (const auto& item : model.named_modules()) known.push_back(item.first);
  for (const std::string& skipped : options.skip) {
    const auto is_skipped = [&](const auto& item) {
      return item.first == skipped || item.first.starts_with(skipped + ".");
    };
    const std::size_t dropped = std::erase_if(own, is_skipped) + std::erase_if(file, is_skipped);
    if (dropped == 0 && std::ranges::count(known, skipped) == 0) {
      throw ValueError(fmt::format("there is no '{}' to skip.", skipped),
                       {{"nearest", nn::near_names(skipped, known)}});
    }
  }
}

bool same_values(const Tensor& a, const Tensor& b) {
  const Tensor x = a.to(DType::Float64);
  const Tensor y = b.to(DType::Float64);
  return sum(~((x == y) | (isnan(x) & isnan(y)))).item<std::int64_t>() == 0;
}

}  // namespace

TensorMap extract(TensorMap& tensors, const std::string& prefix) {
  TensorMap found;
  for (auto at = tensors.lower_bound(prefix); at != tensors.end() && at->first.starts_with(prefix);
       at = tensors.erase(at)) {
    found.emplace(at->first.substr(prefix.size()), at->second);
  }
  return found;
}

Stateful::Commit prepare_model(const nn::Module& model, TensorMap all, const LoadOptions& options,
                               LoadResult& result) {
  TensorMap file = extract(all, options.strip_prefix);
  if (file.empty() && !all.empty()) {
    throw FileError(fmt::format("no name in the file starts with '{}'.", options.strip_prefix),
                    {{"first name", excerpt(all.begin()->first)}});
  }
  NamedTensors own = model.state_dict();
  drop_skipped(model, options, own, file);

  // A tied tensor needs only one of its names.
  std::unordered_map<const void*, std::string> found_as;
  TensorMap unexpected = file;
  for (const auto& [name, tensor] : own) {
    if (unexpected.erase(name) > 0) found_as.emplace(tensor.id(), name);
  }
  for (const auto& [name, tensor] : own) {
    if (!found_as.contains(tensor.id())) result.missing.push_back(name);
  }
  for (const auto& item : unexpected) result.unexpected.push_back(item.first);
  const bool differs = !result.missing.empty() || !result.unexpected.empty();
  if (differs && (options.strict || found_as.empty())) throw_other_names(result, file, options);

  SavedState saved("model", file);
  std::vector<std::pair<Tensor, Tensor>> copies;
  for (const auto& [name, tensor] : own) {
    if (!file.contains(name)) continue;
    if (tensor.array().overlaps_itself()) {
      throw InPlaceError(fmt::format("'{}' cannot be loaded: its elements overlap.", name),
                         {{"fix", "clone() the tensor after expand()"}});
    }
    Tensor value;
    try {
      value = saved.take(name, tensor.shape(), tensor.dtype(), tensor.device());
    } catch (FileError& error) {
      error.add_note({"fix",
                      "build the model with the sizes that it was saved with, or leave a "
                      "replaced layer out with .skip"});
      throw;
    }
    const std::string& first = found_as[tensor.id()];
    if (name == first) {
      copies.emplace_back(tensor, value);
    } else if (!same_values(file[name], file[first])) {
      throw FileError(
          fmt::format("'{}' and '{}' are tied in the model, but differ in the file.", first, name));
    }
  }
  return [copies] {
    for (const auto& [tensor, value] : copies) tensor.copy_(value);
  };
}

}  // namespace spool::io
