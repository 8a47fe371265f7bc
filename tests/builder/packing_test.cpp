#include "driver/emit.h"
#include "harness.h"
#include "ir/parse.h"

namespace kiln::test {
namespace {

// The tiles of `height` by `width`, column of tiles first, and each transposed.
Data transposed_tiles(const Data& x, int height, int width, double padding) {
  const int rows = static_cast<int>(x.shape[0]), columns = static_cast<int>(x.shape[1]);
  Data packed{{(columns + width - 1) / width, (rows + height - 1) / height, width, height}, {}};
  for (int left = 0; left < columns; left += width) {
    for (int top = 0; top < rows; top += height) {
      for (int j = left; j < left + width; ++j) {
        for (int i = top; i < top + height; ++i)
          packed.values.push_back(i < rows && j < columns ? x(i, j) : padding);
      }
    }
  }
  return packed;
}

TEST_CASE("pack pads and permutes, and unpack undoes it") {
  Builder b("f");
  const Tensor x = b.input("x", f32, {b.dim("m"), b.dim("n")});
  const Index height = b.index_input("height");
  const Scalar padding = b.scalar_input("padding", f32);
  const Tiling fixed{.axes = {-1, 0}, .tiles = {8, 3}, .order = {1, 0}};
  const Tiling dynamic{.axes = {1, 0}, .tiles = {8, height}, .order = {1, 0}};
  const Tensor packed = pack(x, dynamic, padding * 2);
  const Runner runner = finish(b, {pack(x, fixed, -1), packed, unpack(packed, dynamic, x.shape())});
  for (const int n : kSizes) {
    for (const int tile : {1, 4, 9}) {
      const Data data = sample({7, n});
      runner.check({data, single(tile), single(50)},
                   {transposed_tiles(data, 3, 8, -1), transposed_tiles(data, tile, 8, 100), data});
    }
  }
  runner.check_fails({sample({7, 5}), single(0), single(0)}, "along axis 0 must be positive");
  runner.check_fails({sample({7, 5}), single(0x1p62), single(0)}, "must be at most 2^48");
}

TEST_CASE("the sizes of a packed tensor are checked at the call") {
  Builder b("f");
  const Tensor x = b.input("x", f32, {b.dim("n")});
  const Tensor tiles = b.input("tiles", f32, {2, 4});
  const Tiling tiling{{0}, {4}};
  const Runner runner = finish(b, {pack(x, tiling), unpack(tiles, tiling, x.shape())});
  runner.check({sample({8}), sample({2, 4})}, {sample({2, 4}), sample({8})});
  runner.check_fails({sample({7}), sample({2, 4})}, "there is no padding value");
  runner.check_fails({sample({20}), sample({2, 4})},
                     "count the tiles along plain axis 0: 2 is not 5");
}

bool divides(const ir::Expr& expr) {
  for (const ir::Term& term : expr.terms()) {
    for (const ir::Atom& atom : term.factors) {
      if (atom.kind == ir::Atom::Kind::value) continue;
      bool uses_loop = false;
      ir::Expr(atom).for_each_value([&](ir::Val v) { uses_loop |= v->role == ir::Role::loop; });
      const bool is_division =
          atom.kind == ir::Atom::Kind::floordiv || atom.kind == ir::Atom::Kind::mod;
      if (is_division && uses_loop) return true;
    }
  }
  return false;
}

TEST_CASE("a pack and an unpack cancel") {
  const bool starts_packed = GENERATE(false, true);
  const bool is_static = GENERATE(false, true);
  Builder b("f");
  const Index tiles = is_static ? Index(3) : b.dim("tiles");
  const Tensor packed = b.input("packed", f32, {2, tiles, 16, 8});
  const Tensor plain = b.input("plain", f32, {tiles * 8, 32});
  const Tiling tiling{.axes = {1, 0}, .tiles = {16, 8}, .order = {1, 0}};
  b.output(1 + (starts_packed ? pack(unpack(packed, tiling, plain.shape()), tiling, 0)
                              : unpack(pack(plain, tiling, 0), tiling, plain.shape())));
  const std::string text = driver::emit(b.finish(), {.target = "cpu"}, driver::Artifact::kiln_ir);
  CAPTURE(text);
  int kernels = 0;
  ir::walk(ir::parse(text, "lowered")[0].body, [&](const ir::Op& op) {
    kernels += op.code == ir::Opcode::kernel;
    for (const ir::Expr& index : op.indices) CHECK_FALSE(divides(index));
  });
  CHECK(kernels == 1);
}

}  // namespace
}  // namespace kiln::test
