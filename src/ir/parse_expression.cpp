#include "ir/parse_expression.h"

#include <fmt/core.h>

#include <algorithm>

#include "ir/literal.h"
#include "ir/print.h"

namespace kiln::ir {
namespace {

using Kind = Token::Kind;

bool is_polynomial_of_symbols(const Expr& expr) {
  return std::ranges::all_of(expr.terms(), [](const Term& term) {
    return std::ranges::all_of(
        term.factors, [](const Atom& atom) { return atom.value && atom.value->is_symbol(); });
  });
}

bool is_number_word(std::string_view word) {
  return word == "inf" || word == "nan" || word == "true" || word == "false";
}

}  // namespace

// Counts one level of recursion for as long as it lives.
class ExpressionParser::Nested {
 public:
  explicit Nested(ExpressionParser& parser) : depth_(parser.depth_) {
    if (++depth_ > kMaxExprDepth)
      parser.in.fail(parser.in.peek(),
                     fmt::format("expressions nest more than {} deep", kMaxExprDepth));
  }
  Nested(const Nested&) = delete;
  Nested& operator=(const Nested&) = delete;
  ~Nested() { --depth_; }

 private:
  int& depth_;
};

// ---- Values and their names ----

Value* ExpressionParser::new_value(Role role, Type type) {
  return &arena->values.emplace_back(
      Value{.id = arena->next_id++, .role = role, .type = std::move(type)});
}

void ExpressionParser::define(const Token& name, Val value) {
  if (!names_.emplace(name.text, value).second)
    in.fail(name, fmt::format("{} is already defined", name.text));
  visible_.push_back(name.text);
  const std::string_view hint = name.text.substr(name.kind == Kind::value ? 1 : 0);
  if (value->name.empty() && !std::ranges::all_of(hint, is_digit))
    arena->values[value->id].name = hint.starts_with('"') ? in.unquoted(name) : std::string(hint);
}

Val ExpressionParser::declare(const Token& name, Role role, Type type) {
  const Val value = new_value(role, std::move(type));
  define(name, value);
  return value;
}

Val ExpressionParser::find(const Token& name) const {
  const auto found = names_.find(name.text);
  return found == names_.end() ? nullptr : found->second;
}

Val ExpressionParser::named_value() {
  const Token& name = in.expect(Kind::value, "a value such as %x");
  const Val value = find(name);
  if (!value) in.fail(name, fmt::format("{} is not defined", name.text));
  return value;
}

void ExpressionParser::release(std::size_t mark) {
  for (; visible_.size() > mark; visible_.pop_back()) names_.erase(visible_.back());
}

bool ExpressionParser::is_defined_since(std::size_t mark, const Token& name) const {
  return std::ranges::count(std::span(visible_).subspan(mark), name.text) > 0;
}

Vals ExpressionParser::append(const Token& where, Op op, const std::vector<Type>& types) {
  check_room_for_op(*arena, in.location(where));
  Op& added = arena->ops.emplace_back(std::move(op));
  added.location = in.location(where);
  for (const Type& type : types) {
    Value* result = new_value(Role::result, type);
    result->def = &added;
    added.results.push_back(result);
  }
  open_regions.back().ops.push_back(&added);
  return added.results;
}

// ---- Types and numbers ----

DType ExpressionParser::element_type() {
  const std::optional<DType> type = dtype_named(in.peek().text);
  if (!type) in.fail_expected("an element type such as f32");
  in.next();
  return *type;
}

Type ExpressionParser::tensor_type(bool* is_unsigned) {
  const Token& first = in.peek();
  const std::optional<DType> signless = first.text.starts_with('u')
                                            ? dtype_named('i' + std::string(first.text.substr(1)))
                                            : std::nullopt;
  const bool says_unsigned = signless && signless != i1;
  if (says_unsigned && !is_unsigned)
    in.fail(first, "only a signature says unsigned: inside, the operation does");
  if (is_unsigned) *is_unsigned = says_unsigned;
  if (says_unsigned) in.next();
  Type type = Type::tensor(says_unsigned ? *signless : element_type(), {});
  if (in.accept("[")) in.list_until("]", [&] { type.shape.push_back(index()); });
  return type;
}

std::string ExpressionParser::signed_number() {
  const std::string sign = in.accept("-") ? "-" : "";
  if (!in.at(Kind::number) && !is_number_word(in.peek().text)) in.fail_expected("a number");
  return sign + std::string(in.next().text);
}

Scalar ExpressionParser::typed(const Token& where, const std::string& number, DType type) const {
  const std::optional<Scalar> value = parse_number(number, type);
  if (!value)
    in.fail(where, fmt::format("{} is not a value of type {}", number, kiln::name_of(type)));
  return *value;
}

Scalar ExpressionParser::literal(DType type) {
  const Token& where = in.peek();
  return typed(where, signed_number(), type);
}

int ExpressionParser::small_integer() {
  // Tables are indexed by these numbers.
  constexpr std::uint64_t kLimit = 1 << 24;
  const Token& where = in.peek();
  const std::uint64_t number = literal(i64).bits;
  if (number > kLimit) in.fail(where, fmt::format("this number must be from 0 to {}", kLimit));
  return static_cast<int>(number);
}

std::string ExpressionParser::function_name() {
  const Token& name = in.expect(Kind::function, "a function name such as @main");
  return name.text[1] == '"' ? in.unquoted(name) : std::string(name.text.substr(1));
}

void ExpressionParser::choice(Schedule& schedule) {
  constexpr std::size_t kMostChoices = 4096;
  const Token& name = in.expect(Kind::word, "the name of a choice, such as tile");
  if (std::ranges::count(schedule, name.text, &Choice::name) > 0)
    in.fail(name, fmt::format("'{}' is already chosen", name.text));
  if (schedule.size() == kMostChoices) in.fail(name, "no group has this many choices");
  Choice made{.name = std::string(name.text), .location = in.location(name)};
  in.expect("=");
  if (in.at(Kind::string)) {
    made.word = in.unquoted(in.next());
  } else if ((in.at("true") || in.at("false")) && !find(in.peek())) {
    made.word = in.next().text;
  } else if (in.accept("[")) {
    made.is_list = true;
    in.list_until("]", [&] { made.numbers.push_back(index()); });
  } else {
    made.numbers = {index()};
  }
  schedule.push_back(std::move(made));
}

// ---- Index expressions ----

Expr ExpressionParser::index() {
  const Token& start = in.peek();
  Expr total = index_product();
  while (in.continues_with("+") || in.continues_with("-")) {
    const bool adds = in.next().text == "+";
    const Expr term = index_product();
    total = adds ? total + term : total - term;
  }
  return bounded(start, std::move(total));
}

Expr ExpressionParser::index_product() {
  Expr total = index_factor();
  while (in.continues_with("*") || in.continues_with("/") || in.continues_with("%")) {
    const Token& sign = in.next();
    const Expr operand = index_factor();
    const Atom::Kind division = sign.text == "/" ? Atom::Kind::floordiv : Atom::Kind::mod;
    total =
        bounded(sign, sign.text == "*" ? total * operand : combine(sign, division, total, operand));
  }
  return total;
}

Expr ExpressionParser::index_factor() {
  const Nested nested(*this);
  const Token& token = in.peek();
  if (in.peek(in.at("-") ? 1 : 0).kind == Kind::number) {
    const bool negative = in.at("-");
    const std::int64_t number = literal(i64).as_signed();
    if (number < 0 && !negative) in.fail(token, "this index overflows 64 bits");
    return number;
  }
  if (in.accept("-")) return -index_factor();
  if (in.accept("(")) {
    Expr inner = index();
    in.expect(")");
    return inner;
  }
  const bool is_called = in.peek(1).text == "(" && !in.peek(1).starts_line;
  if (is_called && (in.accept("min") || in.accept("max"))) {
    in.expect("(");
    const Expr a = index();
    in.expect(",");
    const Expr b = index();
    in.expect(")");
    return combine(token, token.text == "min" ? Atom::Kind::min : Atom::Kind::max, a, b);
  }
  if (token.kind != Kind::word && token.kind != Kind::value) in.fail_expected("an index or a size");
  if (in_parameters && token.kind == Kind::word && !find(token))
    return declare(in.next(), Role::dimension);
  if (open_regions.size() == 1 && token.kind == Kind::value) {
    in.fail(token,
            fmt::format("a size cannot use {0}; name it first with 'size K = {0}[0]'", token.text));
  }
  const Val value = resolved(factor());
  if (value->type != Type::scalar(i64))
    in.fail(token, fmt::format("an index must be an i64, but this is {}", print(value->type)));
  return value;
}

// Plain sizes are simplified, so that equal shapes compare equal. What the simplifier can prove of
// anything else depends on the ids of values, so that is left as written, and text round-trips.
Expr ExpressionParser::combine(const Token& where, Atom::Kind kind, const Expr& a,
                               const Expr& b) const {
  const bool divides = kind == Atom::Kind::floordiv || kind == Atom::Kind::mod;
  if (divides && b == 0) in.fail(where, "this divides by zero");
  if (is_polynomial_of_symbols(a) && is_polynomial_of_symbols(b)) return apply(kind, a, b);
  const bool swapped = !divides && b < a;
  return Expr(Atom{kind, nullptr,
                   std::make_shared<std::pair<Expr, Expr>>(swapped ? b : a, swapped ? a : b)});
}

Expr ExpressionParser::bounded(const Token& where, Expr expr) const {
  if (!is_manageable(expr)) {
    in.fail(where, fmt::format("an index expression may have {} factors and nest {} deep, at most",
                               kMaxExprAtoms, kMaxExprDepth));
  }
  return expr;
}

// ---- Scalar expressions ----

Val ExpressionParser::constant(const Token& where, Scalar value) {
  return append(where, {.code = Opcode::constant, .bits = value.bits},
                {Type::scalar(value.type)})[0];
}

Val ExpressionParser::resolved(const Operand& operand) {
  if (operand.value) return operand.value;
  in.fail(*operand.token,
          fmt::format("nothing here gives {0} a type; write it like f32({0})", operand.number));
}

Val ExpressionParser::scalar() { return resolved(sum()); }

ExpressionParser::Operand ExpressionParser::sum() {
  Operand total = product();
  while (in.continues_with("+") || in.continues_with("-")) {
    const Token& sign = in.next();
    const Opcode code = sign.text == "+" ? Opcode::add : Opcode::sub;
    total.value = apply_scalar(sign, code, {total, product()});
  }
  return total;
}

ExpressionParser::Operand ExpressionParser::product() {
  Operand total = factor();
  while (in.continues_with("*") || in.continues_with("/")) {
    const Token& sign = in.next();
    const Operand operand = factor();
    const Val sibling = total.value ? total.value : operand.value;
    const Opcode division = sibling && !is_float(sibling->element()) ? Opcode::sdiv : Opcode::div;
    total.value = apply_scalar(sign, sign.text == "*" ? Opcode::mul : division, {total, operand});
  }
  return total;
}

ExpressionParser::Operand ExpressionParser::factor() {
  const Nested nested(*this);
  const Token& token = in.peek();
  const Token& unsigned_token = in.peek(in.at("-") ? 1 : 0);
  if (unsigned_token.kind == Kind::number ||
      (is_number_word(unsigned_token.text) && !find(unsigned_token))) {
    return {&token, nullptr, signed_number()};
  }
  if (in.accept("-")) {
    const Operand operand = factor();
    if (is_float(resolved(operand)->element()))
      return {&token, apply_scalar(token, Opcode::neg, {operand})};
    return {&token, apply_scalar(token, Opcode::sub, {{&token, nullptr, "0"}, operand})};
  }
  if (in.accept("(")) {
    Operand inner = sum();
    in.expect(")");
    return inner;
  }
  if (token.kind == Kind::value) return {&token, element(token)};

  in.expect(Kind::word, "a value");
  const Val known = find(token);
  if (in.continues_with("(") || (!known && in.continues_with("<"))) return {&token, call(token)};
  if (!known) in.fail(token, fmt::format("'{}' is not a loop index or a symbol", token.text));
  return {&token, known};
}

// A scalar by its name, or an element of a tensor.
Val ExpressionParser::element(const Token& where) {
  const Val value = named_value();
  Op op{.code = Opcode::read, .operands = {value}, .is_checked = true};
  std::optional<Operand> fill;
  if (in.accept_in_line("[")) {
    in.list_until("]", [&] {
      if (fill || op.panel_width > 0) in.fail_expected("']'");
      op.indices.push_back(index());
      if (!in.accept(";")) return;
      if (!in.at("panels")) {
        in.expect("else");
        fill = sum();
        if (!in.accept(";")) return;
      }
      in.expect("panels");
      op.panel_width = small_integer();
      if (op.panel_width < 1) in.fail(where, "a panel has at least one column");
    });
    op.is_checked = !fill;
  } else if (!value->type.is_tensor) {
    return value;
  }
  if (!value->type.is_tensor || std::ssize(op.indices) != value->type.rank()) {
    in.fail(where, fmt::format("{} is {}, and cannot be read with {} subscripts", where.text,
                               print(value->type), op.indices.size()));
  }
  const Val read = append(where, std::move(op), {Type::scalar(value->element())})[0];
  return fill ? with_fill(where, read, *fill) : read;
}

// An unchecked read gives zero by itself.
Val ExpressionParser::with_fill(const Token& where, Val read, const Operand& fill) {
  if (!fill.value && typed(*fill.token, fill.number, read->element()).bits == 0) return read;
  const auto as_value = [&](const Expr& expr) -> Operand {
    return {&where,
            append(where, {.code = Opcode::index, .indices = {expr}}, {Type::scalar(i64)})[0]};
  };
  Val is_inside = nullptr;
  for (std::size_t axis = 0; axis < read->def->indices.size(); ++axis) {
    const Val own = apply_scalar(
        where, Opcode::ult,
        {as_value(read->def->indices[axis]), as_value(read->def->operands[0]->type.shape[axis])});
    is_inside = is_inside
                    ? apply_scalar(where, Opcode::bit_and, {{&where, is_inside}, {&where, own}})
                    : own;
  }
  return apply_scalar(where, Opcode::select, {{&where, is_inside}, {&where, read}, fill});
}

Val ExpressionParser::call(const Token& name) {
  if (name.text == "index" || dtype_named(name.text)) {
    in.expect("(");
    const Val value =
        name.text == "index"
            ? append(name, {.code = Opcode::index, .indices = {index()}}, {Type::scalar(i64)})[0]
            : constant(name, literal(*dtype_named(name.text)));
    in.expect(")");
    return value;
  }
  const std::optional<Opcode> code = opcode_named(name.text);
  if (code >= Opcode::broadcast) return vector_call(name, *code);
  if (!code || !is_scalar_op(*code))
    in.fail(name, fmt::format("'{}' is not a scalar operation", name.text));

  std::optional<DType> result;
  if (scalar_op(*code).is_conversion()) {
    if (!in.accept("<")) in.fail_expected(fmt::format("a result type, as in {}<T>(x)", name.text));
    result = element_type();
    in.expect(">");
  }
  std::vector<Operand> operands;
  in.expect("(");
  in.list_until(")", [&] { operands.push_back(sum()); });
  return apply_scalar(name, *code, std::move(operands), result);
}

Val ExpressionParser::vector_call(const Token& name, Opcode code) {
  Op op{.code = code};
  Type type = Type::scalar(i1);
  const bool has_numbers = code != Opcode::any && code != Opcode::join && code != Opcode::lookup;
  if (has_numbers) in.expect("<");
  if (code == Opcode::shuffle || code == Opcode::exchange || code == Opcode::mma) {
    in.list_until(">", [&] { op.axes.push_back(small_integer()); });
    type.lanes = static_cast<int>(op.axes.size());
  } else if (has_numbers) {
    if (code == Opcode::iota) {
      type.element = element_type();
      in.expect(",");
    }
    type.lanes = small_integer();
    in.expect(">");
  }
  in.expect("(");
  in.list_until(")", [&] { op.operands.push_back(scalar()); });
  if (code != Opcode::any && !op.operands.empty()) type.element = op.operands[0]->element();
  if (code == Opcode::join) type.lanes = static_cast<int>(op.operands.size());
  if (code == Opcode::mma && !op.operands.empty()) type = op.operands.back()->type;
  if (code == Opcode::lookup && !op.operands.empty()) type = op.operands[0]->type;
  return append(name, std::move(op), {type})[0];
}

Val ExpressionParser::apply_scalar(const Token& where, Opcode code, std::vector<Operand> operands,
                                   std::optional<DType> result) {
  if (operands.empty()) in.fail(where, fmt::format("'{}' has no operands", name_of(code)));
  // A condition is an i1 and an exponent an integer, so neither is a sibling of the others.
  const auto own_type = [&](std::size_t i) -> std::optional<DType> {
    if (code == Opcode::select && i == 0) return i1;
    return code == Opcode::powi && i == 1 ? std::optional(i32) : std::nullopt;
  };
  std::optional<DType> shared;
  int lanes = 1;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (!operands[i].value) continue;
    if (!own_type(i)) shared = operands[i].value->element();
    lanes = std::max(lanes, operands[i].value->type.lanes);
  }

  Op op{.code = code};
  std::vector<DType> types;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    Operand& operand = operands[i];
    if (const auto type = own_type(i) ? own_type(i) : shared; type && !operand.value)
      operand.value = constant(*operand.token, typed(*operand.token, operand.number, *type));
    Val value = resolved(operand);
    types.push_back(value->element());
    if (value->type.lanes == 1 && lanes > 1) {
      value = append(where, {.code = Opcode::broadcast, .operands = {value}},
                     {Type::scalar(value->element(), lanes)})[0];
    }
    op.operands.push_back(value);
  }
  const DType type = result.value_or(result_type(code, types));
  if (const auto error = type_error(code, types, type)) in.fail(where, *error);
  return append(where, std::move(op), {Type::scalar(type, lanes)})[0];
}

}  // namespace kiln::ir
