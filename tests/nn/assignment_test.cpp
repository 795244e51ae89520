#include "common/reference.h"

namespace spool::test {

TEST_ON_EACH_DEVICE("a write to the computed weight of a weight_norm layer throws") {
  const nn::Linear layer = nn::weight_norm(nn::Linear(3, 2));
  layer.to(device);
  const Tensor expected = layer.weight().detach().clone();
  CHECK_ERROR(InPlaceError, nn::init::normal_(layer.weight()), "normal_", "weight_v");
  CHECK_ERROR(InPlaceError, layer.weight().mul_(2), "weight_norm()");
  CHECK_ERROR(InPlaceError, layer.weight().detach().zero_(), "weight_norm()");
  const NoGrad no_grad;
  CHECK_ERROR(InPlaceError, layer.weight() = expected * 2, "weight_norm()");
  CHECK_ERROR(InPlaceError, layer.weight().select(0, 0).fill_(1), "weight_norm()");
  CHECK_ERROR(InPlaceError, layer.weight().write<float>(), "weight_norm()");
  CHECK_ERROR(InPlaceError, layer.weight().set_data(expected), "weight_norm()");
  CHECK_ERROR(InPlaceError, layer.weight().requires_grad_(false), "weight_norm()");
  CHECK(matches(layer.weight(), expected));

  layer.get_tensor("weight_g").mul_(2);
  CHECK(matches(layer.weight(), expected * 2));
  const nn::Linear plain(3, 2);
  plain.set_tensor("weight", layer.weight().detach());
  plain.weight() = 4;
  CHECK(near(plain.weight(), std::vector(6, 4.0)));
}

TEST_CASE("assignment to a container's element replaces the child") {
  const nn::Sequential body(nn::Linear(2, 3), nn::Linear(3, 4));
  const nn::ModuleDict model{{"body", body}, {"head", nn::Linear(4, 5)}};
  body[-1] = nn::Linear(3, 6);
  CHECK(body(ones({1, 2})).size(1) == 6);
  model.get_module("body.1") = nn::Linear(3, 7);
  model["head"] = nn::Linear(7, 8);
  CHECK(model["head"](body(ones({1, 2}))).size(1) == 8);

  nn::Module handle = body[0];
  handle = nn::ReLU();
  CHECK(body[0].is<nn::Linear>());
  CHECK_ERROR(ValueError, nn::Module(body) = handle, "set_module()");
  CHECK_ERROR(ValueError, body[0] = model, "cannot contain itself");
}

}  // namespace spool::test
