#pragma once

// What the examples' training loops share.

#include <spool/spool.h>

#include <chrono>

namespace examples {

struct Score {
  double loss = 0;
  double accuracy = 0;  ///< In percent.
};

/// Of a classifier in eval mode. It leaves the model in the mode that it was in.
Score evaluate(const spool::nn::Module& model, const spool::io::Dataset& data,
               spool::Device device);

/// One pass of cross entropy over the loader. Returns the mean loss of a sample.
double train_epoch(const spool::nn::Module& model, spool::optim::Optimizer& optimizer,
                   spool::io::Loader& loader);

/// A bar on a terminal, and elsewhere a line for each tenth of the way.
class Progress {
 public:
  explicit Progress(std::int64_t total) : total_(total) {}

  void show(std::int64_t done, double loss);
  double seconds() const;

 private:
  std::int64_t total_;
  std::int64_t shown_ = -1;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// Trains for `steps` steps on what `next_loss` gives, and prints the first and the last losses.
void fit(const spool::nn::Module& model, std::int64_t steps, double lr,
         const std::function<spool::Tensor()>& next_loss);

}  // namespace examples
