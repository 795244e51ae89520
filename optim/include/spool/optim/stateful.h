#pragma once

// How the parts of a training run get into a checkpoint and out of it.

#include <functional>
#include <map>

#include "spool/nn/module.h"

namespace spool {

/// One part's tensors, as read from a file. Each take removes its tensor, and throws FileError if
/// that is missing or does not fit.
class SavedState {
 public:
  /// `owner` is what messages call the part.
  SavedState(std::string owner, std::map<std::string, Tensor> tensors, bool has_options = true)
      : owner_(std::move(owner)), tensors_(std::move(tensors)), has_options_(has_options) {}

  Tensor take(const std::string& name);

  /// Floating-point dtypes convert to each other.
  Tensor take(const std::string& name, const Shape& shape, DType dtype, Device device = {});
  double take_number(const std::string& name);

  /// An int64 from 0 to `most`.
  std::int64_t take_count(const std::string& name, std::int64_t most = std::int64_t{1} << 62);

  const std::map<std::string, Tensor>& remaining() const { return tensors_; }

  /// False for a file of Spool 0.1.0, which has no options and no current rates of schedules.
  bool has_options() const { return has_options_; }

 private:
  std::string owner_;
  std::map<std::string, Tensor> tensors_;
  bool has_options_;
};

using NamedOptions = std::vector<std::pair<std::string, double>>;

/// What io::save_checkpoint can store beside a model.
class Stateful {
 public:
  using Commit = std::function<void()>;

  virtual ~Stateful() = default;

  virtual const char* state_name() const = 0;
  virtual NamedTensors state_dict() const = 0;

  /// The constructor's options that are not part of the state. A checkpoint stores them, and a load
  /// throws if one differs.
  virtual NamedOptions get_options() const { return {}; }

  /// Takes and checks all that state_dict() gave, and changes nothing. The result makes the change;
  /// it is called only once every part has accepted its state.
  virtual Commit prepare_load(SavedState& saved) = 0;
};

}  // namespace spool
