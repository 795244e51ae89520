#include "spool/interop/dlpack.h"

#include "spool/autograd.h"
#include "support/devices.h"
#include "support/expect.h"

using namespace spool;
using namespace spool::test;

namespace {

/// Another library's array, which counts the calls of its deleter.
struct Foreign {
  double values[7] = {0, 1, 2, 3, 4, 5, 6};
  std::int64_t shape[9] = {2, 3, 1, 1, 1, 1, 1, 1, 1};
  std::int64_t strides[2] = {1, 2};
  int deletions = 0;
  DLManagedTensor managed{
      {values, {kDLCPU, 0}, 2, {kDLFloat, 64, 1}, shape, nullptr, sizeof(double)},
      this,
      [](DLManagedTensor* self) { ++static_cast<Foreign*>(self->manager_ctx)->deletions; }};
};

/// The same memory as another library would hand it back.
DLManagedTensor* relayed(DLManagedTensor* inner) {
  return new DLManagedTensor{inner->dl_tensor, inner, [](DLManagedTensor* self) {
                               auto* held = static_cast<DLManagedTensor*>(self->manager_ctx);
                               held->deleter(held);
                               delete self;
                             }};
}

}  // namespace

TEST_CASE("from_dlpack follows the offset and the strides, and calls the deleter once") {
  Foreign array;
  Tensor row = from_dlpack(&array.managed).select(0, 1);
  CHECK(near(row, {4, 5, 6}));
  CHECK(array.deletions == 0);
  row = {};
  CHECK(array.deletions == 1);

  array.managed.dl_tensor.strides = array.strides;
  array.managed.deleter = nullptr;
  CHECK(near(from_dlpack(&array.managed).mul_(2), {2, 6, 10, 4, 8, 12}));
  CHECK(array.values[6] == 12);
}

TEST_CASE("a DLPack tensor that is refused stays its producer's") {
  Foreign array;
  DLTensor& given = array.managed.dl_tensor;
  const DLTensor good = given;
  const auto attempt = [&] {
    DLManagedTensor spoilt = array.managed;
    given = good;
    from_dlpack(&spoilt);
  };
  given.dtype = {kDLInt, 16, 1};
  CHECK_ERROR(DTypeError, attempt(), "16 bits", "int32");
  given.dtype.lanes = 4;
  CHECK_ERROR(DTypeError, attempt(), "4 x 64");
  given.device = {kDLVulkan, 0};
  CHECK_ERROR(DeviceError, attempt(), "type 7");
  given.device = {kDLCUDA, 99};
  CHECK_ERROR(DeviceError, attempt(), "cuda:99");
  given.device = {kDLCUDA, -1};
  CHECK_ERROR(DeviceError, attempt());
  given.ndim = 9;
  CHECK_ERROR(ShapeError, attempt());
  given.ndim = -1;
  CHECK_ERROR(ValueError, attempt(), "shape");
  given.byte_offset = 3;
  CHECK_ERROR(ValueError, attempt(), "pointer to float64");
  given.data = nullptr;
  CHECK_ERROR(ValueError, attempt(), "pointer to float64");
  CHECK_ERROR(ValueError, from_dlpack(nullptr), "null");
  CHECK(array.deletions == 0);
}

TEST_CASE("to_dlpack gives the standard's type codes") {
  const struct {
    DType dtype;
    int code, bits;
  } types[] = {{DType::Int32, 0, 32},    {DType::Int64, 0, 64},   {DType::UInt8, 1, 8},
               {DType::Float16, 2, 16},  {DType::Float32, 2, 32}, {DType::Float64, 2, 64},
               {DType::BFloat16, 4, 16}, {DType::Bool, 6, 8}};
  for (const auto& [dtype, code, bits] : types) {
    DLManagedTensor* managed = to_dlpack(tensor<float>({0, 1}).to(dtype));
    CHECK(managed->dl_tensor.dtype.code == code);
    CHECK(managed->dl_tensor.dtype.bits == bits);
    const Tensor back = from_dlpack(relayed(managed));
    CHECK(back.dtype() == dtype);
    CHECK(near(back, {0, 1}));
  }
}

TEST_ON_EACH_DEVICE("a view goes out through DLPack and comes back") {
  CHECK(near(ones({1}, {.device = device}), {1}));  // A queue takes memory of its own once.
  const std::size_t in_use = memory_stats(device).in_use;
  {
    const Tensor x = arange(6.0, {.device = device}).reshape({2, 3});
    const Tensor back = from_dlpack(relayed(to_dlpack(x.transpose(0, 1).slice(0, 1, 3))));
    CHECK(back.device() == device);
    CHECK(near(back.mul_(10), {10, 40, 20, 50}));
    CHECK(near(x, {0, 10, 20, 3, 40, 50}));

    const std::int64_t version = x.version();
    from_dlpack(to_dlpack(x)).zero_();
    CHECK(x.version() == version + 1);
    CHECK(near(from_dlpack(relayed(to_dlpack(sum(x + 1)))), {6}));
  }
  synchronize();
  CHECK(memory_stats(device).in_use == in_use);
}
