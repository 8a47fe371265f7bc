// What an Index, a Scalar or a Tensor refers to.
//
// `generic({4, 4}, ...)` names no builder, so values cannot go straight into a function. They form
// a graph that is checked as it grows, and that `Builder::finish` emits. Only the signature and the
// requirements, which always name a builder, are made at once.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "frontend/builder/call.h"
#include "ir/builder.h"
#include "kiln/builder.h"

namespace kiln::frontend {

using detail::Node;
using detail::NodeRef;
using Nodes = std::vector<NodeRef>;

class Emitter;

// One run of a lambda.
struct Scope {
  bool is_open = true;
  int depth = 0;  // of a block: how many branches and loops it lies in
};

// The body of a function, a branch or a loop. Its statements are what has an order: assertions,
// requirements, sizes from data, branches and loops. A tensor is emitted where one first needs it.
struct Block {
  std::shared_ptr<Scope> scope;
  std::vector<std::function<void(Emitter&)>> statements = {};
};

// A function under construction. Its values keep it alive.
struct Draft {
  explicit Draft(std::string name) : ir(std::move(name)) {}

  ir::Builder ir;
  bool is_open = true;
  std::vector<Block> blocks{1};  // those that are open; the function's own has no scope
};

// The latest builder of this thread that is open, for an op whose operands belong to none.
void note_draft(const std::shared_ptr<Draft>& draft);
void close_draft(Draft& draft);
std::shared_ptr<Draft> latest_draft();

enum class Kind : std::uint8_t { index, scalar, tensor };

// Makes a node's IR value. A scalar gets the values of its operands, and a tensor gets none.
using Emit = std::function<ir::Val(Emitter&, const ir::Vals& operands)>;

}  // namespace kiln::frontend

namespace kiln::detail {

struct Node {
  Node() = default;
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  frontend::Kind kind = frontend::Kind::scalar;
  DType type = i64;
  frontend::Nodes shape;         // of a tensor
  std::optional<ir::Expr> size;  // of an index that depends on no loop
  std::string_view operation;    // of an elementwise scalar, or "()" for a read
  frontend::Place at;

  std::shared_ptr<frontend::Draft> draft;        // null if it depends on no argument
  std::shared_ptr<const frontend::Scope> scope;  // null if it depends on no lambda's parameter
  std::shared_ptr<const frontend::Scope> block;  // null outside any branch or loop

  // Mutable only for the destructor. `emit` is empty for a lambda's parameter.
  mutable frontend::Nodes operands;
  mutable frontend::Emit emit;
};

}  // namespace kiln::detail

namespace kiln::frontend {

ir::Location location_of(Place at);

// The node of a handle, which must not be empty.
NodeRef node_of(const Operand& handle);

// Throws unless `node` can still be built upon: its builder and its lambda are both running.
void check_usable(const Node& node);

// A node that belongs to `draft`, as its operands must if they belong to any.
std::shared_ptr<Node> make_node_of(const std::shared_ptr<Draft>& draft, Kind kind, DType type,
                                   Nodes operands, Emit emit);

// Adds a statement of the current call to the block that is open.
void add_statement(Draft& draft, std::function<void(Emitter&)> emit);

// Throws if `node` depends on a lambda's parameter, other than those of `scope`.
void check_scope(const Node& node, const Scope* scope);

// A node of the current call. It belongs to its operands' builder and, unless it is a tensor, to
// their lambda.
std::shared_ptr<Node> make_node(Kind kind, DType type, Nodes operands, Emit emit);

NodeRef make_size(const ir::Expr& size, const std::shared_ptr<Draft>& draft);
NodeRef make_constant(ir::Scalar value);

// A plain number as a `type`, in which it must fit. Where the sign makes no difference, an integer
// may fit as an unsigned one.
ir::Scalar number_as(const Operand& number, DType type, bool any_sign = false);

// A handle's node, which must have `type`, or a number's constant.
NodeRef node_as(const Operand& operand, DType type, bool any_sign = false);

// Checks the relation between two sizes now if it can, and otherwise at every call.
void require_sizes(ir::Relation relation, const NodeRef& lhs, const NodeRef& rhs,
                   const std::string& reason);

// The nodes of a shape, checked.
Nodes sizes_of(const Shape& shape);
ir::Shape exprs_of(const Nodes& sizes);

// "[rows, 4]"
std::string describe_shape(const Nodes& sizes);

}  // namespace kiln::frontend
