#pragma once

// How an op puts itself on the tape. It computes its result, then calls
//
//   record(y, {a, b}, {Keep(b).only_for(0), Keep(a).only_for(1)}, [](Backward& back) {
//     if (back.needs(0)) back.give(0, back.grad() * back.saved(0));
//     if (back.needs(1)) back.give(1, back.grad() * back.saved(1));
//   });
//
// The lambda captures plain values only. Tensors go through Keep, which checks and frees them.

#include <array>
#include <cstddef>
#include <functional>

#include "spool/autograd/node.h"

namespace spool::autograd {

class Pass;

/// A derivative's view of the backward pass.
class Backward {
 public:
  /// The gradient of an output. Of several outputs, those that got none have an undefined one.
  const Tensor& grad(int output = 0) const { return grads_[output]; }

  /// Moves it out, as a contiguous tensor that shares its storage with nothing.
  Tensor take_grad(int output = 0);

  /// Whether grad() is the 1 that backward starts from, so that multiplying by it is no use.
  bool grad_is_one() const;

  bool needs(int input) const { return links_[input] >= 0; }
  const Shape& shape(int input) const { return node_.inputs[input].shape; }
  Tensor saved(int index) const;

  /// Zeros at an input's place on the tape, to record that something depends on it.
  Tensor stand_in(int input) const;

  /// Adds to an input's gradient, if it needs one. It undoes broadcasting and promotion.
  void give(int input, Tensor gradient);

  /// The input's gradient so far, contiguous, to add a few elements to in place of give().
  /// Undefined if there is none yet, or if the pass is being recorded or watched.
  Array running_total(int input);

 private:
  friend class Pass;
  Backward(Pass& pass, Node& node, Tensor* grads, const int* links)
      : pass_(pass), node_(node), grads_(grads), links_(links) {}

  Pass& pass_;
  Node& node_;
  Tensor* grads_;
  const int* links_;
};

/// An op's input. Numbers and undefined tensors hold a place but get no gradient.
struct Source {
  Source(const Tensor& value) : tensor(value.defined() ? &value : nullptr) {}
  Source(const TensorOrScalar& value) : tensor(value.tensor()) {}

  bool requires_grad() const { return tensor != nullptr && tensor->requires_grad(); }

  const Tensor* tensor;
};

/// A tensor that the derivative reads.
struct Keep {
  static constexpr std::uint32_t always = ~std::uint32_t{0};

  Keep(const Tensor& value) : tensor(value.defined() ? &value : nullptr) {}

  /// Says which gradients read it. If none of those is wanted, it is neither kept nor checked.
  template <class... Index>
  Keep only_for(Index... inputs) const {
    Keep narrowed = *this;
    narrowed.needed_for = (bit_of_input(inputs) | ...);
    return narrowed;
  }

  const Tensor* tensor;
  std::uint32_t needed_for = always;  ///< A bit for each input.
};

/// An op's new result, or several.
struct Results : std::span<const Tensor> {
  Results(const Tensor& one) : span(&one, 1) {}
  Results(const std::vector<Tensor>& all) : span(all) {}
  template <std::size_t Count>
  Results(const Tensor (&all)[Count]) : span(all) {}
};

namespace detail {

/// Whether an op with these inputs belongs on the tape.
bool should_record(Results results, std::span<const Source> sources);

/// Fills in a new node, which the results then own.
void link(Node* node, Results results, std::span<const Source> sources, std::span<const Keep> kept);

/// A node and all that it holds, in one allocation.
template <std::size_t Inputs, std::size_t Kept, class Derivative>
class OpNode final : public Node {
 public:
  explicit OpNode(Derivative&& derivative) : derivative_(std::move(derivative)) {
    inputs = input_slots_;
    saved = saved_slots_;
  }
  void derive(Backward& back) override { derivative_(back); }

 private:
  std::array<Input, Inputs> input_slots_;
  std::array<Saved, Kept> saved_slots_;
  Derivative derivative_;
};

}  // namespace detail

template <std::size_t Inputs, std::size_t Kept, class Derivative>
void record(Results results, const Source (&sources)[Inputs], const Keep (&kept)[Kept],
            Derivative derivative) {
  if (!detail::should_record(results, sources)) return;
  detail::link(new detail::OpNode<Inputs, Kept, Derivative>(std::move(derivative)), results,
               sources, kept);
}

/// For a derivative that reads no tensor.
template <std::size_t Inputs, class Derivative>
void record(Results results, const Source (&sources)[Inputs], Derivative derivative) {
  if (!detail::should_record(results, sources)) return;
  detail::link(new detail::OpNode<Inputs, 0, Derivative>(std::move(derivative)), results, sources,
               {});
}

/// For counts that are known only at run time.
void record_many(Results results, const std::vector<Tensor>& sources,
                 const std::vector<Tensor>& kept, std::function<void(Backward&)> derivative);

}  // namespace spool::autograd
