// The ops of tm_tensor and iree_linalg_ext that order elements by a comparison of their own.
#include <fmt/core.h>

#include <algorithm>

#include "frontend/mlir/ops.h"
#include "frontend/mlir/structured.h"

namespace kiln::mlir {
namespace {

using Subscripts = std::vector<Expr>;

class Ordering {
 public:
  Ordering(Importer& importer, const Operation& op)
      : importer_(importer), b(importer.b), op_(op), shape_(importer.tensor(op, 0)->type.shape) {
    const std::int64_t dimension = op.attribute("dimension").value().integer();
    if (dimension < 0 || dimension >= std::ssize(shape_))
      op.fail(fmt::format("has no axis {} in {}", dimension, op.operand(0).type.text()));
    axis_ = static_cast<int>(dimension);
  }

  // outs(operands). The region takes the two elements of the first, then those of the second ...
  Vals sort() {
    if (count_inputs(op_) != 0) op_.fail("takes all its operands as 'outs'");
    Vals operands;
    while (operands.size() < op_.operands.size())
      operands.push_back(operand(operands.size(), shape_));
    const Val order = first(operands, length(), [&](const Vals& x, const Vals& y) {
      return goes_before(x, y, b.integer(i1, 0));
    });
    for (Val& tensor : operands) tensor = take(tensor, order);
    return operands;
  }

  // ins(values[, indices]) outs(values[, indices]). In the older op, the outputs compete too.
  Vals top_k(bool outputs_compete) {
    const std::size_t inputs = count_inputs(op_);
    const std::size_t outputs = op_.results.size();
    const Val first_output = importer_.tensor(op_, inputs);
    if (inputs < 1 || outputs < inputs || outputs > 2 || first_output->type.rank() != rank())
      refuse();
    const Expr count = first_output->type.shape[axis_];
    Vals candidates{importer_.tensor(op_, 0)};
    if (outputs == 2) {
      const DType type = op_.results[1]->type.element;
      if (is_float(type)) refuse();
      candidates.push_back(inputs == 2 ? operand(1, shape_) : importer_.view(shape_, [&](Point at) {
        return b.cast(b.index(at[axis_]), type, /*is_signed=*/true);
      }));
    }
    for (std::size_t k = 0; k < outputs; ++k) {
      const Val start = operand(inputs + k, along_axis(shape_, count));
      if (start->element() != candidates[k]->element()) refuse();
      if (outputs_compete) candidates[k] = join(start, candidates[k]);
    }
    if (!outputs_compete) b.require(ir::Relation::at_most, count, length(), "K must fit the input");
    // A stable sort already puts the lower of its own positions first.
    const bool compares_indices = outputs == 2 && (inputs == 2 || outputs_compete);
    const Val order =
        first({candidates.begin(), candidates.begin() + (compares_indices ? 2 : 1)}, count,
              [&](const Vals& x, const Vals& y) {
                return goes_before(
                    {x[0]}, {y[0]},
                    compares_indices ? b.scalar(Opcode::slt, {x[1], y[1]}) : b.integer(i1, 0));
              });
    for (Val& tensor : candidates) tensor = take(tensor, order);
    return candidates;
  }

  // ins(values[, indices]) outs(value, index) [index_base]
  Vals find_best() {
    const bool has_base = !op_.operands.back()->type.is_tensor;
    const std::size_t tensors = op_.operands.size() - (has_base ? 1 : 0);
    if (op_.results.size() != 2 || tensors < 3 || tensors > (has_base ? 3 : 4)) refuse();
    const auto without_axis = [&](Subscripts all) { return all.erase(all.begin() + axis_), all; };
    const Val values = importer_.tensor(op_, 0);
    const Val indices = tensors == 4 ? operand(1, shape_) : nullptr;
    const Val value = operand(tensors - 2, without_axis(shape_));
    const Val index = operand(tensors - 1, without_axis(shape_));
    if (value->element() != values->element() || is_float(index->element()) ||
        (indices && indices->element() != index->element()))
      refuse();
    const Subscripts kept = without_axis(AffineMap::identity(rank()).results);
    return importer_.nest(
        {shape_, {{kept, value}, {kept, index}}}, [&](Point at, const Vals& best) {
          const Val element = b.read(values, {at.begin(), at.end()});
          const Val wins = importer_.run_region(op_, op_.region(), {element, best[0]}, {i1})[0];
          const Expr base = has_base ? importer_.subscript(op_, tensors) : 0;
          const Val position = indices ? b.read(indices, {at.begin(), at.end()})
                                       : b.cast(b.index(at[axis_] + base), index->element(), true);
          return Vals{b.select(wins, element, best[0]), b.select(wins, position, best[1])};
        });
  }

 private:
  int rank() const { return static_cast<int>(shape_.size()); }
  const Expr& length() const { return shape_[axis_]; }

  [[noreturn]] void refuse() const {
    op_.fail(fmt::format("has operands that do not fit each other: {}",
                         text_of(types_of(op_.operands))));
  }

  Subscripts along_axis(Point all, const Expr& own) const {
    Subscripts changed(all.begin(), all.end());
    changed[axis_] = own;
    return changed;
  }

  // As a tensor of exactly this shape.
  Val operand(std::size_t position, const ir::Shape& shape) {
    const Val tensor = importer_.tensor(op_, position);
    if (tensor->type.rank() != std::ssize(shape)) refuse();
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      importer_.require_equal(tensor->type.shape[axis], shape[axis], [&] {
        return fmt::format("axis {} of '{}' must fit '{}'", axis, op_.operand(position).name,
                           op_.operand(0).name);
      });
    }
    if (tensor->type.shape == shape) return tensor;
    return importer_.view(shape, [&](Point at) { return b.read(tensor, {at.begin(), at.end()}); });
  }

  Val join(Val front, Val back) {
    const Expr& count = front->type.shape[axis_];
    return importer_.view(along_axis(shape_, count + length()), [&](Point at) {
      return b.select(b.in_range(at[axis_], count), b.read(front, {at.begin(), at.end()}),
                      b.read(back, along_axis(at, at[axis_] - count)));
    });
  }

  // The region may say `<=` as well as `<`, and nothing of a NaN, which then goes last.
  Val goes_before(const Vals& x, const Vals& y, Val if_equal) {
    const auto compare = [&](const Vals& left, const Vals& right) {
      Vals arguments;
      for (std::size_t k = 0; k < left.size(); ++k)
        arguments.insert(arguments.end(), {left[k], right[k]});
      return importer_.run_pure_region(op_, {}, arguments, {i1})[0];
    };
    const auto decide = [&](Val first, Val second, Val otherwise) {
      return b.select(b.scalar(Opcode::eq, {first, second}), otherwise, first);
    };
    const Val forward = compare(x, y);
    const Val key = compared_float(x, forward);
    if (key) {
      const Val other = y[std::ranges::find(x, key) - x.begin()];
      if_equal = decide(b.scalar(Opcode::oeq, {key, key}), b.scalar(Opcode::oeq, {other, other}),
                        if_equal);
    }
    return decide(forward, compare(y, x), if_equal);
  }

  // The one of `elements` that `verdict` compares as a float, if it does nothing else.
  static Val compared_float(const Vals& elements, Val verdict) {
    if (!verdict->def || verdict->def->operands.size() != 2) return nullptr;
    const auto found = std::ranges::find_first_of(elements, verdict->def->operands);
    return found != elements.end() && is_float((*found)->element()) ? *found : nullptr;
  }

  // The positions of the first `count`, with the sorted axis last.
  Val first(Vals keys, const Expr& count,
            const std::function<Val(const Vals&, const Vals&)>& before) {
    for (Val& key : keys) {
      if (axis_ == rank() - 1) break;
      ir::Shape shape = key->type.shape;
      std::swap(shape[axis_], shape.back());
      key = importer_.view(shape, [&](Point at) { return b.read(key, with_axis_last(at)); });
    }
    const Val order = b.sort(keys, count, [&](std::span<const Val> elements) {
      const auto middle = elements.begin() + std::ssize(keys);
      return before({elements.begin(), middle}, {middle, elements.end()});
    });
    ir::walk(order->def->body(), [&](const ir::Op& inner) {
      if (inner.code == Opcode::read) op_.fail("compares by more than its elements and constants");
    });
    return order;
  }

  // Swaps the two, and so undoes itself.
  Subscripts with_axis_last(Point all) const {
    Subscripts swapped(all.begin(), all.end());
    std::swap(swapped[axis_], swapped.back());
    return swapped;
  }

  Val take(Val tensor, Val order) {
    ir::Shape shape = with_axis_last(order->type.shape);
    const Type& written = op_.results[taken_++]->type;
    for (int axis = 0; axis < std::min(rank(), written.rank()); ++axis) {
      if (written.shape[axis] != kDynamic) shape[axis] = written.shape[axis];
    }
    return importer_.view(shape, [&](Point at) {
      return b.read(tensor, along_axis(at, b.read(order, with_axis_last(at))));
    });
  }

  Importer& importer_;
  ir::Builder& b;
  const Operation& op_;
  ir::Shape shape_;  // of the first operand
  int axis_ = 0;
  std::size_t taken_ = 0;  // results
};

Vals sort_by_region(Importer& importer, const Operation& op) {
  return Ordering(importer, op).sort();
}

Vals old_top_k(Importer& importer, const Operation& op) {
  return Ordering(importer, op).top_k(/*outputs_compete=*/true);
}

Vals new_top_k(Importer& importer, const Operation& op) {
  op.find_attribute("is_sorted");  // it always is
  return Ordering(importer, op).top_k(/*outputs_compete=*/false);
}

Vals arg_compare(Importer& importer, const Operation& op) {
  return Ordering(importer, op).find_best();
}

constexpr OpInfo kOrderOps[] = {
    {"tm_tensor.sort", "*structured", Level::tensor, sort_by_region},
    {"iree_linalg_ext.sort", "*structured", Level::tensor, sort_by_region},
    {"iree_linalg_ext.topk", "*structured", Level::tensor, old_top_k},
    {"iree_linalg_ext.topk_v2", "*structured", Level::tensor, new_top_k},
    {"iree_linalg_ext.arg_compare", "*structured", Level::tensor, arg_compare},
};

}  // namespace

std::span<const OpInfo> order_ops() { return kOrderOps; }

}  // namespace kiln::mlir
