// A model's tensors stand under their own names, and each other part's under "@part/". A part's
// options are under "@options/part/".

#include "spool/io/checkpoint.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "file.h"
#include "model_state.h"
#include "safetensors.h"
#include "spool/generator.h"
#include "spool/ops.h"
#include "spool/optim/optimizer.h"
#include "spool/runtime.h"

namespace spool::io {
namespace {

constexpr const char* version_key = "spool_version";
constexpr const char* version = "1";
constexpr const char* option_prefix = "@options/";

class RandomState : public Stateful {
 public:
  const char* state_name() const override { return "random"; }

  NamedTensors state_dict() const override {
    const RandomStream next = generator().peek();
    return {{"next", tensor({std::bit_cast<std::int64_t>(next.seed),
                             std::bit_cast<std::int64_t>(next.index)})}};
  }

  Commit prepare_load(SavedState& saved) override {
    const auto next = saved.take("next", {2}, DType::Int64).to_vector<std::uint64_t>();
    return [next] { set_random_state({next[0], next[1]}); };
  }
};

/// The parts and the random state, by name: "optimizer", then "optimizer2", and so on.
std::map<std::string, Stateful*> name_parts(const Parts& parts, RandomState& random) {
  std::map<std::string, Stateful*> named = {{random.state_name(), &random}};
  for (Stateful& part : parts) {
    std::string name = part.state_name();
    for (int number = 2; named.contains(name); ++number) {
      name = fmt::format("{}{}", part.state_name(), number);
    }
    named.emplace(name, &part);
  }
  return named;
}

bool is_part(const std::string& name) {
  return name.starts_with('@') && name.find('/') != std::string::npos;
}

void write(const nn::Module& model, const std::map<std::string, Stateful*>& parts,
           const std::string& path) {
  const NamedTensors own = model.state_dict();
  TensorMap tensors(own.begin(), own.end());
  for (const auto& [part_name, part] : parts) {
    for (const auto& [name, tensor] : part->state_dict()) {
      tensors.emplace(fmt::format("@{}/{}", part_name, name), tensor);
    }
    for (const auto& [name, value] : part->get_options()) {
      tensors.emplace(fmt::format("{}{}/{}", option_prefix, part_name, name), tensor(value));
    }
  }
  save_tensors(tensors, path, {{"format", "pt"}, {version_key, version}});
}

TensorMap read(const std::string& path, const std::function<bool(const std::string&)>& wanted) {
  Safetensors file = read_safetensors(path, wanted);
  const auto found = file.metadata.find(version_key);
  if (found != file.metadata.end() && found->second != version) {
    throw_unreadable(path,
                     fmt::format("it has format version {}, and this Spool reads version {}",
                                 excerpt(found->second), version),
                     {{"fix", "use the release of Spool that wrote it, or a later one"}});
  }
  return std::move(file.tensors);
}

/// Takes each of the part's options that `saved` has, and throws if any differs.
void compare_options(const std::string& name, const Stateful& part, SavedState& saved) {
  Notes notes;
  for (const auto& [option, value] : part.get_options()) {
    if (!saved.remaining().contains(option)) continue;
    const double saved_value = saved.take_number(option);
    if (saved_value == value) continue;
    notes.push_back({"option", fmt::format("{} is {} in the file and {} in the program", option,
                                           saved_value, value)});
  }
  if (notes.empty()) return;
  notes.push_back(
      {"fix",
       fmt::format("build the {} with the saved options, or leave it out of the parts", name)});
  throw FileError(fmt::format("the saved {} has other options than this one.", name),
                  std::move(notes));
}

void check_all_taken(const std::string& name, const SavedState& saved) {
  if (saved.remaining().empty()) return;
  throw FileError(fmt::format("the saved {} has {}, which this one does not use.", name,
                              excerpt(saved.remaining().begin()->first)),
                  {{"fix", fmt::format("build the {} as it was when it was saved", name)}});
}

Stateful::Commit prepare_part(const std::string& name, Stateful& part, TensorMap& file,
                              bool has_options) {
  SavedState saved(name, extract(file, fmt::format("@{}/", name)), has_options);
  if (saved.remaining().empty() && !part.state_dict().empty()) {
    throw FileError(fmt::format("the file has no saved {}.", name),
                    {{"fix", "pass the parts that save_checkpoint() got, or use load()"}});
  }
  SavedState options(name, extract(file, fmt::format("{}{}/", option_prefix, name)));
  SavedState required_options = options;
  compare_options(name, part, options);  // First, since options decide which tensors are saved.
  Stateful::Commit commit = part.prepare_load(saved);
  check_all_taken(name, saved);
  check_all_taken(name, options);
  if (has_options) {
    for (const auto& option : part.get_options()) required_options.take(option.first);
  }
  return commit;
}

LoadResult load_all(const nn::Module& model, const std::map<std::string, Stateful*>& parts,
                    const std::string& path, const LoadOptions& options) {
  const NoGrad no_grad;
  TensorMap tensors =
      read(path, [&](const std::string& name) { return !parts.empty() || !is_part(name); });
  const bool has_options = std::ranges::any_of(
      tensors, [](const auto& item) { return item.first.starts_with(option_prefix); });
  LoadResult result;
  std::vector<Stateful::Commit> commits;
  std::vector<Stateful::Commit> optimizer_commits;
  try {
    TensorMap own = tensors;
    std::erase_if(own, [](const auto& item) { return is_part(item.first); });
    commits.push_back(prepare_model(model, std::move(own), options, result));
    for (const auto& [name, part] : parts) {
      // A schedule sets its optimizer's rates too, and the optimizer's own take precedence.
      const bool is_optimizer = dynamic_cast<optim::Optimizer*>(part) != nullptr;
      (is_optimizer ? optimizer_commits : commits)
          .push_back(prepare_part(name, *part, tensors, has_options));
    }
  } catch (Error& error) {
    error.add_note({"file", path});
    throw;
  }
  synchronize();  // Every conversion and transfer has succeeded before anything changes.
  for (const Stateful::Commit& commit : commits) commit();
  for (const Stateful::Commit& commit : optimizer_commits) commit();
  synchronize();
  return result;
}

}  // namespace

void save(const nn::Module& model, const std::string& path, Where where) {
  const OpScope scope("io::save", where);
  write(model, {}, path);
}

LoadResult load(const nn::Module& model, const std::string& path, const LoadOptions& options,
                Where where) {
  const OpScope scope("io::load", where);
  return load_all(model, {}, path, options);
}

void save_checkpoint(const nn::Module& model, const Parts& parts, const std::string& path,
                     Where where) {
  const OpScope scope("io::save_checkpoint", where);
  RandomState random;
  write(model, name_parts(parts, random), path);
}

void load_checkpoint(const nn::Module& model, const Parts& parts, const std::string& path,
                     Where where) {
  const OpScope scope("io::load_checkpoint", where);
  RandomState random;
  load_all(model, name_parts(parts, random), path, {});
}

NamedTensors History::state_dict() const {
  NamedTensors state;
  for (const auto& [name, list] : lists_) state.emplace_back(name, tensor(list));
  return state;
}

Stateful::Commit History::prepare_load(SavedState& saved) {
  std::map<std::string, std::vector<double>> lists;
  while (!saved.remaining().empty()) {
    const std::string name = saved.remaining().begin()->first;
    lists[name] = saved.take(name).to_vector<double>();
  }
  return [this, lists] {
    // Lists stay in place, so references to them stay valid.
    for (auto& item : lists_) item.second.clear();
    for (const auto& [name, list] : lists) lists_[name] = list;
  };
}

}  // namespace spool::io
