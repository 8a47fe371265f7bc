// Copies ops into a builder under a substitution of values. Every pass is made of this, so a loop
// index is rewritten the same way wherever it appears: in subscripts, bounds, shapes or arithmetic.
#pragma once

#include <unordered_map>
#include <vector>

#include "ir/builder.h"

namespace kiln::ir {

class Rewriter {
 public:
  explicit Rewriter(Builder& builder) : b(builder) {}
  Rewriter(const Rewriter&) = delete;
  Rewriter& operator=(const Rewriter&) = delete;
  virtual ~Rewriter() = default;

  void bind(Val original, Val replacement);
  void bind(std::span<const Val> originals, std::span<const Val> replacements);
  void bind_index(Val original, const Expr& replacement);

  // What now stands for something of the original. An unbound value stands for itself.
  Val map(Val original);
  Vals map(const Vals& originals);
  Expr map(const Expr& original) const;
  std::vector<Expr> map(const std::vector<Expr>& originals) const;
  Type map(Type original) const;

  // Rewrites the ops of `region` into the builder's open region, and returns its yields.
  Vals inline_region(const Region& region);

  // Rewrites a whole body, and finishes the builder.
  Function run(const Function& function) { return b.finish(inline_region(function.body)); }

 protected:
  // Builds what replaces `op`, and returns what replaces its results. A pass overrides this for
  // the ops it cares about and calls `copy` for the rest.
  virtual Vals rewrite(const Op& op) { return copy(op); }

  // Builds `op` again, calling `rewrite` for the ops in its regions.
  Vals copy(const Op& op);

  // `op` with its operands and indices mapped and new loops bound, but no regions or results yet.
  Op copy_header(const Op& op);
  void copy_regions(const Op& from, Op& to);

  Builder& b;

 private:
  std::unordered_map<Val, Val> values_;
  std::unordered_map<Val, Expr> indices_;
};

}  // namespace kiln::ir
