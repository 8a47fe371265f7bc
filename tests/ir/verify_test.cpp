#include "ir/verify.h"

#include "ir/builder.h"
#include "support/programs.h"

using namespace kiln;
using namespace kiln::ir;
using namespace kiln::test;

TEST_CASE("the verifier checks the signature") {
  const auto [text, message] = GENERATE(table<std::string, std::string>({
      {"(%x: f32[2*N]) {", "no parameter has N as a whole dimension"},
      {"(%x: f32[1, 1, 1, 1, 1, 1, 1, 1, 1]) {", "the rank is 9, but at most 8"},
      {"(%x: f32[-1]) {", "f32[-1] has a negative size"},
      {"(%x: f32[2147483648, 1073741824]) {", "too large"},
      {"(%x: f32[1]) { size K = %x[0]", "an integer parameter"},
      {"(%x: i64[4]) { size K = %x[L] size L = %x[0]", "L is not defined where it is used"},
      {R"(() { require 5 multiple_of 2 "pairs")", "1:13: pairs: 5 is not a multiple of 2"},
  }));
  CHECK_THROWS_WITH(parse_one("func @f" + text + " return }"), has(message));
}

TEST_CASE("the verifier checks graph-level ops") {
  const auto [ops, message] = GENERATE(table<std::string, std::string>({
      {"%s = f32(1)", "2:6: 'constant': it cannot stand directly in a function"},
      {"generic () { %t = fill f32[] 0\n %t[] }", "cannot stand in the body of a tensor op"},
      {"generic () { load %x[0] }", "'load': it cannot stand"},
      {"generic () { broadcast<4>(f32(0)) }", "'broadcast': it cannot stand"},
      {"generic (1 <= i < N) { %x[i] }", "its loops must begin at 0"},
      {"generic (i < N, j < i) { %x[j] }", "the size i may not depend on i"},
      {"generic (i < N) { %x[i], %x[i] }", "yields is 2, but must be 1"},
      {"reduce add (; i < N, j < i) from f32(0) { %x[j] }", "may not depend on i"},
      {"reduce add (; i < N) from %x[i] { %x[i] }", "i is not defined where it is used"},
      {"reduce add (; i < N) from f64(0) { %x[i] }", "must be f64, not f32"},
      {"reduce sub (; i < N) from f32(0) { %x[i] }", "'sub' is not a combiner for f32"},
      {"reduce smax (; i < N) from f32(0) { %x[i] }", "'smax' is not a combiner for f32"},
      {"reduce ogt (; i < N, j < N) from f32(0) { %x[i] }", "reduced loops is 2, but must be 1"},
      {"fold (; i < N) carry (%a = f32(0)) { %a, %a }", "must be f32, not (f32, f32)"},
      {"generic () { if f32(0) else (f32(0)) { f32(1) } }", "its condition must be i1"},
      {"generic () { if i1(0) else (f32(0)) { i32(1) } }", "must be f32, not i32"},
      {"generic () { for (i < N) step 0 carry (%a = i64(0)) { i } }", "its step cannot be 0"},
      {"pack %x along [0] into f32[N, 4]", "the packed tensor has rank 2, but 1 axes are listed"},
      {"pack %x along [0, 1] into f32[N, 4]",
       "the list of tiled axes has axis 1 of a tensor of rank 1"},
      {"pack %x along [0, 0, 0] into f32[N, 2, 2]", "has axis 0 twice"},
      {"pack %x along [0, 0] into i32[N, 4]", "its results must be f32[N, 4], not i32[N, 4]"},
      {"pack %x along [0, 0] into f32[N, 4] padding %x", "its padding must be f32[], not f32[N]"},
      {"unpack %x along [0] into f32[N, 4]", "cannot have fewer axes"},
      {"group { pack %x along [0] into f32[N] }", "'pack': it cannot stand in a group"},
      {"group { sort %x by (%a, %b) { ogt(%a, %b) } }", "'sort': it cannot stand in a group"},
      {"generic () { %x[0; panels 0] }", "a panel has at least one column"},
      {"dense i32[3] [1, 2]", "i32[3] has 3 elements, but it holds 2"},
      {"dense i32[N] [1, 2]", "its shape must be static"},
      {"assert %x \"no\"", "must be i1[], not f32[N]"},
      {"group { %x }", "it yields %x, not a member"},
      {"group { generic (i < N) axes [1] { i } }", "its axes must be different parallel loops"},
      {"group { generic (i < N) axes [0] { i } generic (i < 2) axes [0] { i } }",
       "it runs to 2 where its group runs to N"},
      {"group { %a = generic (i < N) axes [0] { i } generic (i < N) axes [0] { %a[i + 1] } }",
       "it reads %a away from its own position"},
      {"alloc f32[N] generic (i < N) { i }", "cannot stand directly in a function at the kernel"},
  }));
  CHECK_THROWS_WITH(parse_one("func @f(%x: f32[N]) {\n" + ops + "\nreturn }"), has(message));
}

TEST_CASE("the verifier checks kernel-level ops") {
  const auto [ops, message] = GENERATE(table<std::string, std::string>({
      {"%e = %x[0]", "'read': it cannot stand in a kernel"},
      {"for (i < 2) { alloc f32[1] }", "cannot stand in a loop"},
      {"alloc f32[t]", "the size t may not depend on t"},
      {"if i1(1) else () { store %y[0] = f32(0) }", "cannot stand under an 'if'"},
      {"store %x[0] = f32(0)", "it writes to %x, which is read-only"},
      {"store %y[0] = i32(0)", "it writes i32 to f32[N]"},
      {"store %y[0] = %v if i1(1)", "its guard must be i1x4, not i1"},
      {"%w = load<8> %x[0] if oeq(%v, %v)", "its guard must be i1x8, not i1x4"},
      {"%w = load<0> %x[0]", "lanes, not 0"},
      {"%w = gather %x[iota<i32, 4>()]", "its offsets must be i64x4, not i32x4"},
      {"%w = %v + broadcast<8>(f32(0))", "differ in their lanes"},
      {"%w = shuffle<0, 8>(%v, %v)", "it picks lane 8 of 8"},
      {"%w = any(%v)", "must be i1x4, not f32x4"},
      {"%w = lanes (i < N) add from %v { %v }", "'add' is not a combiner for f32x4"},
      {"transpose (1) %y[0] = %x[0]", "indices is 5, but must be 6"},
      {"yield %v", "what it yields must be (), not f32x4"},
  }));
  CHECK_THROWS_WITH(parse_one("func @f(%x: f32[N]) { %y = alloc f32[N]\n"
                              "kernel (t < 1) { %v = load<4> %x[0]\n" +
                              ops + "\n} return }"),
                    has(message));
}

TEST_CASE("the verifier catches what only a faulty pass can build") {
  Builder b("f");
  const Val x = b.parameter("x", f32, {4});
  Val inner = nullptr;
  const Val y = b.generic({4}, [&](std::span<const Val> i) { return inner = b.read(x, {i[0]}); });

  SECTION("a value that escapes its region") {
    const Val z = b.generic({4}, [&](std::span<const Val>) { return inner; });
    CHECK_THROWS_WITH(verify(b.finish({y, z}), Level::graph), has("not defined where it is used"));
  }
  SECTION("an op that stands twice") {
    Function function = b.finish({y});
    function.body.ops.push_back(y->def);
    CHECK_THROWS_WITH(verify(function, Level::graph), has("defined twice"));
  }
  SECTION("a result type that does not follow from the loops") {
    Op op{.code = Opcode::generic, .loops = b.loops({4}), .rank = 1};
    b.add_region(op, {}, [&] { return Vals{b.real(f32, 0)}; });
    const Vals results = b.append(std::move(op), {Type::tensor(f32, {5})});
    CHECK_THROWS_WITH(verify(b.finish(results), Level::graph), has("must be f32[4], not f32[5]"));
  }
  SECTION("the wrong level") {
    const Function function = b.finish({y});
    CHECK(level_of(function) == Level::graph);
    CHECK_NOTHROW(verify(function, Level::graph));
    CHECK_THROWS_WITH(verify(function, Level::kernel), has("at the kernel level"));
  }
}

TEST_CASE("a returned buffer has no slot") {
  CHECK(level_of(parse_one("func @f() -> f32[1] { %y = alloc f32[1] return %y }")) ==
        Level::kernel);
  CHECK_THROWS_WITH(parse_one("func @f() -> f32[1] { %y = alloc f32[1] slot 0 return %y }"),
                    has("which has a slot"));
}
