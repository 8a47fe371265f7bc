// Verifies loop nests, groups, branches, loops and sorts.
#include <algorithm>
#include <unordered_set>

#include "ir/blob.h"
#include "ir/combiner.h"
#include "ir/packing.h"
#include "ir/places.h"
#include "ir/verifier.h"

namespace kiln::ir::verifying {

Types Verifier::check_dense(const Op& op) {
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

void Verifier::check_assertion(const Op& op) {
  const bool has_index = !op.indices.empty();
  expect_parts(op, {.operands = has_index ? 2U : 1U, .indices = has_index ? 1U : 0U});
  expect_types("its condition", std::span(op.operands).first(1), {Type::tensor(i1, {})});
  if (!has_index) return;
  expect_types("its index", std::span(op.operands).last(1), {Type::tensor(i64, {})});
  use_size(op.indices[0]);
}

void Verifier::define_nest_loops(std::span<const Val> loops, std::span<const Val> outer) {
  for (const Val loop : loops) {
    define(loop, Role::loop);
    if (loop->begin != 0) fail("its loops must begin at 0, not at {}", print(loop->begin));
    use_size(loop->end, outer);
  }
}

void Verifier::check_loop_counts(const Op& op) const {
  const int loops = static_cast<int>(op.loops.size());
  if (loops > kMaxLoops) fail("it has {} loops, but may have at most {}", loops, kMaxLoops);
  if (op.rank < (op.code == Opcode::generic ? loops : 0) || op.rank > loops)
    fail("with {} loops, its rank cannot be {}", loops, op.rank);
  if (op.code != Opcode::scan) return;
  expect_count("ordered loops", op.reduced_loops().size(), 1);
  if (op.scan_axis < 0 || op.scan_axis >= loops)
    fail("with {} loops, it has no axis {}", loops, op.scan_axis);
}

Types Verifier::check_named_nest(const Op& op) {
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
    expect_types("its padding", std::span(op.operands).last(1), {Type::tensor(source.element, {})});
  return {Type::tensor(source.element, extents(op.loops))};
}

Types Verifier::check_scatter(const Op& op) {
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

Types Verifier::check_nest(const Op& op) {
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

Types Verifier::check_attention(const Op& op) {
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

Types Verifier::check_group(const Op& op) {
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
  for (std::size_t k = 0; op.indices.size() > 1 && k < std::min(wanted.size(), op.operands.size());
       ++k) {
    axes += wanted[k].shape.size();
    const Type& buffer = op.operands[k]->type;
    if (buffer.rank() == wanted[k].rank()) wanted[k].shape = buffer.shape;
  }
  expect_types("its buffers", op.operands, wanted);
  expect_count("starts", op.indices.size() - 1, axes);
  for (const Val buffer : op.operands) expect_writable(buffer, buffer->element());
  return {};
}

void Verifier::check_shared_axes(const Op& member, const Op& first) const {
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

void Verifier::check_own_position(const Op& member, const Op& read) const {
  const Val source = read.operands[0];
  const Op& producer = *source->def;
  const Vals loops = result_loops(producer);
  for (std::size_t d = 0; d < member.axes.size(); ++d) {
    const auto axis = std::ranges::find(loops, producer.loops[producer.axes[d]]) - loops.begin();
    if (read.indices[axis] != Expr(member.loops[member.axes[d]]))
      fail("it reads {} away from its own position in the group", describe(source));
  }
}

void Verifier::check_size(const Op& op) {
  expect_parts(op, {.operands = 1});
  const Type& type = tensor(op.operands[0]);
  if (is_float(type.element) || type.rank() != 0)
    fail("it takes an integer parameter, or integers of rank 0, not {}", print(type));
  define(op.symbols[0], Role::element);
}

// Throws unless `arriving` are what `op` gives as `results`, but for its new sizes.
void Verifier::expect_fit(const Op& op, const char* what, const Types& arriving,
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
void Verifier::define_sizes(std::span<const Val> symbols, std::span<const Val> results) {
  for (const Val result : results) {
    for (const Expr& size : result->type.shape) {
      if (std::ranges::count(symbols, size.as_value()) > 0)
        define(size.as_value(), Role::dimension);
    }
  }
}

Types Verifier::with_sizes_set(const Op& op) {
  for (const Val symbol : op.symbols) {
    if (state(symbol).value != symbol) fail("no result has {} as a whole size", describe(symbol));
  }
  return types_of(op.results);
}

Types Verifier::check_branch(const Op& op) {
  expect_parts(op, {.operands = 1, .regions = 2});
  expect_types("its condition", op.operands, {Type::tensor(i1, {})});
  for (const Region& region : op.regions) {
    check_body(region, Place::function, {});
    expect_fit(op, "what it yields", types_of(region.yields), op.results);
  }
  define_sizes(op.symbols, op.results);
  return with_sizes_set(op);
}

Types Verifier::check_tensor_loop(const Op& op) {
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

Types Verifier::check_sort(const Op& op) {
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

}  // namespace kiln::ir::verifying
