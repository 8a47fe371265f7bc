// Computes each tensor once, however often the program spells it.
//
//   %a = reduce maximum (i < M; j < N) from %low { %x[i, j] }
//   %b = reduce maximum (p < M; q < N) from %low { %x[p, q] }      // uses of %b become uses of %a
//
// It also replaces the index of a loop of extent 1 by 0, and known elements of constants by their
// values, and asserts each condition once. Scalar folding and dead code are the builder's work.
#include <cstring>
#include <map>
#include <string_view>
#include <tuple>
#include <unordered_set>

#include "ir/blob.h"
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
      : Rewriter(builder), numbering_(function) {}

 private:
  using Key = std::tuple<Opcode, int, std::uint64_t, std::vector<Opcode>, Vals>;

  Vals rewrite(const Op& op) override {
    if (op.code == Opcode::read) {
      const auto element = known_element(op.operands[0], map(op.indices));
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
    if (op.code == Opcode::dense) return copy(op);
    Op nest = copy_header(op);
    for (const Val loop : op.loops) {
      if (loop->end == 1) bind_index(loop, 0);
    }
    copy_regions(op, nest);
    return b.append_nest(std::move(nest));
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
    return {op.code, op.rank, op.bits, op.combiners, numbers};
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
