#include "frontend/mlir/syntax.h"

#include <fmt/core.h>

#include <algorithm>

#include "frontend/mlir/ops.h"

namespace kiln::mlir {

std::string Type::text() const {
  if (!unsupported.empty()) return std::string(unsupported.substr(0, 80));
  const std::string_view scalar = is_index ? "index" : name_of(element);
  if (!is_tensor) return std::string(scalar);
  std::string sizes;
  for (const std::int64_t size : shape) sizes += size == kDynamic ? "?x" : fmt::format("{}x", size);
  return fmt::format("tensor<{}{}>", sizes, scalar);
}

std::vector<Type> types_of(const Variables& variables) {
  std::vector<Type> types;
  for (const Variable* variable : variables) types.push_back(variable->type);
  return types;
}

std::string text_of(const std::vector<Type>& types) {
  std::string text;
  for (const Type& type : types) text += (text.empty() ? "" : ", ") + type.text();
  return fmt::format("({})", text);
}

const Variable& Operation::operand(std::size_t position) const {
  if (position >= operands.size())
    fail(fmt::format("needs at least {} operands, but has {}", position + 1, operands.size()));
  return *operands[position];
}

void Operation::expect_operands(std::size_t count) const {
  if (operands.size() != count)
    fail(fmt::format("needs {} operands, but has {}", count, operands.size()));
}

const Type& Operation::result_type() const {
  if (results.empty()) fail("needs a result");
  return results[0]->type;
}

const Block& Operation::region(std::size_t position) const {
  if (position >= regions.size()) fail("lacks a region");
  return regions[position];
}

const Attribute* Operation::find_attribute(std::string_view name) const {
  const auto found = std::ranges::find(attributes, name, &Attribute::name);
  if (found == attributes.end()) return nullptr;
  found->was_asked_for = true;
  return &*found;
}

void Operation::expect_attributes_read() const {
  // Permissions that kiln does not use, promises that it does not rely on, and bookkeeping.
  static constexpr std::string_view kHarmless[] = {"arg_attrs",
                                                   "attrs",
                                                   "decomposition_config",
                                                   "doc",
                                                   "exact",
                                                   "fastmath",
                                                   "isExact",
                                                   "is_immutable",
                                                   "library_call",
                                                   "no_inline",
                                                   "nofold",
                                                   "nonNeg",
                                                   "operandSegmentSizes",
                                                   "operand_segment_sizes",
                                                   "overflowFlags",
                                                   "res_attrs",
                                                   "tied_operands",
                                                   "unique_indices"};
  for (const Attribute& attribute : attributes) {
    const bool is_note = attribute.is_discardable && attribute.name != "roundingmode";
    if (attribute.was_asked_for || is_note || std::ranges::count(kHarmless, attribute.name) > 0)
      continue;
    fail(fmt::format("has the attribute '{}', which kiln does not support here", attribute.name));
  }
}

const Attribute& Operation::attribute(std::string_view name) const {
  const Attribute* found = find_attribute(name);
  if (!found) fail(fmt::format("needs the attribute '{}'", name));
  return *found;
}

void Operation::fail(const std::string& message) const {
  throw Error(Error::Kind::program, fmt::format("'{}' {}", info->name, message), location.source());
}

}  // namespace kiln::mlir
