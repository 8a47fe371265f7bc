// The SSA core that the graph, tile and kernel levels share.
//
// Ops and values never change once built. A pass reads one function and builds another, which may
// share its parameters and symbols. Bodies use the values of enclosing regions directly.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "ir/expr.h"
#include "ir/opcode.h"
#include "ir/scalar.h"
#include "kiln/error.h"

namespace kiln::ir {

struct Location {
  std::shared_ptr<const std::string> file;
  int line = 0;
  int column = 0;

  SourceLocation source() const { return {file ? *file : "", line, column}; }
};

using Shape = std::vector<Expr>;

// A scalar, a vector of `lanes` scalars, or a tensor (which a kernel sees as a buffer).
struct Type {
  DType element = i64;
  int lanes = 1;
  bool is_tensor = false;
  Shape shape;

  static Type scalar(DType element, int lanes = 1) { return {element, lanes, false, {}}; }
  static Type tensor(DType element, Shape shape) { return {element, 1, true, std::move(shape)}; }
  int rank() const { return static_cast<int>(shape.size()); }
  bool operator==(const Type&) const = default;
};

enum class Role : std::uint8_t {
  result,     // of `def`
  parameter,  // a tensor; a scalar argument has rank 0
  dimension,  // a symbol, set by the first parameter that has it as a whole dimension, or by an op
  element,    // a symbol, set by an element of an integer parameter, or by a `size`
  loop,       // an index in [begin, end)
  carried,    // an argument of a region
};

class Blob;
struct Op;

// What a function's requirements say of a dimension. From `unify-sizes` on, the dimension carries
// it, so that index arithmetic and every estimate can rely on it.
struct Declared {
  std::int64_t most = kMaxDimension;
  std::int64_t divisor = 1;

  bool operator==(const Declared&) const = default;
};

struct Value {
  int id = 0;  // unique within a function, and rising in order of creation
  Role role = Role::result;
  Type type;
  std::string name;  // a hint for text and messages; may be empty or repeated
  const Op* def = nullptr;
  Expr begin;
  Expr end;
  Declared declared = {};    // of a dimension
  bool is_computed = false;  // a symbol that an op sets, and so is not known when a call starts
  bool is_unsigned = false;  // of a parameter; only the signature shows it

  DType element() const { return type.element; }
  bool is(Opcode code) const;
  bool is_symbol() const { return role == Role::dimension || role == Role::element; }
  std::optional<Scalar> as_constant() const;
};

using Vals = std::vector<Val>;

struct Region {
  Vals args;
  std::vector<const Op*> ops;
  Vals yields;
};

// One decision about how a group runs: a word, or numbers, which may depend on symbols.
struct Choice {
  std::string name = {};
  std::string word = {};
  std::vector<Expr> numbers = {};
  bool is_list = false;
  Location location = {};
};

using Schedule = std::vector<Choice>;

// In a choice that is given to a back end, a number that is left to it.
inline constexpr std::int64_t kAuto = -kMaxDimension;

enum class Relation : std::uint8_t { equal, at_most, multiple_of };

// opcode.h says which fields each operation uses.
struct Op {
  Opcode code = Opcode::constant;
  Vals operands;
  std::vector<Expr> indices;
  Vals loops;    // defined here, and visible in the regions
  Vals symbols;  // defined here, and visible after the op too
  int rank = 0;
  std::int64_t step = 1;
  std::vector<Opcode> combiners;
  std::vector<int> axes;
  std::vector<int> plain_axes;
  std::vector<Region> regions;
  std::uint64_t bits = 0;
  int scan_axis = 0;
  int panel_width = 0;
  int slot = -1;
  bool is_partial = false;  // a reduce made by splitting: its loops must stay parallel
  bool is_unique = false;   // a scatter that promises that no two of its points share a place
  bool is_checked = false;  // a read or a scatter whose subscripts must be in range: see indexing.h
  bool is_transposed = false;
  Relation relation = Relation::equal;
  std::string text;
  Schedule attributes;
  std::shared_ptr<const Blob> data;
  Location location;
  Vals results;

  Val result() const { return results.front(); }
  const Region& body() const { return regions.back(); }
  std::span<const Val> parallel_loops() const { return std::span(loops).first(rank); }
  std::span<const Val> reduced_loops() const { return std::span(loops).subspan(rank); }
};

// The symbol is the integer at row-major `offset` in `parameter`: sign-extended, but 0 or 1 for i1.
struct ElementSymbol {
  Val symbol;
  Val parameter;
  Expr offset;  // over dimensions and earlier element symbols
};

// A relation between sizes, which every call checks before any kernel runs.
struct Requirement {
  Relation relation = Relation::equal;
  Expr lhs;
  Expr rhs;
  std::string reason;  // such as "the slice must end inside axis 0 of 'x'"
  Location location;
};

bool holds(Relation relation, std::int64_t lhs, std::int64_t rhs);

// "<reason>: 41 is more than 37"
std::string describe_violation(const Requirement& requirement, std::int64_t lhs, std::int64_t rhs);

// The caller passes one piece of memory for both, and the call updates it in place.
struct Alias {
  int result = 0;
  Val parameter = nullptr;
};

// What a signature says of a result, beside its type.
struct ResultLabel {
  std::string name;  // any text; may be empty
  bool is_unsigned = false;
};

// Owns the values and ops that one builder made, and keeps those of their ancestors alive.
struct Arena {
  std::shared_ptr<const Arena> parent;
  std::deque<Value> values;
  std::deque<Op> ops;
  int next_id = 0;  // every value's id is less
};

// Throws if a function that a frontend is building already has `kMaxOps` ops.
void check_room_for_op(const Arena& arena, const Location& location);

// Copies share their ops, and are cheap.
struct Function {
  std::string name;
  Location location;
  Vals parameters;
  std::vector<ElementSymbol> elements;
  std::vector<Requirement> requirements;
  std::vector<Alias> aliases;
  std::vector<ResultLabel> labels;                    // of the first results
  Region body;                                        // its yields are the results
  std::unordered_map<const Op*, Schedule> schedules;  // of its groups; a rewrite drops them
  std::shared_ptr<const Arena> arena;

  int position_of(Val parameter) const;
  ResultLabel label_of(std::size_t result) const;
};

// For each dimension that a requirement compares with a constant, in order of first mention.
std::vector<std::pair<Val, Declared>> declared_sizes(const Function& function);

// Whether `expr` uses no loop and no data, and so is the same for a whole launch.
bool is_over_symbols(const Expr& expr);

// Whether `size` uses a symbol that an op sets.
bool is_computed(const Expr& size);

// Whether `op` is a branch or a loop over tensors.
bool is_control(const Op& op);

// Whether `function` has an op from `size` to `sort`, and so is compiled in parts.
bool has_flow(const Function& function);

// Whether `op` computes tensors over its loops, as a generic does.
bool is_loop_nest(const Op& op);

// Whether it is a group of groups.
bool is_chain(const Op& op);

// Where a yield of a group at the tile level starts in its buffer.
Shape origin_of(const Op& group, std::size_t yield);

// The loop nests of a group, or of all the groups of a chain.
std::vector<const Op*> members_of(const Op& group);

// What a group or a chain yields as this result of its own.
Val yield_behind(Val result);

// Whether it is a fill, a pack or an unpack: a loop nest that has a name in place of a body.
bool is_named_nest(const Op& op);

// Whether it is one of those or a generic, whose elements can each be computed alone.
bool is_map(const Op& op);

// Every element of `tensor`, if that is a fill.
std::optional<Scalar> fill_value(Val tensor);

// Whether no extent of `nest` depends on another of its loops.
bool has_rectangular_loops(const Op& nest);

// Whether the score of `attention` has a select or a sum, by which a mask could make it -inf. What
// the value is at such a position never reaches the result.
bool may_have_mask(const Op& attention);

// Whether `op` matters even if nothing uses its results.
bool has_effect(const Op& op);

// Whether a kernel is written for the threads of a GPU.
bool has_thread_code(const Function& function);

// Visits every op in `region`, outer before inner.
void walk(const Region& region, const std::function<void(const Op&)>& visit);

// Visits every use of a value by `op` and the ops inside it: in operands, index expressions, loop
// bounds, the shapes of buffers, and yields.
void for_each_use(const Op& op, const std::function<void(Val)>& visit);

// The values from outside that `op` uses, in order of first use. For a kernel these are its
// arguments: buffers and symbols.
Vals captures(const Op& op);

// The values that the ops, the results or the element symbols of `function` use.
std::unordered_set<Val> used_values(const Function& function);

// `expr` at the first step of each loop that it uses.
Expr without_loops(const Expr& expr);

// The result types of a loop nest, which follow from its loops and yields.
std::vector<Type> nest_types(const Op& op);

// Drops each op that is not wanted for itself, and that neither a yield nor a kept op needs.
void keep_needed_ops(Region& region, const std::function<bool(const Op&)>& is_wanted);

// The ops of `region` that `value` needs, in order, as a region that yields it.
Region backward_slice(const Region& region, Val value);

// `values`, and all that the ops of `region` compute from them.
std::unordered_set<Val> with_dependents(std::unordered_set<Val> values, const Region& region);

std::vector<Type> types_of(std::span<const Val> values);
Shape extents(std::span<const Val> loops);
std::vector<Expr> as_exprs(std::span<const Val> values);

}  // namespace kiln::ir
