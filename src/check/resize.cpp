#include "check/resize.h"

#include <algorithm>
#include <set>

#include "driver/pipeline.h"
#include "interp/buffer.h"
#include "ir/rewriter.h"

namespace kiln::checking {
namespace {

using namespace ir;

class Resizer : public Rewriter {
 public:
  Resizer(Builder& builder, std::int64_t from, std::int64_t to)
      : Rewriter(builder), from_(from), to_(to) {}

  Function write(const Function& function) {
    b.function().parameters.clear();
    for (const Val parameter : function.parameters) {
      Shape shape = parameter->type.shape;
      std::ranges::replace(shape, from_, to_);
      bind(parameter,
           b.parameter(parameter->name, parameter->element(), shape, parameter->is_unsigned));
    }
    for (ElementSymbol& element : b.function().elements) element.parameter = map(element.parameter);
    for (Alias& alias : b.function().aliases) alias.parameter = map(alias.parameter);
    return run(function);
  }

 private:
  Vals rewrite(const Op& op) override {
    if (!is_loop_nest(op) && op.code != Opcode::lanes) return copy(op);
    Op nest = copy_header(op);
    for (std::size_t k = 0; k < op.loops.size(); ++k) {
      const Expr end = map(op.loops[k]->end);
      bind(op.loops[k], nest.loops[k] = b.loop(map(op.loops[k]->begin), end == from_ ? to_ : end,
                                               op.loops[k]->name));
    }
    copy_regions(op, nest);
    if (is_named_nest(op))
      return b.append(nest, {Type::tensor(op.result()->element(), extents(nest.loops))});
    return is_loop_nest(op) ? b.append_nest(std::move(nest))
                            : b.append(std::move(nest), types_of(op.results));
  }

  Expr from_;
  Expr to_;
};

}  // namespace

bool has_plain_nests(const Function& function) {
  return driver::has_form(function, driver::Form::nests);
}

std::vector<std::int64_t> sizes_in(const Sized& program) {
  std::set<std::int64_t, std::greater<>> sizes;
  for (const auto& [symbol, size] : program.sizes) sizes.insert(size);
  if (has_plain_nests(program.function)) {
    for (const Val parameter : program.function.parameters) {
      for (const Expr& size : parameter->type.shape) sizes.insert(size.as_constant().value_or(0));
    }
    for (const Op* op : program.function.body.ops) {
      for (const Val loop : op->loops) sizes.insert(loop->end.as_constant().value_or(0));
    }
  }
  return {sizes.begin(), sizes.lower_bound(1)};
}

std::optional<Sized> resize(const Sized& program, std::int64_t from, std::int64_t to) {
  Sized resized = program;
  if (has_plain_nests(program.function)) {
    Builder builder(program.function);
    resized.function = Resizer(builder, from, to).write(program.function);
  }
  Vals changed;
  for (auto& [symbol, size] : resized.sizes) {
    if (size != from) continue;
    size = to;
    changed.push_back(symbol);
  }
  auto sizes = solve_sizes(resized.function, resized.sizes, changed);
  if (!sizes) sizes = solve_sizes(resized.function, resized.sizes, {});
  if (!sizes || work_of(resized.function, *sizes) >= work_of(program.function, program.sizes))
    return std::nullopt;
  return Sized{resized.function, *sizes};
}

std::int64_t halved(std::int64_t size) {
  constexpr std::int64_t kVector = 64;
  return size < 4 * kVector ? size / 2 : size / (2 * kVector) * kVector + size % kVector;
}

std::vector<Array> crop(const Sized& program, std::span<const Array> arguments) {
  std::vector<interp::Buffer> old;
  for (const Array& argument : arguments) old.push_back(interp::Buffer::view(argument));
  return make_arguments(program.function, program.sizes,
                        [&](std::size_t parameter, std::span<const std::int64_t> at) {
                          const interp::Buffer& buffer = old[parameter];
                          if (buffer.count == 0) return Scalar{buffer.type, 0};
                          std::int64_t offset = 0;
                          for (std::size_t axis = 0; axis < at.size(); ++axis)
                            offset = offset * buffer.shape[axis] + at[axis] % buffer.shape[axis];
                          return buffer.get(offset);
                        });
}

}  // namespace kiln::checking
