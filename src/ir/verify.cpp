// The invariants of the IR.
//
// Values     Each is defined once, in the role that it claims, and is used only after that, inside
//            the region that defines it. The initial region of a reduction does not see the reduced
//            loops. An index expression uses only i64 scalars.
// Signature  Parameters and results are tensors. Each dimension symbol is a whole dimension of some
//            parameter. An element symbol comes from an integer parameter, at an offset over
//            dimensions and earlier element symbols. Requirements are over symbols, and a static
//            one holds. An aliased result has the type of its parameter, and neither has another
//            alias.
// Tensors    The rank is at most 8 and the shape is over symbols. A static size is not negative,
//            and a static tensor's bytes fit in 63 bits.
// Places     Graph level: a function holds tensor ops, a group holds loop nests, and their bodies
//            hold scalar ops, reads, `if` and `for`. That of an attention may hold `lanes` too.
//            Kernel level: a function holds constants, buffers, kernels and assertions. Only a
//            kernel holds scalars, vectors and memory accesses. Its buffers are made at its top, it
//            writes only to buffers and aliased parameters, and it writes nothing under an `if`.
//            Tile level: as the kernel level, but a function also holds groups, and a kernel tiles.
// Nests      Loops begin at 0. A parallel extent is over symbols; a reduced one may also use the
//            parallel loops, except in a scan or a scatter. A fill, a pack and an unpack stand in
//            no group, and the last two list each plain axis once, and again if it is tiled.
// Groups     The members agree on the extents of the shared dimensions, and read each other only at
//            their own position along them. A group yields results of its members. A scatter is
//            alone in its group.
// Flow       At the graph level, branches and loops hold what a function does. Each new size of one
//            is one whole size of its results. The other sizes agree with what arrives there.
// Ops        Operands, regions and results have the number and types that opcode.h gives.
#include "ir/verify.h"

#include <algorithm>
#include <unordered_set>

#include "ir/combiner.h"
#include "ir/verifier.h"

namespace kiln::ir {
namespace verifying {
namespace {

bool may_stand(const Op& op, Place place, Level level) {
  const bool in_kernel = place >= Place::kernel;
  const bool holds_tiles = in_kernel && level == Level::tile;
  const bool holds_nests = level == Level::graph ? place <= Place::group : place == Place::group;
  switch (op.code) {
    case Opcode::dense:
    case Opcode::assertion: return place == Place::function;
    case Opcode::generic:
    case Opcode::reduce: return holds_nests || holds_tiles;
    case Opcode::attention:
    case Opcode::scan:
    case Opcode::scatter:
    case Opcode::fold: return holds_nests;
    case Opcode::size:
    case Opcode::requirement:
    case Opcode::branch:
    case Opcode::while_loop:
    case Opcode::sequence:
    case Opcode::sort:
    case Opcode::fill:
    case Opcode::pack:
    case Opcode::unpack: return level == Level::graph && place == Place::function;
    case Opcode::group: return level != Level::kernel && place <= Place::group;
    case Opcode::read: return place == Place::body || place == Place::tile_body || holds_tiles;
    case Opcode::contract:
    case Opcode::slice:
    case Opcode::insert: return holds_tiles;
    case Opcode::alloc:
      return level != Level::graph && (place == Place::function || place == Place::kernel);
    case Opcode::kernel: return level != Level::graph && place == Place::function;
    case Opcode::load: return place >= Place::tile_body;
    case Opcode::store: return place >= Place::tile_body && place != Place::kernel_branch;
    case Opcode::producer: return place == Place::kernel && level == Level::kernel;
    case Opcode::copy:
    case Opcode::bulk_copy:
    case Opcode::arrive:
    case Opcode::await:
    case Opcode::start_mma:
    case Opcode::finish_mma:
    case Opcode::barrier:
    case Opcode::multiply_tiles:
    case Opcode::transpose: return in_kernel && place != Place::kernel_branch;
    default: return op.code <= Opcode::for_loop ? place >= Place::body : in_kernel;
  }
}

}  // namespace

void Verifier::run() {
  check_signature();
  const Region& body = function_.body;
  if (!body.args.empty()) fail("its body has arguments");
  check_region(body, Place::function);
  for (const Val result : body.yields) {
    if (!result->type.is_tensor) fail("it must return tensors, not {}", print(result->type));
    if (result->def && result->def->slot >= 0)
      fail("it returns {}, which has a slot", describe(result));
  }
  for (std::size_t k = 0; k < body.yields.size(); ++k)
    check_sign(body.yields[k], function_.label_of(k).is_unsigned);
  std::ranges::for_each(function_.aliases, [&](const Alias& alias) { check_alias(alias); });
}

Verifier::State& Verifier::state(Val value) {
  if (!value || value->id < 0 || value->id >= std::ssize(states_))
    fail("a value is missing, or belongs to another function");
  return states_[value->id];
}

void Verifier::define(Val value, Role role) {
  State& known = state(value);
  if (known.value) fail("{} is defined twice", describe(value));
  if (value->role != role) fail("{} is defined in the wrong role", describe(value));
  const bool is_index = role == Role::loop || value->is_symbol();
  if (is_index && value->type != Type::scalar(i64)) fail("{} must be an i64", describe(value));
  if (value->is_computed != (value->is_symbol() && op_ != nullptr))
    fail("{} must be set either by an argument or by an op", describe(value));
  known = {value, true};
}

void Verifier::hide(std::span<const Val> values) {
  for (const Val value : values) state(value).visible = false;
}

void Verifier::use(Val value) {
  const State& known = state(value);
  if (known.value != value || !known.visible)
    fail("{} is not defined where it is used", describe(value));
}

void Verifier::use(const Expr& expr) {
  expr.for_each_value([this](Val value) {
    use(value);
    if (value->type != Type::scalar(i64))
      fail("an index takes i64 values, but {} is {}", describe(value), print(value->type));
  });
}

void Verifier::use_size(const Expr& expr, std::span<const Val> allowed_loops) {
  expr.for_each_value([&](Val value) {
    if (value && value->role == Role::dimension && !value->is_computed && !state(value).value)
      fail("no parameter has {} as a whole dimension, so nothing sets it", describe(value));
    use(value);
    if (!value->is_symbol() && std::ranges::count(allowed_loops, value) == 0 && !sizes_tiles_)
      fail("the size {} may not depend on {}", print(expr), describe(value));
  });
}

void Verifier::check_type(const Type& type) {
  const int most_lanes = type.is_tensor || level_ == Level::graph ? 1 : kMaxLanes;
  if (type.lanes < 1 || type.lanes > most_lanes)
    fail("a value here has 1 to {} lanes, not {}", most_lanes, type.lanes);
  const int most_axes = type.is_tensor ? kMaxRank : 0;
  if (type.rank() > most_axes) fail("the rank is {}, but at most {}", type.rank(), most_axes);
  std::int64_t bytes = size_of(type.element);
  bool overflowed = false;
  for (const Expr& size : type.shape) {
    use_size(size);
    const std::int64_t known = size.as_constant().value_or(1);
    if (known < 0) fail("{} has a negative size", print(type));
    overflowed |= __builtin_mul_overflow(bytes, std::max<std::int64_t>(known, 1), &bytes);
  }
  if (overflowed) fail("{} is too large: its size overflows 64 bits", print(type));
}

void Verifier::check_sign(Val tensor, bool is_unsigned) const {
  if (is_unsigned && (is_float(tensor->element()) || tensor->element() == i1))
    fail("{} cannot be unsigned", print(tensor->type));
}

void Verifier::check_signature() {
  for (const Val parameter : function_.parameters) {
    define(parameter, Role::parameter);
    if (!parameter->type.is_tensor) fail("the parameter {} is no tensor", describe(parameter));
    check_sign(parameter, parameter->is_unsigned);
    for (const Expr& size : parameter->type.shape) {
      const Val symbol = size.as_value();
      if (symbol && symbol->role == Role::dimension && state(symbol).value != symbol)
        define(symbol, Role::dimension);
    }
  }
  for (const ElementSymbol& element : function_.elements) {
    use(element.parameter);
    if (element.parameter->role != Role::parameter || is_float(element.parameter->element()))
      fail("a size comes from an integer parameter, not from {}", describe(element.parameter));
    use_size(element.offset);
    define(element.symbol, Role::element);
  }
  for (const Val parameter : function_.parameters) check_type(parameter->type);
  for (const Requirement& requirement : function_.requirements) {
    use_size(requirement.lhs);
    use_size(requirement.rhs);
    const auto lhs = requirement.lhs.as_constant();
    const auto rhs = requirement.rhs.as_constant();
    if (lhs && rhs && !holds(requirement.relation, *lhs, *rhs)) {
      throw Error(Error::Kind::program, describe_violation(requirement, *lhs, *rhs),
                  requirement.location.source());
    }
  }
}

void Verifier::check_alias(const Alias& alias) {
  const auto& [result, parameter] = alias;
  use(parameter);
  if (parameter->role != Role::parameter || result < 0 ||
      result >= std::ssize(function_.body.yields))
    fail("an alias must join a result and a parameter");
  if (std::ranges::count(function_.aliases, result, &Alias::result) > 1)
    fail("result {} aliases several parameters", result);
  if (std::ranges::count(function_.aliases, parameter, &Alias::parameter) > 1)
    fail("several results alias {}", describe(parameter));
  if (const Type& type = function_.body.yields[result]->type; type != parameter->type) {
    fail("result {} aliases {}, so it must be {}, not {}", result, describe(parameter),
         print(parameter->type), print(type));
  }
}

void Verifier::check_region(const Region& region, Place place) {
  if (++depth_ > kMaxRegionDepth) fail("regions nest more than {} deep", kMaxRegionDepth);
  const Op* owner = op_;
  for (const Val arg : region.args) {
    define(arg, Role::carried);
    check_type(arg->type);
  }
  for (const Op* op : region.ops) {
    op_ = op;
    check_op(*op, place);
  }
  op_ = owner;
  for (const Val yield : region.yields) {
    use(yield);
    if (yield->type.is_tensor && place > Place::group && !(sizes_tiles_ && place > Place::kernel))
      fail("its body must yield scalars, but {} is a tensor", describe(yield));
  }
  hide(region.args);
  for (const Op* op : region.ops) {
    hide(op->results);
    hide(op->symbols);
  }
  --depth_;
}

void Verifier::check_op(const Op& op, Place place) {
  if (!may_stand(op, place, level_) && !(is_in_attention_ && op.code == Opcode::lanes)) {
    constexpr const char* kPlaces[] = {
        "directly in a function", "in a group",  "in the body of a tensor op",
        "in the body of a tile",  "in a kernel", "in a loop",
        "under an 'if'"};
    constexpr const char* kLevels[] = {"graph", "tile", "kernel"};
    fail("it cannot stand {} at the {} level", kPlaces[static_cast<int>(place)],
         kLevels[static_cast<int>(level_)]);
  }
  for (const Val operand : op.operands) use(operand);
  for (const Expr& index : op.indices) use(index);
  if (op.step < 1 || (op.step != 1 && op.code != Opcode::for_loop && op.code != Opcode::load_word))
    fail("its step cannot be {}", op.step);
  if (!is_control(op)) expect_count("symbols", op.symbols.size(), op.code == Opcode::size ? 1 : 0);
  if (std::ranges::count(op.results, nullptr) > 0) fail("a result is missing");

  for (const Choice& attribute : op.attributes) {
    for (const Expr& number : attribute.numbers) use_size(number);
  }
  const bool sized_tiles = std::exchange(
      sizes_tiles_, sizes_tiles_ || (op.code == Opcode::kernel && level_ == Level::tile));
  expect_types("its results", op.results, result_types(op, place));
  sizes_tiles_ = sized_tiles;
  hide(op.loops);
  for (const Val result : op.results) {
    define(result, Role::result);
    if (result->def != &op) fail("{} belongs to another op", describe(result));
    check_type(result->type);
  }
}

void Verifier::expect_count(const char* what, std::size_t actual, std::size_t expected) const {
  if (actual != expected)
    fail("the number of its {} is {}, but must be {}", what, actual, expected);
}

void Verifier::expect_types(const char* what, std::span<const Val> values,
                            const Types& types) const {
  if (!std::ranges::equal(values, types, {}, &Value::type))
    fail("{} must be {}, not {}", what, describe(types), describe(types_of(values)));
}

void Verifier::expect_parts(const Op& op, Parts parts) const {
  const bool guarded = parts.may_have_guard && op.operands.size() > parts.operands;
  expect_count("operands", op.operands.size(), parts.operands + (guarded ? 1 : 0));
  expect_count("indices", op.indices.size(), parts.indices);
  expect_count("loops", op.loops.size(), parts.loops);
  expect_count("regions", op.regions.size(), parts.regions);
}

const Type& Verifier::tensor(Val value) const {
  if (!value->type.is_tensor)
    fail("{} must be a tensor, not {}", describe(value), print(value->type));
  return value->type;
}

// A scalar or a vector.
const Type& Verifier::number(Val value) const {
  if (value->type.is_tensor) fail("it takes scalars, but {} is a tensor", describe(value));
  return value->type;
}

// For the ops whose result type is not implied by their operands.
const Type& Verifier::declared(const Op& op) const {
  expect_count("results", op.results.size(), 1);
  return op.result()->type;
}

DType Verifier::type_of_bits(const Op& op) const {
  const DType type = declared(op).element;
  if (op.bits > Scalar::integer(type, -1).bits)
    fail("the bits {:#x} do not fit in {}", op.bits, kiln::name_of(type));
  return type;
}

void Verifier::expect_combiner(Opcode combiner, const Type& type) const {
  if (type.is_tensor || type.lanes != 1 || !is_combiner(combiner, type.element))
    fail("'{}' is not a combiner for {}", name_of(combiner), print(type));
}

// Checks the parts of `op`, and returns the types that its results must have.
Types Verifier::result_types(const Op& op, Place place) {
  switch (op.code) {
    case Opcode::constant: expect_parts(op, {}); return {Type::scalar(type_of_bits(op))};
    case Opcode::index: expect_parts(op, {.indices = 1}); return {Type::scalar(i64)};
    case Opcode::if_else: return check_if_else(op, place);
    case Opcode::for_loop:
    case Opcode::kernel:
    case Opcode::lanes: return check_loop(op, place);
    case Opcode::dense: return check_dense(op);
    case Opcode::fill:
    case Opcode::pack:
    case Opcode::unpack: return check_named_nest(op);
    case Opcode::generic:
    case Opcode::reduce:
    case Opcode::scan:
    case Opcode::fold: return check_nest(op);
    case Opcode::attention: return check_attention(op);
    case Opcode::scatter: return check_scatter(op);
    case Opcode::read:
      expect_parts(op, {.operands = 1, .indices = op.indices.size()});
      expect_count("subscripts", op.indices.size(), tensor(op.operands[0]).shape.size());
      if (sizes_tiles_) tile(op.operands[0]);
      return {Type::scalar(op.operands[0]->element())};
    case Opcode::contract:
    case Opcode::slice:
    case Opcode::insert: return {check_tile_op(op)};
    case Opcode::group: return check_group(op);
    case Opcode::assertion: check_assertion(op); return {};
    case Opcode::size: check_size(op); return {};
    case Opcode::requirement:
      expect_parts(op, {.indices = 2});
      for (const Expr& side : op.indices) use_size(side);
      return {};
    case Opcode::branch: return check_branch(op);
    case Opcode::while_loop:
    case Opcode::sequence: return check_tensor_loop(op);
    case Opcode::sort: return check_sort(op);
    case Opcode::alloc:
      expect_parts(op, {});
      return {Type::tensor(declared(op).element, declared(op).shape)};
    case Opcode::load:
    case Opcode::store:
    case Opcode::gather:
    case Opcode::load_word:
    case Opcode::prefetch:
    case Opcode::copy:
    case Opcode::load_matrices:
    case Opcode::multiply_tiles:
    case Opcode::transpose:
      if (!op.operands.empty() && is_tile(op.operands[0])) fail("it takes a buffer, not a tile");
      return check_access(op);
    case Opcode::producer:
    case Opcode::bulk_copy:
    case Opcode::arrive:
    case Opcode::await:
    case Opcode::start_mma:
    case Opcode::finish_mma: return check_asynchronous(op);
    case Opcode::barrier: expect_parts(op, {.indices = op.indices.empty() ? 0U : 1U}); return {};
    case Opcode::join:
    case Opcode::exchange:
    case Opcode::mma:
    case Opcode::broadcast:
    case Opcode::iota:
    case Opcode::shuffle:
    case Opcode::lookup:
    case Opcode::any: return {check_vector_op(op)};
    default: return {check_scalar_op(op)};
  }
}

Type Verifier::check_scalar_op(const Op& op) const {
  expect_parts(op, {.operands = static_cast<std::size_t>(scalar_op(op.code).arity)});
  const int lanes = op.operands[0]->type.lanes;
  std::vector<DType> types;
  for (const Val operand : op.operands) {
    if (number(operand).lanes != lanes)
      fail("its operands differ in their lanes: {}", describe(types_of(op.operands)));
    types.push_back(operand->element());
  }
  const DType result = declared(op).element;
  if (const auto error = type_error(op.code, types, result))
    throw Error(Error::Kind::program, *error, op.location.source());
  return Type::scalar(result, lanes);
}

void Verifier::check_body(const Region& region, Place place, const Types& args) {
  check_region(region, place);
  expect_types("its carried values", region.args, args);
}

Types Verifier::check_if_else(const Op& op, Place place) {
  expect_parts(op, {.operands = std::max<std::size_t>(op.operands.size(), 1), .regions = 1});
  expect_types("its condition", std::span(op.operands).first(1), {Type::scalar(i1)});
  Types types = types_of(std::span(op.operands).subspan(1));
  check_body(op.body(), place < Place::kernel ? place : Place::kernel_branch, {});
  expect_types("what it yields", op.body().yields, types);
  return types;
}

Types Verifier::check_loop(const Op& op, Place place) {
  const bool is_kernel = op.code == Opcode::kernel;
  expect_parts(op, {.operands = is_kernel ? 0 : op.operands.size(),
                    .indices = is_kernel && !op.indices.empty() ? 3U : 0U,
                    .loops = is_kernel && op.loops.size() == 2 ? 2U : 1U,
                    .regions = 1});
  for (const Val loop : op.loops) {
    state(loop);
    use(loop->begin);
    use(loop->end);
    define(loop, Role::loop);
  }
  if (op.loops.size() == 2 && (op.loops[1]->begin != 0 || !op.loops[1]->end.as_constant()))
    fail("its threads must run from 0 to a constant");

  if (is_kernel && op.loops.size() == 1 && !op.body().args.empty()) {
    check_body(op.body(), Place::kernel, {Type::scalar(i64)});
    expect_types("the number of tasks that it takes", op.body().yields, {Type::scalar(i64)});
    return {};
  }
  Types types = types_of(op.operands);
  if (place == Place::kernel) place = Place::kernel_loop;
  if (is_kernel) signals_ = 0;
  const bool is_persistent = is_kernel && !op.body().args.empty();
  check_body(op.body(), is_kernel ? Place::kernel : place,
             op.code == Opcode::for_loop ? types : Types(is_persistent ? 1 : 0, Type::scalar(i64)));
  expect_types("what it yields", op.body().yields, types);
  expect_count("combiners", op.combiners.size(), op.code == Opcode::lanes ? types.size() : 0);
  if (op.code != Opcode::lanes) return types;

  Types results;
  for (std::size_t i = 0; i < types.size(); ++i) {
    expect_combiner(op.combiners[i], types[i]);
    if (is_in_attention_ && is_arg_combiner(op.combiners[i]))
      fail("in an attention it cannot find a position");
    results.push_back(types[i]);
    if (is_arg_combiner(op.combiners[i])) results.push_back(Type::scalar(i64));
  }
  return results;
}

}  // namespace verifying

Level level_of(const Function& function) {
  const auto& top = function.body.ops;
  if (std::ranges::none_of(top, [](const Op* op) {
        return op->code == Opcode::alloc || op->code == Opcode::kernel ||
               (op->code == Opcode::group && !op->operands.empty());
      }))
    return Level::graph;
  const auto is_nest = [](const Op* op) { return is_loop_nest(*op); };
  const bool has_nests = std::ranges::any_of(top, [&](const Op* op) {
    bool found = op->code == Opcode::group;
    if (op->code == Opcode::kernel) walk(op->body(), [&](const Op& in) { found |= is_nest(&in); });
    return found;
  });
  return has_nests ? Level::tile : Level::kernel;
}

void verify(const Function& function, Level level) { verifying::Verifier(function, level).run(); }

}  // namespace kiln::ir
