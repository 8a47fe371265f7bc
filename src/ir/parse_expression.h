// The lower half of the parser: names, types, index expressions and scalar expressions.
//
// It makes values and ops itself, since a `Builder` would rewrite them, and leaves to the verifier
// every check that it does not need in order to go on.
#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/ir.h"
#include "ir/lexer.h"

namespace kiln::ir {

class ExpressionParser {
 protected:
  explicit ExpressionParser(Lexer& lexer) : in(lexer) {}

  // ---- Values and their names ----

  Value* new_value(Role role, Type type);
  void define(const Token& name, Val value);
  Val declare(const Token& name, Role role, Type type = Type::scalar(i64));
  Val find(const Token& name) const;  // or null
  Val named_value();

  // Names defined after a mark are forgotten when it is released.
  std::size_t mark() const { return visible_.size(); }
  void release(std::size_t mark);
  bool is_defined_since(std::size_t mark, const Token& name) const;

  // Adds `op` to the innermost open region.
  Vals append(const Token& where, Op op, const std::vector<Type>& types);
  Val constant(const Token& where, Scalar value);

  // ---- Syntax ----

  DType element_type();
  Type tensor_type(bool* is_unsigned = nullptr);  // only a signature may say that
  int small_integer();
  Scalar literal(DType type);
  Expr index();
  Val scalar();
  std::string function_name();
  void choice(Schedule& schedule);

  Lexer& in;
  std::shared_ptr<Arena> arena = std::make_shared<Arena>();
  std::vector<Region> open_regions{1};  // the function's body comes first
  bool in_parameters = false;           // where an unknown symbol is a new dimension

 private:
  // A value, or a number that waits for a type.
  struct Operand {
    const Token* token = nullptr;
    Val value = nullptr;
    std::string number;
  };

  class Nested;

  std::string signed_number();
  Scalar typed(const Token& where, const std::string& number, DType type) const;
  Val resolved(const Operand& operand);

  Expr index_product();
  Expr index_factor();
  Expr combine(const Token& where, Atom::Kind kind, const Expr& a, const Expr& b) const;
  Expr bounded(const Token& where, Expr expr) const;

  Operand sum();
  Operand product();
  Operand factor();
  Val element(const Token& where);
  Val with_fill(const Token& where, Val read, const Operand& fill);
  Val call(const Token& name);
  Val vector_call(const Token& name, Opcode code);
  Val apply_scalar(const Token& where, Opcode code, std::vector<Operand> operands,
                   std::optional<DType> result = {});

  std::unordered_map<std::string_view, Val> names_;
  std::vector<std::string_view> visible_;
  int depth_ = 0;
};

}  // namespace kiln::ir
