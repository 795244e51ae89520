// Mistakes that people make with several GPUs: each one's message, then its fix.
// It runs on simulated devices.

#include <spool/spool.h>

#include <iostream>
#include <thread>

using namespace spool;
using parallel::DataParallel;
using parallel::Part;

namespace {

void show(const char* title, const std::function<void()>& mistake) {
  try {
    mistake();
  } catch (const Error& error) {
    std::cout << "== " << title << "\n" << error.what() << "\n\n";
    return;
  }
  throw std::logic_error(std::string("no error for: ") + title);
}

}  // namespace

int main() try {
  const std::vector<Device> devices = device_count(DeviceType::Sim) > 0
                                          ? std::vector<Device>{"sim:0", "sim:1", "sim:2", "sim:3"}
                                          : std::vector<Device>(4);
  const nn::Sequential model(nn::Conv1d(16, 4, 3), nn::ReLU(), nn::Dropout(0.5, {.inplace = true}),
                             nn::AdaptiveAvgPool1d(1), nn::Flatten(), nn::Linear(4, 9));
  model.to(devices[0]);
  const DataParallel wide(model, devices);
  const Tensor x = randn({3, 16, 5});

  show("An in-place dropout after ReLU", [&] { sum(wide(x)).backward(); });
  model.set(2, nn::Dropout(0.5));
  sum(wide(x)).backward();

  const std::vector<Tensor> videos = {randn({16, 5}), randn({16, 8})};
  show("A sample passed as a batch", [&] {
    wide.apply({videos[0]},
               [&](const Part& part) { return std::vector{model(part[0].unsqueeze(0))}; });
  });
  wide.apply({parallel::samples(videos)}, [&](const Part& part) {
    std::vector<Tensor> rows;
    for (const Tensor& video : part.samples(0)) rows.push_back(model(video.unsqueeze(0)));
    return std::vector{cat(rows)};
  });

  const auto with_priors = [&](const Part& part) { return std::vector{model(part[0]) * part[1]}; };
  show("An argument that is not a batch", [&] { wide.apply({x, ones({9})}, with_priors); });
  wide.apply({x, parallel::shared(ones({9}))}, with_priors);

  show("A name from PyTorch's wrapper", [&] { wide.module().freeze({"module.0.weight"}); });
  wide.module().freeze({"0.weight"});

  model.set(5, nn::Linear(4, 2));
  if (!devices[0].is_cpu()) show("A head replaced after to()", [&] { wide(x); });
  model.to(devices[0]);
  wide(x);

  show("A replica that hangs", [&] {
    const DataParallel hasty(model, devices, {parallel::Transport::Copy, std::chrono::seconds(1)});
    hasty.apply({x}, [](const Part& part) {
      if (part.replica == 2) std::this_thread::sleep_for(std::chrono::hours(1));
      return std::vector{part[0]};
    });
  });
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
