#include "common/training.h"

#include <fmt/core.h>
#include <unistd.h>

#include <numeric>

namespace examples {

using namespace spool;

Score evaluate(const nn::Module& model, const io::Dataset& data, Device device) {
  const NoGrad no_grad;
  const bool was_training = model.is_training();
  model.eval();
  Score score;
  const auto samples = static_cast<double>(data.size());
  for (const io::Batch& batch : io::Loader(data, {.batch_size = 256, .device = device})) {
    const Tensor logits = model(batch.x);
    const Tensor loss = cross_entropy(logits, batch.y, {.reduction = Reduction::Sum});
    score.accuracy += 100 * sum(argmax(logits, 1) == batch.y).item<double>() / samples;
    score.loss += loss.item<double>() / samples;
  }
  model.train(was_training);
  return score;
}

double train_epoch(const nn::Module& model, optim::Optimizer& optimizer, io::Loader& loader) {
  double total = 0;
  double samples = 0;
  for (const io::Batch& batch : loader) {
    optimizer.zero_grad();
    const Tensor loss = cross_entropy(model(batch.x), batch.y);
    loss.backward();
    optimizer.step();
    total += loss.item<double>() * static_cast<double>(batch.y.size(0));
    samples += static_cast<double>(batch.y.size(0));
  }
  return total / samples;
}

void Progress::show(std::int64_t done, double loss) {
  constexpr std::int64_t width = 30;
  const bool terminal = isatty(STDOUT_FILENO) != 0;
  const std::int64_t mark = done * (terminal ? 1000 : 10) / total_;
  if (mark == shown_) return;
  shown_ = mark;
  fmt::print("{}[{:{}}] {}/{}  loss {:<8.4f} {:.1f} s{}", terminal ? "\r" : "",
             std::string(done * width / total_, '='), width, done, total_, loss, seconds(),
             terminal && done < total_ ? "" : "\n");
  std::fflush(stdout);
}

double Progress::seconds() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
}

void fit(const nn::Module& model, std::int64_t steps, double lr,
         const std::function<Tensor()>& next_loss) {
  optim::AdamW adam(model, {.lr = lr});
  optim::WarmupCosineLR schedule(adam, steps, {.warmup_steps = steps / 10});
  const std::vector<Tensor> parameters = model.parameters();
  Progress progress(steps);
  std::vector<double> losses;
  for (std::int64_t step = 1; step <= steps; ++step) {
    adam.zero_grad();
    const Tensor loss = next_loss();
    loss.backward();
    optim::clip_grad_norm_(parameters, 1);
    adam.step();
    schedule.step();
    losses.push_back(loss.item<double>());
    progress.show(step, losses.back());
  }
  const std::int64_t span = std::min<std::int64_t>(10, steps);
  fmt::print("Mean loss of {} steps: {:.4f} at first, {:.4f} at last\n", span,
             std::reduce(losses.begin(), losses.begin() + span) / static_cast<double>(span),
             std::reduce(losses.end() - span, losses.end()) / static_cast<double>(span));
}

}  // namespace examples
