// Builds one entry function, by running the handlers of its ops.
//
// Outside a body every MLIR value is a tensor, a scalar being one of rank 0. Inside a body a scalar
// is itself.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "frontend/mlir/nest.h"
#include "frontend/mlir/sizes.h"
#include "frontend/mlir/syntax.h"
#include "ir/builder.h"

namespace kiln::mlir {

using Point = std::span<const ir::Expr>;

class Importer {
 public:
  // `budget` limits the number of ops after inlining.
  Importer(const File& file, const Function& entry, std::size_t budget);

  ir::Function finish();

  // ---- Operands ----

  // As it was bound.
  ir::Val value(const Variable& variable) const { return (*frame_.values)[variable.slot]; }

  // Throws unless the operand is a tensor.
  ir::Val tensor(const Operation& op, std::size_t operand) const;

  // A value in the open body. A tensor gives its element, but only to an elementwise op.
  ir::Val scalar(const Operation& op, std::size_t operand);
  ir::Vals scalars(const Operation& op);

  // An `index` operand, in the open body.
  ir::Expr subscript(const Operation& op, std::size_t operand);

  // An `index` operand outside any body. It is `known` unless a kernel has to compute it.
  std::optional<ir::Expr> known(const Operation& op, std::size_t operand);
  ir::Expr size(const Operation& op, std::size_t operand);

  // ---- Results ----

  // `shape`, with the static sizes of the op's result in place of those that must equal them.
  ir::Shape result_shape(const Operation& op, ir::Shape shape);

  void require_equal(const ir::Expr& a, const ir::Expr& c,
                     const std::function<std::string()>& reason);

  // ---- Bodies ----

  using Body = std::function<ir::Vals(Point point, const ir::Vals& accumulators)>;

  // Within `body`, regions may be run and checks made.
  ir::Vals nest(const Nest& nest, const Body& body);
  ir::Vals generate(const ir::Shape& shape, std::size_t results, const Body& body);

  // A generic whose body runs no region.
  ir::Val view(const ir::Shape& shape, const std::function<ir::Val(Point)>& element);

  // Runs a region of `op` in the open body, and checks that it yields scalars of these types.
  // Where `guard` is false, the region's assertions do not count.
  ir::Vals run_region(const Operation& op, const Block& block, const ir::Vals& arguments,
                      const std::vector<DType>& yields, ir::Val guard = nullptr);

  // The same in a body that `nest` did not open, whose loops are at `point`. It may check nothing.
  ir::Vals run_pure_region(const Operation& op, Point point, const ir::Vals& arguments,
                           const std::vector<DType>& yields);

  // Ends the call with `message` unless `condition`, which is built in a body, holds.
  void check(const std::function<ir::Val()>& condition, const std::string& message);

  // Adds a region to a branch or a loop over tensors. `body` gets its arguments.
  void add_region(ir::Op& control, const std::vector<ir::Type>& arguments,
                  const std::function<ir::Vals(const ir::Vals&)>& body);

  // Runs a region of `op` outside any body, and checks that it yields these types.
  ir::Vals run_on_tensors(const Operation& op, const Block& block, const ir::Vals& arguments,
                          const std::vector<Type>& yields);

  ir::Vals call(const Operation& op, std::string_view callee);
  const Global* find_global(std::string_view name) const;  // null unless it is a constant
  bool in_body() const { return checks_ != nullptr; }
  Point point() const { return point_; }  // the loop indices of the open body

  ir::Builder b;
  Sizes sizes;

 private:
  struct Frame {
    const Function* function = nullptr;
    ir::Vals* values = nullptr;  // by slot
    const Frame* caller = nullptr;
  };

  void read_aliases();
  ir::Val fit_to_alias(const ir::Alias& alias, ir::Val result);
  ir::Vals run_function(const Function& function, const ir::Vals& arguments);
  void run_block(const Block& block, const ir::Vals& arguments);
  void run_op(const Operation& op);
  ir::Vals dispatch(const Operation& op);
  ir::Vals lift(const Operation& op);
  ir::Val with_sizes_folded(ir::Val scalar);
  ir::Val in_this_body(ir::Val value);

  const File& file_;
  const Function& entry_;
  std::size_t budget_;
  int depth_ = 0;
  Frame frame_;
  std::vector<Nest::Check>* checks_ = nullptr;  // of the open body
  Point point_;
  ir::Val guard_ = nullptr;
  std::optional<Point> elementwise_at_;
};

}  // namespace kiln::mlir
