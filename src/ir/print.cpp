// Nothing here depends on the ids of values, which parsing does not preserve: names are given out
// in the order of the text, and the terms of an index expression are sorted by their spelling.
#include "ir/print.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include "ir/threads.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <unordered_map>
#include <unordered_set>

#include "ir/blob.h"
#include "ir/hex.h"
#include "ir/indexing.h"
#include "ir/literal.h"
#include "ir/places.h"

namespace kiln::ir {
namespace {

using Strings = std::vector<std::string>;
using NameOf = std::function<std::string(Val)>;

// An unnamed value with one use is written at that use, unless its text is longer than this.
constexpr std::size_t kMaxNestedText = 48;

// Until the text is written, a large constant's digits are its number between two of these, which
// no name or string holds unescaped.
constexpr char kBlobMark = '\0';

std::string joined(const Strings& parts, std::string_view separator = ", ") {
  return fmt::format("{}", fmt::join(parts, separator));
}

template <typename Range, typename Spell>
std::string listed(const Range& items, Spell spell) {
  Strings parts;
  for (const auto& item : items) parts.push_back(spell(item));
  return joined(parts);
}

std::string spell(const Expr& expr, const NameOf& name_of);

bool is_division(const Atom& atom) {
  return atom.kind == Atom::Kind::floordiv || atom.kind == Atom::Kind::mod;
}

std::string spell(const Atom& atom, const NameOf& name_of) {
  if (atom.kind == Atom::Kind::value) return name_of(atom.value);
  if (!is_division(atom)) {
    Strings operands{spell(atom.lhs(), name_of), spell(atom.rhs(), name_of)};
    std::ranges::sort(operands);
    return fmt::format("{}({})", atom.kind == Atom::Kind::min ? "min" : "max", joined(operands));
  }
  const auto operand = [&](const Expr& expr) {
    const bool tight = expr.as_constant() || (expr.as_atom() && !is_division(*expr.as_atom()));
    return tight ? spell(expr, name_of) : '(' + spell(expr, name_of) + ')';
  };
  return operand(atom.lhs()) + (atom.kind == Atom::Kind::mod ? " % " : " / ") + operand(atom.rhs());
}

// The least integer has no negation, so it is added.
bool is_subtracted(std::int64_t number) {
  return number < 0 && number != std::numeric_limits<std::int64_t>::min();
}

// Without the sign of a subtracted term.
std::string spell(const Term& term, const NameOf& name_of) {
  const bool alone = term.coefficient == 1 && term.factors.size() == 1;
  Strings factors;
  for (const Atom& atom : term.factors) {
    const std::string text = spell(atom, name_of);
    factors.push_back(is_division(atom) && !alone ? '(' + text + ')' : text);
  }
  std::ranges::sort(factors);
  const std::int64_t scale = is_subtracted(term.coefficient) ? -term.coefficient : term.coefficient;
  return (scale == 1 ? "" : fmt::format("{}*", scale)) + joined(factors, "*");
}

std::string spell(const Expr& expr, const NameOf& name_of) {
  std::vector<std::pair<bool, std::string>> parts;  // whether subtracted, and the text
  for (const Term& term : expr.terms())
    parts.emplace_back(is_subtracted(term.coefficient), spell(term, name_of));
  std::ranges::sort(parts);
  if (const std::int64_t constant = expr.constant_term(); constant != 0 || parts.empty()) {
    const bool subtracted = is_subtracted(constant);
    const bool leads = !subtracted && !parts.empty() && parts[0].first;
    parts.emplace(leads ? parts.begin() : parts.end(), subtracted,
                  std::to_string(subtracted ? -constant : constant));
  }
  std::string text = (parts[0].first ? "-" : "") + parts[0].second;
  for (const auto& [subtracted, part] : std::span(parts).subspan(1))
    text += (subtracted ? " - " : " + ") + part;
  return text;
}

std::string spell(const Type& type, const NameOf& name_of) {
  const std::string_view element = kiln::name_of(type.element);
  if (!type.is_tensor)
    return type.lanes == 1 ? std::string(element) : fmt::format("{}x{}", element, type.lanes);
  return fmt::format("{}[{}]", element,
                     listed(type.shape, [&](const Expr& size) { return spell(size, name_of); }));
}

std::string spell(const Choice& choice, const NameOf& name_of) {
  if (!choice.word.empty()) return choice.name + " = " + print_word(choice.word);
  const std::string numbers = listed(choice.numbers, [&](const Expr& number) {
    return number == kAuto ? "auto" : spell(number, name_of);
  });
  return choice.name + " = " + (choice.is_list ? '[' + numbers + ']' : numbers);
}

bool is_bare(Val value) { return value->role == Role::loop || value->is_symbol(); }

// Empty for a hint that is only a number, so that numbering stays the printer's own.
std::string sanitized(std::string hint) {
  if (std::ranges::all_of(hint, is_digit)) return {};
  std::ranges::replace_if(hint, std::not_fn(is_name_character), '_');
  return hint;
}

std::string hinted_name(Val value) {
  const std::string name = value->name.empty() ? fmt::format("v{}", value->id) : value->name;
  return is_bare(value) ? name : '%' + name;
}

// Those that outlast `op`: all but a counter.
std::span<const Val> lasting_symbols(const Op& op) {
  return std::span(op.symbols).subspan(op.code == Opcode::sequence ? 1 : 0);
}

std::string with_sign(std::string type, bool is_unsigned) {
  if (is_unsigned) type[0] = 'u';
  return type;
}

// Whether its dimensions carry what it requires of them, which then decides where `else` is needed.
bool carries_bounds(const Function& function) {
  return std::ranges::any_of(declared_sizes(function),
                             [](const auto& size) { return size.first->declared != Declared(); });
}

// Gives each value a name that no other visible value has.
class Names {
 public:
  std::string define(Val value) {
    // Callers know a parameter by its name, which must come back as it is.
    const bool is_quoted = value->role == Role::parameter &&
                           sanitized(value->name) != value->name &&
                           !is_taken('%' + quote(value->name));
    std::string name = is_quoted ? '%' + quote(value->name) : preferred(value);
    if (is_taken(name)) {
      const std::string base = name;
      int& suffix = suffixes_[base];
      while (is_taken(name)) name = fmt::format("{}.{}", base, ++suffix);
    }
    taken_.insert(name);
    visible_.push_back(name);
    return names_[value] = name;
  }

  const std::unordered_map<Val, std::string>& define_symbols(const Function& function) {
    for (const ElementSymbol& element : function.elements) define(element.symbol);
    for (const Val parameter : function.parameters) {
      for (const Expr& size : parameter->type.shape) {
        size.for_each_value([&](Val symbol) {
          if (!has(symbol)) define(symbol);
        });
      }
    }
    for (const Op* op : function.body.ops) {
      for (const Val symbol : lasting_symbols(*op)) define(symbol);
    }
    return names_;
  }

  void share(Val value, Val named) { names_[value] = of(named); }

  bool has(Val value) const { return names_.contains(value); }

  // A function that fails to verify can be printed too.
  std::string of(Val value) const {
    return has(value) ? names_.at(value) : hinted_name(value) + "?";
  }

  std::size_t mark() const { return visible_.size(); }

  void release(std::size_t mark) {
    for (; visible_.size() > mark; visible_.pop_back()) taken_.erase(visible_.back());
  }

 private:
  bool is_taken(const std::string& name) const {
    const std::optional<Opcode> code = opcode_named(name);
    return taken_.contains(name) || (code && !is_scalar_op(*code)) || name == "yield" ||
           name == "return" || name == "auto";
  }

  std::string preferred(Val value) {
    const std::string hint = sanitized(value->name);
    if (!is_bare(value)) return '%' + (hint.empty() ? std::to_string(next_number_++) : hint);
    if (!hint.empty()) return is_digit(hint[0]) || hint[0] == '.' ? '_' + hint : hint;
    const std::string_view letters = value->role == Role::loop ? "ijklmnpqrstuvw" : "NMKLPQRS";
    for (const char letter : letters) {
      if (!taken_.contains({letter})) return {letter};
    }
    return {letters[0]};
  }

  std::unordered_map<Val, std::string> names_;
  std::unordered_set<std::string> taken_;
  std::unordered_map<std::string, int> suffixes_;
  Strings visible_;
  int next_number_ = 0;
};

enum class Binding : std::uint8_t { sum, product, tight };

struct Phrase {
  std::string text;
  Binding binding = Binding::tight;
};

// A region's statements, each indented and ending its line, and what it yields.
struct Block {
  std::string statements;
  Strings yields;
};

class Printer {
 public:
  bool elides_weights = false;

  void write(const Function& function, const std::function<void(std::string_view)>& out) {
    const std::string outline = run(function);
    std::string_view rest = outline;
    for (std::size_t mark = 0; (mark = rest.find(kBlobMark)) != rest.npos;) {
      const std::size_t end = rest.find(kBlobMark, mark + 1);
      out(rest.substr(0, mark));
      write_digits(*blobs_[std::stoul(std::string(rest.substr(mark + 1, end - mark - 1)))], out);
      rest.remove_prefix(end + 1);
    }
    out(rest);
  }

  std::string text_of(const Function& function) {
    std::string text;
    write(function, [&](std::string_view piece) { text += piece; });
    return text;
  }

 private:
  static void write_digits(const Blob& blob, const std::function<void(std::string_view)>& out) {
    constexpr std::size_t kPieceBytes = 1 << 16;
    Blob::Bytes made(blob.is_deferred() ? blob.size() : 0);  // the blob would keep its own
    if (blob.is_deferred()) blob.copy_to(made.data());
    const std::span<const std::byte> bytes = blob.is_deferred() ? made : blob.bytes();
    for (std::size_t at = 0; at < bytes.size(); at += kPieceBytes)
      out(encode_hex(bytes.subspan(at, std::min(kPieceBytes, bytes.size() - at))));
  }

  std::string run(const Function& function) {
    count_uses(function.body);
    find_fills(function);
    names_.define_symbols(function);
    schedules_ = &function.schedules;
    const std::string parameters = listed(function.parameters, [&](Val parameter) {
      return names_.define(parameter) + ": " + with_sign(type(parameter), parameter->is_unsigned);
    });
    const Vals& results = function.body.yields;
    std::size_t position = 0;
    std::string types = listed(results, [&](Val result) {
      const auto [name, is_unsigned] = function.label_of(position);
      const Val parameter = aliased_parameter(function, position++);
      return (name.empty() ? "" : quote(name) + ": ") + with_sign(type(result), is_unsigned) +
             (parameter ? " alias " + names_.of(parameter) : "");
    });
    if (results.size() != 1) types = '(' + types + ')';
    std::string text = fmt::format("func {}({}) -> {}{} {{\n", print_function_name(function.name),
                                   parameters, types, carries_bounds(function) ? " bounded" : "");
    for (const ElementSymbol& element : function.elements) {
      text += fmt::format("  size {} = {}[{}]\n", names_.of(element.symbol),
                          names_.of(element.parameter), index(element.offset));
    }
    for (const Requirement& stated : function.requirements)
      text += "  " + requirement(stated) + '\n';
    const Block body = block(function.body);
    return text + body.statements + "  return" + (results.empty() ? "" : " ") +
           joined(body.yields) + "\n}\n";
  }

  struct Uses {
    int count = 0;
    const Region* region = nullptr;  // of the last use
    bool in_index = false;
  };

  // An unchecked access needs an `else` only where a check could fail.
  void find_fills(const Function& function) {
    const Prover prover(function);
    walk(function.body, [&](const Op& op) {
      if (!is_loop_nest(op) || op.results.empty()) return;
      const Indexing indexing(op);
      for (const Op* access : indexing.accesses()) {
        if (!access->is_checked &&
            (!indexing.data_axes(*access).empty() || indexing.axis_always_outside(*access, prover)))
          filled_.insert(access);
      }
    });
  }

  void count_uses(const Region& region) {
    const auto use = [&](Val value) {
      Uses& uses = uses_[value];
      ++uses.count;
      uses.region = &region;
    };
    const auto use_in_index = [&](Val value) { uses_[value].in_index = true; };
    for (const Op* op : region.ops) {
      std::ranges::for_each(op->operands, use);
      for (const Expr& expr : op->indices) expr.for_each_value(use_in_index);
      for (const Val loop : op->loops) {
        loop->begin.for_each_value(use_in_index);
        loop->end.for_each_value(use_in_index);
      }
      for (const Region& inner : op->regions) count_uses(inner);
    }
    std::ranges::for_each(region.yields, use);
  }

  // Nesting moves an op to its use, so it must not cross a loop or a store.
  bool may_nest(const Op& op, const Region& region) {
    if (op.results.size() != 1 || op.result()->type.is_tensor || !op.regions.empty() ||
        op.code == Opcode::load || op.code == Opcode::gather || op.code == Opcode::load_word ||
        op.code == Opcode::load_matrices || has_effect(op) ||
        !sanitized(op.result()->name).empty()) {
      return false;
    }
    const Uses& uses = uses_[op.result()];
    if (uses.in_index || uses.count == 0) return false;
    return op.code == Opcode::constant || (uses.count == 1 && uses.region == &region);
  }

  std::string index(const Expr& expr) const { return spell(expr, name_of_); }
  std::string type(Val value) const { return spell(value->type, name_of_); }

  std::string requirement(const Requirement& stated) const {
    constexpr const char* kRelations[] = {"==", "<=", "multiple_of"};
    return fmt::format("require {} {} {} {}", index(stated.lhs),
                       kRelations[static_cast<int>(stated.relation)], index(stated.rhs),
                       quote(stated.reason));
  }

  std::string operand(Val value, Binding at_least = Binding::sum) const {
    const auto found = nested_.find(value);
    if (found == nested_.end()) return names_.of(value);
    const Phrase& phrase = found->second;
    return phrase.binding < at_least ? '(' + phrase.text + ')' : phrase.text;
  }

  std::string operands(std::span<const Val> values) const {
    return listed(values, [&](Val value) { return operand(value); });
  }

  std::string indentation() const { return std::string(2 * depth_, ' '); }

  Block block(const Region& region) {
    const std::size_t mark = names_.mark();
    ++depth_;
    Block result;
    for (const Op* op : region.ops) {
      if (may_nest(*op, region)) {
        if (Phrase text = phrase(*op); text.text.size() <= kMaxNestedText) {
          nested_[op->result()] = std::move(text);
          continue;
        }
      }
      const std::string results = listed(op->results, [&](Val v) { return names_.define(v); });
      for (const Val symbol : lasting_symbols(*op)) {
        if (!names_.has(symbol)) names_.define(symbol);
      }
      const std::size_t op_mark = names_.mark();
      result.statements += indentation() + results + (results.empty() ? "" : " = ");
      result.statements += phrase(*op).text + '\n';
      names_.release(op_mark);
    }
    for (const Val yield : region.yields) result.yields.push_back(operand(yield));
    --depth_;
    names_.release(mark);
    return result;
  }

  std::string braced(const Block& body) const {
    const std::string yields = joined(body.yields);
    if (body.statements.empty()) return yields.empty() ? "{}" : "{ " + yields + " }";
    return "{\n" + body.statements +
           (yields.empty() ? "" : indentation() + "  yield " + yields + '\n') + indentation() + '}';
  }

  std::string body(const Op& op) { return ' ' + braced(block(op.body())); }

  std::string loops(std::span<const Val> indices) {
    return listed(indices, [&](Val loop) {
      const std::string begin = loop->begin == 0 ? "" : index(loop->begin) + " <= ";
      return begin + names_.define(loop) + " < " + index(loop->end);
    });
  }

  // With no first values, only the names.
  std::string carry(const Vals& args, const Strings& first) {
    Strings parts;
    for (std::size_t i = 0; i < args.size(); ++i)
      parts.push_back(names_.define(args[i]) + (i < first.size() ? " = " + first[i] : ""));
    return parts.empty() ? "" : " carry (" + joined(parts) + ')';
  }

  static std::string shared_axes(const Op& op) {
    return op.axes.empty() ? "" : fmt::format(" axes [{}]", fmt::join(op.axes, ", "));
  }

  std::string scatter(const Op& op) {
    std::string text = "scatter " + operand(op.operands[0]) + " (";
    text += loops(op.parallel_loops());
    if (op.rank > 0) text += op.reduced_loops().empty() ? ";" : "; ";
    text += loops(op.reduced_loops()) + ')' + shared_axes(op);
    text += " at " + braced(block(op.regions[0]));
    if (op.is_unique) text += " unique";
    if (filled_.contains(&op)) text += " else skip";
    if (uses_.contains(op.body().args[0])) text += carry(op.body().args, {});
    return text + body(op);
  }

  std::string nest(const Op& op) {
    const Region& inner = op.body();
    std::string text(name_of(op.code));
    if (op.code == Opcode::reduce) text += fmt::format(" {}", name_of(op.combiners[0]));
    text += " (" + loops(op.parallel_loops());
    if (op.code != Opcode::generic)
      text += (op.reduced_loops().empty() ? ";" : "; ") + loops(op.reduced_loops());
    text += op.is_partial ? ") partial" : ")";
    if (op.code == Opcode::scan && op.scan_axis != op.rank)
      text += fmt::format(" axis {}", op.scan_axis);
    text += shared_axes(op);
    if (!op.attributes.empty()) text += " with " + choices(op.attributes);
    if (op.code != Opcode::generic) {
      const Block initial = block(op.regions[0]);
      const bool brief = initial.statements.empty();
      text += carry(inner.args, brief ? initial.yields : Strings());
      if (!brief) text += " from " + braced(initial);
      if (brief && inner.args.empty()) text += " from " + joined(initial.yields);
    }
    return text + body(op);
  }

  std::string loop(const Op& op) {
    std::string text = fmt::format("{} ({})", name_of(op.code), loops(op.loops));
    if (op.step != 1) text += fmt::format(" step {}", op.step);
    Strings first;
    for (const Val value : op.operands) first.push_back(operand(value));
    const Vals& args = op.body().args;
    text += op.code == Opcode::kernel && args.size() == 1
                ? (op.loops.size() == 1 ? " offered " : " among ") + names_.define(args[0])
                : carry(args, first);
    for (std::size_t i = 0; i < op.combiners.size() && i < first.size(); ++i)
      text += fmt::format("{} {} from {}", i ? "," : "", name_of(op.combiners[i]), first[i]);
    if (!op.text.empty()) text += ' ' + quote(op.text);
    if (!op.indices.empty()) text += " cost (" + indices(op.indices) + ')';
    if (!op.attributes.empty()) text += " with " + choices(op.attributes);
    return text + body(op);
  }

  std::string control(const Op& op) {
    std::string text(name_of(op.code));
    if (op.code == Opcode::branch) text += ' ' + operand(op.operands[0]);
    if (op.code == Opcode::sequence)
      text += fmt::format(" ({} < {})", names_.define(op.symbols[0]), indices(op.indices));
    if (!lasting_symbols(op).empty()) {
      text += fmt::format(" sizes ({}) -> ({})", operands(lasting_symbols(op)),
                          listed(op.results, [&](Val result) { return type(result); }));
    }
    Strings first;
    for (const Val value : op.operands) first.push_back(operand(value));
    const Vals& state = op.regions[0].args;
    text += carry(state, first);
    text += ' ' + braced(block(op.regions[0]));
    if (op.code == Opcode::sequence) return text;
    for (std::size_t k = 0; k < std::min(state.size(), op.body().args.size()); ++k)
      names_.share(op.body().args[k], state[k]);
    return text + (op.code == Opcode::branch ? " else" : " do") + body(op);
  }

  std::string sort(const Op& op) {
    std::string text = "sort " + operands(op.operands);
    if (op.result()->type.shape != op.operands[0]->type.shape)
      text += " first " + indices(op.indices);
    text += " by (" + listed(op.body().args, [&](Val arg) { return names_.define(arg); }) + ')';
    return text + body(op);
  }

  std::string indices(std::span<const Expr> exprs) const {
    return listed(exprs, [&](const Expr& expr) { return index(expr); });
  }

  std::string address(Val buffer, const Expr& offset, const Expr& stride = 1) const {
    return fmt::format("{}[{}]{}", operand(buffer), index(offset),
                       stride == 1 ? "" : " stride " + index(stride));
  }

  std::string bulk_copy(const Op& op) const {
    const BulkCopy copy(op);
    return fmt::format("bulk_copy<{}> {} signal {} = {} at ({}) of ({}) strides ({})",
                       fmt::join(op.axes, ", "), address(op.operands[0], copy.to_offset),
                       index(copy.signal), address(copy.from, copy.from_offset),
                       indices(copy.coordinates), indices(copy.sizes), indices(copy.strides));
  }

  std::string swizzled_tile(const Op& op, std::size_t position) const {
    const Val tile = op.operands[position];
    if (!tile->type.is_tensor) return operand(tile);
    return fmt::format("{} rows {}{}", address(tile, op.indices[position]),
                       op.axes[2 * position - 2],
                       op.axes[2 * position - 1] != 0 ? " transposed" : "");
  }

  std::string guard(const Op& op, std::size_t position) const {
    return position < op.operands.size() ? " if " + operand(op.operands[position]) : "";
  }

  std::string dense(const Op& op) {
    if (elides_weights && op.data->is_deferred())
      return fmt::format("dense {} elided", type(op.result()));
    if (op.data->size() >= Blob::kDeferredFrom) {
      blobs_.push_back(op.data.get());
      return fmt::format("dense {0} \"0x{1}{2}{1}\"", type(op.result()), kBlobMark,
                         blobs_.size() - 1);
    }
    const DType element = op.result()->element();
    const std::size_t size = size_of(element);
    const std::byte* const bytes = op.data->bytes().data();
    Strings numbers;
    for (std::size_t at = 0; at + size <= op.data->size(); at += size) {
      Scalar number{element, 0};
      std::memcpy(&number.bits, bytes + at, size);
      numbers.push_back(print_number(number));
    }
    return fmt::format("dense {} [{}]", type(op.result()), joined(numbers));
  }

  Phrase infix(const Op& op, std::string_view symbol, Binding binding, Binding right) const {
    return {fmt::format("{} {} {}", operand(op.operands[0], binding), symbol,
                        operand(op.operands[1], right)),
            binding};
  }

  // The op, without the names of its results.
  Phrase phrase(const Op& op) {
    switch (op.code) {
      case Opcode::add: return infix(op, "+", Binding::sum, Binding::product);
      case Opcode::sub: return infix(op, "-", Binding::sum, Binding::product);
      case Opcode::mul: return infix(op, "*", Binding::product, Binding::tight);
      case Opcode::div: return infix(op, "/", Binding::product, Binding::tight);
      default: return {tight_phrase(op)};
    }
  }

  std::string choices(const Schedule& schedule) const {
    return '(' + listed(schedule, [&](const Choice& made) { return spell(made, name_of_); }) + ')';
  }

  std::string group(const Op& op) {
    std::string text = "group";
    if (const auto found = schedules_->find(&op); found != schedules_->end())
      text += " schedule" + choices(found->second);
    if (!op.operands.empty()) text += " into " + operands(op.operands);
    if (!op.indices.empty() && op.indices[0] != 1) text += " if " + index(op.indices[0]);
    if (op.indices.size() > 1) text += " at [" + indices(std::span(op.indices).subspan(1)) + ']';
    return text + body(op);
  }

  std::string tight_phrase(const Op& op) {
    const Vals& in = op.operands;
    const std::vector<Expr>& at = op.indices;
    const Type result = op.results.empty() ? Type() : op.result()->type;
    const std::string_view element = kiln::name_of(result.element);
    switch (op.code) {
      case Opcode::constant:
        return fmt::format("{}({})", element, print_number({result.element, op.bits}));
      case Opcode::index: return "index(" + indices(at) + ')';
      case Opcode::if_else: {
        const std::string header =
            fmt::format("if {} else ({})", operand(in[0]), operands(std::span(in).subspan(1)));
        return header + body(op);
      }
      case Opcode::for_loop:
      case Opcode::kernel:
      case Opcode::lanes: return loop(op);
      case Opcode::dense: return dense(op);
      case Opcode::fill:
        return fmt::format("fill {} {}", type(op.result()),
                           print_number({result.element, op.bits}));
      case Opcode::pack:
      case Opcode::unpack:
        return fmt::format("{} {} along [{}] into {}{}", name_of(op.code), operand(in[0]),
                           fmt::join(op.plain_axes, ", "), type(op.result()),
                           in.size() > 1 ? " padding " + operand(in[1]) : "");
      case Opcode::generic:
      case Opcode::reduce:
      case Opcode::attention:
      case Opcode::scan:
      case Opcode::fold: return nest(op);
      case Opcode::scatter: return scatter(op);
      case Opcode::read:
        return fmt::format("{}[{}{}{}]", operand(in[0]), indices(at),
                           filled_.contains(&op) ? "; else 0" : "",
                           op.panel_width ? fmt::format("; panels {}", op.panel_width) : "");
      case Opcode::group: return group(op);
      case Opcode::size: return fmt::format("size {} = {}", operands(op.symbols), operands(in));
      case Opcode::requirement: return requirement({op.relation, at[0], at[1], op.text});
      case Opcode::branch:
      case Opcode::while_loop:
      case Opcode::sequence: return control(op);
      case Opcode::sort: return sort(op);
      case Opcode::contract:
        return fmt::format("contract {} {}, {}{} from {}", name_of(op.combiners[0]), operand(in[0]),
                           op.is_transposed ? "transposed " : "", operand(in[1]), operand(in[2]));
      case Opcode::slice:
        return fmt::format("slice {} rows {}", address(in[0], at[0]), index(at[1]));
      case Opcode::insert:
        return fmt::format("insert {} = {}", address(in[0], at[0]), operand(in[1]));
      case Opcode::assertion:
        return fmt::format("assert {} {}", operand(in[0]), quote(op.text)) +
               (at.empty() ? "" : fmt::format(" index {} size {}", operand(in[1]), indices(at)));
      case Opcode::alloc:
        return "alloc " + type(op.result()) + (op.slot < 0 ? "" : fmt::format(" slot {}", op.slot));
      case Opcode::load:
        return fmt::format("load{} {}{}",
                           result.lanes == 1 ? "" : fmt::format("<{}>", result.lanes),
                           address(in[0], at[0], at[1]), guard(op, 1));
      case Opcode::store:
        return fmt::format("store {} = {}{}{}", address(in[0], at[0], at[1]), operand(in[1]),
                           at[2] == 0 ? "" : " stream " + index(at[2]), guard(op, 2));
      case Opcode::gather:
        return fmt::format("gather {}[{}]{}", operand(in[0]), operand(in[1]), guard(op, 2));
      case Opcode::load_word:
        return fmt::format("load_word<{}, {}> {}", op.step, result.lanes, address(in[0], at[0]));
      case Opcode::prefetch: return "prefetch " + address(in[0], at[0]);
      case Opcode::transpose:
        return fmt::format("transpose ({}) {} = {}", indices(std::span(at).subspan(4)),
                           address(in[0], at[0], at[1]), address(in[1], at[2], at[3]));
      case Opcode::multiply_tiles:
        return fmt::format("multiply_tiles {} ({}) {} = {}, {}", name_of(op.combiners[0]),
                           index(at[6]), address(in[0], at[0], at[1]), address(in[1], at[2], at[3]),
                           address(in[2], at[4], at[5]));
      case Opcode::copy:
        return fmt::format("copy<{}> {} = {}{}", index(at[2]), address(in[0], at[0]),
                           address(in[1], at[1]), guard(op, 2));
      case Opcode::load_matrices:
        return "load_matrices " + address(in[0], at[0]) + (op.is_transposed ? " transposed" : "");
      case Opcode::producer:
        return fmt::format("producer<{}>{}", fmt::join(op.axes, ", "), body(op));
      case Opcode::bulk_copy: return bulk_copy(op);
      case Opcode::arrive:
        return "arrive " + index(at[0]) + (at[1] == 0 ? "" : " bytes " + index(at[1])) +
               guard(op, 0);
      case Opcode::await: return fmt::format("await {} phase {}", index(at[0]), index(at[1]));
      case Opcode::start_mma:
        return fmt::format("start_mma ({}) {}, {}, {}", index(at[0]), operand(in[0]),
                           swizzled_tile(op, 1), swizzled_tile(op, 2));
      case Opcode::finish_mma:
        return fmt::format("finish_mma({}) pending {}", operands(in), index(at[0]));
      case Opcode::barrier: return at.empty() ? "barrier" : "barrier pending " + indices(at);
      case Opcode::broadcast: return fmt::format("broadcast<{}>({})", result.lanes, operands(in));
      case Opcode::iota: return fmt::format("iota<{}, {}>()", element, result.lanes);
      case Opcode::shuffle:
      case Opcode::exchange:
      case Opcode::mma:
        return fmt::format("{}<{}>({})", name_of(op.code), fmt::join(op.axes, ", "), operands(in));
      default:
        if (is_scalar_op(op.code) && scalar_op(op.code).is_conversion())
          return fmt::format("{}<{}>({})", name_of(op.code), element, operands(in));
        return fmt::format("{}({})", name_of(op.code), operands(in));
    }
  }

  Names names_;
  const NameOf name_of_ = [this](Val value) { return names_.of(value); };
  std::unordered_map<Val, Uses> uses_;
  std::unordered_map<Val, Phrase> nested_;
  std::unordered_set<const Op*> filled_;
  const std::unordered_map<const Op*, Schedule>* schedules_ = nullptr;
  std::vector<const Blob*> blobs_;
  int depth_ = 0;
};

}  // namespace

std::string print(const Function& function) { return Printer().text_of(function); }

void print(const Function& function, const std::function<void(std::string_view)>& write) {
  Printer().write(function, write);
}

std::string print_without_weights(const Function& function) {
  Printer printer;
  printer.elides_weights = true;
  return printer.text_of(function);
}

std::string print(const Expr& expr) { return spell(expr, hinted_name); }

std::string print(const Type& type) { return spell(type, hinted_name); }

std::string print(const Choice& choice) { return spell(choice, hinted_name); }

SymbolNames::SymbolNames(const Function& function) : names_(Names().define_symbols(function)) {}

Val SymbolNames::find(std::string_view name) const {
  const auto found = std::ranges::find(
      names_, name, [](const auto& entry) { return std::string_view(entry.second); });
  return found == names_.end() ? nullptr : found->first;
}

std::string print(const Choice& choice, const SymbolNames& symbols) {
  return spell(choice, [&](Val symbol) { return symbols.of(symbol); });
}

std::string print_word(const std::string& word) {
  return word == "true" || word == "false" ? word : quote(word);
}

std::string print_function_name(const std::string& name) {
  return '@' + (!name.empty() && std::ranges::all_of(name, is_name_character) ? name : quote(name));
}

}  // namespace kiln::ir
