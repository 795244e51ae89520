// Runs Whisper's encoder from its published weights, such as those of openai/whisper-tiny:
//   hf download openai/whisper-tiny model.safetensors --local-dir whisper-tiny

#include "models/whisper.h"

#include <fmt/core.h>

#include <algorithm>

#include "common/command.h"
#include "common/training.h"

using namespace spool;

namespace {

examples::WhisperSizes sizes_in(const std::string& path, const std::string& prefix) {
  const io::TensorMap file = io::load_tensors(path);
  const auto shape_of = [&](const std::string& name, int rank) {
    const auto found = file.find(prefix + name);
    if (found != file.end() && found->second.dim() == rank) return found->second.shape();
    throw FileError(fmt::format("'{}' is no Whisper model: it lacks '{}'.", path, prefix + name));
  };
  const Shape conv = shape_of("conv1.weight", 3);
  examples::WhisperSizes sizes{conv[1], shape_of("embed_positions.weight", 2)[0], conv[0],
                               conv[0] / 64, 0};
  while (file.contains(fmt::format("{}layers.{}.fc1.weight", prefix, sizes.layers))) ++sizes.layers;
  return sizes;
}

}  // namespace

int main(int argc, char** argv) {
  std::string folder;
  std::string input;
  std::string output;
  std::int64_t runs = 1;
  const std::vector<examples::Option> options = {
      {"folder", &folder, "Holds model.safetensors", true},
      {"--input", &input, "Log-mel features [N, 80, 3000] as .npy; by default, noise"},
      {"--output", &output, "A .npy file for the result"},
      {"--runs", &runs, "Repeats the pass, and prints the median time"}};

  return examples::run(argc, argv, "Runs Whisper's encoder.", options, [&](Device device) {
    const std::string path = folder + "/model.safetensors";
    const std::string prefix = "model.encoder.";
    const examples::WhisperSizes sizes = sizes_in(path, prefix);
    const examples::WhisperEncoder encoder(sizes);
    encoder.to(device);
    io::load(encoder, path, {.strip_prefix = prefix});

    const NoGrad no_grad;
    const Tensor features =
        input.empty() ? randn({1, sizes.mel_bins, 2 * sizes.positions}) : io::read_npy(input);
    Tensor encoded;
    std::vector<double> seconds;
    for (std::int64_t run = 0; run < runs; ++run) {
      const examples::Progress clock(1);
      encoded = encoder(features.to(device).to(DType::Float32));
      synchronize();
      seconds.push_back(clock.seconds());
    }
    std::ranges::sort(seconds);
    fmt::print("Encoded to {} in {:.0f} ms\n", to_string(encoded.shape()),
               1000 * seconds[runs / 2]);
    if (!output.empty()) io::write_npy(encoded, output);
  });
}
