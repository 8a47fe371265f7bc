// The upper half of the parser: functions, regions and statements.
#include "ir/parse.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_set>

#include "ir/blob.h"
#include "ir/combiner.h"
#include "ir/hex.h"
#include "ir/parse_expression.h"
#include "ir/print.h"
#include "ir/verify.h"

namespace kiln::ir {
namespace {

using Kind = Token::Kind;
using Types = std::vector<Type>;

// Reads one function. The methods that read an op start after its keyword, fill in `op`, and
// return the types of its results.
class FunctionParser : ExpressionParser {
 public:
  FunctionParser(Lexer& lexer, const FindBlob& find_blob)
      : ExpressionParser(lexer), find_blob_(find_blob) {}

  Function run() {
    function_.location = in.location(in.peek());
    in.expect("func");
    function_.name = function_name();
    declare_symbols();
    parameters();
    const Types promised = result_types();
    const bool is_bounded = in.accept("bounded");
    in.expect("{");
    const Token* lost_update = nullptr;
    while (!in.at("return")) {
      const Token& start = in.peek();
      if (!statement()) in.fail_expected("an operation or 'return'");
      if (start.text == "scatter") lost_update = &start;
    }
    const Token& end = in.next();
    function_.body = std::move(open_regions.back());
    in.list_until("}", [&] { function_.body.yields.push_back(named_value()); });
    function_.arena = arena;
    verify(function_, level_of(function_));
    check_results(end, promised);
    // Schedules and tiles were chosen after `unify-sizes`, and count on what that made known.
    if (is_bounded || !function_.schedules.empty() || level_of(function_) == Level::tile) {
      for (const auto& [symbol, declared] : declared_sizes(function_))
        arena->values[symbol->id].declared = declared;
    }
    if (lost_update)
      in.fail(*lost_update, "a scatter leaves its operand as it is: name its result, and use that");
    return std::move(function_);
  }

 private:
  // ---- The signature ----

  // The types in the signature may use a symbol that the body declares.
  void declare_symbols() {
    int depth = 0;
    for (std::size_t i = 0; in.peek(i).kind != Kind::end && in.peek(i).kind != Kind::function;
         ++i) {
      const std::string_view text = in.peek(i).text;
      depth += text == "{" ? 1 : text == "}" ? -1 : 0;
      if (depth != 1) continue;
      if (text == "size" && in.peek(i + 1).kind == Kind::word && in.peek(i + 2).text == "=")
        declare(in.peek(i + 1), Role::element);
      if (text != "sizes" || in.peek(i + 1).text != "(") continue;
      do declare(in.peek(i += 2), Role::dimension);
      while (in.peek(i + 1).text == ",");
    }
  }

  void parameters() {
    in.expect("(");
    in_parameters = true;
    in.list_until(")", [&] {
      const Token& name = in.expect(Kind::value, "a parameter such as %x");
      in.expect(":");
      bool is_unsigned = false;
      const Val parameter = declare(name, Role::parameter, tensor_type(&is_unsigned));
      arena->values[parameter->id].is_unsigned = is_unsigned;
      function_.parameters.push_back(parameter);
    });
    in_parameters = false;
  }

  Types result_types() {
    Types types;
    if (!in.accept("->")) return types;
    const auto result = [&] {
      const int position = static_cast<int>(types.size());
      ResultLabel& label = function_.labels.emplace_back();
      if (in.at(Kind::string)) {
        label.name = in.unquoted(in.next());
        in.expect(":");
      }
      types.push_back(tensor_type(&label.is_unsigned));
      if (in.accept("alias")) function_.aliases.push_back({position, named_value()});
    };
    in.accept("(") ? in.list_until(")", result) : result();
    return types;
  }

  void check_results(const Token& where, const Types& promised) const {
    const Vals& results = function_.body.yields;
    if (results.size() != promised.size()) {
      in.fail(where, fmt::format("this returns {} results, but the signature has {}",
                                 results.size(), promised.size()));
    }
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (results[i]->type == promised[i]) continue;
      in.fail(where, fmt::format("result {} is {}, but the signature says {}", i,
                                 print(results[i]->type), print(promised[i])));
    }
  }

  // ---- Sizes ----

  bool is_at_top() const { return open_regions.size() == 1; }
  bool is_among_tensors() const { return std::ssize(open_regions) == open_controls_ + 1; }

  // One that the signature could see is declared already.
  Val new_symbol(const Token& name, Role role) {
    const Val known = is_at_top() ? find(name) : nullptr;
    return known ? known : declare(name, role);
  }

  Val as_computed(Val symbol) {
    arena->values[symbol->id].is_computed = true;
    return symbol;
  }

  void size() {
    const Token& word = in.next();
    ElementSymbol element{new_symbol(in.expect(Kind::word, "the name of a size"), Role::element)};
    in.expect("=");
    element.parameter = named_value();
    if (in.accept("[") && !in.accept("]")) {
      element.offset = index();
      in.expect("]");
    }
    const auto& [symbol, tensor, offset] = element;
    if (is_at_top() && tensor->role == Role::parameter && !is_computed(offset))
      return function_.elements.push_back(std::move(element));
    if (offset != 0) in.fail(word, "here a size comes from a tensor of rank 0, and has no offset");
    append(word, {.code = Opcode::size, .operands = {tensor}, .symbols = {as_computed(symbol)}},
           {});
  }

  void requirement() {
    const Token& word = in.next();
    Requirement added{.location = in.location(word)};
    added.lhs = index();
    const Token& relation = in.peek();
    if (in.accept("<=")) {
      added.relation = Relation::at_most;
    } else if (in.accept("multiple_of")) {
      added.relation = Relation::multiple_of;
    } else if (!in.accept("==")) {
      in.fail_expected("'==', '<=' or 'multiple_of'");
    }
    added.rhs = index();
    added.reason = in.at(Kind::string)
                       ? in.unquoted(in.next())
                       : fmt::format("the function requires {} {} {}", print(added.lhs),
                                     relation.text, print(added.rhs));
    if (is_at_top() && !is_computed(added.lhs) && !is_computed(added.rhs))
      return function_.requirements.push_back(std::move(added));
    append(word,
           {.code = Opcode::requirement,
            .indices = {added.lhs, added.rhs},
            .relation = added.relation,
            .text = added.reason},
           {});
  }

  // ---- Regions and statements ----

  template <typename Body>
  void add_region(Op& op, Vals args, Body body) {
    if (std::ssize(open_regions) >= kMaxRegionDepth)
      in.fail(in.peek(), fmt::format("regions nest more than {} deep", kMaxRegionDepth));
    const std::size_t names = mark();
    open_regions.push_back({.args = std::move(args)});
    Vals yields = body();
    op.regions.push_back(std::move(open_regions.back()));
    op.regions.back().yields = std::move(yields);
    open_regions.pop_back();
    release(names);
  }

  void block(Op& op, Vals args = {}) {
    in.expect("{");
    add_region(op, std::move(args), [&] {
      Vals yields;
      std::optional<std::size_t> before_last;  // the names, before the last statement
      while (true) {
        const std::size_t names = mark();
        const std::optional<Vals> unnamed = statement();
        if (!unnamed) break;
        before_last = names;
        if (in.at("}")) yields = *unnamed;
      }
      const bool says_yield = !find(in.peek()) && in.accept("yield");
      if (before_last && !says_yield && !in.at("}")) refuse_continuation(*before_last);
      in.list_until("}",
                    [&] { yields.push_back(op.code == Opcode::group ? named_value() : value()); });
      return yields;
    });
  }

  // A yield without its keyword may have been meant as the rest of the statement before it, unless
  // it uses a name which that statement defines.
  void refuse_continuation(std::size_t names) const {
    const Token& first = in.peek();
    if (first.starts_line && first.text != "-") return;
    for (std::size_t i = 0; in.peek(i).kind != Kind::end && in.peek(i).text != "}"; ++i) {
      const Token& token = in.peek(i);
      if (is_defined_since(names, token)) return;
      const bool is_open =
          token.kind == Kind::punctuation && token.text != ")" && token.text != "]";
      if (in.peek(i + 1).starts_line && !is_open) break;
    }
    if (!first.starts_line)
      in.fail_expected(
          "the end of this statement's line, an operator that continues it, or 'yield'");
    in.fail(first,
            "a line that starts with '-' is ambiguous: to subtract, move the '-' to the end of the "
            "line before; to yield a negation, write 'yield -'");
  }

  // A tensor among tensors, a scalar or, in a kernel, a tile.
  Val value() {
    if (is_among_tensors()) return named_value();
    const Val named = in_kernel_ && in.at(Kind::value) ? find(in.peek()) : nullptr;
    return named && named->type.is_tensor && in.peek(1).text != "[" ? named_value() : scalar();
  }

  // Whether `%a, %b =` comes next.
  bool at_assignment() const {
    std::size_t i = 0;
    while (in.peek(i).kind == Kind::value && in.peek(i + 1).text == ",") i += 2;
    return in.peek(i).kind == Kind::value && in.peek(i + 1).text == "=";
  }

  // The op whose keyword comes next, unless it is one that is written as an expression.
  std::optional<Opcode> keyword() const {
    if (!in.at(Kind::word) || (find(in.peek()) && in.peek(1).text != "(")) return std::nullopt;
    const std::optional<Opcode> code = opcode_named(in.peek().text);
    if (is_among_tensors() && code == Opcode::if_else) return Opcode::branch;
    if (is_among_tensors() && code == Opcode::for_loop) return Opcode::sequence;
    const bool is_statement = code >= Opcode::if_else && code <= Opcode::barrier &&
                              code != Opcode::read && code != Opcode::size &&
                              code != Opcode::requirement;
    return is_statement ? code : std::nullopt;
  }

  // Reads a statement if one comes next, and returns the results that it leaves unnamed.
  std::optional<Vals> statement() {
    if (is_among_tensors() && (in.at("size") || in.at("require"))) {
      in.at("size") ? size() : requirement();
      return Vals();
    }
    if (!at_assignment()) return keyword() ? std::optional(operation()) : std::nullopt;
    std::vector<const Token*> names;
    in.list_until("=", [&] { names.push_back(&in.next()); });
    const Vals results = keyword() ? operation() : Vals{scalar()};
    if (results.size() != names.size()) {
      in.fail(*names[0], fmt::format("this operation has {} results, but {} are named",
                                     results.size(), names.size()));
    }
    for (std::size_t i = 0; i < names.size(); ++i) define(*names[i], results[i]);
    return Vals();
  }

  void choices(Schedule& schedule) {
    in.expect("(");
    in.list_until(")", [&] { choice(schedule); });
  }

  Vals operation() {
    Op op{.code = *keyword()};
    const Token& word = in.next();
    const std::size_t names = mark();
    std::optional<Schedule> schedule;
    if (op.code == Opcode::group && in.accept("schedule")) choices(schedule.emplace());
    std::vector<const Token*> sizes;
    const Types types = op.code == Opcode::fill ? fill(op, word)
                        : is_control(op)        ? control(op, sizes)
                                                : parts_of(op);
    release(names);
    const auto symbols = std::span(op.symbols).last(sizes.size());
    for (std::size_t k = 0; k < sizes.size() && !is_at_top(); ++k) define(*sizes[k], symbols[k]);
    Vals results = append(word, std::move(op), types);
    if (schedule) function_.schedules[open_regions.back().ops.back()] = std::move(*schedule);
    return results;
  }

  Types parts_of(Op& op) {
    switch (op.code) {
      case Opcode::if_else:
        op.operands = {scalar()};
        in.expect("else");
        in.expect("(");
        in.list_until(")", [&] { op.operands.push_back(value()); });
        block(op);
        return types_of(std::span(op.operands).subspan(1));
      case Opcode::for_loop: return for_loop(op);
      case Opcode::dense: return dense(op);
      case Opcode::pack:
      case Opcode::unpack: return packing(op);
      case Opcode::generic:
      case Opcode::reduce:
      case Opcode::attention:
      case Opcode::scan:
      case Opcode::fold: return nest(op);
      case Opcode::scatter: return scatter(op);
      case Opcode::group: return group(op);
      case Opcode::sort: return sort(op);
      case Opcode::contract:
      case Opcode::slice:
      case Opcode::insert: return {tile_op(op)};
      case Opcode::assertion:
        op.operands = {named_value()};
        op.text = in.unquoted(in.expect(Kind::string, "a message in quotes"));
        if (in.accept_in_line("index")) {
          op.operands.push_back(named_value());
          in.expect("size");
          op.indices = {index()};
        }
        return {};
      case Opcode::alloc: {
        const Type type = tensor_type();
        if (in.accept_in_line("slot")) op.slot = small_integer();
        return {type};
      }
      case Opcode::kernel: return kernel(op);
      case Opcode::lanes: return lanes(op);
      case Opcode::barrier:
        if (in.accept_in_line("pending")) op.indices = {small_integer()};
        return {};
      default: break;
    }
    return op.code >= Opcode::producer ? asynchronous(op) : access(op);
  }

  Types asynchronous(Op& op) {
    if (op.code == Opcode::producer || op.code == Opcode::bulk_copy) {
      in.expect("<");
      in.list_until(">", [&] { op.axes.push_back(small_integer()); });
    }
    switch (op.code) {
      case Opcode::producer: block(op); return {};
      case Opcode::bulk_copy:
        address(op);
        in.expect("signal");
        op.indices.push_back(index());
        in.expect("=");
        address(op);
        for (const char* word : {"at", "of", "strides"}) {
          in.expect(word);
          indices_in_parentheses(op.indices);
        }
        return {};
      case Opcode::arrive:
        op.indices = {index()};
        op.indices.push_back(in.accept_in_line("bytes") ? index() : 0);
        if (in.accept_in_line("if")) op.operands = {scalar()};
        return {};
      case Opcode::await:
        op.indices = {index()};
        in.expect("phase");
        op.indices.push_back(index());
        return {};
      case Opcode::start_mma:
        indices_in_parentheses(op.indices);
        op.operands = {scalar()};
        swizzled_tile(op);
        swizzled_tile(op);
        return {op.operands[0]->type};
      default:
        in.expect("(");
        in.list_until(")", [&] { op.operands.push_back(scalar()); });
        in.expect("pending");
        op.indices = {small_integer()};
        return types_of(op.operands);
    }
  }

  // `, %buffer[offset] rows 64 transposed`, or fragments.
  void swizzled_tile(Op& op) {
    in.expect(",");
    if (in.peek(1).text != "[") {
      op.operands.push_back(scalar());
      op.indices.emplace_back(0);
      op.axes.resize(op.axes.size() + 2);
      return;
    }
    address(op);
    in.expect("rows");
    op.axes.push_back(small_integer());
    op.axes.push_back(in.accept_in_line("transposed") ? 1 : 0);
  }

  // ---- Loops ----

  Val new_loop(const Expr& begin, const Expr& end) {
    Value* value = new_value(Role::loop, Type::scalar(i64));
    value->begin = begin;
    value->end = end;
    return value;
  }

  // `i < end` or `begin <= i < end`.
  void loop(Op& op) {
    Expr begin;
    if (in.peek(1).text != "<") {
      if (in.at(Kind::word) && !find(in.peek()) && in.peek(1).text != "(")
        in.fail_expected("a loop such as i < N");
      begin = index();
      in.expect("<=");
    }
    const Token& name = in.expect(Kind::word, "the name of a loop index");
    in.expect("<");
    op.loops.push_back(new_loop(begin, index()));
    define(name, op.loops.back());
  }

  void single_loop(Op& op) {
    in.expect("(");
    loop(op);
    in.expect(")");
  }

  Opcode combiner() {
    const std::optional<Opcode> code = opcode_named(in.peek().text);
    if (!code) in.fail_expected("a combiner such as add or maximum");
    in.next();
    return *code;
  }

  // `carry (%a = first, ...)`. The first values may be left out, all of them.
  Vals carry(std::vector<const Token*>& names) {
    Vals first;
    if (!in.accept("carry")) return first;
    in.expect("(");
    in.list_until(")", [&] {
      names.push_back(&in.expect(Kind::value, "a name such as %sum"));
      if (in.accept("=")) first.push_back(value());
    });
    return first;
  }

  void carrying_block(Op& op, const std::vector<const Token*>& names, const Vals& first) {
    if (names.size() != first.size()) {
      in.fail(in.peek(), fmt::format("this body carries {} values, but {} first values are given",
                                     names.size(), first.size()));
    }
    Vals args;
    for (std::size_t i = 0; i < names.size(); ++i)
      args.push_back(declare(*names[i], Role::carried, first[i]->type));
    block(op, std::move(args));
  }

  Types for_loop(Op& op) {
    single_loop(op);
    if (in.accept("step")) op.step = literal(i64).as_signed();
    std::vector<const Token*> names;
    op.operands = carry(names);
    carrying_block(op, names, op.operands);
    return types_of(op.operands);
  }

  // ---- Graph level ----

  std::shared_ptr<const Blob> hex_string(DType element) {
    const Token& token = in.next();
    const SourceLocation where = in.location(token).source();
    const std::string_view text = token.text.substr(1, token.text.size() - 2);
    if (!text.starts_with("0x")) in.fail(token, "a constant's bytes must start with \"0x\"");
    std::shared_ptr<const Blob> blob = find_blob_ ? find_blob_(text, where) : nullptr;
    if (!blob) {
      Blob::Bytes bytes(text.size() / 2 - 1);
      decode_hex(text.substr(2), bytes, where);
      blob = std::make_shared<const Blob>(std::move(bytes));
    }
    // The verifier checks that each i1 is 0 or 1, but only if they are in memory.
    return element == i1 ? std::make_shared<const Blob>(blob->bytes()) : blob;
  }

  Types dense(Op& op) {
    const Type type = tensor_type();
    if (in.at(Kind::string)) {
      op.data = hex_string(type.element);
      return {type};
    }
    Blob::Bytes bytes;
    in.expect("[");
    in.list_until("]", [&] {
      const std::uint64_t bits = literal(type.element).bits;
      for (int i = 0; i < size_of(type.element); ++i)
        bytes.push_back(static_cast<std::byte>(bits >> (8 * i)));
    });
    op.data = std::make_shared<const Blob>(std::move(bytes));
    return {type};
  }

  // The result's type, which gives the op its loops.
  Type spanned_type(Op& op) {
    Type type = tensor_type();
    for (const Expr& size : type.shape) op.loops.push_back(new_loop(0, size));
    op.rank = type.rank();
    return type;
  }

  Types fill(Op& op, const Token& where) {
    const Type type = spanned_type(op);
    const Scalar value = literal(type.element);
    if (is_among_tensors()) {
      op.bits = value.bits;
    } else {  // a member of a group has a body
      op.code = Opcode::generic;
      add_region(op, {}, [&] { return Vals{constant(where, value)}; });
    }
    return {type};
  }

  Types packing(Op& op) {
    op.operands = {named_value()};
    in.expect("along");
    in.expect("[");
    in.list_until("]", [&] { op.plain_axes.push_back(small_integer()); });
    in.expect("into");
    const Type type = spanned_type(op);
    if (in.accept_in_line("padding")) op.operands.push_back(named_value());
    return {type};
  }

  void nest_header(Op& op) {
    if (op.code == Opcode::reduce) op.combiners = {combiner()};
    in.expect("(");
    in.list_until(op.code == Opcode::generic ? ")" : ";", [&] { loop(op); });
    op.rank = static_cast<int>(op.loops.size());
    if (op.code != Opcode::generic) in.list_until(")", [&] { loop(op); });
    op.is_partial = in.accept("partial");
    if (op.code == Opcode::scan) {
      if (op.reduced_loops().size() != 1) in.fail(in.peek(), "a scan has one loop after its ';'");
      op.scan_axis = in.accept("axis") ? small_integer() : op.rank;
      if (op.scan_axis > op.rank)
        in.fail(in.peek(), fmt::format("a scan of {} loops has no such axis", op.loops.size()));
    }
    shared_axes(op);
    if (in_kernel_ && in.accept("with")) choices(op.attributes);
  }

  void shared_axes(Op& op) {
    if (!in.accept("axes")) return;
    in.expect("[");
    in.list_until("]", [&] { op.axes.push_back(small_integer()); });
  }

  void initial_region(Op& op, std::vector<const Token*>& carried) {
    if (op.code == Opcode::fold || op.code == Opcode::scan) {
      if (!in.at("carry")) in.fail_expected("'carry'");
      add_region(op, {}, [&] { return carry(carried); });
      if (!op.regions[0].yields.empty()) return;
      op.regions.clear();
    }
    in.expect("from");
    if (in.at("{")) return block(op);
    add_region(op, {}, [&] { return Vals{scalar()}; });
  }

  Types nest(Op& op) {
    nest_header(op);
    std::vector<const Token*> carried;
    if (op.code != Opcode::generic) initial_region(op, carried);
    const Token& body = in.peek();
    carrying_block(
        op, carried,
        op.code == Opcode::fold || op.code == Opcode::scan ? op.regions[0].yields : Vals());
    if (op.body().yields.empty() && !(in_kernel_ && op.code == Opcode::generic))
      in.fail(body, "this body yields nothing");
    return nest_types(op);
  }

  // `[i + 1, %ids[j]]`, as a region that yields these.
  void subscripts(Op& op) {
    const Token& where = in.next();
    add_region(op, {}, [&] {
      Vals values;
      in.list_until("]", [&] {
        const Expr subscript = index();
        values.push_back(subscript.as_value()
                             ? subscript.as_value()
                             : append(where, {.code = Opcode::index, .indices = {subscript}},
                                      {Type::scalar(i64)})[0]);
      });
      return values;
    });
  }

  // `%x (i < M; j < N) at [subscripts] unique else skip carry (%old) { element }`. The `;`,
  // `unique`, `else` and `carry` are optional.
  Types scatter(Op& op) {
    op.operands = {named_value()};
    in.expect("(");
    while (!in.accept(")")) {
      loop(op);
      if (op.rank == 0 && in.accept(";")) {
        op.rank = static_cast<int>(op.loops.size());
      } else if (!in.at(")")) {
        in.expect(",");
      }
    }
    shared_axes(op);
    in.expect("at");
    in.at("[") ? subscripts(op) : block(op);
    op.is_unique = in.accept("unique");
    op.is_checked = !in.accept("else");
    if (!op.is_checked) in.expect("skip");
    const Val old = new_value(Role::carried, Type::scalar(op.operands[0]->element()));
    if (in.accept("carry")) {
      in.expect("(");
      define(in.expect(Kind::value, "a name such as %old"), old);
      in.expect(")");
    }
    block(op, {old});
    return nest_types(op);
  }

  Types group(Op& op) {
    if (in.accept("into")) {
      do op.operands.push_back(named_value());
      while (in.accept(","));
      op.indices = {in.accept("if") ? index() : 1};
      if (in.accept("at")) {
        in.expect("[");
        in.list_until("]", [&] { op.indices.push_back(index()); });
      }
    }
    block(op);
    return op.operands.empty() ? types_of(op.body().yields) : Types();
  }

  // `%a, %b first K by (%a1, %b1, %a2, %b2) { before }`. `first` is optional.
  Types sort(Op& op) {
    const Token& start = in.peek();
    do op.operands.push_back(named_value());
    while (in.accept(","));
    Shape shape = op.operands[0]->type.shape;
    if (shape.empty()) in.fail(start, "a sort takes tensors of rank 1 or more");
    if (in.accept("first")) shape.back() = index();
    op.indices = {shape.back()};
    in.expect("by");
    in.expect("(");
    Vals args;
    in.list_until(")", [&] {
      const Val key = op.operands[args.size() % op.operands.size()];
      args.push_back(declare(in.expect(Kind::value, "a name such as %a"), Role::carried,
                             Type::scalar(key->element())));
    });
    block(op, std::move(args));
    return {Type::tensor(i64, shape)};
  }

  // ---- Branches and loops over tensors ----

  // `sizes (S, ...) -> (types)`, which an op has if its results have new sizes.
  std::optional<Types> new_sizes(Op& op, std::vector<const Token*>& names) {
    if (!in.accept("sizes")) return std::nullopt;
    in.expect("(");
    in.list_until(")", [&] {
      names.push_back(&in.expect(Kind::word, "the name of a size"));
      op.symbols.push_back(as_computed(new_symbol(*names.back(), Role::dimension)));
    });
    in.expect("->");
    Types types;
    const auto result = [&] { types.push_back(tensor_type()); };
    in.accept("(") ? in.list_until(")", result) : result();
    return types;
  }

  void tensor_block(Op& op, const std::vector<const Token*>& names, const Types& types) {
    const std::size_t outer = mark();
    Vals args;
    for (const Token* name : names)
      args.push_back(declare(*name, Role::carried, types[args.size()]));
    ++open_controls_;
    block(op, std::move(args));
    --open_controls_;
    release(outer);
  }

  Types control(Op& op, std::vector<const Token*>& sizes) {
    const Token& start = in.peek();
    if (op.code == Opcode::branch) op.operands = {named_value()};
    if (op.code == Opcode::sequence) {
      in.expect("(");
      const Token& counter = in.expect(Kind::word, "the name of a counter");
      in.expect("<");
      op.indices = {index()};
      op.symbols = {as_computed(declare(counter, Role::dimension))};
      in.expect(")");
    }
    const std::optional<Types> declared = new_sizes(op, sizes);
    if (op.code == Opcode::branch) {
      tensor_block(op, {}, {});
      in.expect("else");
      tensor_block(op, {}, {});
      return declared.value_or(types_of(op.regions[0].yields));
    }
    std::vector<const Token*> names;
    op.operands = carry(names);
    Types types = declared.value_or(types_of(op.operands));
    if (names.size() != op.operands.size() || types.size() < names.size())
      in.fail(start, "each tensor that a loop carries needs a first value, and is a result");
    tensor_block(op, names, types);
    if (op.code == Opcode::while_loop) {
      in.expect("do");
      tensor_block(op, names, types);
    }
    const Vals& yields = op.body().yields;
    while (op.code == Opcode::sequence && !declared && types.size() < yields.size()) {
      Type stack = yields[types.size()]->type;
      stack.shape.insert(stack.shape.begin(), op.indices[0]);
      types.push_back(std::move(stack));
    }
    return types;
  }

  // ---- Tile level ----

  Type tile_op(Op& op) {
    if (op.code == Opcode::contract) {
      op.combiners = {combiner()};
      op.operands = {named_value()};
      in.expect(",");
      op.is_transposed = in.accept("transposed");
      op.operands.push_back(named_value());
      in.expect("from");
      return op.operands.emplace_back(named_value())->type;
    }
    address(op);
    Type type = op.operands[0]->type;
    in.expect(op.code == Opcode::slice ? "rows" : "=");
    if (op.code == Opcode::insert) {
      op.operands.push_back(named_value());
    } else if (op.indices.push_back(index()); type.rank() > 0) {
      type.shape[0] = op.indices[1];
    }
    return type;
  }

  // ---- Kernel level ----

  void indices_in_parentheses(std::vector<Expr>& indices) {
    in.expect("(");
    in.list_until(")", [&] { indices.push_back(index()); });
  }

  Types kernel(Op& op) {
    in.expect("(");
    in.list_until(")", [&] { loop(op); });
    Vals offered;
    if (in.accept(op.loops.size() == 1 ? "offered" : "among")) {
      offered.push_back(declare(in.expect(Kind::value, "a name such as %count"), Role::carried,
                                Type::scalar(i64)));
    }
    if (in.at(Kind::string)) op.text = in.unquoted(in.next());
    if (in.accept("cost")) indices_in_parentheses(op.indices);
    if (in.accept("with")) choices(op.attributes);
    in_kernel_ = true;
    block(op, std::move(offered));
    in_kernel_ = false;
    return {};
  }

  Types lanes(Op& op) {
    single_loop(op);
    Types types;
    for (bool more = !in.at("{"); more; more = in.accept(",")) {
      op.combiners.push_back(combiner());
      in.expect("from");
      op.operands.push_back(scalar());
      types.push_back(op.operands.back()->type);
      if (is_arg_combiner(op.combiners.back())) types.push_back(Type::scalar(i64));
    }
    block(op);
    return types;
  }

  // `%buffer[offset] stride s`
  void address(Op& op) {
    op.operands.push_back(named_value());
    in.expect("[");
    if (op.code == Opcode::gather) {
      op.operands.push_back(scalar());
    } else {
      op.indices.push_back(index());
    }
    in.expect("]");
    if (op.code == Opcode::load || op.code == Opcode::store || op.code == Opcode::transpose ||
        op.code == Opcode::multiply_tiles)
      op.indices.push_back(in.accept_in_line("stride") ? index() : 1);
  }

  Types access(Op& op) {
    int lanes = 1;
    if (op.code == Opcode::load_word) {
      in.expect("<");
      op.step = small_integer();
      in.expect(",");
      lanes = small_integer();
      in.expect(">");
      address(op);
      return {Type::scalar(i32, lanes)};
    }
    if ((op.code == Opcode::load || op.code == Opcode::copy) && in.accept("<")) {
      lanes = small_integer();
      in.expect(">");
    }
    std::vector<Expr> rows_and_columns;
    const bool multiplies = op.code == Opcode::multiply_tiles;
    if (multiplies) op.combiners = {combiner()};
    if (op.code == Opcode::transpose || multiplies) indices_in_parentheses(rows_and_columns);
    address(op);
    if (op.code == Opcode::transpose || multiplies) {
      in.expect("=");
      address(op);
      if (multiplies && in.accept(",")) address(op);
      op.indices.insert(op.indices.end(), rows_and_columns.begin(), rows_and_columns.end());
    } else if (op.code == Opcode::copy) {
      in.expect("=");
      address(op);
      op.indices.emplace_back(lanes);
    } else if (op.code == Opcode::load_matrices) {
      op.is_transposed = in.accept_in_line("transposed");
      return {Type::scalar(op.operands[0]->element(), 16 / size_of(op.operands[0]->element()))};
    } else if (op.code == Opcode::store) {
      in.expect("=");
      op.operands.push_back(scalar());
      op.indices.push_back(in.accept_in_line("stream") ? index() : 0);
    }
    if (in.accept_in_line("if")) op.operands.push_back(scalar());
    if (op.code == Opcode::gather) lanes = op.operands[1]->type.lanes;
    if (op.code != Opcode::load && op.code != Opcode::gather) return {};
    return {Type::scalar(op.operands[0]->element(), lanes)};
  }

  const FindBlob& find_blob_;
  Function function_;
  int open_controls_ = 0;
  bool in_kernel_ = false;
};

}  // namespace

std::vector<Function> parse(std::string_view text, const std::string& file_name,
                            const FindBlob& find_blob) {
  Lexer lexer(text, file_name);
  std::vector<Function> functions;
  std::unordered_set<std::string> names;
  try {
    do {
      const Token& start = lexer.peek();
      functions.push_back(FunctionParser(lexer, find_blob).run());
      if (!names.insert(functions.back().name).second)
        lexer.fail(start, fmt::format("@{} is already defined", functions.back().name));
    } while (!lexer.at(Kind::end));
  } catch (const Error& error) {
    if (error.location().line != 0) throw;
    lexer.fail(lexer.peek(), error.what());  // index arithmetic overflowed
  }
  return functions;
}

}  // namespace kiln::ir
