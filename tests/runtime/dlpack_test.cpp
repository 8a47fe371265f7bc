#include "support/catch.h"

#if __has_include(<dlpack/dlpack.h>)

#include <algorithm>
#include <cstdint>

#include "kiln/compile.h"
#include "kiln/dlpack.h"

namespace kiln::test {
namespace {

TEST_CASE("every type goes out through DLPack and comes back", "[.dlpack]") {
  for (int number = 0; number <= static_cast<int>(f8E5M2FNUZ); ++number) {
    const auto type = static_cast<DType>(number);
    CAPTURE(name_of(type));
    DLManagedTensor* const managed = to_dlpack(OwnedTensor(type, {2, 3}));
    const View back = from_dlpack(managed->dl_tensor);
    CHECK(back.type() == type);
    CHECK(back.shape() == Extents{2, 3});
    CHECK(back.is_dense());
    std::fill_n(static_cast<char*>(back.data()), 6 * size_of(type), 1);  // it outlived its tensor
    managed->deleter(managed);
  }
}

TEST_CASE("a DLPack tensor keeps its offset, strides and device", "[.dlpack]") {
  std::uint16_t data[8] = {};
  std::int64_t shape[] = {2, 3};
  std::int64_t strides[] = {1, 2};
  DLTensor tensor{data, {kDLCPU, 0}, 2, {kDLUInt, 16, 1}, shape, strides, 4};
  CHECK(from_dlpack(tensor).data() == &data[2]);
  CHECK(from_dlpack(tensor).type() == i16);
  CHECK(from_dlpack(tensor).strides() == Extents{1, 2});
  tensor.strides = nullptr;
  CHECK(from_dlpack(tensor).is_dense());
  CHECK(!from_dlpack(tensor).is_on_device());
  tensor.device = {kDLCUDA, 3};
  CHECK(from_dlpack(tensor).is_on_device());
  CHECK(from_dlpack(tensor).device().vendor == "cuda");
  CHECK(ConstView(from_dlpack(tensor)).device().index == 3);
  tensor.device = {kDLROCM, 1};
  CHECK(from_dlpack(tensor).device().vendor == "hip");
  CHECK(from_dlpack(tensor).device().index == 1);
  tensor.device = {kDLCUDAManaged, 0};
  CHECK(from_dlpack(tensor).device().index < 0);

  tensor.device.device_type = kDLVulkan;
  CHECK_THROWS_WITH(from_dlpack(tensor), has("device type 7"));
  tensor.dtype = {kDLComplex, 64, 1};
  CHECK_THROWS_WITH(from_dlpack(tensor), has("code 5 with 64 bits"));
  tensor.ndim = 9;
  CHECK_THROWS_WITH(from_dlpack(tensor), has("rank 9"));
}

TEST_CASE("an unsigned result is unsigned in DLPack", "[.dlpack]") {
  const Program program = Program::parse("func @f() -> u16 { %y = fill i16[] -1\n return %y }");
  DLManagedTensor* const managed = to_dlpack(compile(program).function("f")({})[0]);
  CHECK(managed->dl_tensor.dtype.code == kDLUInt);
  managed->deleter(managed);
}

}  // namespace
}  // namespace kiln::test

#else

TEST_CASE("DLPack", "[.dlpack]") { kiln::test::skip("this needs DLPack's header"); }

#endif
