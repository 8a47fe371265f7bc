#include <cmath>

#include "flow/harness.h"

namespace kiln::test {
namespace {

Everywhere imported(const std::string& text) {
  return Everywhere(Program::parse("!v = tensor<?xf32>\n!m = tensor<?x?xf32>\n" + text));
}

interp::Array ints(std::vector<std::int64_t> shape, const std::vector<int>& values,
                   DType type = i32) {
  return make_array(type, std::move(shape), values);
}

TEST_CASE("scf.if runs one branch, whose size may come from a kernel") {
  const Everywhere f = imported(R"(
    func.func @f(%c: i1, %x: !v, %n: f32) -> !v {
      %whole = arith.fptosi %n : f32 to i64
      %k = arith.index_cast %whole : i64 to index
      scf.if %c {
        %checked = tensor.extract_slice %x[1] [%k] [1] : !v to !v
      }
      %r = scf.if %c -> !v {
        %head = tensor.extract_slice %x[0] [%k] [1] : !v to !v
        scf.yield %head : !v
      } else {
        %twice = arith.addf %x, %x : !v
        scf.yield %twice : !v
      }
      return %r : !v
    })");
  CHECK(f({number(i1, 1), floats({1, 2, 3}), number(f32, 2)}) == Arrays{floats({1, 2})});
  CHECK(f({number(i1, 0), floats({1}), number(f32, 9)}) == Arrays{floats({2})});
  f.check_fails({number(i1, 1), floats({1, 2}), number(f32, 2)}, "must end inside");
}

TEST_CASE("scf.for carries tensors and scalars") {
  const Everywhere f = imported(R"(
    func.func @f(%x: !v, %step: index, %end: i32) -> (!v, f32, i32) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %n = tensor.dim %x, %c0 : !v
      %zero = arith.constant 0.0 : f32
      %r:2 = scf.for %i = %c1 to %n step %step iter_args(%y = %x, %sum = %zero) -> (!v, f32) {
        %element = tensor.extract %y[%i] : !v
        %next = arith.addf %sum, %element : f32
        %updated = tensor.insert %next into %y[%i] : !v
        scf.yield %updated, %next : !v, f32
      }
      %two = arith.constant 2 : i32
      %total = scf.for %j = %two to %end step %two iter_args(%t = %two) -> (i32) : i32 {
        %product = arith.muli %t, %j : i32
        scf.yield %product : i32
      }
      return %r#0, %r#1, %total : !v, f32, i32
    })");
  CHECK(f({floats({1, 2, 3, 4, 5, 6}), number(i64, 2), number(i32, 7)}) ==
        Arrays{floats({1, 2, 3, 6, 5, 12}), number(f32, 12), number(i32, 96)});
  CHECK(f({floats({}), number(i64, 1), number(i32, -9)}) ==
        Arrays{floats({}), number(f32, 0), number(i32, 2)});
  f.check_fails({floats({1, 2}), number(i64, 0), number(i32, 0)}, "must be positive");
}

TEST_CASE("scf.while passes on other values than it carries, which may grow") {
  const Everywhere f = imported(R"(
    func.func @f(%x: !v, %most: index) -> (index, !v) {
      %c0 = arith.constant 0 : index
      %r:2 = scf.while (%now = %x) : (!v) -> (index, !v) {
        %n = tensor.dim %now, %c0 : !v
        %short = arith.cmpi slt, %n, %most : index
        scf.condition(%short) %n, %now : index, !v
      } do {
      ^bb0(%length: index, %y: !v):
        %longer = tensor.concat dim(0) %y, %y : (!v, !v) -> !v
        scf.yield %longer : !v
      }
      return %r#0, %r#1 : index, !v
    })");
  CHECK(f({floats({1, 2}), number(i64, 5)}) ==
        Arrays{number(i64, 8), floats({1, 2, 1, 2, 1, 2, 1, 2})});
  CHECK(f({floats({1}), number(i64, 0)}) == Arrays{number(i64, 1), floats({1})});
}

TEST_CASE("IREE's sort is stable, with a strict comparison or not") {
  const std::string predicate = GENERATE("ogt", "oge");
  const Everywhere f = imported(R"(
    func.func @f(%x: !m, %tags: tensor<4x?xi32>) -> (!m, tensor<4x?xi32>) {
      %r:2 = iree_linalg_ext.sort dimension(0) outs(%x, %tags : !m, tensor<4x?xi32>) {
      ^bb0(%a: f32, %b: f32, %p: i32, %q: i32):
        %before = arith.cmpf )" +
                                predicate + R"(, %a, %b : f32
        iree_linalg_ext.yield %before : i1
      } -> !m, tensor<4x?xi32>
      return %r#0, %r#1 : !m, tensor<4x?xi32>
    })");
  const auto matrix = [](const std::vector<float>& values) {
    return make_array(f32, {4, 2}, values);
  };
  CHECK(f({matrix({1, 5, 3, NAN, 1, 7, 3, 6}), ints({4, 2}, {0, 0, 1, 1, 2, 2, 3, 3})}) ==
        Arrays{matrix({3, 7, 3, 6, 1, 5, 1, NAN}), ints({4, 2}, {1, 2, 3, 3, 0, 0, 2, 1})});
}

const std::string kGreater = R"({
      ^bb0(%a: f32, %b: f32):
        %before = arith.cmpf ogt, %a, %b : f32
        iree_linalg_ext.yield %before : i1
      })";

TEST_CASE("IREE's topk keeps what its outputs hold, and topk_v2 does not") {
  const Everywhere f = imported(R"(
    !best = tensor<2xf32>
    !at = tensor<2xi32>
    func.func @f(%x: !v, %ids: tensor<?xi32>, %v: !best, %i: !at) -> (!best, !at, !at, !at, !best) {
      %old:2 = iree_linalg_ext.topk dimension(0) ins(%x : !v) outs(%v, %i : !best, !at) )" +
                                kGreater + R"( -> !best, !at
      %given:2 = iree_linalg_ext.topk_v2 dimension(0) is_sorted ins(%x, %ids : !v, tensor<?xi32>)
          outs(%v, %i : !best, !at) )" +
                                kGreater + R"( -> !best, !at
      %own:2 = iree_linalg_ext.topk_v2 dimension(0) ins(%x : !v) outs(%v, %i : !best, !at) )" +
                                kGreater + R"( -> !best, !at
      %values = iree_linalg_ext.topk_v2 dimension(0) ins(%x : !v) outs(%v : !best) )" +
                                kGreater + R"( -> !best
      return %old#0, %old#1, %given#1, %own#1, %values : !best, !at, !at, !at, !best
    })");
  CHECK(f({floats({NAN, 4, 1, 4}), ints({4}, {9, 8, 7, 6}), floats({5, 0}), ints({2}, {-1, -2})}) ==
        Arrays{floats({5, 4}), ints({2}, {-1, 1}), ints({2}, {6, 8}), ints({2}, {1, 3}),
               floats({4, 4})});
  f.check_fails({floats({1}), ints({1}, {0}), floats({5, 0}), ints({2}, {0, 0})}, "K must fit");
}

TEST_CASE("IREE's arg_compare counts from a base, or takes its indices") {
  const Everywhere f = imported(R"(
    !at = tensor<?xi32>
    func.func @f(%x: !m, %ids: tensor<?x?xi32>, %v: !v, %i: !at, %base: index) -> (!v, !at, !at) {
      %a0:2 = iree_linalg_ext.arg_compare dimension(1) ins(%x : !m) outs(%v, %i : !v, !at)
          index_base(%base : index) )" +
                                kGreater + R"( -> !v, !at
      %a1:2 = iree_linalg_ext.arg_compare dimension(1) ins(%x, %ids : !m, tensor<?x?xi32>)
          outs(%v, %i : !v, !at) )" +
                                kGreater + R"( -> !v, !at
      return %a0#0, %a0#1, %a1#1 : !v, !at, !at
    })");
  CHECK(f({make_array<int>(f32, {2, 3}, {1, 7, 7, 0, 1, 2}), ints({2, 3}, {5, 6, 7, 8, 9, 10}),
           floats({0, 3}), ints({2}, {-1, -1}), number(i64, 100)}) ==
        Arrays{floats({7, 3}), ints({2}, {101, -1}), ints({2}, {6, -1})});
}

TEST_CASE("IREE's gather checks the indices that its mask keeps") {
  const Everywhere f = imported(R"(
    func.func @f(%x: !m, %ids: tensor<?xi32>, %mask: tensor<?xi1>, %out: !m) -> !m {
      %r = iree_linalg_ext.gather dimension_map = [0]
          ins(%x, %ids, %mask : !m, tensor<?xi32>, tensor<?xi1>) outs(%out : !m) -> !m
      return %r : !m
    })");
  const auto matrix = [](const std::vector<int>& values) {
    return make_array(f32, {2, 2}, values);
  };
  const auto with_mask = [&](int second) {
    return Arrays{matrix({1, 2, 3, 4}), ints({2}, {1, 5}), ints({2}, {1, second}, i1),
                  matrix({9, 9, 8, 8})};
  };
  CHECK(f(with_mask(0)) == Arrays{matrix({3, 4, 8, 8})});
  f.check_fails(with_mask(1), "the index is 5, but the size is 2");
}

TEST_CASE("branches, loops and sorts that do not fit are refused") {
  const auto [ops, message] = GENERATE(table<std::string, std::string>({
      {"scf.if %c -> !v { scf.yield %x : !v }", "lacks a region"},
      {"scf.if %c -> !v { scf.yield %c : i1 } else { scf.yield %x : !v }", "should yield"},
      {"scf.for %i = %n to %c step %n iter_args(%s = %x) -> !v { scf.yield %s : !v }",
       "cannot count"},
      {"scf.while (%s = %x) : (!v) -> !v { scf.yield %s : !v } do { ^bb0(%t: !v): scf.yield %t : "
       "!v }",
       "should yield (i1, tensor<?xf32>)"},
      {"scf.while (%s = %x) : (!v) -> !v { scf.condition(%c) %s : !v } do { scf.yield %x : !v }",
       "cannot pass its region"},
      {"tensor.generate %n { ^bb0(%k: index): scf.for %i = %n to %n step %n {} } : !v",
       "supports no loop"},
      {"iree_linalg_ext.sort dimension(1) outs(%x : !v) " + kGreater, "has no axis 1"},
      {"iree_linalg_ext.sort dimension(0) outs(%x : !v) { ^bb0(%a: f32, %b: f32): "
       "iree_linalg_ext.yield %c : i1 }",
       "compares by more than its elements"},
      {"iree_linalg_ext.topk dimension(0) ins(%x, %x : !v, !v) outs(%x : !v) " + kGreater,
       "do not fit"},
      {"iree_linalg_ext.arg_compare dimension(0) ins(%x : !v) outs(%x : !v) " + kGreater,
       "do not fit"},
  }));
  CAPTURE(ops);
  CHECK_THROWS_WITH(imported("func.func @f(%c: i1, %n: index, %x: !v) -> !v {\n%r = " + ops +
                             "\nreturn %r : !v }"),
                    has(message));
}

}  // namespace
}  // namespace kiln::test
