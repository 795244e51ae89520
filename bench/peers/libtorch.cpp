// The cases in LibTorch, with its fused Adam. The first argument is the number of threads.

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/types.h>
#include <torch/utils.h>

#include "harness.h"

namespace bench {
namespace {

using torch::Tensor;

/// While it lives, it counts the bytes in new tensors. Timed calls use LibTorch's own allocator.
class CountingAllocator final : public c10::Allocator {
 public:
  CountingAllocator() : usual_(c10::GetCPUAllocator()) { c10::SetCPUAllocator(&instance(), 1); }
  ~CountingAllocator() override {
    if (usual_ != nullptr) c10::SetCPUAllocator(usual_, 1);
  }

  c10::DataPtr allocate(std::size_t bytes) override {
    auto* block = static_cast<std::size_t*>(c10::alloc_cpu(bytes + header * sizeof(bytes)));
    *block = bytes;
    peak = std::max(peak.load(), in_use += bytes);
    return {block + header, block + header, release, c10::Device(c10::kCPU)};
  }
  c10::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  static inline std::atomic<std::size_t> in_use = 0;
  static inline std::atomic<std::size_t> peak = 0;

 private:
  static constexpr std::size_t header = 8;  // Words, to keep the alignment.

  explicit CountingAllocator(std::nullptr_t) {}

  // Tensors keep a pointer to their allocator.
  static CountingAllocator& instance() {
    static CountingAllocator lasting(nullptr);
    return lasting;
  }

  static void release(void* data) {
    auto* block = static_cast<std::size_t*>(data) - header;
    in_use -= *block;
    c10::free_cpu(block);
  }

  c10::Allocator* usual_ = nullptr;
};

Tensor patterned(const Sizes& sizes, std::uint32_t salt, double scale = 1) {
  return torch::tensor(pattern(count_of(sizes), salt, scale)).reshape(sizes);
}

std::vector<float> values_of(const Tensor& tensor) {
  const Tensor dense = tensor.detach().contiguous();
  return {dense.data_ptr<float>(), dense.data_ptr<float>() + dense.numel()};
}

struct Model {
  explicit Model(const Case& what) : layers(what.layers), training(what.kind != "infer") {
    std::uint32_t salt = 0;
    for (const Layer& layer : layers) {
      if (layer.type == "conv" || layer.type == "linear") {
        Sizes sizes{layer.out, layer.in / layer.groups, layer.kernel};
        if (layer.type == "linear") sizes.pop_back();
        parameters.push_back(patterned(sizes, salt++, initial_scale(layer)));
        parameters.push_back(patterned({layer.out}, salt++, initial_scale(layer)));
      } else if (layer.type == "bn") {
        parameters.insert(parameters.end(), {torch::ones(layer.in), torch::zeros(layer.in)});
        buffers.insert(buffers.end(), {torch::zeros(layer.in), torch::ones(layer.in)});
      }
    }
    for (Tensor& parameter : parameters) parameter.requires_grad_(training);
  }

  Tensor operator()(Tensor x) const {
    const Tensor* own = parameters.data();
    const Tensor* running = buffers.data();
    for (const Layer& layer : layers) {
      if (layer.type == "relu") {
        x = x.relu_();
      } else if (layer.type == "linear") {
        x = torch::linear(x, own[0], own[1]);
        own += 2;
      } else if (layer.type == "conv") {
        const std::int64_t both = std::min(layer.left, layer.right);
        if (layer.left != layer.right) {
          x = torch::constant_pad_nd(x, {layer.left - both, layer.right - both});
        }
        x = torch::conv1d(x, own[0], own[1], layer.stride, both, layer.dilation, layer.groups);
        own += 2;
      } else if (layer.type == "bn") {
        x = torch::batch_norm(x, own[0], own[1], running[0], running[1], training, 0.1, 1e-5,
                              false);
        own += 2;
        running += 2;
      } else if (layer.type == "pool") {
        x = torch::max_pool1d(x, layer.kernel);
      } else {
        x = layer.type == "average" ? x.mean(2) : x.flatten(1);
      }
    }
    return x;
  }

  std::vector<Layer> layers;
  bool training;
  std::vector<Tensor> parameters, buffers;
};

std::function<float()> trainer(const Case& what) {
  const Model model(what);
  std::vector<Tensor> means, squares;
  for (const Tensor& parameter : model.parameters) {
    means.push_back(torch::zeros_like(parameter));
    squares.push_back(torch::zeros_like(parameter));
  }
  const std::vector<Tensor> steps(means.size(), torch::zeros({}));
  const std::int64_t batch = what.input[0];
  Sizes all = what.input;
  all[0] *= batches;
  const Tensor x = patterned(all, Input);
  const Tensor y = torch::tensor(targets(all[0], what.output[1]));
  return [=, first = std::int64_t{0}]() mutable {
    const Tensor loss = torch::cross_entropy_loss(model(x.slice(0, first, first + batch)),
                                                  y.slice(0, first, first + batch));
    std::vector<Tensor> grads = torch::autograd::grad({loss}, model.parameters);
    const torch::NoGradGuard no_grad;
    for (Tensor& grad : grads) grad = grad.contiguous();
    steps[0].add_(1);
    torch::_fused_adam_(model.parameters, grads, means, squares, {}, steps, learning_rate, 0.9,
                        0.999, 0.0, 1e-8, false, false);
    first = (first + batch) % (batch * batches);
    return loss.item<float>();
  };
}

Trial step(const Case& what) {
  Trial trial;
  {
    const CountingAllocator counting;
    const std::size_t before = CountingAllocator::in_use;
    const auto train = trainer(what);
    for (int count = 0; count < checked_steps; ++count) {
      CountingAllocator::peak = 0;
      trial.check.push_back(train());
    }
    trial.peak_bytes = static_cast<double>(CountingAllocator::peak - before);
  }
  trial.call = trainer(what);
  return trial;
}

Trial computing(const std::function<std::vector<Tensor>()>& results) {
  Trial trial{results};
  for (const Tensor& result : results()) add_fingerprint(trial.check, values_of(result));
  return trial;
}

Trial set_up(const Case& what) {
  if (what.kind == "step") return step(what);
  const Model model(what);
  const Tensor x = patterned(what.input, Input).requires_grad_(model.training);
  if (what.kind == "infer") {
    return computing([=] {
      const c10::InferenceMode inference;
      return std::vector{model(x)};
    });
  }
  if (what.kind == "layer") {
    std::vector<Tensor> inputs = model.parameters;
    inputs.push_back(x);
    return computing([=, dy = patterned(what.output, Gradient)] {
      const Tensor y = model(x);
      std::vector<Tensor> results = torch::autograd::grad({y}, inputs, {dy});
      results.push_back(y);
      return results;
    });
  }
  const Tensor factor = patterned(what.input, 0, 1e-3) + 1;
  const Tensor term = patterned(what.input, 1, 1e-3);
  return computing([=] {
    Tensor y = x;
    for (int count = 0; count < chain_length / 2; ++count) y = y * factor + term;
    return std::vector{torch::autograd::grad({y.sum()}, {x})[0], y};
  });
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  if (argc > 1) torch::set_num_threads(std::stoi(argv[1]));
  bench::serve(bench::set_up);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
