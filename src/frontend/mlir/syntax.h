// Parsed MLIR. An op looks the same here whether it was written in its custom or its generic form.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "frontend/mlir/attribute.h"

namespace kiln::mlir {

struct Type {
  DType element = i64;
  bool is_index = false;  // of the element
  bool is_tensor = false;
  std::vector<std::int64_t> shape;
  std::string_view unsupported;  // the spelling of a type that kiln does not have

  int rank() const { return static_cast<int>(shape.size()); }
  Type element_type() const { return {element, is_index}; }
  std::string text() const;
  bool operator==(const Type&) const = default;
};

// An SSA value.
struct Variable {
  std::string_view name;
  Type type;
  int slot = 0;  // its position among the variables of its function
};

using Variables = std::vector<const Variable*>;

struct OpInfo;
struct Operation;

// A region, which has one block. Its terminator is not among the operations.
struct Block {
  Variables arguments;
  std::vector<Operation> operations;
  Variables yields;
  ir::Location end;
};

struct Operation {
  const OpInfo* info = nullptr;
  ir::Location location;
  Variables operands;
  Variables results;
  std::vector<Attribute> attributes;
  std::vector<Block> regions;

  // These throw if the op has no such part, as it may not when written in the generic form.
  const Variable& operand(std::size_t position) const;
  const Type& result_type() const;
  const Block& region(std::size_t position = 0) const;
  const Attribute& attribute(std::string_view name) const;

  const Attribute* find_attribute(std::string_view name) const;
  void expect_operands(std::size_t count) const;

  // Throws if an attribute that may change the result has not been asked for.
  void expect_attributes_read() const;

  // The message follows the op's name.
  [[noreturn]] void fail(const std::string& message) const;
};

struct Function {
  std::string_view name;
  ir::Location location;
  int module = 0;
  bool is_public = true;
  std::vector<Type> result_types;
  std::vector<std::vector<Attribute>> argument_attributes;
  std::optional<Block> body;
  std::optional<Error> error;  // why the body could not be parsed
  std::deque<Variable> variables;
};

// An immutable global with a value.
struct Global {
  Attribute value;
  Type type;
};

struct File {
  std::map<std::pair<int, std::string_view>, Global> globals;  // by module and name
  std::deque<Function> functions;
  std::map<std::pair<int, std::string_view>, const Function*> symbols;  // by module and name
};

// Also fills in the aliases and resources of `source`.
File parse_file(Source& source);

std::vector<Type> types_of(const Variables& variables);

// "(f32, tensor<?xf32>)"
std::string text_of(const std::vector<Type>& types);

}  // namespace kiln::mlir
