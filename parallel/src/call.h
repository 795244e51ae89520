#pragma once

// One batch on its way through the replicas. Each replica records a tape of its own, which starts
// from stand-ins for the inputs and parameters, and the caller's tape gets a single node.

#include <optional>

#include "spool/generator.h"
#include "team.h"

namespace spool::parallel {

/// What every replica knows about one output after forward.
struct OutputForm {
  bool split = false;  ///< Its rows belong to samples. Otherwise it is the whole batch's.
  bool requires_grad = false;
  DType dtype = DType::Float32;
  Shape shape;   ///< The lead replica's.
  Numbers rows;  ///< If it is split: how many each replica has.
};

/// What one replica of this process does in a call.
struct Run {
  Part dealt;                  ///< Views on the caller's tape.
  std::vector<Tensor> inputs;  ///< The leaves that stand for those, in their order.
  std::optional<StandIns> stand_ins;
  Shard::StorageIds split;
  std::unique_ptr<Generator> random;

  Numbers counts;  ///< The samples of every replica.
  int lead = 0;
  std::int64_t draws = 0;  ///< How many random streams forward used.

  std::vector<Tensor> outputs;  ///< None without samples.
  std::vector<OutputForm> forms;
  std::vector<Tensor> whole_outputs;  ///< Among ranks: those of the whole batch.

  std::vector<Tensor> input_grads;
  std::vector<Tensor> parameter_grads;  ///< Summed over the replicas.
};

/// The workers share it with the caller, since one that stalls may outlive the call.
struct Call {
  /// Starts a call with a part for each member of the team.
  Call(Team& team, std::vector<Part> parts);

  /// The dealt tensors of all runs, then the parameters: the inputs of the call's node.
  std::vector<Tensor> sources() const;

  /// The gradients of the sources after backward.
  std::vector<Tensor> take_gradients();

  std::shared_ptr<const Inventory> inventory;
  Options options;
  bool among_ranks;
  RandomStream random = generator().peek();
  std::vector<Run> runs;
};

/// Calls the model on a part's one input.
Forward model_alone(const nn::Module& model, Where where);

/// An empty tensor from which backward starts at several tensors at once. `grads` must outlive it.
Tensor root_of(const std::vector<Tensor>& tensors, const std::vector<Tensor>& grads);

// A member's work, on its own thread. All members make the same calls, with or without samples.

/// Brings the replica up to date and runs `forward` on its part.
void run_forward(Member& member, Call& call, std::size_t local, const Forward& forward);

/// Learns what the others' forward gave.
void end_forward(Member& member, Call& call, std::size_t local);

/// `grads` has an entry for each output, and `wanted` for each parameter.
void run_backward(Member& member, Call& call, std::size_t local, const std::vector<Tensor>& grads,
                  const std::vector<bool>& wanted, bool retain_graph);

/// Makes this rank's model that of rank 0, if any has changed in a way that the others have not.
void update_copies(Member& member, const Inventory& inventory, bool among_ranks);

// The caller's work.

/// Once nothing can fail any more: gives the model the new buffers, and moves the generator on.
void commit(Team& team, const Call& call);

/// Runs forward and records the call's node. It returns each output from each member of the team:
/// undefined where that has none to give. Among ranks, each output is that of the whole batch.
std::vector<std::vector<Tensor>> apply_on(Team& team, const std::shared_ptr<Call>& call,
                                          const Forward& forward);

}  // namespace spool::parallel
