// Each fault of TMA, mbarriers and wgmma is one change to a kernel that works.
#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "sim/harness.h"
#include "sim/products.h"
#include "support/catch.h"

namespace kiln::test {
namespace {

// A stage has 64 rows of 64 halves. It is both A and B.
constexpr int kStageBytes = 8192;
constexpr std::uint64_t kStage = std::uint64_t{1} << 62 | std::uint64_t{64} << 32 | 1 << 16;
constexpr Accumulators kSums{4};

const std::string kProxyFence = "call void @llvm.nvvm.fence.proxy.async.shared_cta()\n";
const std::string kFinishAll = "call void @llvm.nvvm.wgmma.wait_group.sync.aligned(i64 0)\n";
const std::string kRelease = "call i64 @llvm.nvvm.mbarrier.arrive.shared(SHARED %empty)\n";

std::string start_product(std::string_view name, std::string_view before = "") {
  return kSums.assembly(
      name, before,
      fmt::format(
          "wgmma.fence.sync.aligned;"
          "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 SUMS, #0, #0, {:d}, 1, 1, 0, 0;"
          "wgmma.commit_group.sync.aligned;",
          !before.empty()),
      {"i64 %stage"});
}

std::string finish_product(std::string_view name) {
  return kSums.assembly("done", name, "wgmma.wait_group.sync.aligned 0;") + kSums.store("done");
}

// Its input is a stage of ones, and a stage of twos.
SimulatedKernel hopper_kernel(const std::string& body, int threads) {
  Words in(kStageBytes / 4, 0x3c00'3c00);
  in.resize(kStageBytes / 2, 0x4000'4000);
  return {matrix_descriptor("stage", kStage) + body,
          "sm_90a",
          threads,
          1,
          kStageBytes + 16,
          in,
          128 * kSums.count,
          runtime::Device::Window{0, {2, 128}, {64, 128}, {64, 64}, 2}};
}

// Thread 128 fills one stage twice, for the four warps before it.
SimulatedKernel pipeline(const std::string& first, const std::string& second) {
  const std::string expect = expect_bytes("full", kStageBytes);
  return hopper_kernel(
      fmt::format(R"(
      %full = getelementptr i8, SHARED @shared, i32 8192
      %empty = getelementptr i8, SHARED @shared, i32 8200
      %own_row = getelementptr <4 x i32>, SHARED @shared, i32 %t
      %is_first = icmp eq i32 %t, 0
      %is_consumer = icmp ult i32 %t, 128
      %is_producer = icmp eq i32 %t, 128
      br i1 %is_first, label %prepare, label %start
    prepare:
      {}
      br label %start
    start:
      {}
      BARRIER
      br i1 %is_consumer, label %consume, label %elect
    elect:
      br i1 %is_producer, label %produce, label %end
    produce:
      {}
      br label %end
    consume:
      {}
      br label %end
    end:)",
                  prepare_mbarrier("full", 1) + prepare_mbarrier("empty", 128), kProxyFence,
                  expect + copy_box(0, "full", 0, 0) + await_phase("empty", 0) + expect +
                      copy_box(0, "full", 0, 64),
                  await_phase("full", 0) + first + kRelease + await_phase("full", 1) + second),
      160);
}

SimulatedKernel product_pipeline() {
  return pipeline(start_product("first") + kFinishAll,
                  start_product("second", "first") + finish_product("second"));
}

// `write` puts the 64 bytes at %from in %to, for each of 128 threads.
SimulatedKernel product_of_stores(const std::string& write, const std::string& after = "") {
  return hopper_kernel(R"(
      %from = getelementptr <16 x i32>, GLOBAL %in, i32 %t
      %to = getelementptr <16 x i32>, SHARED @shared, i32 %t
      )" + write + kProxyFence +
                           "BARRIER" + start_product("first") + after + finish_product("first"),
                       128);
}

std::string plain_stores() {
  return "%row = load <16 x i32>, GLOBAL %from\n store <16 x i32> %row, SHARED %to\n";
}

SimulatedKernel changed(SimulatedKernel kernel, std::string_view from, std::string_view to = "") {
  kernel.body = replaced(kernel.body, from, to);
  return kernel;
}

Words all_sums(float sum) { return Words(128 * kSums.count, std::bit_cast<std::uint32_t>(sum)); }

TEST_CASE("the simulator finds reads that do not wait for TMA") {
  const SimulatedKernel right = product_pipeline();
  CHECK(right.run() == all_sums(16 + 16 * 4));
  CHECK_THAT(changed(right, await_phase("full", 0)).fault(), has("unwritten memory"));

  // Here the copy comes first, and its data is in place.
  const std::string read = GENERATE(
      start_product("first") + kFinishAll, std::string("%y = load i32, SHARED %own_row\n"),
      std::string("call {i32, i32} @llvm.nvvm.ldmatrix.sync.aligned.m8n8.x2.b16(SHARED %own_row)"));
  CAPTURE(read);
  const std::string own_copy = R"(
      %full = getelementptr i8, SHARED @shared, i32 8192
      %own_row = getelementptr <4 x i32>, SHARED @shared, i32 %t
      %is_first = icmp eq i32 %t, 0
      br i1 %is_first, label %copy, label %read
    copy:
      )" + prepare_mbarrier("full", 1) +
                               expect_bytes("full", kStageBytes) + copy_box(0, "full", 0, 0) +
                               "br label %read\n read: BARRIER\n";
  CHECK(hopper_kernel(own_copy + await_phase("full", 0) + read, 128).fault().empty());
  CHECK_THAT(hopper_kernel(own_copy + read, 128).fault(),
             has("may not yet have the data of a bulk copy"));
}

TEST_CASE("the simulator finds mbarriers whose phases do not end") {
  const SimulatedKernel right = product_pipeline();
  const auto deadlock = has("a deadlock");
  CHECK_THAT(
      changed(right, expect_bytes("full", kStageBytes), expect_bytes("full", kStageBytes + 16))
          .fault(),
      deadlock);
  CHECK_THAT(changed(right, prepare_mbarrier("empty", 128), prepare_mbarrier("empty", 129)).fault(),
             deadlock);
  CHECK_THAT(changed(right, kRelease).fault(), deadlock);
}

TEST_CASE("the simulator finds waits with the wrong parity") {
  const SimulatedKernel right = product_pipeline();
  // It passes too early or never, as the warps happen to run.
  for (const auto& [signal, parity] : {std::pair{"full", 0}, {"full", 1}, {"empty", 0}}) {
    CAPTURE(signal, parity);
    CHECK_THAT(changed(right, await_phase(signal, parity), await_phase(signal, 1 - parity)).fault(),
               has("a deadlock") || has("a missing wait") || has("unwritten memory"));
  }
}

TEST_CASE("the simulator finds a wait that an earlier phase would have let pass") {
  // The first warp ends two phases. The second waits for the latter, perhaps before either.
  const auto kernel = [](const std::string& between) {
    return hopper_kernel(
        fmt::format(R"(
        %empty = getelementptr i8, SHARED @shared, i32 0
        %is_first = icmp eq i32 %t, 0
        br i1 %is_first, label %prepare, label %start
      prepare:
        {0}
        br label %start
      start:
        BARRIER
        br i1 %is_first, label %once, label %middle
      once:
        {1}
        br label %middle
      middle:
        {2}
        br i1 %is_first, label %twice, label %wait
      twice:
        {1}
        br label %wait
      wait:
        {3})",
                    prepare_mbarrier("empty", 1), kRelease, between, await_phase("empty", 1)),
        64);
  };
  CHECK(kernel(await_phase("empty", 0) + "BARRIER").fault().empty());
  CHECK_THAT(kernel("").fault(), has("an earlier phase"));
}

TEST_CASE("the simulator finds mbarriers that expect too few bytes") {
  const runtime::Device::Window map{0, {4, 128}, {32, 64}, {32, 8}, 2};
  const std::string copies = copy_box(0, "full", 0, 0) + copy_box(1024, "full", 0, 8);
  const SimulatedKernel right = dump_boxes(copies, 2048, {}, map);
  const auto expecting = [&](int bytes) {
    return changed(right, expect_bytes("full", 2048), expect_bytes("full", bytes));
  };
  CHECK(right.fault().empty());
  CHECK_THAT(expecting(2032).fault(), has("more bytes than its mbarrier expects"));
  CHECK_THAT(expecting(1024).fault(), has("may not yet have the data of a bulk copy"));
  // Though only the first box is read, the second may be the one that ends the phase.
  CHECK_THAT(changed(expecting(1024), "i64, SHARED %from1", "i64, SHARED %from0").fault(),
             has("may outlast its workgroup"));
}

TEST_CASE("the simulator finds mbarriers that may not be initialized") {
  const SimulatedKernel right = product_pipeline();
  CHECK_THAT(changed(right, prepare_mbarrier("empty", 128)).fault(),
             has("nothing has initialized"));
  CHECK_THAT(changed(right, "BARRIER").fault(), has("may not yet be initialized"));
}

TEST_CASE("the simulator finds TMA overwriting a stage that is in use") {
  const SimulatedKernel products = product_pipeline();
  const auto in_use = has("may still read offset");
  CHECK_THAT(changed(products, kFinishAll).fault(), in_use);
  CHECK_THAT(changed(products, "aligned(i64 0)", "aligned(i64 1)").fault(), in_use);
  CHECK_THAT(changed(products, kFinishAll + kRelease, kRelease + kFinishAll).fault(), in_use);
  CHECK_THAT(changed(products, await_phase("empty", 0)).fault(), has("a missing wait"));
  // Three warps' arrivals say nothing of the fourth.
  CHECK_THAT(
      changed(products, prepare_mbarrier("empty", 128), prepare_mbarrier("empty", 96)).fault(),
      in_use);

  const std::string load = "%y = load i32, SHARED %own_row\n";
  const SimulatedKernel loads = pipeline(load, "");
  CHECK(loads.fault().empty());
  CHECK_THAT(changed(loads, load + kRelease, kRelease + load).fault(), in_use);

  const std::string store = "store i32 0, SHARED %own_row\n";
  CHECK(pipeline(store + kProxyFence, "").fault().empty());
  CHECK_THAT(pipeline(store, "").fault(), has("no fence.proxy.async"));
}

TEST_CASE("the simulator finds stores to what a wgmma may still read") {
  const std::string store = "store i32 0, SHARED %to\n";
  const auto fault_after = [](const std::string& after) {
    return product_of_stores(plain_stores(), after).fault();
  };
  CHECK(fault_after(kFinishAll + "BARRIER\n" + store).empty());
  CHECK_THAT(fault_after("BARRIER\n" + store), has("may still read offset"));
  CHECK_THAT(fault_after("BARRIER\n" + kFinishAll + store), has("may still read offset"));
}

TEST_CASE("the simulator finds wgmma reading stores that no proxy fence follows") {
  const std::string wait = "call void @llvm.nvvm.cp.async.wait.all()\n";
  std::string copies;
  for (int piece = 0; piece < 4; ++piece) {
    copies += fmt::format(R"(
        %from{0} = getelementptr <4 x i32>, GLOBAL %from, i32 {0}
        %to{0} = getelementptr <4 x i32>, SHARED %to, i32 {0}
        call void @llvm.nvvm.cp.async.cg.shared.global.16(SHARED %to{0}, GLOBAL %from{0})
        )",
                          piece);
  }
  const auto unfenced = has("no fence.proxy.async");
  for (const std::string& write : {plain_stores(), copies + wait}) {
    const SimulatedKernel right = product_of_stores(write);
    CHECK(right.run() == all_sums(16));
    CHECK_THAT(changed(right, kProxyFence).fault(), unfenced);
    CHECK_THAT(changed(right, write + kProxyFence, kProxyFence + write).fault(), unfenced);
    // Too late for the other warps.
    CHECK_THAT(changed(right, kProxyFence + "BARRIER", "BARRIER\n" + kProxyFence).fault(),
               unfenced || has("another warp's store"));
  }
  CHECK_THAT(
      changed(product_of_stores(copies + wait), wait + kProxyFence, kProxyFence + wait).fault(),
      unfenced);
}

TEST_CASE("the simulator finds misuse of a wgmma's registers") {
  const SimulatedKernel right = product_of_stores(plain_stores());
  CHECK_THAT(changed(right, "wgmma.fence.sync.aligned;").fault(), has("no wgmma.fence"));
  const auto unfinished = has("the wgmma that writes this register may be unfinished");
  CHECK_THAT(changed(right, "sync.aligned 0;", "sync.aligned 1;").fault(), unfinished);
  CHECK_THAT(changed(right, "wgmma.commit_group.sync.aligned;").fault(), unfinished);
  CHECK_THAT(changed(right, "} %done,", "} %first,").fault(), unfinished);

  // Arithmetic has no check of its own, but cannot give the right answer.
  SimulatedKernel computing = right;
  computing.body += R"(
      %early = extractvalue {float, float, float, float} %first, 0
      %more = fadd float %early, 1.0
      store float %more, GLOBAL %sum_at0)";
  CHECK(std::isnan(std::bit_cast<float>(computing.run()[0])));
}

TEST_CASE("the simulator's TMA gives zeros outside a tensor map") {
  // 5 rows of 20 words, which lie 24 apart from word 4 on. Word w of the input is w.
  const runtime::Device::Window map{16, {4, 96}, {20, 5}, {32, 8}, 2};
  const int x = GENERATE(-8, 0, 4, 20);
  const int y = GENERATE(-2, 0, 3, 5);
  CAPTURE(x, y);
  Words expected(256);
  for (int row = std::max(-y, 0); row < std::min(5 - y, 8); ++row) {
    for (int column = std::max(-x, 0); column < std::min(20 - x, 32); ++column)
      expected[32 * row + (column ^ 4 * row)] = 4 + 24 * (y + row) + x + column;
  }
  CHECK(dump_boxes(copy_box(0, "full", x, y), 1024, {}, map).run() == expected);
}

TEST_CASE("the simulator refuses the tensor maps that CUDA does") {
  const auto fault_with = [](const runtime::Device::Window& map, int x = 0, int offset = 0) {
    return dump_boxes(copy_box(offset, "full", x, 0), 1024, {}, map).fault();
  };
  const runtime::Device::Window right{0, {4, 128}, {32, 8}, {32, 8}, 2};
  CHECK(fault_with(right).empty());
  CHECK_THAT(fault_with(right, 1), has("misaligned"));
  CHECK_THAT(fault_with(right, 0, 16), has("misaligned"));
  const auto refused = has("a tensor map that CUDA would refuse");
  CHECK_THAT(fault_with({4, {4, 128}, {32, 8}, {32, 8}, 2}, 3), refused);
  CHECK_THAT(fault_with({0, {4, 132}, {32, 8}, {32, 8}, 2}), refused);
  CHECK_THAT(fault_with({0, {4, std::uint64_t{1} << 40}, {32, 1}, {32, 8}, 2}), refused);
  CHECK_THAT(fault_with({0, {4, 128}, {32, 0}, {32, 8}, 2}), refused);
  CHECK_THAT(fault_with({0, {4, 128}, {32, 8}, {32, 264}, 2}), refused);
}

}  // namespace
}  // namespace kiln::test
