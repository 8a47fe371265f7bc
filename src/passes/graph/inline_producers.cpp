// Computes a generic's elements where they are read, instead of storing them.
//
//   %t = generic (i < M, j < N) { exp(%x[i, j]) }
//   %s = reduce add (j < N; i < M) from %zero { %t[i, j] }
// becomes
//   %s = reduce add (j < N; i < M) from %zero { exp(%x[i, j]) }
//
// A producer stays if inlining would repeat much work: under a broadcast, or when it is expensive
// and read several times. Its cost includes what was inlined into it, so diamonds cannot blow up,
// and the links of a chain share one allowance for repeated work.
// What `bind` can compute once is not inlined into what every call computes, unless it is a view.
// Nor does a read of a tensor move past the scatter that overwrites it, which would cost a copy.
// A fill, a pack or an unpack is inlined as the generic that it stands for.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "analysis/access.h"
#include "analysis/body_part.h"
#include "analysis/concatenation.h"
#include "analysis/contraction.h"
#include "analysis/cost.h"
#include "analysis/dependence.h"
#include "analysis/updates.h"
#include "analysis/weights.h"
#include "ir/bounds.h"
#include "ir/fold.h"
#include "ir/packing.h"
#include "ir/rewriter.h"
#include "passes/graph/elements.h"
#include "passes/passes.h"

namespace kiln::passes {
namespace {

using namespace ir;
using namespace analysis;

constexpr int kViewCost = 1;        // one read: never worth storing
constexpr int kTrivialCost = 3;     // a read and a conversion
constexpr int kRepeatedCost = 64;   // what may be repeated per element, to save a trip to memory
constexpr int kLargestBody = 96;    // ops; bounds the copying along a long chain
constexpr int kLongestIndex = 128;  // atoms; a chain of reshapes can double them at each step
constexpr int kDeepestIndex = 8;
constexpr int kMaskCost = 16;
constexpr double kManyReads = 2;
constexpr double kFewRepeats = 1.125;  // as at the border of a padded image

bool has_short_indices(const Region& body) {
  bool are_short = true;
  walk(body, [&](const Op& op) {
    for (const Expr& index : op.indices)
      are_short &= is_manageable(index, kLongestIndex, kDeepestIndex);
  });
  return are_short;
}

// As the table of positions is with which frontends roll an axis. Inlined, it is part of a
// subscript.
bool is_index_arithmetic(const Op& generic) {
  const Val element = generic.body().yields[0];
  if (element->element() != i64) return false;
  bool uses_data = false;
  lift_arithmetic(element).for_each_value(
      [&](Val value) { uses_data |= value->role != Role::loop && value->role != Role::dimension; });
  return !uses_data;
}

// Its reader's loop over it is unrolled, which folds it to constants, or it leaves the loops.
bool is_tiny_table(const Op& generic) {
  constexpr int kLightBody = 8;
  return points(generic) <= kMostUnrolled && cost(generic.body()) <= kLightBody &&
         reads_of(generic).empty();
}

// Whether neighbouring elements come from places that are looked up: along the last loop, or along
// any.
bool gathers(const Op& generic, bool along_any) {
  const Dependence dependence(generic);
  return std::ranges::any_of(reads_of(generic), [&](const Op* read) {
    bool found = false;
    for (const Expr& subscript : read->indices) {
      subscript.for_each_value([&](Val value) {
        found |= value->role == Role::result &&
                 dependence.innermost(value) >= (along_any ? 0 : generic.rank - 1);
      });
    }
    return found;
  });
}

class Inliner : public Rewriter {
 public:
  Inliner(Builder& builder, const Function& function, const Options& options)
      : Rewriter(builder),
        options_(options),
        prover_(function),
        weights_(function, options.weights),
        overwrites_(find_overwrites(function)),
        stored_(function.body.yields.begin(), function.body.yields.end()) {
    for (const Op* op : function.body.ops) {
      stored_.insert(op->operands.begin(), op->operands.end());
      keep_for_concatenation(*op);
      const auto contraction = as_contraction(*op);
      const auto dependence = contraction ? std::optional<Dependence>(*op) : std::nullopt;
      const auto is_epilogue = [&] {
        return op->code == Opcode::generic && std::ranges::any_of(captures(*op), [&](Val used) {
                 return epilogues_.contains(used);
               });
      };
      const bool is_attention = op->code == Opcode::attention;
      const bool is_window = is_filter(*op);
      if (contraction || is_attention || is_window || is_epilogue())
        epilogues_.insert(op->result());
      for (std::size_t region = 0; region < op->regions.size(); ++region) {
        const bool is_body = region + 1 == op->regions.size();
        const double count = is_body || op->code == Opcode::scatter
                                 ? points(*op)
                                 : estimate(extents(op->parallel_loops()));
        walk(op->regions[region], [&](const Op& inner) {
          if (inner.code != Opcode::read) return;
          // The column factor is computed once for many rows: as it is packed, or in registers.
          // So are keys and values, and a mask is cheaper to compute than to store.
          const Val tensor = inner.operands[0];
          const bool is_packed =
              is_body && !epilogues_.contains(tensor) &&
              (is_attention || (contraction && !may_become_rows(*op, *contraction, tensor) &&
                                dependence->depends(inner.result(), contraction->column)));
          reads_[tensor].is_image |= is_window && !weights_.is_fixed(tensor);
          reads_[tensor].in_attention += is_attention;
          reads_[tensor].add(is_packed ? std::min(count, estimate(tensor->type.shape)) : count);
        });
      }
    }
    count_reads_through_views(function);
  }

 private:
  struct Reads {
    int places = 0;
    double elements = 0;
    double behind_views = 1;   // the most times that an element is read through one view
    double behind_slices = 1;  // the same, through views that repeat no element
    bool is_image = false;     // of a convolution, which wants to choose its layout
    int in_attention = 0;      // of the places: in an attention, or in a view that only those read

    void add(double count) {
      ++places;
      elements += count;
    }
  };

  // A CPU writes the parts in place, if most of them come out of heavy kernels anyway.
  void keep_for_concatenation(const Op& op) {
    const auto is_same_size = [&](Val used) {
      return heavy_.contains(used) && estimate(used->type.shape) == points(op);
    };
    const bool is_heavy =
        op.code == Opcode::generic
            ? as_concatenation(op) || std::ranges::any_of(captures(op), is_same_size)
            : op.code == Opcode::reduce && (as_contraction(op) || is_filter(op));
    if (is_heavy) heavy_.insert(op.result());
    const auto joined = as_concatenation_in_place(op, options_.target,
                                                  [&](Val part) { return heavy_.contains(part); });
    if (!joined) return;
    in_place_.insert(op.result());
    for (const Concatenation::Part& part : joined->parts) in_place_.insert(part.tensor());
  }

  static bool is_filter(const Op& op) {
    return op.code == Opcode::reduce && BodyPart(op.body(), op.body().yields[0]).has_window(op);
  }

  // `channels-last` makes the filters of a convolution its columns.
  bool may_become_rows(const Op& op, const Contraction& contraction, Val tensor) const {
    return !weights_.is_fixed(tensor) && op.reduced_loops().size() > 1 &&
           BodyPart(op.body(), contraction.column_operand).has_window(op);
  }

  void count_reads_through_views(const Function& function) {
    for (auto op = function.body.ops.rbegin(); op != function.body.ops.rend(); ++op) {
      if ((*op)->code != Opcode::generic || cost((*op)->body()) > kViewCost) continue;
      const Reads own = reads_[(*op)->result()];
      const double repeats = own.elements / points(**op) / std::max(own.places, 1);
      for (const Val source : captures(**op)) {
        Reads& reads = reads_[source];
        // Storing the source computes all of it, however small a slice of it the view is.
        const double share = std::min(points(**op) / estimate(source->type.shape), 1.0);
        reads.behind_views =
            std::max({reads.behind_views, repeats * share, own.behind_views * share});
        if (points(**op) <= estimate(source->type.shape))
          reads.behind_slices = std::max({reads.behind_slices, repeats, own.behind_slices});
        reads.in_attention += own.in_attention == own.places;
      }
    }
  }

  // An attention skips the keys that its mask rules out, but only if it sees the formula.
  bool is_cheap_mask(Val original, const Op& producer) {
    const Val element = producer.body().yields[0];
    const bool is_mask = element->element() == i1 ||
                         (element->is(Opcode::select) && element->def->operands[1]->as_constant() &&
                          element->def->operands[2]->as_constant());
    const Reads& reads = reads_[original];
    return is_mask && reads.in_attention == reads.places && cost(producer.body()) <= kMaskCost;
  }

  // As the sum of a layer's result and its input does, in a network with residual connections.
  static bool joins_a_contraction(const Op& producer) {
    Vals inputs = captures(producer);
    std::erase_if(inputs, [&](Val input) {
      return !input->type.is_tensor || estimate(input->type.shape) < points(producer);
    });
    return inputs.size() > 1 && std::ranges::any_of(inputs, [](Val input) {
             return input->def && as_contraction(*input->def);
           });
  }

  Vals rewrite(const Op& op) override {
    if (op.code == Opcode::read && inlined_.contains(op.operands[0]) &&
        !is_left_to_bind(op.operands[0]) && !reads_overwritten(map(op.operands[0])))
      return {element_at(b, prover_, *map(op.operands[0])->def, map(op.indices))};
    if (is_loop_nest(op)) reader_ = &op;
    if (op.code == Opcode::scatter && overwrites_.contains(&op))
      overwritten_.insert(map(op.operands[0]));
    Vals results = copy(op);
    if (op.code == Opcode::generic && should_inline(op.result(), *results[0]->def))
      inlined_.insert(op.result());
    return results;
  }

  bool is_left_to_bind(Val producer) {
    return weights_.is_prepared(producer) && !weights_.is_prepared(reader_->result()) &&
           cost(map(producer)->def->body()) > kViewCost;
  }

  bool reads_overwritten(Val producer) const {
    return !overwritten_.empty() && std::ranges::any_of(captures(*producer->def), [&](Val used) {
      return overwritten_.contains(used) &&
             estimate(producer->type.shape) <= estimate(used->type.shape);
    });
  }

  bool should_inline(Val original, const Op& producer) {
    const int body_cost = cost(producer.body());
    const auto decline = [&](std::string_view reason) {
      options_.remark({*original->def, "is not inlined", reason});
      return false;
    };
    for (const Val source : captures(*original->def)) {
      if (inlined_.contains(source) && estimate(source->type.shape) >= points(producer))
        repeated_[original] = std::max(repeated_[original], repeated_[source]);
    }
    if (!has_short_indices(producer.body())) return decline("its subscripts are too long");
    if (in_place_.contains(original)) return decline("a concatenation is written in place");
    if (body_cost <= kViewCost) return true;
    if (stored_.contains(original)) return false;
    if (std::ssize(producer.body().ops) > kLargestBody) return decline("its body is too long");
    if (is_cheap_mask(original, producer) || is_index_arithmetic(producer) ||
        is_tiny_table(producer))
      return true;
    const bool narrows = epilogues_.contains(original) && body_cost > kTrivialCost &&
                         size_of(original->element()) == 1;
    if ((reads_[original].places > 1 && (narrows || joins_a_contraction(producer))) ||
        (epilogues_.contains(original) && reads_[original].behind_slices > kManyReads))
      return decline("a contraction can store it in place of its own result");
    const Reads reads = reads_[original];
    // A single element is loop-invariant wherever it is read, so only its code is repeated.
    const double repeats = points(producer) == 1 ? reads.places : reads.elements / points(producer);
    const bool is_trivial = body_cost <= kTrivialCost &&
                            (repeats <= reads.places ||
                             !(epilogues_.contains(original) || gathers(producer, reads.is_image)));
    if (is_trivial || (reads.places == 1 && repeats <= 1)) return true;
    if (repeats > kFewRepeats * reads.places)
      return decline("a reader would compute each element many times");
    if (!options_.target.chip && reads.places > kManyReads && is_transform(producer.result()))
      return decline("it is a stencil under another, and a chain keeps it in the cache");
    if (reads.behind_views > kManyReads)
      return decline("one of its readers needs it stored anyway");
    repeated_[original] += (reads.places - 1) * body_cost;
    return repeated_[original] <= kRepeatedCost ||
           decline("it is expensive, and read in several places");
  }

  const Options& options_;
  Prover prover_;
  Weights weights_;
  Overwrites overwrites_;
  std::unordered_set<Val> overwritten_;  // by the scatters so far, in the new function
  const Op* reader_ = nullptr;           // the nest being rewritten
  std::unordered_set<Val> stored_;       // needed as whole tensors anyway
  std::unordered_set<Val> epilogues_;  // contractions, and what is better computed in their kernel
  std::unordered_map<Val, Reads> reads_;
  std::unordered_set<Val> inlined_;
  std::unordered_set<Val> heavy_;          // a contraction or a filter, or all of one made over
  std::unordered_set<Val> in_place_;       // concatenations, and their parts
  std::unordered_map<Val, int> repeated_;  // the cost that inlining has added along its chain
};

}  // namespace

Function inline_producers(const Function& function, const Options& options) {
  const Weights weights(function, options.weights);
  // With padding of its own a pack is no view, and as a generic it would be too large to prepare.
  const Function ordered = with_readers_first(with_generics(function, [&](const Op& op) {
    return op.operands.size() > 1 && weights.is_prepared(op.result());
  }));
  Builder builder(ordered);
  return Inliner(builder, ordered, options).run(ordered);
}

}  // namespace kiln::passes
