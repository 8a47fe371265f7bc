#include "interp/symbols.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "interp/buffer.h"
#include "ir/print.h"

namespace kiln::interp {
namespace {

using namespace ir;

class Binder {
 public:
  Binder(const Function& function, std::span<const Array> arguments)
      : function_(function), arguments_(arguments) {}

  Symbols run() {
    if (arguments_.size() != function_.parameters.size()) {
      fail(fmt::format("takes {} arguments, but got {}", function_.parameters.size(),
                       arguments_.size()));
    }
    for (std::size_t i = 0; i < arguments_.size(); ++i) bind_dimensions(i);
    for (const ElementSymbol& element : function_.elements) bind_element(element);
    for (std::size_t i = 0; i < arguments_.size(); ++i) check_shape(i);
    for (const Requirement& requirement : function_.requirements) {
      const std::int64_t lhs = evaluate(requirement.lhs);
      const std::int64_t rhs = evaluate(requirement.rhs);
      if (!holds(requirement.relation, lhs, rhs))
        fail(describe_violation(requirement, lhs, rhs), requirement.location);
    }
    return std::move(symbols_);
  }

 private:
  [[noreturn]] void fail(const std::string& message, const Location& location = {}) const {
    throw Error(Error::Kind::argument, function_.name + ": " + message, location.source());
  }

  std::string label(std::size_t position) const {
    const std::string& name = function_.parameters[position]->name;
    return name.empty() ? fmt::format("argument {}", position) : '\'' + name + '\'';
  }

  std::int64_t evaluate(const Expr& expr) const {
    return expr.evaluate([&](Val symbol) { return symbols_.at(symbol); });
  }

  void bind_dimensions(std::size_t position) {
    const Type& type = function_.parameters[position]->type;
    const Array& argument = arguments_[position];
    const auto refuse = [&](const std::string& why) {
      fail(fmt::format("{} is {}[{}], but {}", label(position), name_of(argument.type),
                       fmt::join(argument.shape, ", "), why));
    };
    if (argument.type != type.element || std::ssize(argument.shape) != type.rank())
      refuse("must be " + print(type));
    const auto count = count_elements(argument.type, argument.shape);
    if (!count || *count * size_of(argument.type) != std::ssize(argument.data))
      refuse(fmt::format("holds {} bytes", argument.data.size()));
    for (int axis = 0; axis < type.rank(); ++axis) {
      if (argument.shape[axis] > kMaxDimension)
        refuse(fmt::format("no size may be more than {}", kMaxDimension));
      const Val symbol = type.shape[axis].as_value();
      if (symbol && symbol->role == Role::dimension &&
          symbols_.emplace(symbol, argument.shape[axis]).second) {
        origins_[symbol] = fmt::format(" (set by axis {} of {})", axis, label(position));
      }
    }
  }

  void bind_element(const ElementSymbol& element) {
    const Buffer buffer = Buffer::view(arguments_[function_.position_of(element.parameter)]);
    const std::int64_t offset = evaluate(element.offset);
    const Scalar value = offset >= 0 && offset < buffer.count ? buffer.get(offset) : Scalar();
    symbols_[element.symbol] = value.type == i1 ? value.bits != 0 : value.as_signed();
  }

  void check_shape(std::size_t position) {
    const Shape& shape = function_.parameters[position]->type.shape;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const std::int64_t actual = arguments_[position].shape[axis];
      const std::int64_t expected = evaluate(shape[axis]);
      if (actual == expected) continue;
      fail(fmt::format("axis {} of {} has size {}, but must be {}{}{}", axis, label(position),
                       actual, shape[axis].as_constant() ? "" : print(shape[axis]) + " = ",
                       expected, origins_[shape[axis].as_value()]));
    }
  }

  const Function& function_;
  std::span<const Array> arguments_;
  Symbols symbols_;
  std::unordered_map<Val, std::string> origins_;
};

}  // namespace

Symbols bind_symbols(const Function& function, std::span<const Array> arguments) {
  return Binder(function, arguments).run();
}

}  // namespace kiln::interp
