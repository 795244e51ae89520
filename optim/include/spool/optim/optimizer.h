#pragma once

#include <optional>
#include <span>

#include "spool/nn/module.h"
#include "spool/optim/stateful.h"
#include "spool/optim/weak_target.h"

namespace spool::optim {

/// What an optimizer trains: a model, or a list of tensors.
struct Parameters {
  Parameters(const nn::Module& module) : model(module), named(module.named_parameters()) {}
  Parameters(NamedTensors tensors) : named(std::move(tensors)) {}
  Parameters(const std::vector<Tensor>& tensors);
  Parameters(std::initializer_list<Tensor> tensors) : Parameters(std::vector<Tensor>(tensors)) {}

  std::optional<nn::Module> model;
  NamedTensors named;
};

/// The settings in which groups of parameters may differ. Those left out stay as they were.
struct GroupOptions {
  std::optional<double> lr;
  std::optional<double> weight_decay;
};

/// What SGD, Adam and AdamW share. A parameter that stands under several names is updated once.
class Optimizer : public Stateful, public detail::WeakTarget {
 public:
  ~Optimizer() override = default;
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;

  /// Drops the gradients.
  void zero_grad();

  /// Updates each parameter that has a gradient, and starts all queued work. If it throws, nothing
  /// has changed, and BatchNorm's buffers are as they were before this step's forward passes. It
  /// throws if the model has gained a trainable parameter: see refresh().
  void step(Where where = Where::current());

  /// Catches up with the model after layers were added or replaced. New parameters start afresh in
  /// group 0, and the rest keep their state.
  void refresh();

  /// Moves some of its parameters to a new group, whose settings start as those of group 0, and
  /// returns its number. Pick them by name with Module::select_parameters.
  std::size_t add_group(const Parameters& parameters, const GroupOptions& options,
                        Where where = Where::current());
  std::size_t group_count() const { return groups_.size(); }

  double lr(std::size_t group = 0) const;
  void set_lr(double lr, std::size_t group = 0, Where where = Where::current());

  /// The state is each group's lr and weight decay and, by name, each parameter's moments.
  const char* state_name() const override { return "optimizer"; }
  NamedTensors state_dict() const override;
  Commit prepare_load(SavedState& saved) override;

  /// For replicas that keep copies of the parameters and moments. It checks and prepares as step()
  /// does, and returns the moments of the parameters that have a gradient.
  std::vector<Tensor> prepare_step(Where where = Where::current());

  /// After prepare_step() and before step(), on one thread at a time: queues the same updates for
  /// the `copies`. `gradient_of` gives the gradient for a parameter's copy; undefined skips it.
  void queue_step_on(const SlotResolver& copies,
                     const std::function<Tensor(const Tensor& parameter)>& gradient_of);

 protected:
  struct Group {
    double lr = 0;
    double weight_decay = 0;
  };

  /// One parameter's update. `moments` have its shape and start as zeros.
  struct Update {
    const Array& parameter;
    const Array& gradient;
    std::span<const Tensor> moments;
    Group group;
    std::int64_t step;  ///< 1 for its first.
  };

  /// `step_name` is what errors call its writes; `moment_names` are PyTorch's.
  Optimizer(const char* step_name, Parameters parameters, Group group,
            std::vector<const char*> moment_names, Where where);
  // NOLINTBEGIN(performance-noexcept-move-constructor): copying a module handle may allocate.
  Optimizer(Optimizer&&) = default;
  Optimizer& operator=(Optimizer&&) = default;
  // NOLINTEND(performance-noexcept-move-constructor)

 private:
  struct Entry {
    std::string name;
    Tensor parameter;
    std::size_t group = 0;
    std::int64_t steps = 0;
    std::vector<Tensor> moments;
  };

  /// Queues one guarded launch.
  virtual void update(const Update& update) = 0;

  void track(const NamedTensors& parameters);
  void check_all_tracked();
  void prepare_moments();
  void update_parameters();
  void check_group(std::size_t group) const;

  const char* step_name_;
  std::vector<const char*> moment_names_;
  std::vector<Group> groups_;
  std::vector<Entry> entries_;

  std::optional<nn::Module> model_;
  std::uint64_t structure_seen_ = 0;
  NamedTensors untracked_;  // The model's parameters without an entry, as of `structure_seen_`.
};

}  // namespace spool::optim
