#pragma once

// Models and whole training runs, in safetensors files with PyTorch's names and layouts.
// A save replaces the file whole or not at all. A load that throws has changed nothing.

#include "spool/optim/stateful.h"

namespace spool::io {

struct LoadOptions {
  /// Takes only the file's names that start with this, such as "module.", and strips it.
  std::string strip_prefix;

  /// Modules, parameters or buffers to leave as they are, such as a replaced head.
  std::vector<std::string> skip;

  /// If false, names that only the file or only the model has are returned and not refused.
  bool strict = true;
};

struct LoadResult {
  std::vector<std::string> missing;     ///< In the model only.
  std::vector<std::string> unexpected;  ///< In the file only.
};

void save(const nn::Module& model, const std::string& path, Where where = Where::current());

/// Copies into the model's tensors, on their devices and in their dtypes.
LoadResult load(const nn::Module& model, const std::string& path, const LoadOptions& options = {},
                Where where = Where::current());

/// Optimizers, schedules, loaders and so on. Those of one kind are told apart by their order.
using Parts = std::vector<std::reference_wrapper<Stateful>>;

/// The model, the parts and this thread's random state: a run resumes from them bit for bit.
/// load() reads the model alone from such a file.
void save_checkpoint(const nn::Module& model, const Parts& parts, const std::string& path,
                     Where where = Where::current());
void load_checkpoint(const nn::Module& model, const Parts& parts, const std::string& path,
                     Where where = Where::current());

/// Lists of numbers of your own, such as each epoch's loss, as a part of a checkpoint.
class History : public Stateful {
 public:
  std::vector<double>& operator[](const std::string& name) { return lists_[name]; }

  const char* state_name() const override { return "history"; }
  NamedTensors state_dict() const override;
  Commit prepare_load(SavedState& saved) override;

 private:
  std::map<std::string, std::vector<double>> lists_;
};

}  // namespace spool::io
