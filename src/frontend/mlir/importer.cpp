#include "frontend/mlir/importer.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "frontend/mlir/affine_map.h"
#include "frontend/mlir/limits.h"
#include "frontend/mlir/ops.h"
#include "ir/bounds.h"
#include "ir/places.h"

namespace kiln::mlir {
namespace {

const Block& body_of(const Function& function) {
  if (function.error) throw Error(*function.error);
  const Block& body = *function.body;
  if (types_of(body.yields) != function.result_types) {
    throw Error(Error::Kind::program,
                fmt::format("'@{}' returns {}, but its signature says {}", function.name,
                            text_of(types_of(body.yields)), text_of(function.result_types)),
                body.end.source());
  }
  return body;
}

void expect_index(const Operation& op, std::size_t operand) {
  const Variable& variable = op.operand(operand);
  if (variable.type != Type{i64, true})
    op.fail(fmt::format("uses '%{}' as index, but its type is {}", variable.name,
                        variable.type.text()));
}

bool has_type(Val value, const Type& type) {
  if (value->element() != type.element || value->type.rank() != type.rank()) return false;
  return std::ranges::equal(
      value->type.shape, type.shape,
      [](const Expr& size, std::int64_t given) { return given == kDynamic || size == given; });
}

Type written_type(Val value) {
  Type type{.element = value->element(), .is_tensor = value->type.rank() > 0};
  for (const Expr& size : value->type.shape)
    type.shape.push_back(size.as_constant().value_or(kDynamic));
  return type;
}

}  // namespace

Importer::Importer(const File& file, const Function& entry, std::size_t budget)
    : b(std::string(entry.name)), sizes(b), file_(file), entry_(entry), budget_(budget) {}

ir::Function Importer::finish() {
  b.location = b.function().location = entry_.location;
  Vals parameters;
  for (const Variable* argument : body_of(entry_).arguments) {
    ir::Shape shape;
    for (const std::int64_t size : argument->type.shape) {
      shape.push_back(size == kDynamic
                          ? Expr(b.dimension(fmt::format("{}_{}", argument->name, shape.size())))
                          : Expr(size));
    }
    parameters.push_back(b.parameter(std::string(argument->name), argument->type.element, shape));
  }
  read_aliases();
  Vals results = run_function(entry_, parameters);
  for (const ir::Alias& alias : b.function().aliases)
    results[alias.result] = fit_to_alias(alias, results[alias.result]);
  return b.finish(std::move(results));
}

// As IREE and as JAX say that an argument's memory takes a result.
void Importer::read_aliases() {
  const Variables& arguments = entry_.body->arguments;
  std::vector<ir::Alias>& aliases = b.function().aliases;
  for (std::size_t i = 0; i < std::min(arguments.size(), entry_.argument_attributes.size()); ++i) {
    const std::vector<Attribute>& attributes = entry_.argument_attributes[i];
    const auto found = std::ranges::find_if(attributes, [](const Attribute& attribute) {
      return attribute.name == "iree.abi.output" || attribute.name == "tf.aliasing_output";
    });
    if (found == attributes.end()) continue;
    const std::int64_t result = found->value().integer();
    const auto refuse = [&](const std::string& why) {
      found->start.fail(fmt::format("{}, so it cannot hold result {}", why, result));
    };
    if (result < 0 || result >= std::ssize(entry_.result_types)) {
      found->start.fail(fmt::format("there is no result {}: '@{}' has {} results", result,
                                    entry_.name, entry_.result_types.size()));
    }
    const Type& own = arguments[i]->type;
    const Type& type = entry_.result_types[result];
    if (own.element != type.element || own.rank() != type.rank())
      refuse(fmt::format("'%{}' is {}", arguments[i]->name, own.text()));
    if (ir::aliased_parameter(b.function(), result))
      refuse(fmt::format("'%{}' is not the first to ask", arguments[i]->name));
    aliases.push_back({static_cast<int>(result), b.function().parameters[i]});
  }
}

Val Importer::fit_to_alias(const ir::Alias& alias, Val result) {
  const ir::Shape& shape = alias.parameter->type.shape;
  if (result->type.shape == shape) return result;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    require_equal(result->type.shape[axis], shape[axis], [&] {
      return fmt::format("axis {} of result {} must be that of '{}', which holds it", axis,
                         alias.result, alias.parameter->name);
    });
  }
  return view(shape, [&](Point point) { return b.read(result, {point.begin(), point.end()}); });
}

Vals Importer::call(const Operation& op, std::string_view callee) {
  const auto found = file_.symbols.find({frame_.function->module, callee});
  if (found == file_.symbols.end() || (!found->second->body && !found->second->error))
    op.fail(fmt::format("calls '@{}', which is not defined", callee));
  const Function& function = *found->second;
  for (const Frame* frame = &frame_; frame; frame = frame->caller) {
    if (frame->function == &function)
      op.fail(fmt::format("calls '@{}' recursively, which kiln does not support", callee));
  }
  const std::vector<Type> parameters = types_of(body_of(function).arguments);
  if (types_of(op.operands) != parameters || types_of(op.results) != function.result_types) {
    op.fail(fmt::format("has the type {} -> {}, but '@{}' has {} -> {}",
                        text_of(types_of(op.operands)), text_of(types_of(op.results)), callee,
                        text_of(parameters), text_of(function.result_types)));
  }
  Vals arguments;
  for (const Variable* operand : op.operands) arguments.push_back(value(*operand));
  return run_function(function, arguments);
}

const Global* Importer::find_global(std::string_view name) const {
  const auto found = file_.globals.find({frame_.function->module, name});
  return found == file_.globals.end() ? nullptr : &found->second;
}

Vals Importer::run_function(const Function& function, const Vals& arguments) {
  Vals values(function.variables.size());
  const Frame caller = frame_;
  frame_ = {&function, &values, &caller};
  run_block(*function.body, arguments);
  Vals results;
  for (const Variable* result : function.body->yields) results.push_back(value(*result));
  frame_ = caller;
  return results;
}

void Importer::run_block(const Block& block, const Vals& arguments) {
  const ir::Location outer = b.location;
  if (++depth_ > kMaxCallDepth)
    throw Error(Error::Kind::program, "calls and regions are nested too deeply", outer.source());
  for (std::size_t i = 0; i < arguments.size(); ++i)
    (*frame_.values)[block.arguments[i]->slot] = arguments[i];
  for (const Operation& op : block.operations) run_op(op);
  --depth_;
  b.location = outer;
}

void Importer::run_op(const Operation& op) {
  if (budget_-- == 0) op.fail("makes the function too large, once its calls are inlined");
  b.location = op.location;
  Vals results;
  try {
    results = dispatch(op);
  } catch (const Error& error) {
    if (error.location().line != 0) throw;
    throw Error(error.kind(), error.what(), op.location.source());
  }
  op.expect_attributes_read();
  if (results.size() != op.results.size())
    op.fail(
        fmt::format("gives {} results, but is written with {}", results.size(), op.results.size()));
  for (std::size_t i = 0; i < results.size(); ++i) {
    const Variable& variable = *op.results[i];
    if (!has_type(results[i], variable.type) ||
        (variable.type.is_tensor && !results[i]->type.is_tensor)) {
      op.fail(fmt::format("gives {}, but is written with {}", written_type(results[i]).text(),
                          variable.type.text()));
    }
    if (results[i]->type.is_tensor) b.suggest_name(results[i], std::string(variable.name));
    (*frame_.values)[variable.slot] = results[i];
  }
}

Vals Importer::dispatch(const Operation& op) {
  const Level level = op.info->level;
  if (level == Level::anywhere) return op.info->import(*this, op);
  if (in_body() && !op.regions.empty() && op.info->name.starts_with("scf."))
    op.fail("stands inside the region of a tensor op, where kiln supports no loop");
  const bool makes_tensor = level == Level::tensor || op.result_type().is_tensor;
  if (makes_tensor && in_body())
    op.fail("makes a tensor inside a region, which kiln does not support");
  return level == Level::tensor || in_body() ? op.info->import(*this, op) : lift(op);
}

// Runs the handler of a scalar op in a body of its own.
Vals Importer::lift(const Operation& op) {
  ir::Shape shape;
  const bool on_tensors = op.info->level == Level::elementwise && op.result_type().is_tensor;
  const Variable* first = nullptr;
  for (const Variable* operand : op.operands) {
    if (!on_tensors || !operand->type.is_tensor) continue;
    const ir::Shape& own = value(*operand)->type.shape;
    if (!first) {
      first = operand;
      shape = own;
    }
    if (own.size() != shape.size())
      op.fail(fmt::format("mixes {} and {}", first->type.text(), operand->type.text()));
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      require_equal(shape[axis], own[axis], [&] {
        return fmt::format("axis {} of '{}' and of '{}' must have one size", axis, first->name,
                           operand->name);
      });
    }
  }
  if (on_tensors) shape = result_shape(op, shape);

  Vals results;
  for (std::size_t count = 1; results.size() < count;) {
    results.push_back(view(shape, [&](Point point) {
      if (on_tensors) elementwise_at_ = point;
      const Vals scalars = op.info->import(*this, op);
      elementwise_at_.reset();
      count = scalars.size();
      const Val result = scalars[results.size()];
      const auto index = on_tensors ? std::nullopt : as_index(result);
      return index ? b.index(*index) : result;
    }));
    if (!on_tensors) results.back() = with_sizes_folded(results.back());
  }
  return results;
}

// Exporters spell out each reshape's arithmetic. Folded, equal sizes are equal expressions.
Val Importer::with_sizes_folded(Val scalar) {
  const DType type = scalar->element();
  const std::optional<Expr> known = sizes.from_dimensions(scalar);
  if (!known) return scalar;
  if (const auto number = known->as_constant())
    return b.fill({}, ir::Scalar::integer(type, *number));
  return type == i64 ? view({}, [&](Point) { return b.index(*known); }) : scalar;
}

Val Importer::tensor(const Operation& op, std::size_t operand) const {
  const Variable& variable = op.operand(operand);
  if (!variable.type.is_tensor)
    op.fail(fmt::format("needs a tensor, but '%{}' is {}", variable.name, variable.type.text()));
  return value(variable);
}

// A constant or an index expression from outside is built again here, where it can be folded.
Val Importer::in_this_body(Val value) {
  if (!value->type.is_tensor) return value;
  if (const auto constant = ir::fill_value(value)) return b.constant(*constant);
  if (value->is(Opcode::generic)) {
    if (const auto index = as_index(value->def->body().yields[0])) return b.index(*index);
  }
  return b.read(value, {});
}

Val Importer::scalar(const Operation& op, std::size_t operand) {
  const Variable& variable = op.operand(operand);
  if (!variable.type.is_tensor) return in_this_body(value(variable));
  if (!elementwise_at_)
    op.fail(fmt::format("needs a scalar, but '%{}' is {}", variable.name, variable.type.text()));
  return b.read(value(variable), {elementwise_at_->begin(), elementwise_at_->end()});
}

Vals Importer::scalars(const Operation& op) {
  Vals values;
  for (std::size_t i = 0; i < op.operands.size(); ++i) values.push_back(scalar(op, i));
  return values;
}

Expr Importer::subscript(const Operation& op, std::size_t operand) {
  expect_index(op, operand);
  const Val index = scalar(op, operand);
  return as_index(index).value_or(index);
}

std::optional<Expr> Importer::known(const Operation& op, std::size_t operand) {
  expect_index(op, operand);
  return sizes.element(value(op.operand(operand)), {});
}

Expr Importer::size(const Operation& op, std::size_t operand) {
  expect_index(op, operand);
  return sizes.read_size(value(op.operand(operand)), {});
}

void Importer::require_equal(const Expr& a, const Expr& c,
                             const std::function<std::string()>& reason) {
  if (a != c) b.require(ir::Relation::equal, a, c, reason());
}

ir::Shape Importer::result_shape(const Operation& op, ir::Shape shape) {
  const Type& type = op.result_type();
  if (!type.is_tensor || std::ssize(shape) != type.rank())
    op.fail(fmt::format("gives a tensor of rank {}, but is written with {}", shape.size(),
                        type.text()));
  for (int axis = 0; axis < type.rank(); ++axis) {
    const auto axis_must = [&](std::string_view what) {
      return fmt::format("axis {} of the result of '{}' must {}", axis, op.info->name, what);
    };
    if (!is_small(shape[axis])) op.fail("gives a size that is too complex");
    if (type.shape[axis] != kDynamic) {
      require_equal(shape[axis], type.shape[axis], [&] { return axis_must("fit " + type.text()); });
      shape[axis] = type.shape[axis];
    } else if (range(shape[axis]).low < 0) {
      b.require(ir::Relation::at_most, 0, shape[axis], axis_must("not have a negative size"));
    }
  }
  return shape;
}

Val Importer::view(const ir::Shape& shape, const std::function<Val(Point)>& element) {
  return b.generic(shape, [&](std::span<const Val> loops) { return element(ir::as_exprs(loops)); });
}

Vals Importer::nest(const Nest& nest, const Body& body) {
  return build_nest(b, nest, [&](Point point, const Vals& accumulators) {
    Nest::Step step;
    checks_ = &step.checks;
    point_ = point;
    step.yields = body(point, accumulators);
    checks_ = nullptr;
    point_ = {};
    return step;
  });
}

Vals Importer::generate(const ir::Shape& shape, std::size_t results, const Body& body) {
  const Nest::Output output{AffineMap::identity(static_cast<int>(shape.size())).results};
  return nest({shape, std::vector(results, output)}, body);
}

Vals Importer::run_region(const Operation& op, const Block& block, const Vals& arguments,
                          const std::vector<DType>& yields, Val guard) {
  std::vector<Type> given;
  for (const Val argument : arguments) given.push_back({argument->element()});
  const auto check_types = [&](const Variables& variables, const std::vector<Type>& wanted,
                               std::string_view verb, const ir::Location& where) {
    const auto agrees = [](const Variable* variable, const Type& type) {
      return !variable->type.is_tensor && variable->type.element == type.element;
    };
    if (std::ranges::equal(variables, wanted, agrees)) return;
    throw Error(Error::Kind::program,
                fmt::format("the region of '{}' {} {}, but should {}", op.info->name, verb,
                            text_of(types_of(variables)),
                            fmt::format("{} {}", verb.substr(0, verb.size() - 1), text_of(wanted))),
                where.source());
  };
  check_types(block.arguments, given, "takes", op.location);

  const Val outer = guard_;
  if (guard) guard_ = outer ? b.scalar(Opcode::bit_and, {outer, guard}) : guard;
  run_block(block, arguments);
  guard_ = outer;

  std::vector<Type> wanted;
  for (const DType type : yields) wanted.push_back({type});
  check_types(block.yields, wanted, "yields", block.end);
  Vals results;
  for (const Variable* yield : block.yields) results.push_back(in_this_body(value(*yield)));
  return results;
}

Vals Importer::run_pure_region(const Operation& op, Point point, const Vals& arguments,
                               const std::vector<DType>& yields) {
  std::vector<Nest::Check> checks;
  checks_ = &checks;
  point_ = point;
  Vals results = run_region(op, op.region(), arguments, yields);
  checks_ = nullptr;
  point_ = {};
  if (!checks.empty()) op.fail("has an assertion in its region, which kiln does not support");
  return results;
}

void Importer::add_region(ir::Op& control, const std::vector<ir::Type>& arguments,
                          const std::function<Vals(const Vals&)>& body) {
  Vals values;
  for (const ir::Type& type : arguments) values.push_back(b.carried(type));
  sizes.within_region([&] { b.add_region(control, values, [&] { return body(values); }); });
}

Vals Importer::run_on_tensors(const Operation& op, const Block& block, const Vals& arguments,
                              const std::vector<Type>& yields) {
  if (!std::ranges::equal(arguments, types_of(block.arguments), has_type))
    op.fail(fmt::format("cannot pass its region {}", text_of(types_of(block.arguments))));
  if (types_of(block.yields) != yields) {
    throw Error(Error::Kind::program,
                fmt::format("the region of '{}' yields {}, but should yield {}", op.info->name,
                            text_of(types_of(block.yields)), text_of(yields)),
                block.end.source());
  }
  run_block(block, arguments);
  Vals results;
  for (const Variable* yield : block.yields) results.push_back(value(*yield));
  return results;
}

void Importer::check(const std::function<Val()>& condition, const std::string& message) {
  if (!in_body()) {
    generate({}, 0, [&](Point, const Vals&) { return check(condition, message), Vals(); });
    return;
  }
  Val holds = condition();
  if (holds->element() != i1) {
    throw Error(Error::Kind::program,
                fmt::format("a condition must be i1, but is {}", name_of(holds->element())));
  }
  if (guard_) holds = b.scalar(Opcode::bit_or, {holds, b.logical_not(guard_)});
  if (holds->as_constant() != ir::Scalar{i1, 1}) checks_->push_back({holds, message, b.location});
}

}  // namespace kiln::mlir
