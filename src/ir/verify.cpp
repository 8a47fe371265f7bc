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

#include <fmt/core.h>
#include "ir/threads.h"

#include <algorithm>
#include <unordered_set>

#include "ir/blob.h"
#include "ir/combiner.h"
#include "ir/packing.h"
#include "ir/places.h"
#include "ir/print.h"

namespace kiln::ir {
namespace {

enum class Place : std::uint8_t {
  function,
  group,
  body,
  tile_body,
  kernel,
  kernel_loop,
  kernel_branch,
};

using Types = std::vector<Type>;

std::string describe(const Types& types) {
  std::string text;
  for (const Type& type : types) text += (text.empty() ? "" : ", ") + print(type);
  return types.size() == 1 ? text : '(' + text + ')';
}

std::string describe(Val value) { return print(Expr(value)); }

bool may_stand(const Op& op, Place place, Level level) {
  const bool in_kernel = place >= Place::kernel;
  const bool holds_tiles = in_kernel && level == Level::tile;
  const bool holds_nests = level == Level::graph ? place <= Place::group : place == Place::group;
  switch (op.code) {
    case Opcode::dense:
    case Opcode::assertion: return place == Place::function;
    case Opcode::size:
    case Opcode::requirement:
    case Opcode::branch:
    case Opcode::while_loop:
    case Opcode::sequence:
    case Opcode::sort:
    case Opcode::generic:
    case Opcode::reduce: return holds_nests || holds_tiles;
    case Opcode::attention:
    case Opcode::scan:
    case Opcode::scatter:
    case Opcode::fold: return holds_nests;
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

class Verifier {
 public:
  Verifier(const Function& function, Level level)
      : function_(function), level_(level), states_(function.arena ? function.arena->next_id : 0) {}

  void run() {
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

 private:
  struct State {
    Val value = nullptr;  // once it is defined
    bool visible = false;
  };

  template <typename... Args>
  [[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) const {
    const std::string subject =
        op_ ? fmt::format("'{}'", name_of(op_->code)) : '@' + function_.name;
    throw Error(Error::Kind::program,
                subject + ": " + fmt::format(message, std::forward<Args>(args)...),
                (op_ && op_->location.line ? op_->location : function_.location).source());
  }

  // ---- Values ----

  State& state(Val value) {
    if (!value || value->id < 0 || value->id >= std::ssize(states_))
      fail("a value is missing, or belongs to another function");
    return states_[value->id];
  }

  void define(Val value, Role role) {
    State& known = state(value);
    if (known.value) fail("{} is defined twice", describe(value));
    if (value->role != role) fail("{} is defined in the wrong role", describe(value));
    const bool is_index = role == Role::loop || value->is_symbol();
    if (is_index && value->type != Type::scalar(i64)) fail("{} must be an i64", describe(value));
    if (value->is_computed != (value->is_symbol() && op_ != nullptr))
      fail("{} must be set either by an argument or by an op", describe(value));
    known = {value, true};
  }

  void hide(std::span<const Val> values) {
    for (const Val value : values) state(value).visible = false;
  }

  void use(Val value) {
    const State& known = state(value);
    if (known.value != value || !known.visible)
      fail("{} is not defined where it is used", describe(value));
  }

  void use(const Expr& expr) {
    expr.for_each_value([this](Val value) {
      use(value);
      if (value->type != Type::scalar(i64))
        fail("an index takes i64 values, but {} is {}", describe(value), print(value->type));
    });
  }

  void use_size(const Expr& expr, std::span<const Val> allowed_loops = {}) {
    expr.for_each_value([&](Val value) {
      if (value && value->role == Role::dimension && !value->is_computed && !state(value).value)
        fail("no parameter has {} as a whole dimension, so nothing sets it", describe(value));
      use(value);
      if (!value->is_symbol() && std::ranges::count(allowed_loops, value) == 0 && !sizes_tiles_)
        fail("the size {} may not depend on {}", print(expr), describe(value));
    });
  }

  void check_type(const Type& type) {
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

  void check_sign(Val tensor, bool is_unsigned) const {
    if (is_unsigned && (is_float(tensor->element()) || tensor->element() == i1))
      fail("{} cannot be unsigned", print(tensor->type));
  }

  void check_signature() {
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

  void check_alias(const Alias& alias) {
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

  // ---- What every op shares ----

  void check_region(const Region& region, Place place) {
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

  void check_op(const Op& op, Place place) {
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
    if (op.step < 1 ||
        (op.step != 1 && op.code != Opcode::for_loop && op.code != Opcode::load_word))
      fail("its step cannot be {}", op.step);
    if (!is_control(op))
      expect_count("symbols", op.symbols.size(), op.code == Opcode::size ? 1 : 0);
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

  void expect_count(const char* what, std::size_t actual, std::size_t expected) const {
    if (actual != expected)
      fail("the number of its {} is {}, but must be {}", what, actual, expected);
  }

  void expect_types(const char* what, std::span<const Val> values, const Types& types) const {
    if (!std::ranges::equal(values, types, {}, &Value::type))
      fail("{} must be {}, not {}", what, describe(types), describe(types_of(values)));
  }

  struct Parts {
    std::size_t operands = 0;
    std::size_t indices = 0;
    std::size_t loops = 0;
    std::size_t regions = 0;
    bool may_have_guard = false;
  };

  void expect_parts(const Op& op, Parts parts) const {
    const bool guarded = parts.may_have_guard && op.operands.size() > parts.operands;
    expect_count("operands", op.operands.size(), parts.operands + (guarded ? 1 : 0));
    expect_count("indices", op.indices.size(), parts.indices);
    expect_count("loops", op.loops.size(), parts.loops);
    expect_count("regions", op.regions.size(), parts.regions);
  }

  const Type& tensor(Val value) const {
    if (!value->type.is_tensor)
      fail("{} must be a tensor, not {}", describe(value), print(value->type));
    return value->type;
  }

  // A scalar or a vector.
  const Type& number(Val value) const {
    if (value->type.is_tensor) fail("it takes scalars, but {} is a tensor", describe(value));
    return value->type;
  }

  // For the ops whose result type is not implied by their operands.
  const Type& declared(const Op& op) const {
    expect_count("results", op.results.size(), 1);
    return op.result()->type;
  }

  DType type_of_bits(const Op& op) const {
    const DType type = declared(op).element;
    if (op.bits > Scalar::integer(type, -1).bits)
      fail("the bits {:#x} do not fit in {}", op.bits, kiln::name_of(type));
    return type;
  }

  void expect_combiner(Opcode combiner, const Type& type) const {
    if (type.is_tensor || type.lanes != 1 || !is_combiner(combiner, type.element))
      fail("'{}' is not a combiner for {}", name_of(combiner), print(type));
  }

  // Checks the parts of `op`, and returns the types that its results must have.
  Types result_types(const Op& op, Place place) {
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

  // ---- In any body ----

  Type check_scalar_op(const Op& op) const {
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

  void check_body(const Region& region, Place place, const Types& args) {
    check_region(region, place);
    expect_types("its carried values", region.args, args);
  }

  Types check_if_else(const Op& op, Place place) {
    expect_parts(op, {.operands = std::max<std::size_t>(op.operands.size(), 1), .regions = 1});
    expect_types("its condition", std::span(op.operands).first(1), {Type::scalar(i1)});
    Types types = types_of(std::span(op.operands).subspan(1));
    check_body(op.body(), place < Place::kernel ? place : Place::kernel_branch, {});
    expect_types("what it yields", op.body().yields, types);
    return types;
  }

  Types check_loop(const Op& op, Place place) {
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
    check_body(
        op.body(), is_kernel ? Place::kernel : place,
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

  // ---- Graph level ----

  Types check_dense(const Op& op) {
    expect_parts(op, {});
    const Type type = Type::tensor(declared(op).element, declared(op).shape);
    check_type(type);
    if (!std::ranges::all_of(type.shape, [](const Expr& size) { return size.terms().empty(); }))
      fail("its shape must be static, not {}", print(type));
    const std::int64_t count = product(type.shape).constant_term();
    if (!op.data) fail("it has no data");
    if (std::ssize(*op.data) != count * size_of(type.element)) {
      fail("{} has {} elements, but it holds {}", print(type), count,
           op.data->size() / size_of(type.element));
    }
    if (type.element == i1 && count > 0 && !op.data->is_deferred() &&
        std::ranges::max(op.data->bytes()) > std::byte{1})
      fail("an i1 must be 0 or 1");
    return {type};
  }

  void check_assertion(const Op& op) {
    const bool has_index = !op.indices.empty();
    expect_parts(op, {.operands = has_index ? 2U : 1U, .indices = has_index ? 1U : 0U});
    expect_types("its condition", std::span(op.operands).first(1), {Type::tensor(i1, {})});
    if (!has_index) return;
    expect_types("its index", std::span(op.operands).last(1), {Type::tensor(i64, {})});
    use_size(op.indices[0]);
  }

  void define_nest_loops(std::span<const Val> loops, std::span<const Val> outer) {
    for (const Val loop : loops) {
      define(loop, Role::loop);
      if (loop->begin != 0) fail("its loops must begin at 0, not at {}", print(loop->begin));
      use_size(loop->end, outer);
    }
  }

  void check_loop_counts(const Op& op) const {
    const int loops = static_cast<int>(op.loops.size());
    if (loops > kMaxLoops) fail("it has {} loops, but may have at most {}", loops, kMaxLoops);
    if (op.rank < (op.code == Opcode::generic ? loops : 0) || op.rank > loops)
      fail("with {} loops, its rank cannot be {}", loops, op.rank);
    if (op.code != Opcode::scan) return;
    expect_count("ordered loops", op.reduced_loops().size(), 1);
    if (op.scan_axis < 0 || op.scan_axis >= loops)
      fail("with {} loops, it has no axis {}", loops, op.scan_axis);
  }

  Types check_named_nest(const Op& op) {
    const bool is_pack = op.code == Opcode::pack;
    expect_parts(op, {.operands = op.code == Opcode::fill ? 0U : 1U,
                      .loops = static_cast<std::size_t>(op.rank),
                      .may_have_guard = is_pack});
    define_nest_loops(op.loops, {});
    if (op.code == Opcode::fill) return {Type::tensor(type_of_bits(op), extents(op.loops))};

    const Type& source = tensor(op.operands[0]);
    const auto [plain, packed] =
        is_pack ? std::pair(source.rank(), op.rank) : std::pair(op.rank, source.rank());
    const std::vector<int>& axes = op.plain_axes;
    if (packed < plain) fail("the packed tensor cannot have fewer axes than the plain one");
    if (std::ssize(axes) != packed)
      fail("the packed tensor has rank {}, but {} axes are listed", packed, axes.size());
    const Packing packing{{axes.begin() + plain, axes.end()},
                          Shape(packed - plain, 1),
                          {axes.begin(), axes.begin() + plain}};
    if (const auto error = packing_error(packing, plain)) fail("{}", *error);
    if (op.operands.size() > 1)
      expect_types("its padding", std::span(op.operands).last(1),
                   {Type::tensor(source.element, {})});
    return {Type::tensor(source.element, extents(op.loops))};
  }

  Types check_scatter(const Op& op) {
    expect_parts(op, {.operands = 1, .loops = op.loops.size(), .regions = 2});
    check_loop_counts(op);
    const Type& type = tensor(op.operands[0]);
    define_nest_loops(op.loops, {});
    check_body(op.regions[0], Place::body, {});
    expect_types("its subscripts", op.regions[0].yields, Types(type.rank(), Type::scalar(i64)));
    check_body(op.body(), Place::body, {Type::scalar(type.element)});
    expect_types("what it yields", op.body().yields, {Type::scalar(type.element)});
    return {type};
  }

  Types check_nest(const Op& op) {
    const bool is_generic = op.code == Opcode::generic;
    const bool carries = op.code == Opcode::fold || op.code == Opcode::scan;
    expect_parts(op, {.loops = op.loops.size(), .regions = is_generic ? 1U : 2U});
    check_loop_counts(op);

    const Place inside = sizes_tiles_ ? Place::tile_body : Place::body;
    define_nest_loops(op.parallel_loops(), {});
    if (!is_generic) check_body(op.regions[0], inside, {});
    define_nest_loops(op.reduced_loops(), op.parallel_loops());
    const Types initial = is_generic ? Types() : types_of(op.regions[0].yields);
    check_body(op.body(), inside, carries ? initial : Types());

    const Vals& yields = op.body().yields;
    if (sizes_tiles_ && is_generic && yields.empty()) return {};
    if (sizes_tiles_ && std::ranges::any_of(op.regions, [](const Region& region) {
          return std::ranges::any_of(region.ops, [](const Op* in) { return has_effect(*in); });
        }))
      fail("it yields a tile, so it cannot store");
    if (!carries || yields.empty()) expect_count("yields", yields.size(), 1);
    if (!is_generic) expect_types("what it yields, like its initial value,", yields, initial);
    expect_count("combiners", op.combiners.size(), op.code == Opcode::reduce ? 1 : 0);
    for (const Opcode combiner : op.combiners) {
      expect_combiner(combiner, initial[0]);
      if (is_arg_combiner(combiner)) expect_count("reduced loops", op.reduced_loops().size(), 1);
    }
    return nest_types(op);
  }

  Types check_attention(const Op& op) {
    expect_parts(op, {.loops = static_cast<std::size_t>(std::max(op.rank, 0)) + 1, .regions = 2});
    if (op.rank < 0 || op.rank > kMaxRank) fail("its rank cannot be {}", op.rank);
    expect_count("combiners", op.combiners.size(), 0);
    define_nest_loops(op.parallel_loops(), {});
    check_body(op.regions[0], Place::body, {});
    expect_count("values for an empty row", op.regions[0].yields.size(), 1);
    define_nest_loops(op.reduced_loops(), {});
    is_in_attention_ = true;
    check_body(op.body(), Place::body, {});
    is_in_attention_ = false;

    const Type& type = op.regions[0].yields[0]->type;
    if (type.element != f32 && type.element != f64)
      fail("it works in f32 or f64, not in {}", print(type));
    expect_types("its score and its value", op.body().yields, {type, type});
    return nest_types(op);
  }

  Types check_group(const Op& op) {
    const bool is_link = is_in_group_;
    const bool has_buffers = level_ == Level::tile && !is_link;
    expect_parts(op, {.operands = has_buffers ? op.operands.size() : 0,
                      .indices = has_buffers ? std::max<std::size_t>(op.indices.size(), 1) : 0,
                      .regions = 1});
    const Region& region = op.body();
    is_in_group_ = true;
    check_body(region, Place::group, {});
    is_in_group_ = is_link;
    const std::unordered_set<const Op*> members(region.ops.begin(), region.ops.end());
    for (const Val yield : region.yields) {
      if (!members.contains(yield->def)) fail("it yields {}, not a member", describe(yield));
    }
    for (const Op* member : region.ops) {
      op_ = member;
      if ((member->code == Opcode::group) != is_chain(op) || (is_link && is_chain(op)))
        fail("a group holds either loop nests, or groups of those");
      if (is_link && (member->code == Opcode::scatter || member->code == Opcode::attention))
        fail("it cannot be in a chain");
      if (is_chain(op)) continue;
      if (member->code == Opcode::scatter && members.size() > 1)
        fail("it must be alone in its group");
      check_shared_axes(*member, *region.ops[0]);
      for (const Region& body : member->regions) {
        walk(body, [&](const Op& inner) {
          if (inner.code == Opcode::read && members.contains(inner.operands[0]->def))
            check_own_position(*member, inner);
        });
      }
    }
    op_ = &op;
    if (is_link && region.ops.empty()) fail("it is empty");
    if (is_chain(op) && region.yields != region.ops.back()->results)
      fail("a chain yields the results of its last group");
    if (!has_buffers) return types_of(region.yields);
    Types wanted = types_of(region.yields);
    std::size_t axes = 0;
    for (std::size_t k = 0;
         op.indices.size() > 1 && k < std::min(wanted.size(), op.operands.size()); ++k) {
      axes += wanted[k].shape.size();
      const Type& buffer = op.operands[k]->type;
      if (buffer.rank() == wanted[k].rank()) wanted[k].shape = buffer.shape;
    }
    expect_types("its buffers", op.operands, wanted);
    expect_count("starts", op.indices.size() - 1, axes);
    for (const Val buffer : op.operands) expect_writable(buffer, buffer->element());
    return {};
  }

  void check_shared_axes(const Op& member, const Op& first) const {
    expect_count("axes", member.axes.size(), first.axes.size());
    for (std::size_t d = 0; d < member.axes.size(); ++d) {
      const int axis = member.axes[d];
      if (axis < 0 || axis >= member.rank || std::ranges::count(member.axes, axis) > 1)
        fail("its axes must be different parallel loops");
      const Expr& shared = first.loops[first.axes[d]]->end;
      if (member.loops[axis]->end != shared)
        fail("it runs to {} where its group runs to {}", print(member.loops[axis]->end),
             print(shared));
    }
  }

  void check_own_position(const Op& member, const Op& read) const {
    const Val source = read.operands[0];
    const Op& producer = *source->def;
    const Vals loops = result_loops(producer);
    for (std::size_t d = 0; d < member.axes.size(); ++d) {
      const auto axis = std::ranges::find(loops, producer.loops[producer.axes[d]]) - loops.begin();
      if (read.indices[axis] != Expr(member.loops[member.axes[d]]))
        fail("it reads {} away from its own position in the group", describe(source));
    }
  }

  // ---- Flow ----

  void check_size(const Op& op) {
    expect_parts(op, {.operands = 1});
    const Type& type = tensor(op.operands[0]);
    if (is_float(type.element) || type.rank() != 0)
      fail("it takes an integer parameter, or integers of rank 0, not {}", print(type));
    define(op.symbols[0], Role::element);
  }

  // Throws unless `arriving` are what `op` gives as `results`, but for its new sizes.
  void expect_fit(const Op& op, const char* what, const Types& arriving,
                  std::span<const Val> results) const {
    const auto is_new = [&](const Expr& size) {
      return std::ranges::any_of(op.symbols, [&](Val symbol) { return size.uses(symbol); });
    };
    const auto agrees = [&](const Expr& given, const Expr& size) {
      return is_new(size) ? size.as_value() != nullptr : given == size;
    };
    const auto fits = [&](const Type& given, Val result) {
      return given.is_tensor && result->type.is_tensor && given.element == result->element() &&
             std::ranges::equal(given.shape, result->type.shape, agrees);
    };
    if (!std::ranges::equal(arriving, results, fits)) {
      fail("{} must be {}, not {}; a size that differs needs a name in 'sizes'", what,
           describe(types_of(results)), describe(arriving));
    }
  }

  // Defines those of `symbols` that are sizes of `results`.
  void define_sizes(std::span<const Val> symbols, std::span<const Val> results) {
    for (const Val result : results) {
      for (const Expr& size : result->type.shape) {
        if (std::ranges::count(symbols, size.as_value()) > 0)
          define(size.as_value(), Role::dimension);
      }
    }
  }

  Types with_sizes_set(const Op& op) {
    for (const Val symbol : op.symbols) {
      if (state(symbol).value != symbol) fail("no result has {} as a whole size", describe(symbol));
    }
    return types_of(op.results);
  }

  Types check_branch(const Op& op) {
    expect_parts(op, {.operands = 1, .regions = 2});
    expect_types("its condition", op.operands, {Type::tensor(i1, {})});
    for (const Region& region : op.regions) {
      check_body(region, Place::function, {});
      expect_fit(op, "what it yields", types_of(region.yields), op.results);
    }
    define_sizes(op.symbols, op.results);
    return with_sizes_set(op);
  }

  Types check_tensor_loop(const Op& op) {
    const std::size_t counters = op.code == Opcode::sequence ? 1 : 0;
    const std::size_t carried = op.operands.size();
    expect_parts(op, {.operands = carried, .indices = counters, .regions = 2 - counters});
    expect_count("results", op.results.size(),
                 counters ? std::max(op.body().yields.size(), carried) : carried);
    if (op.symbols.size() < counters) fail("it has no counter");
    const auto sizes = std::span(op.symbols).subspan(counters);
    const auto state = std::span(op.results).first(carried);
    expect_fit(op, "its first state", types_of(op.operands), state);
    if (counters) {
      use_size(op.indices[0]);
      define(op.symbols[0], Role::dimension);
    }
    define_sizes(sizes, state);
    for (const Region& region : op.regions) check_body(region, Place::function, types_of(state));
    if (!counters) expect_types("its condition", op.regions[0].yields, {Type::tensor(i1, {})});
    Types arriving = types_of(op.body().yields);
    for (std::size_t k = carried; counters && k < arriving.size(); ++k) {
      arriving[k].shape.insert(arriving[k].shape.begin(), op.indices[0]);
      const Shape& stack = op.results[k]->type.shape;
      if (stack.empty() || stack[0] != op.indices[0]) fail("a stack has one slice for each step");
    }
    expect_fit(op, "what it yields", arriving, op.results);
    hide(std::span(op.symbols).first(counters));
    define_sizes(sizes, std::span(op.results).subspan(carried));
    return with_sizes_set(op);
  }

  Types check_sort(const Op& op) {
    expect_parts(
        op, {.operands = std::max<std::size_t>(op.operands.size(), 1), .indices = 1, .regions = 1});
    Shape shape = tensor(op.operands[0]).shape;
    Types elements;
    for (const Val key : op.operands) {
      if (shape.empty() || tensor(key).shape != shape)
        fail("its operands must have one shape, of rank 1 or more, not {}",
             describe(types_of(op.operands)));
      elements.push_back(Type::scalar(key->element()));
    }
    Types pair = elements;
    pair.insert(pair.end(), elements.begin(), elements.end());
    check_body(op.body(), Place::body, pair);
    expect_types("what it yields", op.body().yields, {Type::scalar(i1)});
    walk(op.body(), [&](const Op& inner) {
      if (inner.code == Opcode::read) fail("its comparison cannot read a tensor");
    });
    const auto excess = (op.indices[0] - shape.back()).as_constant();
    if (excess > 0)
      fail("it cannot give {} of {} elements", print(op.indices[0]), print(shape.back()));
    shape.back() = op.indices[0];
    return {Type::tensor(i64, shape)};
  }

  // ---- Tile level ----

  static bool is_tile(Val value) {
    return value->type.is_tensor && value->role != Role::parameter && !value->is(Opcode::alloc) &&
           !value->is(Opcode::dense);
  }

  const Type& tile(Val value, int least_rank = 0) const {
    if (!is_tile(value) || value->type.rank() < least_rank)
      fail("{} must be a tile of rank {} or more", describe(value), least_rank);
    return value->type;
  }

  Type check_tile_op(const Op& op) const {
    const Vals& in = op.operands;
    if (op.code == Opcode::slice) {
      expect_parts(op, {.operands = 1, .indices = 2});
      Type type = tile(in[0], 1);
      type.shape[0] = op.indices[1];
      return type;
    }
    if (op.code == Opcode::insert) {
      expect_parts(op, {.operands = 2, .indices = 1});
      Type rows = tile(in[0], 1);
      rows.shape[0] = tile(in[1], 1).shape[0];
      expect_types("its rows", std::span(in).last(1), {rows});
      return in[0]->type;
    }
    expect_parts(op, {.operands = 3});
    const Type& sums = tile(in[2], 2);
    const Expr& steps = tile(in[0], 2).shape[1];
    const auto matrix = [&](const Expr& rows, const Expr& columns) {
      return Type::tensor(sums.element, {rows, columns});
    };
    tile(in[1]);
    expect_types("its operands", in,
                 {matrix(sums.shape[0], steps),
                  op.is_transposed ? matrix(sums.shape[1], steps) : matrix(steps, sums.shape[1]),
                  matrix(sums.shape[0], sums.shape[1])});
    expect_count("combiners", op.combiners.size(), 1);
    expect_combiner(op.combiners[0], Type::scalar(sums.element));
    if (merging(op.combiners[0]) != Opcode::add) fail("it adds its products by add or fma");
    return sums;
  }

  // ---- Kernel level ----

  void expect_guard(const Op& op, std::size_t position, int lanes, bool may_be_scalar) const {
    if (position >= op.operands.size()) return;
    if (may_be_scalar && op.operands[position]->type == Type::scalar(i1)) return;
    expect_types("its guard", std::span(op.operands).subspan(position), {Type::scalar(i1, lanes)});
  }

  void expect_writable(Val buffer, DType element) const {
    if (!buffer->is(Opcode::alloc) && !is_aliased(function_, buffer))
      fail("it writes to {}, which is read-only", describe(buffer));
    if (buffer->element() != element)
      fail("it writes {} to {}", kiln::name_of(element), print(buffer->type));
  }

  Types check_access(const Op& op) const {
    const Vals& in = op.operands;
    switch (op.code) {
      case Opcode::load:
        expect_parts(op, {.operands = 1, .indices = 2, .may_have_guard = true});
        expect_guard(op, 1, declared(op).lanes, true);
        return {Type::scalar(tensor(in[0]).element, declared(op).lanes)};
      case Opcode::load_word: {
        expect_parts(op, {.operands = 1, .indices = 1});
        const DType part = tensor(in[0]).element;
        if (!(op.step == 2 && part == i16) && !((op.step == 2 || op.step == 4) && part == i8))
          fail("a word holds two i16, or two or four i8");
        return {Type::scalar(i32, declared(op).lanes)};
      }
      case Opcode::gather: {
        expect_parts(op, {.operands = 2, .may_have_guard = true});
        const int lanes = in[1]->type.lanes;
        expect_types("its offsets", std::span(in).subspan(1, 1), {Type::scalar(i64, lanes)});
        expect_guard(op, 2, lanes, true);
        return {Type::scalar(tensor(in[0]).element, lanes)};
      }
      case Opcode::store:
        expect_parts(op, {.operands = 2, .indices = 3, .may_have_guard = true});
        expect_writable(in[0], number(in[1]).element);
        expect_guard(op, 2, in[1]->type.lanes, false);
        return {};
      case Opcode::transpose:
        expect_parts(op, {.operands = 2, .indices = 6});
        expect_writable(in[0], tensor(in[1]).element);
        return {};
      case Opcode::multiply_tiles: {
        expect_parts(op, {.operands = 3, .indices = 7});
        expect_count("combiners", op.combiners.size(), 1);
        const bool is_float = op.combiners[0] == Opcode::dot_bf16;
        if (!is_float && op.combiners[0] != Opcode::dot_i8) fail("it takes dot_bf16 or dot_i8");
        expect_writable(in[0], is_float ? f32 : i32);
        for (const Val operand : {in[1], in[2]}) {
          if (tensor(operand).element != in[0]->element() && (is_float || operand->element() != i8))
            fail("{} holds no words for it", print(operand->type));
        }
        if (mod(op.indices[6], kTileWords) != 0) fail("it takes {} words at a time", kTileWords);
        return {};
      }
      case Opcode::copy:
        expect_parts(op, {.operands = 2, .indices = 3, .may_have_guard = true});
        expect_writable(in[0], tensor(in[1]).element);
        expect_guard(op, 2, static_cast<int>(op.indices[2].constant_term()), true);
        return {};
      case Opcode::load_matrices:
        expect_parts(op, {.operands = 1, .indices = 1});
        if (size_of(tensor(in[0]).element) > (op.is_transposed ? 2 : 4))
          fail("its elements are too wide");
        return {Type::scalar(in[0]->element(), 16 / size_of(in[0]->element()))};
      default:
        expect_parts(op, {.operands = 1, .indices = 1});
        tensor(in[0]);
        return {};
    }
  }

  void expect_accumulators(Val accumulators, DType operand) const {
    if (size_of(operand) > (is_float(operand) ? 4 : 1))
      fail("it cannot multiply {}", name_of(operand));
    if (number(accumulators).element != (is_float(operand) ? f32 : i32))
      fail("it cannot add products of {} to {}", name_of(operand), print(accumulators->type));
  }

  Type check_mma(const Op& op) const {
    const Vals& in = op.operands;
    expect_parts(op, {.operands = 3});
    expect_types("its operands", in, {number(in[0]), in[0]->type, in[2]->type});
    expect_accumulators(in[2], in[0]->element());
    expect_count("numbers for its layouts", op.axes.size(), 8);
    const int lanes = in[2]->type.lanes;
    if (lanes != 4 && lanes != 8) fail("it takes 4 or 8 accumulators from each thread");
    const int subgroup = Fragment::kSide * Fragment::kSide / lanes;
    for (const std::size_t k : {0, 1}) {
      const Fragment fragment = Fragment::from(std::span(op.axes).subspan(4 * k));
      const bool is_whole = std::ranges::min(op.axes) >= 1 && 4 % fragment.threads_in_row == 0 &&
                            fragment.run <= Fragment::kSide &&
                            in[2 * k]->type.lanes % (fragment.run * fragment.height(subgroup)) == 0;
      if (!is_whole || (k == 1 && fragment.threads_in_row * Fragment::kSide < subgroup))
        fail("its layouts do not fit its operands");
    }
    return in[2]->type;
  }

  Types check_asynchronous(const Op& op) {
    const Vals& in = op.operands;
    if (op.code == Opcode::producer) {
      expect_parts(op, {.regions = 1});
      if (signals_ > 0 || op.axes.empty() || std::ranges::min(op.axes) < 1)
        fail("a kernel may have one, with signals that each wait for an arrival");
      signals_ = op.axes.size();
      is_in_producer_ = true;
      check_body(op.body(), Place::kernel_loop, {});
      is_in_producer_ = false;
      expect_count("yields", op.body().yields.size(), 0);
      return {};
    }
    if (op.code == Opcode::start_mma) return {check_start_mma(op)};
    if (op.code == Opcode::finish_mma) {
      expect_parts(op, {.operands = in.empty() ? 0U : 1U, .indices = 1});
      return in.empty() ? Types() : Types{number(in[0])};
    }
    if (signals_ == 0) fail("it needs the signals of a 'producer'");
    if (op.code != Opcode::bulk_copy) {
      expect_parts(op, {.indices = 2, .may_have_guard = op.code == Opcode::arrive});
      expect_guard(op, 0, 1, true);
      return {};
    }
    expect_parts(op, {.operands = 2, .indices = 3 + 3 * op.axes.size()});
    expect_writable(in[0], tensor(in[1]).element);
    const BulkCopy copy(op);
    if (!is_in_producer_ || copy.box.size() < 2 || copy.box.size() > BulkCopy::kMostAxes ||
        copy.box[0] != kPanelBytes / size_of(in[0]->element()) || copy.strides[0] != 1 ||
        std::ranges::min(copy.box) < 1 || std::ranges::max(copy.box) > 256)
      fail("it takes, in a producer, a box of 2 to 5 axes whose rows are {} bytes", kPanelBytes);
    return {};
  }

  Type check_start_mma(const Op& op) const {
    const Vals& in = op.operands;
    expect_parts(op, {.operands = 3, .indices = 3});
    expect_count("numbers for its tiles", op.axes.size(), 4);
    const DType type = tensor(in[2]).element;
    expect_accumulators(in[0], type);
    const std::int64_t steps = op.indices[0].as_constant().value_or(0);
    const bool is_transposed = op.axes[1] != 0 || op.axes[3] != 0;
    const bool is_held = !in[1]->type.is_tensor;
    if (in[1]->element() != type || steps < 1 || steps > 256 ||
        steps * size_of(type) % kStepBytes != 0 || in[0]->type.lanes % 4 != 0 ||
        in[0]->type.lanes > kWarpgroup || (is_held && in[1]->type.lanes != steps / 2) ||
        ((is_held || is_transposed) && size_of(type) != 2))
      fail("no instruction takes these operands");
    return in[0]->type;
  }

  Type check_vector_op(const Op& op) const {
    const Vals& in = op.operands;
    switch (op.code) {
      case Opcode::broadcast:
        expect_parts(op, {.operands = 1});
        expect_types("its operand", in, {Type::scalar(in[0]->element())});
        return Type::scalar(in[0]->element(), declared(op).lanes);
      case Opcode::iota:
        expect_parts(op, {});
        if (is_float(declared(op).element)) fail("it gives integers, not {}", print(declared(op)));
        return Type::scalar(declared(op).element, declared(op).lanes);
      case Opcode::join:
        expect_parts(op, {.operands = std::max<std::size_t>(in.size(), 2)});
        expect_types("its operands", in, Types(in.size(), Type::scalar(in[0]->element())));
        return Type::scalar(in[0]->element(), static_cast<int>(in.size()));
      case Opcode::lookup: {
        expect_parts(op, {.operands = 2});
        const Type& tables = number(in[0]);
        if (size_of(tables.element) != 4 || tables.lanes % kTableLanes != 0)
          fail("its tables must have {} lanes of 32 bits, but it has {}", kTableLanes,
               describe(in[0]));
        expect_types("its operands", in, {tables, Type::scalar(i32, tables.lanes)});
        return tables;
      }
      case Opcode::exchange:
        expect_parts(op, {.operands = 1});
        expect_count("masks", op.axes.size(), 1);
        expect_types("its operand", in, {Type::scalar(i32)});
        return in[0]->type;
      case Opcode::mma: return check_mma(op);
      case Opcode::shuffle: {
        expect_parts(op, {.operands = 2});
        if (number(in[0]).element != number(in[1]).element)
          fail("it cannot mix {}", describe(types_of(in)));
        const int available = in[0]->type.lanes + in[1]->type.lanes;
        for (const int pick : op.axes) {
          if (pick < 0 || pick >= available) fail("it picks lane {} of {}", pick, available);
        }
        return Type::scalar(in[0]->element(), static_cast<int>(op.axes.size()));
      }
      default:
        expect_parts(op, {.operands = 1});
        expect_types("its operand", in, {Type::scalar(i1, in[0]->type.lanes)});
        return Type::scalar(i1);
    }
  }

  const Function& function_;
  const Level level_;
  std::vector<State> states_;  // by id
  const Op* op_ = nullptr;     // the one being checked
  int depth_ = 0;
  std::size_t signals_ = 0;  // of the kernel
  bool is_in_producer_ = false;
  bool is_in_attention_ = false;
  bool is_in_group_ = false;
  bool sizes_tiles_ = false;  // inside a kernel at the tile level
};

}  // namespace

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

void verify(const Function& function, Level level) { Verifier(function, level).run(); }

}  // namespace kiln::ir
