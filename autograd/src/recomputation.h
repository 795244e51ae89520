#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "host_data.h"
#include "spool/autograd/checkpoint.h"
#include "spool/autograd/node.h"
#include "spool/generator.h"

namespace spool::autograd {

/// One call of checkpoint(). The block is recorded as usual, but its nodes hold a number where they
/// would hold a saved array. A second run of the block saves the same arrays in the same order.
class Recomputation : public std::enable_shared_from_this<Recomputation> {
 public:
  Recomputation(TensorsToTensors block, const std::vector<Tensor>& inputs);

  std::vector<Tensor> run_first(const std::vector<Tensor>& inputs);

  /// Throws if a second run would read other values than the first.
  void check_reads() const;

  /// A saved array by its number. It runs the block again if it has to.
  Array fetch(int number, const Origin& saver);
  void release(int number);

  /// Tells the block that this thread is running, if any, about a new node.
  static void on_recorded(Node& node);

  /// Throws if a running block is about to move a tensor from outside it on the tape.
  static void check_recorded_write(const Tensor& target);

 private:
  class Run;

  struct Start {
    Array array;
    bool requires_grad;
  };
  struct Entry {
    Shape shape;
    DType dtype;
    bool dropped;
    Saved recomputed;
  };
  struct Read {
    Origin reader;
    Saved values;
  };
  struct SharedRead {  // Of borrowed or lent memory, which may change with no new version.
    Origin reader;
    Array array;
    Array snapshot;
  };

  void run_again();

  TensorsToTensors block_;
  std::vector<Start> inputs_;  // Not the handles, which a later write could tie into a cycle.
  Context context_ = context();
  RandomStream random_state_ = generator().peek();

  std::vector<Entry> entries_;
  std::map<std::uint64_t, Read> reads_;     // Of storages from outside, by id.
  std::vector<std::vector<Scalar>> draws_;  // The arguments of each random launch.
  std::vector<SharedRead> shared_reads_;
  HostDataLog host_data_;

  // A block that calls grad() on its own ops runs again in the middle of its first run. That first
  // run then has no fingerprint, since it launches what later ones do not.
  std::optional<std::size_t> fingerprint_;
  bool rerun_ = false;
  std::mutex mutex_;
};

}  // namespace spool::autograd
