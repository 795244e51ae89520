#include "common/reference.h"
#include "models/action_former.h"
#include "models/csn.h"
#include "models/fcn.h"
#include "models/hrnet.h"
#include "models/ssd.h"
#include "models/strided_transformer.h"
#include "models/tcn.h"
#include "models/whisper.h"

using namespace spool;
using namespace spool::test;
using namespace examples;

TEST_ON_EACH_DEVICE("the example models give PyTorch's outputs and gradients from its weights") {
  check_against_pytorch("fcn", make_fcn(2, 3, 3), device);
  check_against_pytorch("tcn", Tcn(2, 4, 2, 3, 0), device);
  check_against_pytorch("pose", PoseLifter(2, 4, 0), device);
  check_against_pytorch("ssd", Ssd(3, 2, 2), device);
  check_against_pytorch("hrnet", HrNet(2, 2), device);
  check_against_pytorch("csn", Csn(3, 2), device);
  check_against_pytorch("whisper", WhisperEncoder({3, 5, 4, 2, 2}), device);

  const ActionFormer action(3, 4, 2);
  check_against_pytorch("action", action, device, [&](const std::vector<Tensor>& in) {
    // PyTorch's side never saw the padding, so it has no gradient there.
    const Tensor real = arange(in[0].size(2), {.device = device}) < in[1].reshape({-1, 1, 1});
    return action(where(real, in[0], 0), in[1]);
  });
}

TEST_CASE("the example models train on two simulated devices as on one" *
          doctest::skip(!has(DeviceType::Sim))) {
  const auto check = [](const std::string& name, const std::function<nn::Module()>& make) {
    CAPTURE(name);
    const Tensor x = expected_values().at(name + "/input0").to("sim:0");
    const Tensor target = expected_values().at(name + "/upstream").to("sim:0");
    const bool has_lengths = name == "action";
    const Tensor lengths = expected_values().at("action/input1").to("sim:0");
    const auto train = [&](bool split) {
      manual_seed(1);
      const nn::Module model = make();
      model.to("sim:0");
      const auto forward = [&](const Tensor& rows, const Tensor& row_lengths) {
        return has_lengths ? model.as<ActionFormer>()(rows, row_lengths) : model(rows);
      };
      const auto on_replica = [&](const parallel::Part& part) {
        return std::vector{forward(part[0], part[1])};
      };
      std::optional<parallel::DataParallel> wide;
      if (split) wide.emplace(model, std::vector<Device>{"sim:0", "sim:1"});
      optim::SGD sgd(model, {.lr = 0.05});
      for (int step = 0; step < 2; ++step) {
        sgd.zero_grad();
        mse_loss(wide ? wide->apply({x, lengths}, on_replica)[0] : forward(x, lengths), target)
            .backward();
        sgd.step();
      }
      return values_of(model);
    };
    CHECK(near(tensor(train(true)), train(false), 1e-4));
  };
  check("fcn", [] { return make_fcn(2, 3, 3); });
  check("tcn", [] { return Tcn(2, 4, 2, 3, 0.2); });
  check("pose", [] { return PoseLifter(2, 4, 0.2); });
  check("action", [] { return ActionFormer(3, 4, 2); });
  check("ssd", [] { return Ssd(3, 2, 2); });
  check("hrnet", [] { return HrNet(2, 2); });
  check("csn", [] { return Csn(3, 2); });
  check("whisper", [] { return WhisperEncoder({3, 5, 4, 2, 2}); });
}
