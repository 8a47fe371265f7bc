// Indices that come from data: the check-indices pass, and the interpreter's own check.
#include <fmt/core.h>

#include <limits>

#include "check/stages.h"
#include "harness.h"
#include "ir/print.h"

namespace kiln::test {
namespace {

using Arrays = std::vector<interp::Array>;
using Indices = std::vector<std::int64_t>;

interp::Array integers(const Indices& values) {
  return make_array(i64, {std::ssize(values)}, values);
}

interp::Array integer(std::int64_t value) { return make_array<std::int64_t>(i64, {}, {value}); }

// 10, 11 ...
interp::Array table_of(std::int64_t size) {
  Indices values;
  while (std::ssize(values) < size) values.push_back(10 + std::ssize(values));
  return integers(values);
}

// The source in the interpreter, and its code on every kind of target.
class Everywhere {
 public:
  explicit Everywhere(const std::string& text) : source_(parse_one(text)) {
    check_round_trip(source_);
    check_round_trip(lowered(source_, "check-indices"));
    for (const std::string& target : kEveryTarget)
      code_.push_back(compile(Program::parse(text, "test.kiln"), {.target = target}).function("f"));
  }

  Arrays run(const Arrays& arguments) const {
    Arrays results = interp::interpret(source_, arguments);
    for (const CompiledFunction& code : code_) CHECK(checking::call(code, arguments) == results);
    return results;
  }

  Indices result(const Arrays& arguments) const {
    return values_of<std::int64_t>(run(arguments)[0]);
  }

  void fails(const Arrays& arguments, std::int64_t index, std::int64_t size,
             const std::string& place = "test.kiln:") const {
    const std::string numbers = fmt::format("the index is {}, but the size is {}", index, size);
    CHECK_THROWS_WITH(interp::interpret(source_, arguments), has(numbers) && has(place));
    for (const CompiledFunction& code : code_)
      CHECK_THROWS_WITH(checking::call(code, arguments), has(numbers) && has(place));
  }

 private:
  ir::Function source_;
  std::vector<CompiledFunction> code_;
};

std::string lookup(const std::string& op, const std::string& shape = "N") {
  return fmt::format("func @f(%x: i64[V], %ids: i64[N]) -> i64[{}] {{\n%y = {}\nreturn %y }}",
                     shape, op);
}

std::string each_id(const std::string& body) { return lookup("generic (i < N) {\n" + body + "}"); }

int count_checks(const std::string& text) {
  return count_ops(lowered(parse_one(text), "simplify"), ir::Opcode::assertion);
}

TEST_CASE("an index from data that is out of range ends the call") {
  const Everywhere gather(each_id("%x[%ids[i]]"));
  CHECK(gather.result({table_of(3), integers({2, 0, 2})}) == Indices{12, 10, 12});
  using Limits = std::numeric_limits<std::int64_t>;
  for (const std::int64_t size : {0, 3}) {
    for (const std::int64_t index : Indices{size, -1, 1LL << 32, Limits::min(), Limits::max()})
      gather.fails({table_of(size), integers({index})}, index, size, "test.kiln:3:1: ");
  }
  Indices many(5000, 1);
  many[4321] = 7;
  gather.fails({table_of(3), integers(many)}, 7, 3, "axis 0 of 'x'");
  CHECK(gather.result({table_of(0), integers({})}).empty());
}

TEST_CASE("an index is checked even where no result needs its element") {
  const Everywhere sliced(R"(
    func @f(%x: i64[V], %ids: i64[N]) -> i64[] {
      %all = generic (i < N) { %x[%ids[i]] }
      %first = generic () { %all[0] }
      return %first
    })");
  sliced.fails({table_of(3), integers({0, 5})}, 5, 3);
}

TEST_CASE("a fill value or a select takes the place of the error") {
  const Arrays arguments{table_of(3), integers({1, -100, 3})};
  CHECK(Everywhere(each_id("%x[%ids[i]; else 0]")).result(arguments) == Indices{11, 0, 0});
  CHECK(Everywhere(each_id("%x[%ids[i]; else -1]")).result(arguments) == Indices{11, -1, -1});
  CHECK(Everywhere(each_id("%x[%ids[i]; else i * 2]")).result(arguments) == Indices{11, 2, 4});

  const Everywhere ignoring(each_id("select(eq(%ids[i], -100), 7, 2 * %x[%ids[i]])"));
  CHECK(ignoring.result({table_of(3), integers({1, -100})}) == Indices{22, 7});
  CHECK(ignoring.result({table_of(0), integers({-100})}) == Indices{7});
  ignoring.fails(arguments, 3, 3);

  // The element decides the select, so it is used either way.
  Everywhere(each_id("%e = %x[%ids[i]]\nselect(sgt(%e, 0), %e, 1)"))
      .fails({table_of(3), integers({4})}, 4, 3);
}

TEST_CASE("each axis and each level of a lookup has its own check") {
  const Everywhere rows(R"(
    func @f(%x: i64[2, 3], %ids: i64[N]) -> i64[N] {
      %y = generic (i < N) { %x[i - 1, %ids[%ids[i]]] }
      return %y
    })");
  const auto matrix = make_array<int>(i64, {2, 3}, {1, 2, 3, 4, 5, 6});
  CHECK(rows.result({matrix, integers({1, 2, 0})}) == Indices{0, 1, 5});
  rows.fails({matrix, integers({0, 2})}, 2, 2, "axis 0 of 'ids'");
  rows.fails({matrix, integers({0, 0, 0, 3})}, 3, 3, "axis 1 of 'x'");
}

TEST_CASE("indices are checked in loops, branches and carried state") {
  const auto chain = integers({1, 2, 9});
  const Everywhere hops(each_id("for (k < i) carry (%at = i64(0)) { %ids[%at] }"));
  CHECK(hops.result({table_of(1), integers({1, 2, 9, 0})}) == Indices{0, 1, 2, 9});
  hops.fails({table_of(1), integers({1, 2, 9, 0, 0})}, 9, 5);

  const Everywhere spans(
      each_id("for (%ids[i] <= k < %ids[i] + 2) carry (%s = i64(0)) { %s + %x[k] }"));
  CHECK(spans.result({table_of(3), integers({0, 1})}) == Indices{21, 23});
  spans.fails({table_of(3), integers({2})}, 3, 3);

  const Everywhere branch(each_id("if slt(%ids[i], 5) else (i64(-1)) { %x[%ids[i]] }"));
  CHECK(branch.result({table_of(3), chain}) == Indices{11, 12, -1});
  branch.fails({table_of(2), chain}, 2, 2);

  const Everywhere walk(lookup("scan (; j < N) carry (%at = i64(1)) { %ids[%at] }"));
  CHECK(walk.result({table_of(1), integers({1, 0, 9})}) == Indices{0, 1, 0});
  walk.fails({table_of(1), chain}, 9, 3);

  const Everywhere before(lookup("reduce add (i < N; j < i) from i64(0) { %x[%ids[j]] }"));
  CHECK(before.result({table_of(3), chain}) == Indices{0, 11, 23});
  before.fails({table_of(2), chain}, 2, 2);

  Everywhere(lookup("reduce add (i < N; j < 0) from %x[%ids[i]] { j }"))
      .fails({table_of(3), chain}, 9, 3);
}

TEST_CASE("a scatter's place is checked, unless it is skipped or its element is kept") {
  const auto counting = [](const std::string& rest) {
    return Everywhere(lookup("scatter %x (k < N) at [%ids[k]] " + rest, "V"));
  };
  const Arrays arguments{table_of(2), integers({1, -1, 1})};
  counting("carry (%old) { %old + 1 }").fails(arguments, -1, 2);
  counting("carry (%old) { select(sgt(%old, -5), %old, k) }").fails(arguments, -1, 2);
  CHECK(counting("else skip carry (%old) { %old + 1 }").result(arguments) == Indices{10, 13});
  const Everywhere masked = counting("carry (%old) { select(eq(%ids[k], -1), %old, %old + 1) }");
  CHECK(masked.result(arguments) == Indices{10, 13});
  masked.fails({table_of(2), integers({2})}, 2, 2);

  CHECK_THROWS_WITH(counting("carry (%old) { %ids[%old] }"), has("give this read a fill value"));
}

TEST_CASE("a scalar argument is data, unless it sizes the op") {
  const auto shifted = [](const char* size) {
    return Everywhere(fmt::format(R"(
      func @f(%x: i64[N], %by: i64) -> i64[{0}] {{
        size P = %by[0]
        %y = generic (i < {0}) {{ %x[i - P] }}
        return %y
      }})",
                                  size));
  };
  CHECK(shifted("N + P").result({table_of(2), integer(1)}) == Indices{0, 10, 11});
  shifted("N").fails({table_of(2), integer(1)}, -1, 2);
}

TEST_CASE("the index of a size is checked too") {
  const auto length = [](const char* offset) {
    return compile(Program::parse(fmt::format(R"(
      func @f(%lengths: i64[2], %which: i64) -> i64[K] {{
        size W = %which[0]
        size K = %lengths[{}]
        %y = generic (i < K) {{ i }}
        return %y
      }})",
                                              offset)))
        .function("f");
  };
  CHECK(checking::call(length("W"), Arrays{integers({1, 2}), integer(1)})[0] == integers({0, 1}));
  CHECK_THROWS_WITH(checking::call(length("W"), Arrays{integers({1, 2}), integer(5)}),
                    has("must be read from inside 'lengths': 5 is more than 1"));
  CHECK_THROWS_WITH(length("2"), has("must be read from inside 'lengths'"));
}

TEST_CASE("attention needs no valid page for a position that it removes") {
  const std::string score = GENERATE("select(sge(%pages[j / 2], 0), %dot, f32(-inf))",
                                     "%dot + select(slt(%pages[j / 2], 0), f32(-inf), f32(0))");
  const Everywhere paged(fmt::format(R"(
    func @f(%kv: f32[P, 2, 2], %pages: i64[3]) -> f32[2] {{
      %y = attention (n < 2; j < 6) from f32(0) {{
        %dot = lanes (d < 2) add from f32(0) {{ sitofp<f32>(d) * %kv[%pages[j / 2], j % 2, d] }}
        yield {}, %kv[%pages[j / 2], j % 2, n]
      }}
      return %y
    }})",
                                     score));
  const auto cache = make_array<int>(f32, {2, 2, 2}, {1, 0, 3, 0, 5, 0, 7, 0});
  CHECK(paged.result({cache, integers({1, 0, -1})}) == Indices{4, 0});
  paged.fails({cache, integers({1, 2, -1})}, 2, 2);
}

TEST_CASE("a subscript that is always outside does not compile") {
  const auto compiled = [](const std::string& element, const std::string& rows = "M") {
    const std::string text = fmt::format(
        "func @f(%a: i64[M, 4096]) -> i64[{0}] {{\n%y = generic (i < {0}) {{ {1} }}\nreturn %y }}",
        rows, element);
    compile(Program::parse(text, "test.kiln"), {.target = "interp"});
    return compile(Program::parse(Program::parse(text).text()));
  };
  CHECK_THROWS_WITH(compiled("%a[i, 4096]"),
                    has("test.kiln:2:24") && has("is 4096, which is always outside the size 4096"));
  for (const char* element : {"%a[i + M, 0]", "%a[i - M, 0]", "%a[M, 0]", "%a[i, -1]"})
    CHECK_THROWS_WITH(compiled(element), has("always outside"));
  CHECK_NOTHROW(compiled("%a[i, 4096; else 0]"));
  CHECK_NOTHROW(compiled("%a[i + 1, 4095]"));
  CHECK_NOTHROW(compiled("%a[i, 4096]", "0"));
}

TEST_CASE("the program's own assertions speak before the checks") {
  const Program program = Program::parse(R"(
    func @f(%x: i64[V], %at: i64) -> i64[] {
      %y = generic () { %x[%at] }
      %ok = generic () { slt(%at, V) }
      assert %ok "no such token"
      return %y
    })");
  for (const std::string& target : kEveryTarget) {
    CHECK_THROWS_WITH(checking::call(compile(program, {.target = target}).function("f"),
                                     Arrays{table_of(2), integer(2)}),
                      has("no such token"));
  }
}

TEST_CASE("a saved module reports the index") {
  const Module module =
      Module::from_bytes(compile_to_bytes(Program::parse(each_id("%x[%ids[i]]"))));
  CHECK_THROWS_WITH(checking::call(module.function("f"), Arrays{table_of(2), integers({77})}),
                    has("the index is 77, but the size is 2"));
}

TEST_CASE("check-indices checks no more than it must") {
  const auto from_table = [](const std::string& subscript) {
    return fmt::format(R"(
      func @f(%table: f32[256, 64], %bytes: i8[N], %ids: i64[N]) -> (f32[N, 64], f32[N, 64]) {{
        %clamped = generic (i < N) {{ smin(smax(%ids[i], 0), 255) }}
        %y = generic (i < N, j < 64) {{ %table[{0}, j] }}
        %z = generic (i < N, j < 64) {{ -%table[{0}, j] }}
        return %y, %z
      }})",
                       subscript);
  };
  for (const char* safe : {"zext<i64>(%bytes[i])", "and(%ids[i], 255)", "%clamped[i]",
                           "%ids[i] % 256", "i", "16 * lshr(zext<i64>(%bytes[i]), 4) + 15"})
    CHECK(count_checks(from_table(safe)) == 0);
  for (const char* unsafe : {"sext<i64>(%bytes[i])", "%clamped[i] + 1", "%ids[i]"})
    CHECK(count_checks(from_table(unsafe)) == 1);

  const ir::Function after = lowered(parse_one(from_table("%ids[i]")), "simplify");
  const ir::Op* check = find_ops(after, ir::Opcode::reduce).at(0);
  CHECK(ir::print(product(extents(check->loops))) == "N");
}

}  // namespace
}  // namespace kiln::test
