// Turns the checks that reads and scatters imply (see ir/indexing.h) into assertions, so that later
// passes may move, repeat or drop any access.
//
//   %y = generic (t < T, j < D) { %table[%ids[t], j] }
// becomes
//   %y     = generic (t < T, j < D) { %table[%ids[t], j; else 0] }
//   %worst = reduce umax (; t < T, j < min(D, 1)) from i64(0) { %ids[t] }
//   %ok    = generic () { ult(%worst, V) }
//   assert %ok "an index is out of range for axis 0 of 'table'" index %worst size V
//
// These assertions come last, so that the program's own speak first.
#include <fmt/core.h>

#include <algorithm>
#include <deque>

#include "analysis/value_ranges.h"
#include "ir/fold.h"
#include "ir/print.h"
#include "ir/rewriter.h"
#include "passes/graph/index_probe.h"
#include "passes/passes.h"

namespace kiln::passes {
namespace {

using namespace ir;
using namespace analysis;

class IndexChecker {
 public:
  explicit IndexChecker(const Function& function)
      : function_(function), prover_(function), b(function) {}

  // The function, with its checks added at the end.
  Function run() {
    for (const Op* op : function_.body.ops) check_nest(*op);
    for (const ElementSymbol& element : function_.elements) check_size(element);
    Function whole = b.finish({});
    whole.body.ops.insert(whole.body.ops.begin(), function_.body.ops.begin(),
                          function_.body.ops.end());
    whole.body.yields = function_.body.yields;
    return whole;
  }

 private:
  // A size is read before the kernels run, so its index is a requirement.
  void check_size(const ElementSymbol& element) {
    const auto& [symbol, parameter, offset] = element;
    const Expr count = product(parameter->type.shape);
    bool is_checked = prover_.non_negative(-offset - 1) || prover_.non_negative(offset - count);
    offset.for_each_value([&](Val value) { is_checked |= value->role == Role::element; });
    if (!is_checked) return;
    b.location = function_.location;
    const std::string reason =
        fmt::format("the size {} must be read from inside '{}'", print(symbol), parameter->name);
    b.require(Relation::at_most, 0, offset, reason);
    b.require(Relation::at_most, offset, count - 1, reason);
  }

  void check_nest(const Op& nest) {
    if (!has_checked_access(nest)) return;
    const Indexing indexing(nest);
    for (const Op* access : indexing.accesses()) {
      if (!access->is_checked) continue;
      b.location = access->location;
      const std::vector<Expr> subscripts = subscripts_of(*access);
      const Shape& shape = access->operands[0]->type.shape;
      // A required bound may leave a padding no inside, which is no mistake.
      const auto outside = indexing.axis_always_outside(*access, Prover());
      if (outside && indexing.axis_always_outside(*access, prover_)) {
        refuse(
            fmt::format("{}: the index is {}, which is always outside the size {}; if that is "
                        "meant, say what to do instead with 'else' or 'at_or'",
                        describe_stray_index(*access, *outside),
                        print(lift_arithmetic(subscripts[*outside])), print(shape[*outside])));
      }
      for (const int axis : indexing.data_axes(*access)) {
        if (is_within(subscripts[axis], shape[axis])) continue;
        subscripts[axis].for_each_value([&](Val value) {
          if (indexing.depends_on_old(value))
            refuse(
                "an index that depends on the element that a scatter replaces cannot be "
                "checked; give this read a fill value");
        });
        add_check(nest, indexing, *access, axis);
      }
    }
  }

  // Each value from data stands for a loop over its range, which the prover understands.
  bool is_within(const Expr& subscript, const Expr& size) {
    if (!ranges_) ranges_.emplace(function_.body);
    std::deque<Value> loops;
    try {
      return prover_.within(lift_arithmetic(subscript).substitute([&](Val value) -> Expr {
        const Interval values = ranges_->of(value);
        if (value->role != Role::result || !values.is_bounded()) return value;
        return &loops.emplace_back(Value{
            .id = value->id, .role = Role::loop, .begin = values.low, .end = values.high + 1});
      }),
                            size);
    } catch (const Error&) {
      return false;  // a bound overflows
    }
  }

  void add_check(const Op& nest, const Indexing& indexing, const Op& access, int axis) {
    const Expr size = max(access.operands[0]->type.shape[axis], 0);
    // 0 stands for no index at all, so along an empty axis the indices must move away from it.
    const Expr is_empty = prover_.non_negative(size - 1) ? Expr(0) : 1 - min(size, 1);
    const auto shift = [&] {
      return b.scalar(Opcode::shl, {b.index(is_empty), b.integer(i64, 62)});
    };
    const auto encode = [&](Val index) {
      return b.scalar(Opcode::umax, {b.scalar(Opcode::add, {index, shift()}), b.index(is_empty)});
    };
    const Val worst =
        largest_index(b, {nest, indexing, access, subscripts_of(access)[axis], encode});
    b.location = access.location;
    const Val holds = b.generic({}, [&](std::span<const Val>) {
      return b.scalar(Opcode::ult, {b.read(worst, {}), b.index(size + is_empty)});
    });
    const Val index = is_empty == 0 ? worst : b.generic({}, [&](std::span<const Val>) {
      return b.scalar(Opcode::sub, {b.read(worst, {}), shift()});
    });
    b.append({.code = Opcode::assertion,
              .operands = {holds, index},
              .indices = {size},
              .text = describe_stray_index(access, axis)},
             {});
  }

  [[noreturn]] void refuse(const std::string& message) const {
    throw Error(Error::Kind::program, message, b.location.source());
  }

  const Function& function_;
  Prover prover_;
  std::optional<ValueRanges> ranges_;
  Builder b;
};

// Fusion is decided afresh, and a check may need to read any member.
Function without_groups(const Function& function) {
  struct Ungrouper : Rewriter {
    using Rewriter::Rewriter;
    Vals rewrite(const Op& op) override {
      return op.code == Opcode::group ? inline_region(op.body()) : copy(op);
    }
  };
  if (std::ranges::count(function.body.ops, Opcode::group, &Op::code) == 0) return function;
  Builder builder(function);
  return Ungrouper(builder).run(function);
}

}  // namespace

Function check_indices(const Function& function, const Options& /*options*/) {
  const Function nests = without_groups(function);
  return without_index_checks(IndexChecker(nests).run());
}

}  // namespace kiln::passes
