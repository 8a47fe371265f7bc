// Computes each tensor once, however often the program spells it.
//
//   %a = reduce maximum (i < M; j < N) from %low { %x[i, j] }
//   %b = reduce maximum (p < M; q < N) from %low { %x[p, q] }      // uses of %b become uses of %a
//
// It also replaces the index of a loop of extent 1 by 0, and known elements of constants by their
// values, and asserts each condition once. Scalar folding and dead code are the builder's work.
//
// A read of a fill is its value, and a pack or an unpack of a fill is a fill. An unpack undoes a
// pack, and a pack undoes an unpack that dropped no padding.
#include <cstring>
#include <map>
#include <string_view>
#include <tuple>
#include <unordered_set>

#include "ir/blob.h"
#include "ir/packing.h"
#include "passes/graph/elements.h"
#include "passes/graph/numbering.h"
#include "passes/passes.h"

namespace kiln::passes {
namespace {

using namespace ir;

// The element that `read` gives, if it reads a constant at constant subscripts.
std::optional<Scalar> known_element(Val tensor, const std::vector<Expr>& subscripts) {
  if (!tensor->is(Opcode::dense) || tensor->def->data->is_deferred()) return std::nullopt;
  for (std::size_t axis = 0; axis < subscripts.size(); ++axis) {
    const std::int64_t subscript = subscripts[axis].as_constant().value_or(-1);
    if (subscript < 0 || subscript >= tensor->type.shape[axis].constant_term()) return std::nullopt;
  }
  Scalar element{tensor->element()};
  const int size = size_of(element.type);
  std::memcpy(&element.bits,
              tensor->def->data->bytes().data() +
                  linearize(subscripts, tensor->type.shape).constant_term() * size,
              size);
  return element;
}

class Simplifier : public Rewriter {
 public:
  Simplifier(Builder& builder, const Function& function)
      : Rewriter(builder), numbering_(function), prover_(function) {}

 private:
  using Key = std::tuple<Opcode, int, int, std::uint64_t, DType, std::vector<Opcode>,
                         std::vector<int>, Vals>;

  Vals rewrite(const Op& op) override {
    if (op.code == Opcode::read) {
      const Val tensor = map(op.operands[0]);
      if (tensor->is(Opcode::fill)) return {element_at(b, prover_, *tensor->def, map(op.indices))};
      const auto element = known_element(tensor, map(op.indices));
      return element ? Vals{b.constant(*element)} : copy(op);
    }
    if (op.code == Opcode::assertion && !asserted_.insert(map(op.operands[0])).second) return {};
    if (!is_loop_nest(op) && op.code != Opcode::dense) return copy(op);

    const Op* first = op.code == Opcode::dense ? first_constant(op)
                                               : nests_.try_emplace(key_of(op), &op).first->second;
    if (first != &op) {
      numbering_.bind(op.results, first->results);
      return map(first->results);
    }
    if (op.code == Opcode::dense || op.code == Opcode::fill) return copy(op);
    if (is_named_nest(op)) return {simplify_packing(copy_header(op), op.result()->type)};
    Op nest = copy_header(op);
    for (const Val loop : op.loops) {
      if (loop->end == 1) bind_index(loop, 0);
    }
    copy_regions(op, nest);
    return b.append_nest(std::move(nest));
  }

  Val simplify_packing(Op op, const Type& type) {
    const bool is_pack = op.code == Opcode::pack;
    const Fit fit = fit_of(op, prover_);
    // Whether each element of the result is one of the source.
    const bool is_covered = fit == Fit::exact || (fit == Fit::padded && !is_pack);
    const Scalar zero{type.element, 0};
    const auto padding = op.operands.size() > 1 ? fill_value(op.operands[1]) : zero;
    if (is_covered || padding == zero) op.operands.resize(1);

    const Val source = op.operands[0];
    if (const auto value = fill_value(source); value && (is_covered || value == padding))
      return b.fill(type.shape, *value);
    if (is_covered && source->is(is_pack ? Opcode::unpack : Opcode::pack) &&
        source->def->plain_axes == op.plain_axes && source->def->operands[0]->type == type)
      return source->def->operands[0];
    return b.append(std::move(op), {type})[0];
  }

  Key key_of(const Op& op) {
    Vals numbers = numbering_.map(op.operands);
    for (int position = 0; position < std::ssize(op.loops); ++position) {
      numbers.push_back(numbering_.number_loop(op.loops[position], position));
      if (op.loops[position]->end == 1) numbering_.bind_index(op.loops[position], 0);
    }
    for (const Region& region : op.regions) {
      for (const Val yield : numbering_.number_region(region)) numbers.push_back(yield);
    }
    return {op.code,      op.rank,       op.scan_axis, op.bits, op.result()->element(),
            op.combiners, op.plain_axes, numbers};
  }

  const Op* first_constant(const Op& op) {
    const Type& type = op.result()->type;
    if (op.data->is_deferred())
      return deferred_.try_emplace({type.element, type.shape, op.data.get()}, &op).first->second;
    const std::string_view bytes(reinterpret_cast<const char*>(op.data->bytes().data()),
                                 op.data->size());
    return constants_.try_emplace({type.element, type.shape, bytes}, &op).first->second;
  }

  Numbering numbering_;
  Prover prover_;
  std::unordered_set<Val> asserted_;
  std::map<Key, const Op*> nests_;
  std::map<std::tuple<DType, Shape, std::string_view>, const Op*> constants_;
  std::map<std::tuple<DType, Shape, const Blob*>, const Op*> deferred_;
};

}  // namespace

Function simplify(const Function& function, const Options& /*options*/) {
  Builder builder(function);
  return Simplifier(builder, function).run(function);
}

}  // namespace kiln::passes
