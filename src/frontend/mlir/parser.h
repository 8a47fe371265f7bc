// The parser: file_parser.cpp reads what lies outside function bodies, and op_parser.cpp the rest.
#pragma once

#include <unordered_map>
#include <vector>

#include "frontend/mlir/syntax.h"

namespace kiln::mlir {

// The grammar that is the same at every level.
class Parser {
 public:
  explicit Parser(const Source& source) : in(source, 0) {}

  struct Argument {
    Scanner start;
    std::string_view name;
    Type type;
    std::vector<Attribute> attributes;
  };

  struct FunctionType {
    std::vector<Type> inputs;
    std::vector<Type> results;
  };

  Type type();
  std::vector<Type> types();  // with or without parentheses
  FunctionType function_type();
  std::vector<Argument> arguments();

  // These read nothing if there is none.
  void dictionary(std::vector<Attribute>& attributes, bool is_discardable = true);
  void properties(std::vector<Attribute>& attributes);
  void skip_dictionary();
  void skip_location();

  Scanner in;
  std::unordered_map<std::string_view, Type> type_aliases;

 private:
  void named_attribute(std::vector<Attribute>& attributes, bool is_discardable);
  bool encoding();
  bool scalar_type(Type& type);
  bool tensor_type(Type& type);
};

// Reads the region at the parser's position as the body of `function`.
Block parse_body(Parser& parser, Function& function,
                 const std::vector<Parser::Argument>& arguments);

}  // namespace kiln::mlir
