// The ops of a function: the generic form, and the custom forms that ops.h describes.
#include <fmt/core.h>

#include <algorithm>

#include "frontend/mlir/limits.h"
#include "frontend/mlir/ops.h"
#include "frontend/mlir/parser.h"
#include "frontend/mlir/rounding.h"

namespace kiln::mlir {
namespace {

std::string_view next_part(std::string_view& format) {
  const std::string_view part = format.substr(0, format.find(' '));
  format.remove_prefix(std::min(part.size() + 1, format.size()));
  return part;
}

class BodyParser {
 public:
  BodyParser(Parser& parser, Function& function)
      : parser_(parser), in_(parser.in), function_(function) {}

  Block region(std::vector<Parser::Argument> arguments = {}) {
    if (++depth_ > kMaxNesting) in_.fail("regions are nested too deeply");
    const std::size_t outer_names = names_.size();
    in_.expect("{");
    if (in_.at('^') && arguments.empty()) {
      in_.name('^');
      if (in_.at('(')) arguments = parser_.arguments();
      in_.expect(":");
    }
    Block block;
    for (const Parser::Argument& argument : arguments) {
      if (argument.name.empty()) argument.start.expected("the argument's name");
      block.arguments.push_back(variable(argument.type, argument.start));
      define(argument.name, 1, block.arguments.back()->slot, argument.start);
    }
    block.end = in_.location();
    while (!in_.at('}')) {
      Operation op = operation();
      block.end = op.location;
      if (op.info->level == Level::terminator) {
        block.yields = std::move(op.operands);
        break;
      }
      block.operations.push_back(std::move(op));
    }
    if (in_.at('^')) in_.fail("kiln does not support a region of several blocks");
    in_.expect("}");
    for (; names_.size() > outer_names; names_.pop_back()) visible_.erase(names_.back());
    --depth_;
    return block;
  }

 private:
  // An op as it is being read.
  struct Draft {
    Operation op;
    std::vector<Type> results;
  };

  struct Group {
    int first_slot;
    std::int64_t count;
  };

  const Variable* variable(const Type& type, const Scanner& where) {
    if (!type.unsupported.empty())
      where.fail(fmt::format("kiln does not support the type {}", type.text()));
    if (type.rank() > ir::kMaxRank)
      where.fail(
          fmt::format("a tensor has rank {}, but the limit is {}", type.rank(), ir::kMaxRank));
    const int slot = static_cast<int>(function_.variables.size());
    return &function_.variables.emplace_back(Variable{{}, type, slot});
  }

  void define(std::string_view name, std::int64_t count, int first_slot, const Scanner& where) {
    if (!visible_.emplace(name, Group{first_slot, count}).second)
      where.fail(fmt::format("'%{}' is defined twice", name));
    names_.push_back(name);
    for (int i = 0; i < count; ++i) function_.variables[first_slot + i].name = name;
  }

  const OpInfo* op_named(std::string_view name, const Scanner& where) {
    const OpInfo* info = find_op(name);
    if (!info) where.fail(fmt::format("kiln does not support the op '{}'", name));
    return info;
  }

  Operation operation() {
    std::vector<std::pair<std::string_view, std::int64_t>> names;
    std::int64_t named = 0;
    if (in_.at('%')) {
      do {
        const std::string_view name = in_.name('%');
        const std::int64_t count = in_.take(":") ? in_.integer() : 1;
        if (count < 1 || count > INT32_MAX)
          in_.fail(fmt::format("an op cannot have {} results", count));
        names.emplace_back(name, count);
        named += count;
      } while (in_.take(","));
      in_.expect("=");
    }
    const Scanner start = in_;
    if (!in_.at('"') && in_.peek_word().empty()) in_.expected("an op");
    Draft draft{{.info = op_named(in_.word_or_string(), start), .location = start.location()}};
    start.at('"') ? generic_form(draft) : custom_form(draft);
    parser_.skip_location();

    Operation& op = draft.op;
    if (!names.empty() && named != std::ssize(draft.results))
      op.fail(fmt::format("has {} results, but {} are named", draft.results.size(), named));
    int slot = static_cast<int>(function_.variables.size());
    for (const Type& type : draft.results) op.results.push_back(variable(type, start));
    for (const auto& [name, count] : names) {
      define(name, count, slot, start);
      slot += static_cast<int>(count);
    }
    return std::move(op);
  }

  void operand(Operation& op) {
    const Scanner start = in_;
    const std::string_view name = in_.name('%');
    const std::int64_t position = in_.take("#") ? in_.integer() : 0;
    const auto found = visible_.find(name);
    if (found == visible_.end() || position < 0 || position >= found->second.count)
      start.fail(fmt::format("'{}' is not defined", in_.text_since(start)));
    op.operands.push_back(&function_.variables[found->second.first_slot + position]);
  }

  void operands(Operation& op) {
    if (!in_.at('%')) return;
    do operand(op);
    while (in_.take(","));
  }

  static void check_type(const Operation& op, std::size_t position, const Type& written) {
    const Variable& value = op.operand(position);
    if (value.type != written) {
      op.fail(fmt::format("uses '%{}' as {}, but its type is {}", value.name, written.text(),
                          value.type.text()));
    }
  }

  static void check_types(const Operation& op, std::size_t first,
                          const std::vector<Type>& written) {
    if (first + written.size() != op.operands.size())
      op.fail(fmt::format("lists {} operands and {} types", op.operands.size() - first,
                          written.size()));
    for (std::size_t i = 0; i < written.size(); ++i) check_type(op, first + i, written[i]);
  }

  void function_type(Draft& draft) {
    Parser::FunctionType type = parser_.function_type();
    check_types(draft.op, 0, type.inputs);
    draft.results = std::move(type.results);
  }

  void generic_form(Draft& draft) {
    Operation& op = draft.op;
    in_.list("(", ")", [&] { operand(op); });
    parser_.properties(op.attributes);
    if (in_.at('(')) in_.list("(", ")", [&] { op.regions.push_back(region()); });
    parser_.dictionary(op.attributes);
    in_.expect(":");
    function_type(draft);
  }

  void custom_form(Draft& draft) {
    std::string_view format = draft.op.info->format;
    if (format.find("{}") == format.npos && !format.starts_with("*payload"))
      parser_.dictionary(draft.op.attributes);
    while (!format.empty()) {
      const std::string_view part = next_part(format);
      if (!part.ends_with('?')) {
        if (part != ";") read(part, draft);
      } else if (!in_.take(part.substr(0, part.size() - 1))) {
        format.remove_prefix(format.find(';'));
      }
    }
    parser_.dictionary(draft.op.attributes);
  }

  void read(std::string_view part, Draft& draft) {
    Operation& op = draft.op;
    const std::string_view name = part.substr(1);
    switch (part[0]) {
      case '%': return name.empty() ? operand(op) : operands(op);
      case '@': op.attributes.push_back({name, in_}); return in_.skip_term();
      case '&':
        op.attributes.push_back({name, in_});
        in_.word_or_string();
        return;
      case '$': return written_types(name, draft);
      case '=':
        if (name.empty()) break;
        return draft.results.push_back(inferred_type(name, op));
      case '{': return op.regions.push_back(region());
      case '*': return special(name, draft);
      case ':': flags(op); break;
      case '[':
        if (name.empty()) break;
        op.attributes.push_back({name.substr(0, name.size() - 1), in_});
        return in_.list("[", "]", [&] { in_.at('%') ? operand(op) : void(in_.integer()); });
      default: break;
    }
    in_.expect(part);
  }

  void flags(Operation& op) {
    while (true) {
      const std::string_view word = in_.peek_word();
      if (std::ranges::count(kRoundingModes, word) > 0) {
        op.attributes.push_back({"roundingmode", in_});
      } else if (word != "fastmath" && word != "overflow" && word != "exact" && word != "nneg") {
        return parser_.dictionary(op.attributes);
      }
      in_.skip_term();
    }
  }

  void written_types(std::string_view which, Draft& draft) {
    const Operation& op = draft.op;
    if (which == "all") {
      const Type type = parser_.type();
      for (std::size_t i = 0; i < op.operands.size(); ++i) check_type(op, i, type);
    } else if (which == "each") {
      check_types(op, 0, parser_.types());
    } else if (which == "result") {
      draft.results.push_back(parser_.type());
    } else if (which == "results") {
      draft.results = parser_.types();
    } else if (which == "function") {
      function_type(draft);
    } else {
      check_type(op, which[0] - '0', parser_.type());
    }
  }

  static Type inferred_type(std::string_view which, const Operation& op) {
    if (which == "index") return {i64, true};
    if (which == "i1") return {i1};
    const Type& first = op.operand(0).type;
    if (which == "bool") return {i1, false, first.is_tensor, first.shape};
    return which == "element" ? first.element_type() : op.operand(which[0] - '0').type;
  }

  void special(std::string_view which, Draft& draft) {
    if (which == "constant") return constant(draft);
    if (which == "select") return select_types(draft);
    if (which == "assumptions") return assumptions(draft);
    if (which == "for") return for_loop(draft);
    if (which == "while") return while_loop(draft);
    if (which == "passed") return passed_values(draft.op);
    if (which == "payload" && in_.at('{')) return short_form(draft);
    structured(draft);
  }

  void constant(Draft& draft) {
    draft.op.attributes.push_back({"value", in_});
    const Scanner outer = in_;
    in_ = draft.op.attributes.back().value();
    const Scanner start = in_;
    in_.skip_term();
    const bool is_real = in_.text_since(start).find('.') != std::string_view::npos;
    const DType implied = !start.peek_word().empty() ? i1 : is_real ? f64 : i64;
    draft.results.push_back(in_.take(":") ? parser_.type() : Type{implied});
    if (start.offset() == outer.offset()) return;
    in_ = outer;  // the value lay behind an alias
    in_.skip_term();
  }

  // The condition's type is written only if it is a tensor.
  void select_types(Draft& draft) {
    std::vector<Type> types = parser_.types();
    if (types.size() == 1) types.insert(types.begin(), Type{i1});
    if (!types.empty()) types.push_back(types.back());
    check_types(draft.op, 0, types);
    draft.results = {types.back()};
  }

  // %a<umin = 1>, %b[<udiv = 2>, <udiv = 4>] : index, index
  void assumptions(Draft& draft) {
    do {
      operand(draft.op);
      read("@assumption", draft);
    } while (in_.take(","));
    read(":", draft);
    draft.results = parser_.types();
    check_types(draft.op, 0, draft.results);
  }

  // `(%a = %first, ...)`, if it is there. The arguments take the types of their first values.
  void carried_values(Operation& op, std::vector<Parser::Argument>& arguments) {
    if (!in_.at('(')) return;
    in_.list("(", ")", [&] {
      arguments.push_back({in_, in_.name('%')});
      in_.expect("=");
      operand(op);
      arguments.back().type = op.operands.back()->type;
    });
  }

  // %i = %begin to %end step %step iter_args(%a = %first) -> (type) : i32 { ... }
  void for_loop(Draft& draft) {
    Operation& op = draft.op;
    std::vector<Parser::Argument> arguments{{in_, in_.name('%')}};
    for (const char* before : {"=", "to", "step"}) {
      in_.expect(before);
      operand(op);
    }
    if (in_.take("iter_args")) {
      carried_values(op, arguments);
      in_.expect("->");
      draft.results = parser_.types();
    }
    arguments[0].type = in_.take(":") ? parser_.type() : Type{i64, true};
    check_type(op, 0, arguments[0].type);
    op.regions.push_back(region(std::move(arguments)));
  }

  // (%a = %first) : (type) -> (types) { ... } do { ... }
  void while_loop(Draft& draft) {
    std::vector<Parser::Argument> arguments;
    carried_values(draft.op, arguments);
    in_.expect(":");
    function_type(draft);
    draft.op.regions.push_back(region(std::move(arguments)));
    in_.expect("do");
    draft.op.regions.push_back(region());
    in_.take("attributes");
  }

  // What follows the condition of `scf.condition`.
  void passed_values(Operation& op) {
    parser_.dictionary(op.attributes);
    operands(op);
    if (in_.take(":")) check_types(op, 1, parser_.types());
  }

  // The clauses of an op with `ins` and `outs`, in any order.
  void structured(Draft& draft) {
    Operation& op = draft.op;
    std::optional<std::size_t> first_output;
    Operation base{op.info, op.location};  // its operand follows the outputs
    while (true) {
      Scanner ahead = in_;
      const std::string_view word = in_.peek_word();
      ahead.advance(in_.at_end() ? 0 : std::max<std::size_t>(word.size(), 1));
      if (word == "ins" || word == "outs") {
        if (first_output) op.fail("has operands after its 'outs'");
        if (word == "outs") first_output = op.operands.size();
        in_ = ahead;
        typed_operands(op);
      } else if (word == "is_sorted") {
        in_ = ahead;
        op.attributes.push_back({word, in_, false, /*has_value=*/false});
      } else if (word == "index_base") {
        in_ = ahead;
        typed_operands(base);
      } else if (in_.at('(')) {
        op.regions.push_back(region(parser_.arguments()));
      } else if (in_.at('<')) {
        parser_.properties(op.attributes);
      } else if (in_.at('{') && ahead.at('^')) {
        op.regions.push_back(region());
      } else if (in_.at('{') && !ahead.at('-')) {
        parser_.dictionary(op.attributes);
      } else if (!word.empty() && word != "loc" && (ahead.at('=') || ahead.at('('))) {
        const bool is_call = ahead.at('(');
        in_ = ahead;
        in_.advance(1);
        op.attributes.push_back({word, in_});
        in_.skip_term();
        if (is_call) in_.expect(")");
      } else {
        break;
      }
    }
    if (!first_output) in_.expected("'outs'");
    draft.results = types_of({op.operands.begin() + *first_output, op.operands.end()});
    if (in_.take("->")) check_types(op, *first_output, parser_.types());
    op.operands.insert(op.operands.end(), base.operands.begin(), base.operands.end());
  }

  void typed_operands(Operation& op) {
    const std::size_t first = op.operands.size();
    in_.expect("(");
    operands(op);
    if (in_.take(":")) check_types(op, first, parser_.types());
    in_.expect(")");
  }

  // `linalg.map { arith.addf } ...` abbreviates a region of one op.
  void short_form(Draft& draft) {
    in_.expect("{");
    const Scanner start = in_;
    Operation payload{.info = op_named(in_.word(), start), .location = start.location()};
    if (payload.info->level != Level::elementwise) payload.fail("is not an elementwise op");
    parser_.dictionary(payload.attributes);
    in_.expect("}");
    structured(draft);

    Operation& op = draft.op;
    if (draft.results.size() != 1) op.fail("must have one output in its short form");
    Block block{.end = payload.location};
    for (const Variable* value : op.operands)
      block.arguments.push_back(variable(value->type.element_type(), start));
    payload.operands.assign(block.arguments.begin(), block.arguments.end() - 1);
    if (op.info->name == "linalg.reduce")
      payload.operands.insert(payload.operands.begin(), block.arguments.back());
    block.yields = payload.results = {variable(block.arguments.back()->type, start)};
    block.operations.push_back(std::move(payload));
    op.regions = {std::move(block)};
  }

  Parser& parser_;
  Scanner& in_;
  Function& function_;
  std::unordered_map<std::string_view, Group> visible_;
  std::vector<std::string_view> names_;  // in order of definition
  int depth_ = 0;
};

}  // namespace

const OpInfo* find_op(std::string_view name) {
  static const auto& by_name = *new auto([] {
    std::unordered_map<std::string_view, const OpInfo*> all;
    for (const auto dialect : {arith_ops(), attention_ops(), control_ops(), extension_ops(),
                               linalg_ops(), order_ops(), pack_ops(), scf_ops(), tensor_ops()}) {
      for (const OpInfo& info : dialect) all.emplace(info.name, &info);
    }
    return all;
  }());
  const auto found = by_name.find(name);
  return found == by_name.end() ? nullptr : found->second;
}

Block parse_body(Parser& parser, Function& function,
                 const std::vector<Parser::Argument>& arguments) {
  return BodyParser(parser, function).region(arguments);
}

}  // namespace kiln::mlir
