#include "frontend/builder/node.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <mutex>
#include <ranges>
#include <thread>

#include "frontend/builder/emitter.h"
#include "ir/bounds.h"
#include "ir/print.h"

namespace kiln::detail {

// Frees a chain of any length without recursion.
Node::~Node() {
  emit = nullptr;
  frontend::Nodes pending = std::move(operands);
  while (!pending.empty()) {
    const NodeRef node = std::move(pending.back());
    pending.pop_back();
    if (node.use_count() > 1) continue;
    node->emit = nullptr;
    for (NodeRef& operand : node->operands) pending.push_back(std::move(operand));
    node->operands.clear();
  }
}

}  // namespace kiln::detail

namespace kiln::frontend {
namespace {

std::string describe_number(const Operand& number) {
  if (number.kind == Operand::Kind::real) return fmt::format("{}", number.real);
  if (number.kind == Operand::Kind::boolean) return number.integer ? "true" : "false";
  if (number.real < 0) return std::to_string(static_cast<std::int64_t>(number.integer));
  return std::to_string(number.integer);
}

bool integer_fits(const Operand& number, DType type, bool any_sign) {
  if (type == i1) return number.integer <= 1;
  const int width = ir::bit_width(type);
  if (number.real < 0) return ~number.integer >> (width - 1) == 0;
  return number.integer >> (width - 1) <= (any_sign ? 1 : 0);
}

// The builders that are open, each with the thread that made it.
struct OpenDrafts {
  std::mutex mutex;
  std::vector<std::pair<std::thread::id, std::shared_ptr<Draft>>> list;
};

OpenDrafts& open_drafts() {
  static auto& drafts = *new OpenDrafts;
  return drafts;
}

}  // namespace

void note_draft(const std::shared_ptr<Draft>& draft) {
  const std::scoped_lock lock(open_drafts().mutex);
  open_drafts().list.emplace_back(std::this_thread::get_id(), draft);
}

void close_draft(Draft& draft) {
  draft.is_open = false;
  const std::scoped_lock lock(open_drafts().mutex);
  std::erase_if(open_drafts().list,
                [&](const auto& entry) { return entry.second.get() == &draft; });
}

std::shared_ptr<Draft> latest_draft() {
  const std::scoped_lock lock(open_drafts().mutex);
  for (const auto& [thread, draft] : std::views::reverse(open_drafts().list)) {
    if (thread == std::this_thread::get_id()) return draft;
  }
  fail("its operands belong to no builder, and this thread has none open");
}

ir::Location location_of(Place at) {
  return {std::make_shared<const std::string>(at.file), at.line, at.column};
}

NodeRef node_of(const Operand& handle) {
  if (handle.kind != Operand::Kind::handle) {
    fail(fmt::format("the plain number {0} has no type here; give it one, as in cast({0}, f32)",
                     describe_number(handle)));
  }
  if (!handle.node) fail("a value is empty: it was never assigned, or has been moved from");
  return handle.node;
}

void check_usable(const Node& node) {
  if (node.draft && !node.draft->is_open) {
    fail(fmt::format("a value belongs to the builder of '{}', which is finished or destroyed",
                     node.draft->ir.function().name));
  }
  if (node.scope && !node.scope->is_open)
    fail("a value is used after the end of the lambda whose parameters it depends on");
  if (node.block && !node.block->is_open)
    fail("a tensor is used outside the branch or the loop that made it; return it from the lambda");
}

void check_scope(const Node& node, const Scope* scope) {
  check_usable(node);
  if (node.scope && node.scope.get() != scope) {
    fail(
        "a whole tensor, size or result cannot depend on the parameters of an enclosing lambda; "
        "compute it outside, with an axis for each index that it needs");
  }
}

std::shared_ptr<Node> make_node(Kind kind, DType type, Nodes operands, Emit emit) {
  auto node = std::make_shared<Node>();
  for (const NodeRef& operand : operands) {
    check_usable(*operand);
    if (node->draft && operand->draft && node->draft != operand->draft) {
      fail(fmt::format("the values belong to two builders, of '{}' and of '{}'",
                       node->draft->ir.function().name, operand->draft->ir.function().name));
    }
    if (operand->draft) node->draft = operand->draft;
    if (operand->block && (!node->block || node->block->depth < operand->block->depth))
      node->block = operand->block;
    if (kind == Kind::tensor) continue;
    if (!node->scope) node->scope = operand->scope;
    check_scope(*operand, node->scope.get());
  }
  // The requirements that it relies on were stated there.
  if (kind == Kind::tensor && node->draft) node->block = node->draft->blocks.back().scope;
  node->kind = kind;
  node->type = type;
  node->at = Call::current().at();
  node->operands = std::move(operands);
  node->emit = std::move(emit);
  return node;
}

std::shared_ptr<Node> make_node_of(const std::shared_ptr<Draft>& draft, Kind kind, DType type,
                                   Nodes operands, Emit emit) {
  const auto anchor = make_node(Kind::scalar, i1, {}, {});
  anchor->draft = draft;
  operands.push_back(anchor);
  auto node = make_node(kind, type, std::move(operands), std::move(emit));
  node->operands.pop_back();
  return node;
}

void add_statement(Draft& draft, std::function<void(Emitter&)> emit) {
  draft.blocks.back().statements.push_back(std::move(emit));
}

NodeRef make_size(const ir::Expr& size, const std::shared_ptr<Draft>& draft) {
  auto node = make_node(Kind::index, i64, {},
                        [size](Emitter& out, const ir::Vals&) { return out.ir.index(size); });
  node->size = size;
  if (!size.as_constant()) node->draft = draft;
  return node;
}

NodeRef make_constant(ir::Scalar value) {
  return make_node(Kind::scalar, value.type, {},
                   [value](Emitter& out, const ir::Vals&) { return out.ir.constant(value); });
}

ir::Scalar number_as(const Operand& number, DType type, bool any_sign) {
  const auto refuse = [&](std::string_view problem) {
    fail(fmt::format("the number {} {} {}", describe_number(number), problem, name_of(type)));
  };
  if (is_float(type)) {
    const ir::Scalar value = ir::Scalar::real(type, number.real);
    if (std::isfinite(value.as_double()) != std::isfinite(number.real) ||
        std::isnan(value.as_double()) != std::isnan(number.real)) {
      refuse("does not fit in");
    }
    return value;
  }
  if (number.kind == Operand::Kind::real) refuse("is floating-point, and cannot be an");
  if (!integer_fits(number, type, any_sign)) refuse("does not fit in");
  return ir::Scalar::integer(type, static_cast<std::int64_t>(number.integer));
}

NodeRef node_as(const Operand& operand, DType type, bool any_sign) {
  if (operand.kind != Operand::Kind::handle)
    return make_constant(number_as(operand, type, any_sign));
  NodeRef node = node_of(operand);
  if (node->type != type) {
    fail(fmt::format("expected {}, but got {}; convert one with cast", name_of(type),
                     name_of(node->type)));
  }
  return node;
}

void require_sizes(ir::Relation relation, const NodeRef& lhs, const NodeRef& rhs,
                   const std::string& reason) {
  // Two static sizes have no builder, and need none: the requirement is settled at once.
  const std::shared_ptr<Draft> draft = make_node(Kind::scalar, i1, {lhs, rhs}, {})->draft;
  if (draft && (draft->blocks.size() > 1 || is_computed(*lhs->size) || is_computed(*rhs->size))) {
    return add_statement(*draft, [=, at = Call::current().at(),
                                  why = Call::current().describe(reason)](Emitter& out) {
      out.locate(at);
      out.ir.require(relation, *lhs->size, *rhs->size, why);
    });
  }
  std::optional<ir::Builder> scratch;
  ir::Builder& builder = draft ? draft->ir : scratch.emplace("");
  builder.location = location_of(Call::current().at());
  located(
      [&] { builder.require(relation, *lhs->size, *rhs->size, Call::current().describe(reason)); });
}

Nodes sizes_of(const Shape& shape) {
  if (shape.size() > ir::kMaxRank)
    fail(fmt::format("a shape has at most {} axes, but got {}", ir::kMaxRank, shape.size()));
  Nodes sizes;
  for (const Index& index : shape) {
    const NodeRef& size = sizes.emplace_back(node_of(index));
    check_scope(*size, nullptr);
    if (size->size->as_constant() > ir::kMaxDimension)
      fail(fmt::format("the size {} is more than 2^48", size->size->constant_term()));
    if (ir::range(*size->size).low >= 0) continue;
    require_sizes(ir::Relation::at_most, make_size(0, nullptr), size,
                  fmt::format("the size {} must not be negative", ir::print(*size->size)));
  }
  return sizes;
}

ir::Shape exprs_of(const Nodes& sizes) {
  ir::Shape shape;
  for (const NodeRef& size : sizes) shape.push_back(*size->size);
  return shape;
}

std::string describe_shape(const Nodes& sizes) {
  std::string text;
  for (const NodeRef& size : sizes) text += (text.empty() ? "" : ", ") + ir::print(*size->size);
  return '[' + text + ']';
}

}  // namespace kiln::frontend
