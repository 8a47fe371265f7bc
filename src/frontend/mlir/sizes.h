// Sizes and offsets, which are best known before any kernel runs. The importer builds the integer
// arithmetic behind them as it builds any other; this reads it back as index expressions.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "ir/builder.h"

namespace kiln::mlir {

// Whether `expr` is small enough to build on. Without such a limit, a long chain of arithmetic
// would make an expression as deep as the program is long.
bool is_small(const ir::Expr& expr);

// The expression over loops and dimensions that is exactly the i64 `value`, if there is one.
std::optional<ir::Expr> as_index(ir::Val value);

class Sizes {
 public:
  explicit Sizes(ir::Builder& builder) : b(builder) {}

  // An element of an integer tensor, if dimensions, constants and the elements of arguments give
  // it. It is signed, except that an i1 is 0 or 1.
  std::optional<ir::Expr> element(ir::Val tensor, const std::vector<ir::Expr>& subscripts);

  // The same, or else a symbol that the call reads once a kernel has computed the element.
  ir::Expr read_size(ir::Val tensor, const std::vector<ir::Expr>& subscripts);

  // Runs `build`, and then forgets what holds only inside the branch or the loop that it builds.
  void within_region(const std::function<void()>& build);

  // As `element`, for a scalar that dimensions and constants give, with nothing to require of them.
  std::optional<ir::Expr> from_dimensions(ir::Val scalar);

  // Such an element, of type `type`, as an unsigned number.
  ir::Expr as_unsigned(const ir::Expr& value, DType type);

 private:
  // The values of a generic's body at one point.
  using Frame = std::unordered_map<ir::Val, ir::Expr>;
  using Result = std::optional<ir::Expr>;

  // Each gives nothing if it has to wait for a goal that it has added, or if there is no answer.
  Result need(Frame& frame, ir::Val value);
  Result need(Frame& frame, const ir::Expr& expr);
  Result read(ir::Val tensor, const std::vector<ir::Expr>& subscripts);
  Result read_inside(ir::Val tensor, const std::vector<ir::Expr>& subscripts);
  Result evaluate(Frame& frame, const ir::Op& op);
  Result select(Frame& frame, const ir::Op& op);

  Result arithmetic(const ir::Op& op, const ir::Expr& x, const ir::Expr& y);
  ir::Expr quotient(const ir::Expr& x, const ir::Expr& y);

  ir::Builder& b;
  std::map<std::pair<ir::Val, std::vector<ir::Expr>>, Frame> frames_;
  std::map<std::pair<ir::Val, std::vector<ir::Expr>>, ir::Val> computed_;
  std::unordered_set<ir::Val> plain_;              // what `from_dimensions` knows
  std::vector<std::pair<Frame*, ir::Val>> goals_;  // a stack, in place of recursion
};

}  // namespace kiln::mlir
