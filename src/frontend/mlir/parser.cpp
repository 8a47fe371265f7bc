#include "frontend/mlir/parser.h"

#include <fmt/core.h>
#include <llvm/ADT/StringRef.h>

#include "frontend/mlir/limits.h"

namespace kiln::mlir {

// A type that kiln lacks is an error only if a value has it.
Type Parser::type() {
  const Scanner start = in;
  Type result;
  if (in.take("tensor") ? tensor_type(result) : scalar_type(result)) return result;
  in = start;
  if (!in.at('!') && !in.at('(') && in.peek_word().empty()) in.expected("a type");
  in.skip_term();
  if (start.at('(') && in.take("->")) in.skip_term();
  return {.unsupported = in.text_since(start)};
}

bool Parser::scalar_type(Type& type) {
  if (in.at('!')) {
    const auto alias = type_aliases.find(in.name('!'));
    if (alias != type_aliases.end()) type = alias->second;
    return alias != type_aliases.end();
  }
  const auto element = ir::dtype_named(in.peek_word());
  if (element) type = {*element, in.word() == "index"};
  return element.has_value();
}

bool Parser::tensor_type(Type& type) {
  const Scanner start = in;
  in.expect("<");
  std::vector<std::int64_t> shape;
  std::int64_t count = 1;
  while (in.at('?') || in.at_digit()) {
    std::int64_t size = kDynamic;
    if (!in.take("?")) {
      const std::string_view digits =
          in.rest().substr(0, in.rest().find_first_not_of("0123456789"));
      if (llvm::StringRef(digits).getAsInteger(10, size) || size > ir::kMaxDimension)
        in.fail(fmt::format("the size {:.40} is too large: the limit is 2^48", digits));
      if (size > 0 && (__builtin_mul_overflow(count, size, &count) || count > kMaxElements))
        start.fail("this tensor is too large: the limit is 2^59 elements");
      in.advance(digits.size());
    }
    shape.push_back(size);
    if (!in.at('x')) in.expected("'x'");
    in.advance(1);
  }
  if (!scalar_type(type) || type.is_tensor || !type.unsupported.empty()) return false;
  if (in.take(",") && !encoding()) return false;
  in.expect(">");
  type.is_tensor = true;
  type.shape = std::move(shape);
  return true;
}

// False if it says what the elements are, as a sparse one can, and not just how they are stored.
bool Parser::encoding() {
  const Scanner start = Attribute{"encoding", in}.value();
  in.skip_attribute();
  Scanner end = start;
  end.skip_attribute();
  const llvm::StringRef text = end.text_since(start);
  return !text.contains("explicitVal") && !text.contains("implicitVal");
}

std::vector<Type> Parser::types() {
  std::vector<Type> result;
  if (in.at('(')) {
    in.list("(", ")", [&] {
      result.push_back(type());
      skip_dictionary();
    });
  } else {
    do result.push_back(type());
    while (in.take(","));
  }
  return result;
}

Parser::FunctionType Parser::function_type() {
  if (!in.at('(')) in.expected("a function type");
  FunctionType result{.inputs = types()};
  in.expect("->");
  result.results = in.at('(') ? types() : std::vector{type()};
  return result;
}

std::vector<Parser::Argument> Parser::arguments() {
  std::vector<Argument> result;
  in.list("(", ")", [&] {
    Argument argument{.start = in};
    if (in.at('%')) {  // a declaration gives only types
      argument.name = in.name('%');
      in.expect(":");
    }
    argument.type = type();
    dictionary(argument.attributes);
    skip_location();
    result.push_back(std::move(argument));
  });
  return result;
}

void Parser::named_attribute(std::vector<Attribute>& attributes, bool is_discardable) {
  const std::string_view name = in.word_or_string();
  const bool has_value = in.take("=");
  attributes.push_back({name, in, is_discardable, has_value});
  if (has_value) in.skip_attribute();
}

void Parser::dictionary(std::vector<Attribute>& attributes, bool is_discardable) {
  if (!in.at('{') || in.rest().starts_with("{-#")) return;
  in.list("{", "}", [&] { named_attribute(attributes, is_discardable); });
}

// A custom form may leave out the braces.
void Parser::properties(std::vector<Attribute>& attributes) {
  if (!in.at('<')) return;
  in.list("<", ">",
          [&] { in.at('{') ? dictionary(attributes, false) : named_attribute(attributes, false); });
}

void Parser::skip_dictionary() {
  std::vector<Attribute> ignored;
  dictionary(ignored);
}

void Parser::skip_location() {
  if (in.peek_word() == "loc") in.skip_term();
}

}  // namespace kiln::mlir
