#pragma once

#include <span>
#include <vector>

#include "spool/autograd/grad.h"
#include "spool/autograd/inspect.h"
#include "spool/autograd/record.h"
#include "walk.h"

namespace spool::autograd {

/// Gradients are passed on without copying, so one may be a view, or belong to several inputs.
/// Before anyone who might write gets one, this copies it, unless nothing else can see it.
void make_exclusive(Tensor& gradient);

/// A copy for BackwardStep, which later writes leave alone.
Tensor copy_for_trace(const Tensor& gradient);

/// One run of backward. All its state is here, so passes may nest or share nodes across threads.
class Pass {
 public:
  /// Checks the whole tape and changes nothing. Gradients flow to `targets`, or without any, to
  /// every leaf.
  Pass(const Tensor& root, const GradOptions& options, std::span<const Edge> targets = {});

  /// Runs the next node that a gradient has reached and returns it; null once there is none.
  /// `trace`, if given, gets copies of the gradients that it receives and gives.
  Node* step(BackwardStep* trace = nullptr);
  void run();

  /// After the last step: adds each leaf's gradient to its grad().
  void commit();

  bool reaches(const Edge& edge) const { return walk_.find(edge.node.get()) >= 0; }

  /// After the last step: the gradients of the targets.
  std::vector<Tensor> take_results();

 private:
  friend class Backward;

  /// What the pass does at one stop of its walk.
  struct Task {
    int first_grad = 0;
    bool keeps = false;    ///< Its gradients are a result of the pass.
    bool derives = false;  ///< Its inputs lead to such a result.
  };

  /// The gradient that has reached `edge` and is not yet used up; undefined if there is none.
  Tensor gradient_at(const Edge& edge) const;

  void choose_tasks();
  void check_tape();
  void seed(const Tensor& root, const Tensor& gradient);
  void run_node(int stop);
  void link_step_buffers();
  void add_to_existing_totals();

  /// Calls visit(total, gradient) for each gradient to keep, while it holds the total's lock.
  template <class Visit>
  void for_each_total(Visit visit);
  Tensor& total_at(int stop, int output) { return grads_[tasks_[stop].first_grad + output]; }
  const Tensor& accumulate(int stop, int output, Tensor&& gradient);

  Edge root_;
  std::span<const Edge> targets_;
  Origin origin_ = context().origin;
  bool retain_graph_;
  bool create_graph_;

  Walk walk_;
  std::vector<Task> tasks_;    // One for each stop.
  std::vector<Tensor> grads_;  // One for each output of each stop.
  Origin infinity_from_;       // For DetectAnomaly.
  BackwardStep* trace_ = nullptr;
  int next_ = 0;
  bool seeded_with_one_ = false;
};

}  // namespace spool::autograd
