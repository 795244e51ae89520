// Trains, saves and reloads a model. It succeeds if the reloaded one has learnt.

#include <spool/spool.h>

#include <iostream>

using namespace spool;

int main() try {
  const auto make = [] {
    return nn::Sequential(nn::Conv1d(1, 4, 3), nn::ReLU(), nn::Flatten(), nn::Linear(24, 2));
  };
  const Tensor x = randn({32, 1, 8});
  const Tensor y = (sum(x, {1, 2}) > 0).to(DType::Int64);
  const nn::Sequential model = make();
  optim::Adam adam(model, {.lr = 0.03});
  for (int step = 0; step < 100; ++step) {
    adam.zero_grad();
    cross_entropy(model(x), y).backward();
    adam.step();
  }
  io::save(model, "model.safetensors");

#ifdef WITH_SIM
  const Device device = "sim:0";
#else
  const Device device;
#endif
  const nn::Sequential copy = make();
  copy.to(device);
  io::load(copy, "model.safetensors");
  const auto loss = cross_entropy(copy(x.to(device)), y.to(device)).item<double>();
  std::cout << "loss " << loss << " on " << device << '\n';
  return loss < 0.1 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
