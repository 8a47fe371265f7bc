// Builds a function. As it goes, it folds constants, merges equal scalar ops, hoists them out of
// the loops that they do not depend on, and drops dead code, so no pass has to.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/ir.h"

namespace kiln::ir {

class Builder {
 public:
  // Builds a body from the indices of the loops that it can see.
  using Body = std::function<Val(std::span<const Val> loops)>;
  using Step = std::function<Vals(std::span<const Val> loops, std::span<const Val> carried)>;

  explicit Builder(std::string name);

  // Starts a function with the signature and requirements of `original`, and an empty body.
  explicit Builder(const Function& original);

  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  // Given to new ops, and to the errors that building them raises.
  Location location;

  // How many of the open branches and loops a new tensor lies in; all of them if it is negative.
  int tensor_depth = -1;

  // The signature so far.
  Function& function() { return function_; }
  Function finish(Vals results);

  // ---- The signature ----

  Val dimension(std::string name, Declared declared = {});
  Val parameter(std::string name, DType element, Shape shape, bool is_unsigned = false);
  Val element_symbol(Val parameter, const Expr& offset, std::string name = {});

  // A symbol for the `symbols` of an op.
  Val computed_symbol(Role role, std::string name = {});

  // Adds a requirement, unless it is known to hold. Throws if it is known not to. It is an op if it
  // has a computed symbol, or stands in a branch or a loop.
  void require(Relation relation, const Expr& lhs, const Expr& rhs, std::string reason);

  // ---- Scalars. A type mismatch throws. Scalar operands of a vector op are broadcast. ----

  Val constant(Scalar value);
  Val integer(DType type, std::int64_t value) { return constant(Scalar::integer(type, value)); }
  Val real(DType type, double value) { return constant(Scalar::real(type, value)); }
  Val index(const Expr& expr);
  // Computes `expr` once, so that addresses in loops stay simple. Its divisor stays visible.
  Expr named(const Expr& expr);
  Val scalar(Opcode code, Vals operands);
  Val convert(Opcode code, Val operand, DType to);
  Val cast(Val operand, DType to, bool is_signed);  // by whichever conversion fits the types
  Val select(Val condition, Val if_true, Val if_false) {
    return scalar(Opcode::select, {condition, if_true, if_false});
  }
  Val logical_not(Val condition) { return scalar(Opcode::bit_xor, {condition, integer(i1, 1)}); }

  // The i1 that says `0 <= subscript < size`, for a size that is not negative.
  Val in_range(const Expr& subscript, const Expr& size);

  // `condition ? rare() : fallbacks`, where `rare` runs only if it has to.
  Vals if_else(Val condition, const Vals& fallbacks, const std::function<Vals()>& rare);

  // A loop over [begin, end) that carries values.
  Vals for_loop(const Expr& begin, const Expr& end, std::int64_t step, const Vals& initial,
                const std::function<Vals(Val index, std::span<const Val> carried)>& body);

  // ---- Graph level. Tensor ops leave any open body, but not a group, a branch or a loop. ----

  Val dense(DType element, Shape shape, std::shared_ptr<const Blob> data);
  Val fill(const Shape& shape, Scalar value);
  Val packing(Opcode code, Vals operands, std::vector<int> plain_axes, const Shape& shape);
  Val generic(const Shape& shape, const Body& body);

  // `initial` sees the loops over `shape`; `body` and `step` see the reduced loops after them.
  Vals reduce(Opcode combiner, const Shape& shape, const Shape& reduced, const Body& initial,
              const Body& body);
  Vals fold(const Shape& shape, const Shape& reduced,
            const std::function<Vals(std::span<const Val>)>& initial, const Step& step);

  // `initial` sees the loops over `shape` without that along `axis`. `step` sees all, in order.
  Vals scan(const Shape& shape, int axis, const std::function<Vals(std::span<const Val>)>& initial,
            const Step& step);

  Val scatter(Val tensor, const Shape& extents,
              const std::function<Vals(std::span<const Val> loops)>& subscripts,
              const std::function<Val(std::span<const Val> loops, Val old)>& element,
              bool is_checked = false, bool is_unique = false);

  // `body` sees the loop over the keys after those over `shape`, and yields a score and a value.
  Val attention(const Shape& shape, const Expr& keys, Scalar if_empty,
                const std::function<Vals(std::span<const Val> loops)>& body);

  // Integer arithmetic that feeds a subscript becomes part of its index expression.
  Val read(Val tensor, std::vector<Expr> subscripts, bool is_checked = false, int panel_width = 0);
  void assertion(Val condition, std::string message);
  void read_size(Val symbol, Val tensor);

  // `before` sees the elements of `keys` at one position, and then those at another.
  Val sort(Vals keys, const Expr& count, const Body& before);

  // ---- Tile level. In a kernel, a generic or a reduce stays where it is built. ----

  Val contract(Opcode combiner, Val a, Val b, Val c, bool is_transposed = false);
  Val slice(Val tile, const Expr& first, const Expr& rows);
  Val insert(Val tile, Val rows, const Expr& first);

  // ---- Kernel level ----

  Val alloc(DType element, Shape shape, std::string name = {});
  Val load(Val buffer, const Expr& offset, Val guard = nullptr, int lanes = 1,
           const Expr& stride = 1);
  Val load_word(Val buffer, const Expr& offset, int parts, int lanes = 1);
  void store(Val buffer, Val value, const Expr& offset, Val guard = nullptr, const Expr& stride = 1,
             const Expr& stream = 0);
  Vals lanes(const Expr& count, std::vector<Opcode> combiners, const Vals& initial,
             const std::function<Vals(Val index)>& body);
  Val broadcast(Val value, int lanes);
  Val iota(DType type, int lanes);
  Val shuffle(Val a, Val b, std::vector<int> picks);
  Val join(Vals scalars);  // one scalar stays as it is
  void barrier(std::optional<int> pending = {});

  // Promises that `buffer` does not change in the rest of the open region, so that loads from it
  // may be merged, and hoisted as far as here. Other loads stay where they are put.
  void freeze(Val buffer);

  bool is_in_kernel() const { return scopes_.size() > 1 && scopes_[1].owner == Opcode::kernel; }

  // ---- The parts of any op ----

  Val loop(const Expr& begin, const Expr& end, std::string name = {});
  Vals loops(const Shape& shape);
  Val carried(Type type, std::string name = {});

  // Builds a region of `op`, whose code and loops are already set, and adds it to `op`.
  void add_region(Op& op, Vals args, const std::function<Vals()>& body);

  // The same in two steps, for callers that cannot nest a callback.
  void open_region(const Op& op, Vals args);
  void close_region(Op& op, Vals yields);

  // Adds `op` with results of the given types, or finds its equal. Nothing is checked or folded.
  Vals append(Op op, const std::vector<Type>& types);

  // Adds a loop nest; its result types follow from its loops and yields. A generic of a constant
  // becomes a fill.
  Vals append_nest(Op op);

  // Gives the group that was appended last its schedule.
  void schedule(Schedule choices) { function_.schedules[&arena_->ops.back()] = std::move(choices); }

  // Sets the name of a value that this builder made, unless it has one.
  void suggest_name(Val value, const std::string& name);

 private:
  struct Scope {
    Opcode owner;
    Region region;
    std::multimap<std::size_t, const Op*> numbered;  // pure ops, by hash
    std::vector<Val> frozen;
    std::size_t ops_before = 0;  // in the arena, when it was opened
  };

  Value* new_value(Role role, Type type, std::string name);
  Val typed_scalar(Opcode code, Vals operands, DType result);
  int depth_of(Val value) const;
  int frozen_depth(Val buffer) const;
  int control_depth() const;
  int placement(const Op& op) const;
  const Op* find_equal(const Op& op, const Type& type, std::size_t hash) const;
  [[noreturn]] void fail(const std::string& message) const;

  Function function_;
  std::shared_ptr<Arena> arena_;
  int first_id_ = 0;
  std::vector<int> depths_;  // of the scope that defines each value made here
  std::vector<Scope> scopes_;
};

}  // namespace kiln::ir
