#include "sim/products.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <llvm/ADT/APFloat.h>

#include <bit>
#include <cstring>

namespace kiln::test {
namespace {

const llvm::fltSemantics& semantics_of(DType type) {
  switch (type) {
    case f16: return llvm::APFloat::IEEEhalf();
    case bf16: return llvm::APFloat::BFloat();
    case f8E4M3FN: return llvm::APFloat::Float8E4M3FN();
    case f8E5M2: return llvm::APFloat::Float8E5M2();
    case f8E4M3FNUZ: return llvm::APFloat::Float8E4M3FNUZ();
    case f8E5M2FNUZ: return llvm::APFloat::Float8E5M2FNUZ();
    default: return llvm::APFloat::IEEEsingle();
  }
}

int scrambled(std::uint32_t seed) {
  seed *= 0x9e3779b1;
  return static_cast<int>((seed ^ seed >> 15) * 0x85ebca6b >> 28) - 8;
}

const char* sum_type(DType factor) { return is_float(factor) ? "float" : "i32"; }

std::string struct_of(int count, const char* type) {
  return fmt::format("{{{}}}", fmt::join(std::vector(count, type), ", "));
}

// Each lane has this many bytes of A, then of B, then of C.
constexpr int kShare = 32;

std::string product_kernel(const MatrixCase& instruction, int lanes) {
  const auto& [chip, factor, m, n, k, a, b, c, word, call] = instruction;
  const int held = m * n / lanes;
  std::string body = fmt::format("%own = getelementptr [{} x i8], GLOBAL %in, i32 %t", 3 * kShare);
  const auto load = [&](std::string_view type, int offset) {
    body += fmt::format(
        "\n %at{0} = getelementptr i8, GLOBAL %own, i32 {0}"
        "\n %v{0} = load {1}, GLOBAL %at{0}",
        offset, type);
    return fmt::format("{} %v{}", type, offset);
  };
  std::vector<std::string> arguments;
  if (chip.starts_with("gfx")) {
    const std::string sums = fmt::format("<{} x {}>", held, sum_type(factor));
    arguments = {load(word, 0), load(word, kShare), load(sums, 2 * kShare)};
    if (call.starts_with("mfma")) arguments.resize(6, "i32 0");
    if (call.ends_with("iu8"))
      arguments = {"i1 true", arguments[0], "i1 true", arguments[1], arguments[2], "i1 false"};
    return body + fmt::format(
                      "\n %d = call {0} @llvm.amdgcn.{1}({2})"
                      "\n %result = getelementptr {0}, GLOBAL %out, i32 %t"
                      "\n store {0} %d, GLOBAL %result",
                      sums, call, fmt::join(arguments, ", "));
  }
  const auto pass = [&](std::string_view type, int start, int bytes) {
    for (int offset = 0; offset < bytes; offset += 4)
      arguments.push_back(load(type, start + offset));
  };
  pass(word, 0, m * k * size_of(factor) / lanes);
  pass(word, kShare, k * n * size_of(factor) / lanes);
  pass(sum_type(factor), 2 * kShare, 4 * held);
  return body +
         fmt::format("\n %d = call {} @llvm.nvvm.{}({})", struct_of(held, sum_type(factor)), call,
                     fmt::join(arguments, ", ")) +
         Accumulators{held, is_float(factor) ? f32 : i32}.store("d");
}

}  // namespace

int factor_a(int m, int k) { return scrambled(m * 512 + k * 2); }
int factor_b(int k, int n) { return scrambled(n * 512 + k * 2 + 1); }

void put_number(Words& words, int byte, DType type, int value) {
  std::uint64_t bits = value;
  if (is_float(type)) {
    llvm::APFloat number(static_cast<float>(value));
    bool is_inexact = false;
    number.convert(semantics_of(type), llvm::APFloat::rmNearestTiesToEven, &is_inexact);
    bits = number.bitcastToAPInt().getZExtValue();
  }
  std::memcpy(reinterpret_cast<char*>(words.data()) + byte, &bits, size_of(type));
}

bool holds_number(std::uint32_t word, DType type, int value) {
  return type == f32 ? std::bit_cast<float>(word) == static_cast<float>(value)
                     : std::bit_cast<int>(word) == value;
}

int MatrixCase::count_wrong_sums() const {
  const int lanes = chip.starts_with("gfx9") ? 64 : 32;
  const int held = m * n / lanes;
  const DType total = is_float(factor) ? f32 : i32;
  Words in(3 * kShare / 4 * lanes);
  const auto put = [&](Holder holder, int operand, DType type, int value) {
    const int byte = (3 * holder.lane + operand) * kShare + size_of(type) * holder.item;
    put_number(in, byte, type, value);
    if (chip.starts_with("gfx11") && operand < 2)
      put_number(in, byte + 16 * 3 * kShare, type, value);
  };
  for (int step = 0; step < k; ++step) {
    for (int row = 0; row < m; ++row) put(a(row, step), 0, factor, factor_a(row, step));
    for (int column = 0; column < n; ++column)
      put(b(step, column), 1, factor, factor_b(step, column));
  }
  for (int cell = 0; cell < m * n; ++cell) put(c(cell / n, cell % n), 2, total, cell);
  const Words sums =
      SimulatedKernel{product_kernel(*this, lanes), chip, lanes, 1, 0, in, m * n}.run();
  int wrong = 0;
  for (int cell = 0; cell < m * n; ++cell) {
    int sum = cell;
    for (int step = 0; step < k; ++step) sum += factor_a(cell / n, step) * factor_b(step, cell % n);
    const Holder holder = c(cell / n, cell % n);
    wrong += holds_number(sums[held * holder.lane + holder.item], total, sum) ? 0 : 1;
  }
  return wrong;
}

std::string Accumulators::assembly(std::string_view name, std::string_view before, std::string text,
                                   const std::vector<std::string>& inputs) const {
  const std::string all = struct_of(count, sum_type(type));
  std::vector<std::string> constraints(count, type == f32 ? "=f" : "=r");
  std::vector<std::string> arguments = inputs;
  for (const std::string& input : inputs) {
    text = replaced(text, fmt::format("#{}", constraints.size() - count),
                    fmt::format("${}", constraints.size()));
    constraints.emplace_back(input.starts_with("i64") ? "l" : "r");
  }
  std::string code;
  std::vector<std::string> sums;
  for (int k = 0; k < count; ++k) {
    sums.push_back(fmt::format("${}", k));
    if (before.empty()) continue;
    code += fmt::format("\n %{}.in{} = extractvalue {} %{}, {}", name, k, all, before, k);
    arguments.push_back(fmt::format("{} %{}.in{}", sum_type(type), name, k));
    constraints.push_back(std::to_string(k));
  }
  if (text.find("SUMS") != std::string::npos)
    text = replaced(text, "SUMS", fmt::format("{{{}}}", fmt::join(sums, ", ")));
  return code + fmt::format("\n %{} = call {} asm sideeffect \"{}\", \"{}\"({})\n", name, all, text,
                            fmt::join(constraints, ","), fmt::join(arguments, ", "));
}

std::string Accumulators::store(std::string_view name) const {
  std::string code;
  for (int k = 0; k < count; ++k) {
    code += fmt::format(R"(
        %sum{0} = extractvalue {1} %{2}, {0}
        %sum_at{0} = getelementptr [{3} x i32], GLOBAL %out, i32 %t, i32 {0}
        store {4} %sum{0}, GLOBAL %sum_at{0})",
                        k, struct_of(count, sum_type(type)), name, count, sum_type(type));
  }
  return code;
}

std::string matrix_descriptor(std::string_view name, std::uint64_t bits) {
  return fmt::format(R"(
      %{0}.units = lshr i64 ptrtoint (SHARED @shared to i64), 4
      %{0} = add i64 %{0}.units, {1}
      )",
                     name, bits);
}

std::string prepare_mbarrier(std::string_view signal, int arrivals) {
  return fmt::format("call void @llvm.nvvm.mbarrier.init.shared(SHARED %{}, i32 {})\n", signal,
                     arrivals);
}

std::string expect_bytes(std::string_view signal, int bytes) {
  return fmt::format(
      "call i64 @llvm.nvvm.mbarrier.arrive.expect.tx.scope.cta.space.cta(SHARED %{}, i32 {})\n",
      signal, bytes);
}

// The simulator's never gives up, so no loop is needed.
std::string await_phase(std::string_view signal, int parity) {
  return fmt::format(
      "call i1 @llvm.nvvm.mbarrier.try.wait.parity.scope.cta.space.cta(SHARED %{}, i32 {})\n",
      signal, parity);
}

std::string copy_box(int offset, std::string_view signal, int x, int y) {
  return fmt::format(R"(
      call void @llvm.nvvm.cp.async.bulk.tensor.g2s.tile.2d(
          ptr addrspace(7) addrspacecast (
              SHARED getelementptr (i8, SHARED @shared, i32 {}) to ptr addrspace(7)),
          SHARED %{}, ptr %map, i32 {}, i32 {}, i16 0, i64 0, i1 false, i1 false, i32 0)
      )",
                     offset, signal, x, y);
}

SimulatedKernel dump_boxes(const std::string& copies, int bytes, Words in,
                           const runtime::Device::Window& map) {
  std::string body = fmt::format(R"(
      %full = getelementptr i8, SHARED @shared, i32 {}
      %is_first = icmp eq i32 %t, 0
      br i1 %is_first, label %copy, label %dump
    copy:
      {}
      {} {}
      br label %dump
    dump:
      BARRIER
      {})",
                                 bytes, prepare_mbarrier("full", 1), expect_bytes("full", bytes),
                                 copies, await_phase("full", 0));
  for (int round = 0; round < bytes / 1024; ++round) {
    body += fmt::format(R"(
        %from{0} = getelementptr [128 x i64], SHARED @shared, i32 {0}, i32 %t
        %to{0} = getelementptr [128 x i64], GLOBAL %out, i32 {0}, i32 %t
        %piece{0} = load i64, SHARED %from{0}
        store i64 %piece{0}, GLOBAL %to{0})",
                        round);
  }
  return {body, "sm_90a", 128, 1, bytes + 8, std::move(in), bytes / 4, map};
}

}  // namespace kiln::test
