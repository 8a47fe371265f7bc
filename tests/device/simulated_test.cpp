// kiln's own kernels on the simulator: as they are, and with a mistake put into them.
#include <llvm/Bitcode/BitcodeReader.h>
#include <llvm/Bitcode/BitcodeWriter.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/Module.h>

#include <algorithm>
#include <bit>
#include <functional>

#include "kiln/compile.h"
#include "kiln/device.h"
#include "runtime/format.h"
#include "support/catch.h"

namespace kiln::test {
namespace {

using Change = std::function<void(llvm::CallInst&)>;

// The program, with `change` made to each call of an intrinsic that has `part` in its name.
Module compile_changed(const char* text, const std::string& chip, llvm::StringRef part,
                       const Change& change) {
  std::vector<runtime::Variant> variants =
      runtime::read_module(compile_to_bytes(Program::parse(text), {.target = "sim:" + chip}));
  auto& image = variants[0].code.image;
  llvm::LLVMContext context;
  const llvm::StringRef bitcode(reinterpret_cast<const char*>(image->data()), image->size());
  const auto module = llvm::cantFail(llvm::parseBitcodeFile({bitcode, "kernels"}, context));
  std::vector<llvm::CallInst*> calls;
  for (llvm::Function& function : *module) {
    for (llvm::Instruction& instruction : llvm::instructions(function)) {
      auto* call = llvm::dyn_cast<llvm::IntrinsicInst>(&instruction);
      if (call && call->getCalledFunction()->getName().contains(part)) calls.push_back(call);
    }
  }
  REQUIRE(!calls.empty());
  for (llvm::CallInst* call : calls) change(*call);
  std::string changed;
  llvm::raw_string_ostream stream(changed);
  llvm::WriteBitcodeToFile(*module, stream);
  const auto bytes = std::as_bytes(std::span(changed));
  image = std::make_shared<std::vector<std::byte>>(bytes.begin(), bytes.end());
  return runtime::load_module(std::move(variants));
}

void keep_call(llvm::CallInst& /*call*/) {}
void remove_call(llvm::CallInst& call) { call.eraseFromParent(); }

constexpr const char* kProduct = R"(
  func @f(%a: bf16[128, 128], %b: bf16[128, 128]) -> f32[128, 128] {
    %c = reduce add (m < 128, n < 128; k < 128) from f32(0) {
      fcast<f32>(%a[m, k]) * fcast<f32>(%b[k, n])
    }
    return %c
  })";

// Of small whole numbers, so that every order of the sum gives the same bits.
std::vector<float> product_on(const Module& module) {
  std::vector<std::uint16_t> a(std::size_t{128} * 128);
  for (std::size_t k = 0; k < a.size(); ++k)
    a[k] = std::bit_cast<std::uint32_t>(static_cast<float>(k * k % 31)) >> 16;
  std::vector<float> c(a.size());
  module.function("f")({view(a, bf16, {128, 128}), view(a, bf16, {128, 128})},
                       {view(c, {128, 128})});
  return c;
}

TEST_CASE("the simulator catches mistakes that are put into a matrix product") {
  static const std::vector<float> expected = product_on(compile(Program::parse(kProduct)));
  const std::string chip = GENERATE("sm_90", "gfx942");
  const bool is_amd = chip == "gfx942";
  const char* multiply = is_amd ? "mfma" : "mma.m16n8k16";
  const auto is_right = [&](const char* part, const Change& change) {
    return product_on(compile_changed(kProduct, chip, part, change)) == expected;
  };
  CHECK(is_right(multiply, keep_call));

  // On NVIDIA, two registers of A; on AMD, the fragments of A and B.
  CHECK_FALSE(is_right(multiply, [&](llvm::CallInst& call) {
    call.getArgOperandUse(1).swap(call.getArgOperandUse(is_amd ? 0 : 2));
  }));
  CHECK_THROWS_WITH(is_right("barrier", remove_call),
                    has("a race") || has("unwritten") || has("a missing wait"));
  if (!is_amd) CHECK_THROWS_WITH(is_right("wait.group", remove_call), has("a missing wait"));
}

TEST_CASE("the simulator catches a barrier that is removed from a reduction") {
  constexpr const char* kSum = R"(
    func @f(%x: i32[512, 4096]) -> i32[512] {
      %y = reduce add (m < 512; n < 4096) from i32(0) { %x[m, n] }
      return %y
    })";
  const std::string chip = GENERATE("sm_80", "gfx90a", "gfx1100");
  const std::vector<std::int32_t> x(std::size_t{512} * 4096);
  CHECK_THROWS_WITH(
      compile_changed(kSum, chip, "barrier", remove_call).function("f")({view(x, {512, 4096})}),
      has("shared memory"));
}

constexpr const char* kUpdate = R"(
  func @twice(%x: i32[N]) -> i32[N] alias %x {
    %y = generic (n < N) { %x[n] + %x[n] }
    return %y
  }
  func @head(%x: i32[N], %count: i64[]) -> i32[K] {
    size K = %count[0]
    %y = generic (n < K) { %x[n] }
    return %y
  })";

TEST_CASE("a GPU updates in place, in either memory, over as many grids as it takes") {
  const Module module = compile(Program::parse(kUpdate), {.target = "sim:sm_90", .entry = "twice"});
  const CompiledFunction twice = module.function("twice");
  const int count = GENERATE(0, 5, 2'100'000);
  std::vector<std::int32_t> x(count, 3);
  Context context;
  Profile profile;
  twice({view(x, {count})}, {view(x, {count})}, context, profile);
  if (count > 5) {
    REQUIRE(profile.kernels.size() == 1);
    CHECK(profile.kernels[0].workers > 1000);
    CHECK(profile.kernels[0].traffic.value_or(Profile::Traffic()).uncached_bytes == 8 * count);
  }
  const DeviceTensor resident(module, view(x, {count}));
  twice({resident.view()}, {resident.view()});
  resident.copy_to(view(x, {count}));
  CHECK(std::ranges::count(x, 12) == count);
}

TEST_CASE("a GPU takes strided inputs") {
  const Module module = compile(Program::parse(kUpdate),
                                {.target = "sim:gfx942", .entry = "head", .strided = {{"x"}}});
  const std::vector<std::int32_t> x = {1, 2, 3, 4, 5};
  const std::int64_t count = 3;
  std::vector<std::int32_t> y(3);
  module.function("head")({view(x, {3}).with_strides({2}), view(&count, {})}, {view(y, {3})});
  CHECK(y == std::vector{1, 3, 5});
}

TEST_CASE("memory on the wrong side is refused") {
  const Module gpu = compile(Program::parse(kUpdate), {.target = "sim:sm_90"});
  const Module cpu = compile(Program::parse(kUpdate), {.weights = {"count"}});
  const DeviceTensor x(gpu, i32, {4});
  const DeviceTensor count(gpu, i64, {});
  std::vector<std::int32_t> host(4);
  CHECK_THROWS_WITH(cpu.function("twice")({x.view()}, {x.view()}), has("runs on the host"));
  CHECK_THROWS_WITH(cpu.bind({{"count", count.view()}}), has("runs on the host"));
  CHECK_THROWS_WITH(DeviceTensor(cpu, i32, {4}), has("cannot be on a GPU"));
  CHECK_THROWS_WITH(DeviceTensor(gpu, i32, {-4}), has("negative size"));
  CHECK_THROWS_WITH(gpu.function("head").result_shapes({x.view(), count.view()}),
                    has("input 'count' decides a size"));
  CHECK_THROWS_WITH(gpu.function("twice")({x.view()}), has("must be in host memory"));
  CHECK_THROWS_WITH(x.copy_to(view(host, {3})),
                    has("needs a dense view of i32[4], but got i32[3]"));
  CHECK_THROWS_WITH(x.copy_from(view(host, {4}).on_device()), has("nothing is allocated"));
}

}  // namespace
}  // namespace kiln::test
