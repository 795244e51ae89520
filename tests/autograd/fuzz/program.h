#pragma once

#include "autograd/op_record.h"
#include "model.h"
#include "support/worker.h"

namespace spool::test {

/// How often each outcome came up, to show that the programs reach all of them.
struct Outcomes {
  std::uint64_t gradients = 0;
  std::uint64_t stale_tapes = 0;
  std::uint64_t freed_tapes = 0;
  std::uint64_t recorded_writes = 0;
  std::uint64_t refused_writes = 0;
  std::uint64_t bad_indices = 0;
  std::uint64_t failed_allocations = 0;
  std::uint64_t thrown_hooks = 0;
  std::uint64_t lost_tensors = 0;
};

/// A random program, run on Spool and on the model in step.
class Program {
 public:
  /// The first seed chooses the steps, the second the sizes, and the third the numbers.
  Program(std::uint64_t steps, std::uint64_t sizes, std::uint64_t numbers, Device device,
          Outcomes& outcomes);

  /// Adds bad indices, failing allocations, throwing hooks, steps on `worker`, and inputs with runs
  /// of zeros, infinities and mixed scales.
  void inject_faults(Worker& worker) { worker_ = &worker; }

  /// Throws std::logic_error where the two disagree.
  void run();

  const std::string& log() const { return log_; }

 private:
  struct Pair {
    Tensor real;
    model::Variable model;
  };
  struct Leaf {
    Pair pair;
    std::vector<model::Number> gradient;
  };

  Dense draw_values(const Shape& shape);
  Pair create(const Shape& shape, bool learned);
  Pair pick();

  /// A view of any variable, or else a new tensor, that broadcasts to `shape`.
  Pair operand_for(const Shape& shape);
  void keep(const char* step, Pair result);

  void apply_op(Int choice);
  void apply_unary();
  void apply_binary();
  void apply_sum();
  void apply_cat();
  void apply_linear();
  void apply_conv();
  void apply_index_select();
  void take_view();
  void write();
  void backward();
  double get_value_limit() const { return worker_ != nullptr ? 1e4 : 20; }
  Verdict compare(const Tensor& actual, const std::vector<model::Number>& expected) const;
  void check_values(const Pair& pair);
  void check_gradients();
  void require(const Verdict& verdict, const char* what) const;

  // In faults.cpp.
  void run_on_any_thread(const std::function<void()>& function);
  std::vector<Pair> list_pairs() const;
  int synchronize_all();  ///< Returns the number of threads on which it threw a ValueError.
  void report_bad_indices();
  void overwrite_lost();
  void fail_allocation();
  bool backward_with_throwing_hook(const std::function<void()>& run_backward);

  Draw steps_, sizes_, numbers_;
  Device device_;
  DType dtype_;
  Outcomes& outcomes_;
  model::Tape tape_;
  std::vector<Pair> variables_;
  std::vector<Leaf> leaves_;
  Worker* worker_ = nullptr;
  int bad_index_count_ = 0;  // Since the last report.
  std::string log_;
};

}  // namespace spool::test
