// Each fault is shown beside the kernel that does not have it.
#include <fmt/core.h>

#include "sim/harness.h"
#include "support/catch.h"

namespace kiln::test {
namespace {

std::string fault_of(const std::string& body, const std::string& chip = "sm_90") {
  return SimulatedKernel{body, chip}.fault();
}

// Thread t stores to word t of shared memory, and loads word 63 - t.
std::string reversal(std::string_view between, std::string_view after = "") {
  return fmt::format(R"(
      %own = getelementptr i32, SHARED @shared, i32 %t
      %mirror = sub i32 63, %t
      %other = getelementptr i32, SHARED @shared, i32 %mirror
      store i32 %x, SHARED %own
      {}
      %y = load i32, SHARED %other
      store i32 %y, GLOBAL %own_out
      {})",
                     between, after);
}

TEST_CASE("the simulator finds races on shared memory") {
  const std::string chip = GENERATE("sm_80", "gfx942", "gfx1100");
  const Words reversed = SimulatedKernel{reversal("BARRIER"), chip}.run();
  for (int t = 0; t < 64; ++t) CHECK(reversed[t] == 63 - t);

  CHECK_THAT(fault_of(reversal("BARRIER\n store i32 1, SHARED %own"), chip),
             has("a race on offset"));
  CHECK_THAT(fault_of(reversal("BARRIER", "store i32 1, SHARED %own"), chip),
             has("a race on offset"));
  CHECK(fault_of(reversal("BARRIER", "BARRIER\n store i32 1, SHARED %own"), chip).empty());
  CHECK_THAT(fault_of("store i32 %x, SHARED @shared", chip),
             has("thread 0 wrote it") && has("workgroup 0, thread 1") && has("store i32 %x"));
  CHECK(fault_of("store i32 7, SHARED @shared", chip).empty());
}

TEST_CASE("the simulator finds races on global memory") {
  const std::string store = "store i32 %x, GLOBAL %own_out\n";
  const std::string load = "\n %y = load i32, GLOBAL %out";
  CHECK(fault_of(store + "BARRIER" + load).empty());
  CHECK_THAT(fault_of(store + load), has("thread 0 wrote it"));
  CHECK_THAT((SimulatedKernel{.body = "store i32 %g, GLOBAL %own_out", .workgroups = 2}.fault()),
             has("another workgroup wrote it"));
}

TEST_CASE("the simulator finds reads of unwritten memory") {
  CHECK_THAT(fault_of("%y = load i32, SHARED @shared"),
             has("unwritten memory: offset 0 of shared memory"));
  CHECK_THAT(fault_of("%y = load i32, GLOBAL %own_out"),
             has("unwritten memory: offset 0 of the output"));

  // What one workgroup leaves behind is not there for the next.
  const SimulatedKernel first_writes{.body = R"(
      %is_first = icmp eq i32 %g, 0
      br i1 %is_first, label %write, label %read
    write:
      store i32 1, SHARED @shared
      br label %read
    read:
      BARRIER
      %y = load i32, SHARED @shared)",
                                     .workgroups = 2};
  CHECK_THAT(first_writes.fault(), has("unwritten") && has("workgroup 1"));
}

TEST_CASE("the simulator finds divergent barriers and shuffles") {
  const auto below = [](int threads, std::string_view action, std::string_view otherwise = "") {
    return fault_of(fmt::format(R"(
        %is_below = icmp ult i32 %t, {}
        br i1 %is_below, label %yes, label %no
      yes:
        {}
        br label %end
      no:
        {}
        br label %end
      end:
        BARRIER)",
                                threads, action, otherwise));
  };
  const char* shuffle =
      "%y = call i32 @llvm.nvvm.shfl.sync.bfly.i32(i32 -1, i32 %x, i32 1, i32 31)";
  CHECK(below(64, "BARRIER").empty());
  CHECK_THAT(below(5, "BARRIER"), has("a divergent barrier: thread 5"));
  CHECK_THAT(below(32, "BARRIER", "BARRIER"), has("thread 32 waits at another"));
  CHECK_THAT(below(32, "ret void\n unused:"), has("thread 0 has ended"));
  CHECK(below(32, shuffle).empty());
  CHECK_THAT(below(16, shuffle), has("a divergent shuffle: thread 16"));
}

TEST_CASE("the simulator finds missing waits") {
  CHECK_THAT(fault_of(reversal("call void @llvm.amdgcn.s.barrier()"), "gfx942"),
             has("no release fence"));

  // Two batches of copies, of which the first is read.
  const auto with_pending = [](int batches) {
    return SimulatedKernel{fmt::format(R"(
        %from = getelementptr <4 x i32>, GLOBAL %in, i32 %t
        %first = getelementptr <4 x i32>, SHARED @shared, i32 %t
        %second = getelementptr i8, SHARED %first, i32 1024
        call void @llvm.nvvm.cp.async.cg.shared.global.16.s(SHARED %first, GLOBAL %from, i32 8)
        call void @llvm.nvvm.cp.async.commit.group()
        call void @llvm.nvvm.cp.async.cg.shared.global.16(SHARED %second, GLOBAL %from)
        call void @llvm.nvvm.cp.async.commit.group()
        call void @llvm.nvvm.cp.async.wait.group(i32 {})
        BARRIER
        %own = getelementptr i32, SHARED @shared, i32 %t
        %y = load i32, SHARED %own
        store i32 %y, GLOBAL %own_out)",
                                       batches),
                           "sm_80", 64, 1, 2048};
  };
  const Words copied = with_pending(1).run();
  for (int t = 0; t < 64; ++t) CHECK(copied[t] == (t % 4 < 2 ? t : 0));
  CHECK_THAT(with_pending(2).fault(), has("a missing wait: a copy"));
}

TEST_CASE("the simulator finds accesses that are out of bounds or misaligned") {
  const auto store_at = [](const char* space, const char* base, int offset, int alignment = 4) {
    return fault_of(
        fmt::format("%at = getelementptr i8, {0} {1}, i32 {2}\n store i32 1, {0} %at, align {3}",
                    space, base, offset, alignment));
  };
  CHECK(store_at("GLOBAL", "%out", 252).empty());
  CHECK_THAT(store_at("GLOBAL", "%out", 256),
             has("4 bytes at offset 256 of the output, which has 256"));
  CHECK_THAT(store_at("GLOBAL", "%out", -4), has("offset -4 of the output"));
  CHECK_THAT(store_at("GLOBAL", "null", 0), has("nothing is allocated"));
  CHECK(store_at("SHARED", "@shared", 1020).empty());
  CHECK_THAT(store_at("SHARED", "@shared", 1024), has("out of bounds"));
  CHECK_THAT(store_at("SHARED", "@shared", -4), has("out of bounds"));
  CHECK_THAT(store_at("GLOBAL", "%out", 8, 16), has("misaligned"));
  CHECK_THAT((SimulatedKernel{.chip = "gfx90a", .shared_bytes = 65537}.fault()),
             has("a bad launch"));
}

TEST_CASE("the simulator refuses what it does not know") {
  CHECK_THAT(fault_of("%y = call i32 @llvm.nvvm.read.ptx.sreg.smid()"),
             has("cannot run") && has("sreg.smid"));
  CHECK_THAT(fault_of(R"(call void asm "exit;", ""())"), has("cannot run this instruction"));
}

TEST_CASE("the simulator counts sectors and bank conflicts") {
  // Beside the 256 bytes of %x.
  const auto loading = [](const char* type, int stride, int alignment) {
    const SimulatedKernel kernel{fmt::format(R"(
        %offset = mul i32 %t, {}
        %at = getelementptr i8, GLOBAL %in, i32 %offset
        %y = load {}, GLOBAL %at, align {})",
                                             stride, type, alignment)};
    const Profile::Traffic traffic = kernel.traffic();
    return Words{static_cast<std::uint32_t>(traffic.requested_bytes - 256),
                 static_cast<std::uint32_t>(traffic.transaction_bytes - 256),
                 static_cast<std::uint32_t>(traffic.uncached_bytes)};
  };
  CHECK(loading("<4 x i32>", 16, 16) == Words{1024, 1024, 1024});
  CHECK(loading("<4 x i32>", 16, 4) == Words{1024, 4096, 1024});
  CHECK(loading("i32", 64, 4) == Words{256, 2048, 2048 + 128});
  CHECK(loading("i32", 0, 4) == Words{8, 64, 256});

  const auto conflicts = [](const char* type, int stride) {
    return SimulatedKernel{.body = fmt::format(R"(
        %offset = mul i32 %t, {}
        %at = getelementptr i8, SHARED @shared, i32 %offset
        store {} zeroinitializer, SHARED %at)",
                                               stride, type),
                           .threads = 32,
                           .shared_bytes = 8192}
        .traffic()
        .bank_conflicts;
  };
  CHECK(conflicts("i32", 4) == 0);
  CHECK(conflicts("i32", 0) == 0);
  CHECK(conflicts("i32", 8) == 1);
  CHECK(conflicts("i32", 128) == 31);
  CHECK(conflicts("i32", 132) == 0);
  CHECK(conflicts("<4 x i32>", 16) == 0);
  CHECK(conflicts("<4 x i32>", 128) == 4 * 7);
}

}  // namespace
}  // namespace kiln::test
