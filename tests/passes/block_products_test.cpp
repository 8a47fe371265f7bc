// The passes for serving: short integer sums inside scaled ones, rows that pick their matrix, and
// scans that are only summed.
#include <fmt/format.h>

#include <algorithm>

#include "ir/print.h"
#include "passes/harness.h"

namespace kiln::test {
namespace {

using ir::Opcode;

// `column` makes an i32 of `%q`, which takes the values of a whole byte.
std::string block_product(std::string_view column, std::string_view matrix = "0", int steps = 32) {
  return fmt::format(R"(
    func @f(%x: i8[M, 3, {2}], %w: i8[3, 37, 3, {2}], %s: i16[3, 37, 3], %e: i64[M]) -> i32[M, 37] {{
      %a = generic (m < M, b < 3, l < {2}) {{ %x[m, b, l] * 73 + 128 }}
      %d = reduce add (m < M, n < 37, b < 3; l < {2}) from i32(9) {{
        %q = %w[{1}, n, b, l; else 0] * 109
        yield sext<i32>(%a[m, b, l]) * ({0})
      }}
      %y = reduce add (m < M, n < 37; b < 3) from i32(1) {{
        %d[m, n, b] * sext<i32>(%s[{1}, n, b; else 0])
      }}
      return %y
    }})",
                     column, matrix, steps);
}

passes::Options with_instruction(bool Target::* instruction) {
  passes::Options options = options_for();
  options.target.has_dot_i16 = instruction != &Target::has_dot_i8;
  options.target.*instruction = true;
  options.weights = {"w", "s"};
  return options;
}

double bytes_of_words(const ir::Function& function) {
  double bytes = 0;
  for (const ir::Op* op : find_ops(function, Opcode::generic)) {
    const ir::Type& type = op->result()->type;
    if (type.element == i32 && type.shape.back() == 16)
      bytes += 4 * static_cast<double>(product(type.shape).constant_term());
  }
  return bytes;
}

TEST_CASE("a block's sum takes dot products, and its weights only the bits of their range") {
  const auto [column, bits] = GENERATE(table<std::string, int>({{"sext<i32>(%q)", 8},
                                                                {"zext<i32>(%q)", 8},
                                                                {"and(zext<i32>(%q), 63) - 32", 6},
                                                                {"lshr(zext<i32>(%q), 3)", 5},
                                                                {"and(zext<i32>(%q), 15) - 8", 4},
                                                                {"and(zext<i32>(%q), 7) + 300", 3},
                                                                {"and(zext<i32>(%q), 1)", 1}}));
  const auto [flag, code] =
      GENERATE(table<bool Target::*, Opcode>({{&Target::has_dot_pairs, Opcode::dot_pairs},
                                              {&Target::has_dot_u8i8, Opcode::dot_u8i8},
                                              {&Target::has_dot_i8, Opcode::dot_i8}}));
  CAPTURE(column, name_of(code));
  const std::string text = block_product(column);
  const ir::Function after = checked("block-products", text, {{{"M", 2}}}, with_instruction(flag));
  const bool would_saturate = code == Opcode::dot_pairs && bits == 8;
  CHECK(count_ops(after, would_saturate ? Opcode::dot_i16 : code) >= 8);
  CHECK(bytes_of_words(after) == 48 * 3 * 4 * bits);
  if (code == Opcode::dot_pairs) check_machine_code(text, {{{"M", 0}}, {{"M", 1}}, {{"M", 7}}});
}

TEST_CASE("a block's sum that no instruction takes is a loop in its reader") {
  const std::string text =
      GENERATE(block_product("sext<i32>(%q) * 3"), block_product("sext<i32>(%q)", "0", 7));
  const ir::Function after =
      checked("block-products", text, {{{"M", 2}}}, with_instruction(&Target::has_dot_pairs));
  CHECK(count_ops(after, Opcode::reduce) == 1);
  CHECK(count_ops(after, Opcode::for_loop) == 1);
}

TEST_CASE("the reader of a block's sum may itself be the sum of a block") {
  const char* text = R"(
    func @f(%x: i8[5, 3, 6], %w: i8[3, 6], %s: i8[3]) -> i32[] {
      %a = reduce add (i < 5, j < 3; k < 6) from i32(0) { sext<i32>(%x[i, j, k]) * sext<i32>(%w[j, k]) }
      %b = reduce add (i < 5; j < 3) from i32(8) { %a[i, j] * sext<i32>(%s[j]) }
      %c = reduce add (; i < 5) from i32(0) { srem(%b[i], i32(3)) }
      return %c
    })";
  CHECK(count_ops(checked("block-products", text), Opcode::reduce) < 3);
}

TEST_CASE("a read in a body's own loop is neither prefetched nor transposed ahead of it") {
  const std::string read = GENERATE("%x[l, i, j]", "%x[l, j, i]");
  lowered_and_checked(fmt::format(R"(
    func @f(%x: f32[3, N, N]) -> f32[N, N] {{
      %y = generic (i < N, j < N) {{ for (l < 3) carry (%sum = f32(0)) {{ %sum + {} }} }}
      return %y
    }})",
                                  read),
                      {{{"N", 37}}});
}

TEST_CASE("rows that pick a block matrix are right where that is out of range, too") {
  const std::string text =
      block_product(GENERATE("sext<i32>(%q)", "and(zext<i32>(%q), 15) - 8"), "%e[m]", 256);
  const ir::Function after =
      checked("block-products", text, {{{"M", 9}}}, with_instruction(&Target::has_dot_u8i8));
  CHECK(count_ops(after, Opcode::dot_u8i8) > 0);
  check_machine_code(text, {{{"M", 1}}, {{"M", 29}}});
}

TEST_CASE("a block product keeps four rows in registers, and stores no sums") {
  const ir::Function after =
      lowered_and_checked(block_product("and(zext<i32>(%q), 15)"), {{{"M", 5}}},
                          with_instruction(&Target::has_dot_pairs));
  CHECK(count_ops(after, Opcode::dot_pairs) == 8 * (4 + 1));
  CHECK(most_lanes(after) >= 16);
}

TEST_CASE("group-rows sorts the rows by their matrix, and leaves rows that share one already") {
  const auto routed = [](std::string_view loops, std::string_view shape, std::string_view row) {
    return fmt::format(R"(
      func @f(%x: f32[T, 8, 32], %w: f32[5, 128, 32], %e: i64[T]) -> f32[{1}] {{
        %y = reduce add ({0}; k < 32) from %x[t, 0, 1] {{ %x[t, {2}, k] * %w[%e[t], n, k; else 0] }}
        return %y
      }})",
                       loops, shape, row);
  };
  const std::string text = routed("t < T, n < 128", "T, 128", "0");
  const std::vector<Sizes> cases{{{"T", 0}}, {{"T", 1}}, {{"T", 9}}, {{"T", 10}}, {{"T", 45}}};
  CHECK(count_ops(checked("group-rows", text, cases), Opcode::scatter) == 1);
  check_machine_code(text, cases);
  CHECK(count_ops(
            checked("group-rows", routed("t < T, r < 8, n < 128", "T, 8, 128", "r"), {{{"T", 1}}}),
            Opcode::scatter) == 0);

  passes::Options options = options_for();
  options.weights = {"w"};
  CHECK_THAT(ir::print(lowered(parse_one(text), "lower", options)), has("blocks of ready panels"));
}

TEST_CASE("fuse-scans keeps no state that is only summed, or read at the end") {
  const auto recurrence = [](std::string_view step) {
    return fmt::format(R"(
      func @f(%q: i32[7, 12], %k: i32[7, 12], %v: i32[7, J]) -> (i32[7, J], i32[12, J]) {{
        %s = scan (i < 12, j < J; t < 7) axis 1 carry (%a = %k[0, i]) {{ %a * 3 + %k[t, i] * %v[t, j] }}
        %y = reduce add (t < 7, j < J; i < 12) from %v[t, j] {{ %q[t, i] * %s[i, t, j] }}
        %last = generic (i < 12, j < J) {{ %s[i, {}, j] }}
        return %y, %last
      }})",
                       step);
  };
  const auto states = [](const ir::Function& function) {
    return ir::print(find_ops(function, Opcode::scan).at(0)->result()->type);
  };
  const ir::Function after = checked("fuse-scans", recurrence("6"));
  CHECK(states(after) == "i32[2, 7, J]");
  CHECK(count_ops(after, Opcode::fold) == 1);
  CHECK(states(checked("fuse-scans", recurrence("5"))) == "i32[12, 7, J]");
  check_machine_code(recurrence("6"), {{{"J", 0}}, {{"J", 37}}});
}

TEST_CASE(
    "a scatter that promises unique places runs in parallel, and the interpreter verifies it") {
  const auto update = [](std::string_view place) {
    return fmt::format(R"(
      func @f(%x: f32[64, 8], %at: i64[40], %v: f32[40, 8]) -> f32[64, 8] {{
        %y = scatter %x (t < 40, j < 8) at [{}, j] unique else skip {{ %v[t, j] }}
        return %y
      }})",
                       place);
  };
  const ir::Function after = checked("fuse", update("%at[t] + 8*t - 64"), {{}});
  CHECK(find_ops(after, Opcode::scatter).at(0)->rank == 2);
  const ir::Function broken = parse_one(update("%at[t]"));
  CHECK_THROWS_WITH(interp::interpret(broken, random_arguments(broken, {})),
                    has("promises unique places"));
}

}  // namespace
}  // namespace kiln::test
