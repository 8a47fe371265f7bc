#include "ir/builder.h"

#include <fmt/core.h>

#include <algorithm>

#include "ir/bounds.h"
#include "ir/combiner.h"
#include "ir/fold.h"
#include "ir/places.h"

namespace kiln::ir {
namespace {

bool is_tensor_op(const Op& op) {
  return is_loop_nest(op) || op.code == Opcode::dense || op.code == Opcode::group ||
         op.code == Opcode::sort;
}

bool is_memory_read(const Op& op) {
  return op.code == Opcode::load || op.code == Opcode::gather || op.code == Opcode::load_word ||
         op.code == Opcode::load_matrices;
}

std::size_t hash_of(const Op& op) {
  std::size_t hash = static_cast<std::size_t>(op.code) * 1000003 + op.bits;
  for_each_use(op, [&](Val value) { hash = hash * 1000003 + value->id; });
  for (const Expr& index : op.indices) hash = hash * 1000003 + index.constant_term();
  return hash;
}

// A division that is left over would be harder to bound than the remainder that it replaced.
Expr without_divisions(const Expr& expr) {
  Expr joined = rejoin(expr);
  return count_divisions(joined) == 0 ? joined : expr;
}

}  // namespace

Builder::Builder(std::string name) : arena_(std::make_shared<Arena>()) {
  function_.name = std::move(name);
  scopes_.push_back({.owner = Opcode::group});
}

Builder::Builder(const Function& original) : Builder(original.name) {
  function_ = original;
  function_.body = {};
  function_.schedules.clear();
  arena_->parent = original.arena;
  arena_->next_id = first_id_ = original.arena->next_id;
}

Function Builder::finish(Vals results) {
  function_.body = std::move(scopes_.front().region);
  function_.body.yields = std::move(results);
  keep_needed_ops(function_.body, has_effect);
  function_.arena = arena_;
  return function_;
}

void Builder::fail(const std::string& message) const {
  throw Error(Error::Kind::program, message, location.source());
}

Value* Builder::new_value(Role role, Type type, std::string name) {
  depths_.push_back(0);
  return &arena_->values.emplace_back(Value{
      .id = arena_->next_id++, .role = role, .type = std::move(type), .name = std::move(name)});
}

void Builder::suggest_name(Val value, const std::string& name) {
  if (value->id >= first_id_ && value->name.empty())
    arena_->values[value->id - first_id_].name = name;
}

Val Builder::dimension(std::string name, Declared declared) {
  const Val symbol = new_value(Role::dimension, Type::scalar(i64), std::move(name));
  arena_->values.back().declared = declared;
  return symbol;
}

Val Builder::parameter(std::string name, DType element, Shape shape, bool is_unsigned) {
  Value* value =
      new_value(Role::parameter, Type::tensor(element, std::move(shape)), std::move(name));
  value->is_unsigned = is_unsigned;
  return function_.parameters.emplace_back(value);
}

Val Builder::computed_symbol(Role role, std::string name) {
  Value* symbol = new_value(role, Type::scalar(i64), std::move(name));
  symbol->is_computed = true;
  return symbol;
}

Val Builder::element_symbol(Val parameter, const Expr& offset, std::string name) {
  for (const ElementSymbol& known : function_.elements) {
    if (known.parameter == parameter && known.offset == offset) return known.symbol;
  }
  const Val symbol = new_value(Role::element, Type::scalar(i64), std::move(name));
  function_.elements.push_back({symbol, parameter, offset});
  return symbol;
}

void Builder::require(Relation relation, const Expr& lhs, const Expr& rhs, std::string reason) {
  Requirement requirement{relation, lhs, rhs, std::move(reason), location};
  if (lhs.as_constant() && rhs.as_constant()) {
    if (holds(relation, lhs.constant_term(), rhs.constant_term())) return;
    fail(describe_violation(requirement, lhs.constant_term(), rhs.constant_term()));
  }
  // What a dimension carries is true only because its requirement is checked.
  bool is_relied_on = false;
  lhs.for_each_value([&](Val value) { is_relied_on |= value->declared != Declared(); });
  const bool always_holds = lhs == rhs ||
                            (relation == Relation::at_most && Prover().non_negative(rhs - lhs)) ||
                            (relation == Relation::multiple_of && mod(lhs, rhs) == 0);
  if (always_holds && !is_relied_on) return;
  const bool known = std::ranges::any_of(function_.requirements, [&](const Requirement& other) {
    return other.relation == relation && other.lhs == lhs && other.rhs == rhs;
  });
  if (known) return;
  if (control_depth() == 0 && !is_computed(lhs) && !is_computed(rhs))
    return function_.requirements.push_back(std::move(requirement));

  Op op{.code = Opcode::requirement,
        .indices = {lhs, rhs},
        .relation = relation,
        .text = std::move(requirement.reason)};
  const std::size_t hash = hash_of(op);
  for (const Scope& scope : scopes_) {
    for (auto [entry, end] = scope.numbered.equal_range(hash); entry != end; ++entry) {
      const Op& other = *entry->second;
      if (other.code == op.code && other.relation == relation && other.indices == op.indices)
        return;
    }
  }
  append(std::move(op), {});
  scopes_[control_depth()].numbered.emplace(hash, &arena_->ops.back());
}

Val Builder::constant(Scalar value) {
  return append({.code = Opcode::constant, .bits = value.bits}, {Type::scalar(value.type)})[0];
}

Val Builder::index(const Expr& expr) {
  if (expr.as_constant()) return integer(i64, expr.constant_term());
  if (const Val value = expr.as_value()) return value;
  return append({.code = Opcode::index, .indices = {expr}}, {Type::scalar(i64)})[0];
}

Expr Builder::named(const Expr& expr) {
  if (expr.as_constant()) return expr;
  const std::int64_t divisor = visible_divisor(expr);
  return Expr(index(floordiv(expr, divisor))) * divisor;
}

Val Builder::scalar(Opcode code, Vals operands) {
  if (operands.empty()) fail(fmt::format("'{}' has no operands", name_of(code)));
  const DType types[] = {operands.front()->element(), operands.back()->element()};
  return typed_scalar(code, std::move(operands), result_type(code, types));
}

Val Builder::convert(Opcode code, Val operand, DType to) {
  return typed_scalar(code, {operand}, to);
}

Val Builder::cast(Val operand, DType to, bool is_signed) {
  using enum Opcode;
  const DType from = operand->element();
  if (is_float(from))
    return convert(is_float(to) ? fcast : is_signed ? fptosi : fptoui, operand, to);
  if (is_float(to)) return convert(is_signed ? sitofp : uitofp, operand, to);
  return convert(bit_width(to) < bit_width(from) ? itrunc : is_signed ? sext : zext, operand, to);
}

Val Builder::typed_scalar(Opcode code, Vals operands, DType result) {
  std::vector<DType> types;
  int lanes = 1;
  for (const Val operand : operands) {
    if (operand->type.is_tensor)
      fail(fmt::format("'{}' takes scalars, but got a tensor", name_of(code)));
    types.push_back(operand->element());
    lanes = std::max(lanes, operand->type.lanes);
  }
  if (const auto error = type_error(code, types, result)) fail(*error);
  canonicalize_operands(code, operands);
  if (const Val simpler = fold_scalar(*this, code, operands, result))
    return broadcast(simpler, lanes);
  for (Val& operand : operands) operand = broadcast(operand, lanes);
  return append({.code = code, .operands = std::move(operands)}, {Type::scalar(result, lanes)})[0];
}

Val Builder::in_range(const Expr& subscript, const Expr& size) {
  return scalar(Opcode::ult, {index(without_divisions(subscript)), index(size)});
}

Vals Builder::if_else(Val condition, const Vals& fallbacks, const std::function<Vals()>& rare) {
  if (const auto known = condition->as_constant()) return known->bits ? rare() : fallbacks;
  Op op{.code = Opcode::if_else, .operands = {condition}};
  op.operands.insert(op.operands.end(), fallbacks.begin(), fallbacks.end());
  add_region(op, {}, rare);
  return append(std::move(op), types_of(fallbacks));
}

Vals Builder::for_loop(const Expr& begin, const Expr& end, std::int64_t step, const Vals& initial,
                       const std::function<Vals(Val, std::span<const Val>)>& body) {
  if (const auto length = (end - begin).as_constant(); length && *length <= 0) return initial;
  Op op{.code = Opcode::for_loop, .operands = initial, .loops = {loop(begin, end)}, .step = step};
  Vals args;
  for (const Val value : initial) args.push_back(carried(value->type));
  add_region(op, args, [&] { return body(op.loops[0], args); });
  return append(std::move(op), types_of(initial));
}

Val Builder::dense(DType element, Shape shape, std::shared_ptr<const Blob> data) {
  return append({.code = Opcode::dense, .data = std::move(data)},
                {Type::tensor(element, std::move(shape))})[0];
}

Val Builder::fill(const Shape& shape, Scalar value) {
  return append({.code = Opcode::fill,
                 .loops = loops(shape),
                 .rank = static_cast<int>(shape.size()),
                 .bits = value.bits},
                {Type::tensor(value.type, shape)})[0];
}

Val Builder::packing(Opcode code, Vals operands, std::vector<int> plain_axes, const Shape& shape) {
  const Type type = Type::tensor(operands[0]->element(), shape);
  return append({.code = code,
                 .operands = std::move(operands),
                 .loops = loops(shape),
                 .rank = type.rank(),
                 .plain_axes = std::move(plain_axes)},
                {type})[0];
}

Val Builder::generic(const Shape& shape, const Body& body) {
  Op op{.code = Opcode::generic,
        .loops = loops(shape),
        .rank = static_cast<int>(shape.size()),
        .location = location};
  add_region(op, {}, [&] { return Vals{body(op.loops)}; });
  return append_nest(std::move(op))[0];
}

Vals Builder::reduce(Opcode combiner, const Shape& shape, const Shape& reduced, const Body& initial,
                     const Body& body) {
  Op op{.code = Opcode::reduce,
        .loops = loops(shape),
        .rank = static_cast<int>(shape.size()),
        .combiners = {combiner},
        .location = location};
  for (const Val index : loops(reduced)) op.loops.push_back(index);
  add_region(op, {}, [&] { return Vals{initial(op.parallel_loops())}; });
  add_region(op, {}, [&] { return Vals{body(op.loops)}; });
  return append_nest(std::move(op));
}

Vals Builder::fold(const Shape& shape, const Shape& reduced,
                   const std::function<Vals(std::span<const Val>)>& initial, const Step& step) {
  Op op{.code = Opcode::fold,
        .loops = loops(shape),
        .rank = static_cast<int>(shape.size()),
        .location = location};
  for (const Val index : loops(reduced)) op.loops.push_back(index);
  add_region(op, {}, [&] { return initial(op.parallel_loops()); });
  Vals args;
  for (const Val value : op.regions[0].yields) args.push_back(carried(value->type));
  add_region(op, args, [&] { return step(op.loops, args); });
  return append_nest(std::move(op));
}

Vals Builder::scan(const Shape& shape, int axis,
                   const std::function<Vals(std::span<const Val>)>& initial, const Step& step) {
  Shape extents = shape;
  std::rotate(extents.begin() + axis, extents.begin() + axis + 1, extents.end());
  Op op{.code = Opcode::scan,
        .loops = loops(extents),
        .rank = static_cast<int>(shape.size()) - 1,
        .scan_axis = axis,
        .location = location};
  add_region(op, {}, [&] { return initial(op.parallel_loops()); });
  Vals args;
  for (const Val value : op.regions[0].yields) args.push_back(carried(value->type));
  add_region(op, args, [&] { return step(result_loops(op), args); });
  return append_nest(std::move(op));
}

Val Builder::scatter(Val tensor, const Shape& extents,
                     const std::function<Vals(std::span<const Val>)>& subscripts,
                     const std::function<Val(std::span<const Val>, Val)>& element, bool is_checked,
                     bool is_unique) {
  Op op{.code = Opcode::scatter,
        .operands = {tensor},
        .loops = loops(extents),
        .is_unique = is_unique,
        .is_checked = is_checked,
        .location = location};
  add_region(op, {}, [&] { return subscripts(op.loops); });
  const Val old = carried(Type::scalar(tensor->element()), "old");
  add_region(op, {old}, [&] { return Vals{element(op.loops, old)}; });
  return append_nest(std::move(op))[0];
}

Val Builder::attention(const Shape& shape, const Expr& keys, Scalar if_empty,
                       const std::function<Vals(std::span<const Val>)>& body) {
  Op op{.code = Opcode::attention,
        .loops = loops(shape),
        .rank = static_cast<int>(shape.size()),
        .location = location};
  op.loops.push_back(loop(0, keys));
  add_region(op, {}, [&] { return Vals{constant(if_empty)}; });
  add_region(op, {}, [&] { return body(op.loops); });
  return append_nest(std::move(op))[0];
}

Vals Builder::append_nest(Op op) {
  const std::vector<Type> types = nest_types(op);
  if (op.code == Opcode::generic && types.size() == 1 && placement(op) <= control_depth()) {
    if (const auto value = op.body().yields[0]->as_constant())
      return {fill(types[0].shape, *value)};
  }
  return append(std::move(op), types);
}

Val Builder::read(Val tensor, std::vector<Expr> subscripts, bool is_checked, int panel_width) {
  if (!tensor->type.is_tensor || std::ssize(subscripts) != tensor->type.rank()) {
    fail(fmt::format("a tensor of rank {} cannot be read with {} subscripts", tensor->type.rank(),
                     subscripts.size()));
  }
  for (Expr& subscript : subscripts) subscript = without_divisions(lift_arithmetic(subscript));
  return append({.code = Opcode::read,
                 .operands = {tensor},
                 .indices = std::move(subscripts),
                 .panel_width = panel_width,
                 .is_checked = is_checked},
                {Type::scalar(tensor->element())})[0];
}

void Builder::assertion(Val condition, std::string message) {
  append({.code = Opcode::assertion, .operands = {condition}, .text = std::move(message)}, {});
}

void Builder::read_size(Val symbol, Val tensor) {
  append({.code = Opcode::size, .operands = {tensor}, .symbols = {symbol}}, {});
}

Val Builder::sort(Vals keys, const Expr& count, const Body& before) {
  Shape shape = keys[0]->type.shape;
  shape.back() = count;
  Vals args;
  for (const char* name : {"a", "b"}) {
    for (const Val key : keys) args.push_back(carried(Type::scalar(key->element()), name));
  }
  Op op{
      .code = Opcode::sort, .operands = std::move(keys), .indices = {count}, .location = location};
  add_region(op, args, [&] { return Vals{before(args)}; });
  return append(std::move(op), {Type::tensor(i64, std::move(shape))})[0];
}

Val Builder::contract(Opcode combiner, Val a, Val b, Val c, bool is_transposed) {
  return append({.code = Opcode::contract,
                 .operands = {a, b, c},
                 .combiners = {combiner},
                 .is_transposed = is_transposed},
                {c->type})[0];
}

Val Builder::slice(Val tile, const Expr& first, const Expr& rows) {
  Type type = tile->type;
  type.shape[0] = rows;
  return append({.code = Opcode::slice, .operands = {tile}, .indices = {first, rows}}, {type})[0];
}

Val Builder::insert(Val tile, Val rows, const Expr& first) {
  return append({.code = Opcode::insert, .operands = {tile, rows}, .indices = {first}},
                {tile->type})[0];
}

Val Builder::alloc(DType element, Shape shape, std::string name) {
  const Val buffer = append({.code = Opcode::alloc}, {Type::tensor(element, std::move(shape))})[0];
  arena_->values.back().name = std::move(name);
  return buffer;
}

Val Builder::load(Val buffer, const Expr& offset, Val guard, int lanes, const Expr& stride) {
  if (guard && guard->as_constant() == Scalar{i1, 0})
    return broadcast(constant({buffer->element(), 0}), lanes);
  Op op{.code = Opcode::load, .operands = {buffer}, .indices = {offset, stride}};
  if (guard && guard->as_constant() != Scalar{i1, 1}) op.operands.push_back(guard);
  return append(std::move(op), {Type::scalar(buffer->element(), lanes)})[0];
}

Val Builder::load_word(Val buffer, const Expr& offset, int parts, int lanes) {
  return append(
      {.code = Opcode::load_word, .operands = {buffer}, .indices = {offset}, .step = parts},
      {Type::scalar(i32, lanes)})[0];
}

void Builder::store(Val buffer, Val value, const Expr& offset, Val guard, const Expr& stride,
                    const Expr& stream) {
  Op op{.code = Opcode::store, .operands = {buffer, value}, .indices = {offset, stride, stream}};
  if (guard) op.operands.push_back(guard);
  append(std::move(op), {});
}

Vals Builder::lanes(const Expr& count, std::vector<Opcode> combiners, const Vals& initial,
                    const std::function<Vals(Val)>& body) {
  Op op{.code = Opcode::lanes,
        .operands = initial,
        .loops = {loop(0, count)},
        .combiners = std::move(combiners)};
  add_region(op, {}, [&] { return body(op.loops[0]); });
  std::vector<Type> types;
  for (std::size_t k = 0; k < initial.size(); ++k) {
    types.push_back(initial[k]->type);
    if (is_arg_combiner(op.combiners[k])) types.push_back(Type::scalar(i64));
  }
  return append(std::move(op), types);
}

Val Builder::broadcast(Val value, int lanes) {
  if (value->type.lanes == lanes) return value;
  if (value->type.lanes != 1)
    fail(fmt::format("a vector of {} lanes is used with one of {}", value->type.lanes, lanes));
  return append({.code = Opcode::broadcast, .operands = {value}},
                {Type::scalar(value->element(), lanes)})[0];
}

Val Builder::iota(DType type, int lanes) {
  return append({.code = Opcode::iota}, {Type::scalar(type, lanes)})[0];
}

Val Builder::shuffle(Val a, Val b, std::vector<int> picks) {
  const Type type = Type::scalar(a->element(), static_cast<int>(picks.size()));
  return append({.code = Opcode::shuffle, .operands = {a, b}, .axes = std::move(picks)}, {type})[0];
}

Val Builder::join(Vals scalars) {
  if (scalars.size() == 1) return scalars[0];
  const Type type = Type::scalar(scalars[0]->element(), static_cast<int>(scalars.size()));
  return append({.code = Opcode::join, .operands = std::move(scalars)}, {type})[0];
}

void Builder::barrier(std::optional<int> pending) {
  Op op{.code = Opcode::barrier};
  if (pending) op.indices = {*pending};
  append(std::move(op), {});
}

void Builder::freeze(Val buffer) { scopes_.back().frozen.push_back(buffer); }

Val Builder::loop(const Expr& begin, const Expr& end, std::string name) {
  Value* value = new_value(Role::loop, Type::scalar(i64), std::move(name));
  value->begin = begin;
  value->end = end;
  return value;
}

Vals Builder::loops(const Shape& shape) {
  Vals indices;
  for (const Expr& size : shape) indices.push_back(loop(0, size));
  return indices;
}

Val Builder::carried(Type type, std::string name) {
  return new_value(Role::carried, std::move(type), std::move(name));
}

void Builder::add_region(Op& op, Vals args, const std::function<Vals()>& body) {
  open_region(op, std::move(args));
  Vals yields;
  try {
    yields = body();
  } catch (...) {
    scopes_.pop_back();  // the caller may recover, and go on building
    throw;
  }
  close_region(op, std::move(yields));
}

void Builder::open_region(const Op& op, Vals args) {
  for (const Vals* defined : {&op.loops, static_cast<const Vals*>(&args)}) {
    for (const Val value : *defined)
      depths_[value->id - first_id_] = static_cast<int>(scopes_.size());
  }
  scopes_.push_back(
      {.owner = op.code, .region = {.args = std::move(args)}, .ops_before = arena_->ops.size()});
}

void Builder::close_region(Op& op, Vals yields) {
  Region& region = op.regions.emplace_back(std::move(scopes_.back().region));
  scopes_.pop_back();
  region.yields = std::move(yields);
  keep_needed_ops(region, has_effect);
}

int Builder::depth_of(Val value) const {
  return value->id < first_id_ ? 0 : depths_[value->id - first_id_];
}

int Builder::frozen_depth(Val buffer) const {
  for (int depth = static_cast<int>(scopes_.size()) - 1; depth >= 0; --depth) {
    if (std::ranges::count(scopes_[depth].frozen, buffer) > 0) return depth;
  }
  return -1;
}

int Builder::control_depth() const {
  int depth = 0;
  while (depth + 1 < std::ssize(scopes_) && scopes_[depth + 1].owner >= Opcode::branch &&
         scopes_[depth + 1].owner <= Opcode::sequence)
    ++depth;
  return depth;
}

// The depth of the scope that `op` goes into.
int Builder::placement(const Op& op) const {
  const int here = static_cast<int>(scopes_.size()) - 1;
  if (is_in_kernel() &&
      (is_loop_nest(op) || (op.code >= Opcode::contract && op.code <= Opcode::insert)))
    return here;
  if (op.code >= Opcode::assertion && op.code <= Opcode::sequence) return control_depth();
  if (is_tensor_op(op)) {
    const int open = control_depth();
    int depth = open;
    while (depth < here && scopes_[depth + 1].owner == Opcode::group) ++depth;
    if (depth > open) return depth;
    return tensor_depth < 0 ? open : std::min(tensor_depth, open);
  }
  if (op.code == Opcode::alloc) return std::min(here, 1);
  if (has_effect(op) || !op.loops.empty()) return here;

  int needed = is_memory_read(op) ? frozen_depth(op.operands[0]) : 0;
  if (needed < 0) return here;
  const auto need = [&](Val value) { needed = std::max(needed, depth_of(value)); };
  if (op.code == Opcode::if_else) {
    std::ranges::for_each(captures(op), need);
    walk(op.body(), [&](const Op& inner) {
      if (is_memory_read(inner) || is_loop_nest(inner)) needed = here;
    });
  } else {
    for_each_use(op, need);
  }
  int depth = here;
  while (depth > needed &&
         (scopes_[depth].owner == Opcode::for_loop || scopes_[depth].owner == Opcode::lanes))
    --depth;
  return depth;
}

const Op* Builder::find_equal(const Op& op, const Type& type, std::size_t hash) const {
  const int outermost = is_memory_read(op) ? frozen_depth(op.operands[0]) : 0;
  for (int depth = static_cast<int>(scopes_.size()) - 1; depth >= outermost; --depth) {
    const Scope& scope = scopes_[depth];
    for (auto [entry, end] = scope.numbered.equal_range(hash); entry != end; ++entry) {
      const Op& other = *entry->second;
      if (other.code == op.code && other.operands == op.operands && other.bits == op.bits &&
          other.step == op.step && other.indices == op.indices && other.axes == op.axes &&
          other.is_checked == op.is_checked && other.is_transposed == op.is_transposed &&
          other.result()->type == type) {
        return &other;
      }
    }
    // The body of a tensor op sees no scalar from outside, even when it is built inside another.
    if (scope.owner >= Opcode::generic && scope.owner <= Opcode::scatter) break;
  }
  return nullptr;
}

Vals Builder::append(Op op, const std::vector<Type>& types) {
  const bool numbered = types.size() == 1 && !types[0].is_tensor && op.regions.empty() &&
                        !has_effect(op) &&
                        (!is_memory_read(op) || frozen_depth(op.operands[0]) >= 0);
  const std::size_t hash = numbered ? hash_of(op) : 0;
  if (const Op* equal = numbered ? find_equal(op, types[0], hash) : nullptr) return equal->results;

  check_room_for_op(*arena_, location);
  // Refused as it grows, as the rest of it could take minutes to build.
  if (is_in_kernel() && arena_->ops.size() - scopes_[1].ops_before >= kMaxKernelOps) {
    fail(fmt::format("this body is too large: its kernel may have at most {} ops", kMaxKernelOps));
  }
  const int depth = placement(op);
  Op& added = arena_->ops.emplace_back(std::move(op));
  if (added.location.line == 0) added.location = location;
  added.results.clear();
  for (const Type& type : types) {
    Value* result = new_value(Role::result, type, {});
    result->def = &added;
    depths_.back() = depth;
    added.results.push_back(result);
  }
  scopes_[depth].region.ops.push_back(&added);
  if (numbered) scopes_[depth].numbered.emplace(hash, &added);
  return added.results;
}

}  // namespace kiln::ir
