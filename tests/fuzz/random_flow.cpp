// A random program that branches, loops, sorts and computes sizes. Its tensors are integers, so
// that every target must take the same path to the same bits.
#include <algorithm>

#include "fuzz/generator.h"
#include "fuzz/random_body.h"
#include "ir/blob.h"
#include "ir/new_sizes.h"

namespace kiln::fuzz {
namespace {

using namespace ir;

class FlowGenerator {
 public:
  explicit FlowGenerator(std::uint64_t seed) : random_(seed) {}

  Case run() {
    Case program;
    for (const char* name : {"M", "N"}) {
      program.sizes[name] = random_.pick({0, 1, 3, 5, 8, name[0] == 'N' ? 70 : 2});
      sizes_.emplace_back(b.dimension(name));
    }
    for (const Shape& shape : {sizes_, any_shape(), any_shape()})
      tensors_.push_back(b.parameter("x" + std::to_string(tensors_.size()), any_type(), shape));
    const Val first = tensors_[0];
    add_steps(random_.between(1, 5));
    add_control();
    add_steps(random_.between(0, 3));
    Vals results{tensors_.back(), random_.pick(tensors_), random_.pick(tensors_)};
    if (random_.one_in(4)) {
      b.function().aliases.push_back({static_cast<int>(results.size()), first});
      results.push_back(make(first->type));
    }
    program.function = b.finish(results);
    return program;
  }

 private:
  using Point = std::span<const Val>;

  DType any_type() { return random_.pick(palette_.types); }

  Expr any_size() {
    if (random_.one_in(3)) return random_.pick({0, 1, 2, 4, 9});
    return min(random_.pick(sizes_) + random_.pick({0, 0, 0, 1}), random_.pick({6, 100, 100}));
  }

  Shape any_shape() {
    Shape shape(random_.between(0, 2));
    for (Expr& size : shape) size = random_.one_in(2) ? random_.pick(sizes_) : any_size();
    return shape;
  }

  Val any_tensor() { return random_.one_in(2) ? tensors_.back() : random_.pick(tensors_); }

  // From the elements of a few tensors, which are zero outside them.
  Val any_scalar(Point at, DType type) {
    const auto subscript = [&]() -> Expr {
      if (at.empty() || random_.one_in(4))
        return random_.one_in(2) ? Expr(0) : floordiv(random_.pick(sizes_), 2);
      return at[random_.below(at.size())];
    };
    Vals inputs{b.index(subscript())};
    for (int count = random_.between(1, 2); count > 0; --count) {
      const Val tensor = any_tensor();
      std::vector<Expr> subscripts(tensor->type.rank());
      std::ranges::generate(subscripts, subscript);
      inputs.push_back(b.read(tensor, subscripts));
    }
    return RandomBody(b, random_, palette_).mix(inputs, type);
  }

  Val make(const Type& type) {
    return b.generic(type.shape, [&](Point at) { return any_scalar(at, type.element); });
  }

  // A tensor of rank 0 that is `use` of a number below `limit`.
  Val draw(int limit, const std::function<Val(Val)>& use) {
    return b.generic({}, [&](Point) {
      return use(b.scalar(Opcode::urem, {any_scalar({}, i64), b.index(limit)}));
    });
  }

  Val is_mostly_true(int limit) {
    return draw(limit,
                [&](Val number) { return b.scalar(Opcode::ne, {number, b.index(limit - 1)}); });
  }

  void add_steps(int count) {
    using Step = void (FlowGenerator::*)();
    for (; count > 0; --count) {
      (this->*random_.pick<Step>({&FlowGenerator::add_generic, &FlowGenerator::add_generic,
                                  &FlowGenerator::add_sum, &FlowGenerator::add_constant,
                                  &FlowGenerator::add_size, &FlowGenerator::add_check,
                                  &FlowGenerator::add_sort, &FlowGenerator::add_control}))();
    }
  }

  void add_generic() { tensors_.push_back(make(Type::tensor(any_type(), any_shape()))); }

  void add_sum() {
    const DType type = any_type();
    const Shape shape = any_shape();
    tensors_.push_back(b.reduce(
        Opcode::add, shape, {any_size()}, [&](Point) { return b.integer(type, 1); },
        [&](Point at) { return any_scalar(at, type); })[0]);
  }

  // Large enough to count as a weight.
  void add_constant() {
    Blob::Bytes bytes(40);
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(random_.bits());
    tensors_.push_back(b.dense(i8, {5, 8}, std::make_shared<const Blob>(std::move(bytes))));
  }

  void add_size() {
    const Val symbol = b.computed_symbol(Role::element);
    b.read_size(symbol,
                draw(8, [&](Val number) { return b.scalar(Opcode::sub, {number, b.index(1)}); }));
    sizes_.push_back(max(symbol, 0));
  }

  void add_check() {
    if (random_.one_in(2)) return b.assertion(is_mostly_true(23), "it is unlucky");
    b.require(Relation::at_most, random_.pick(sizes_), random_.pick({8, 70, 70}), "it is too long");
  }

  void add_sort() {
    Shape shape(random_.between(0, 1), any_size());
    shape.push_back(random_.pick(sizes_));
    Vals keys(random_.between(1, 2));
    for (Val& key : keys) key = make(Type::tensor(any_type(), shape));
    const Opcode less = random_.pick({Opcode::slt, Opcode::ugt});
    const Expr count = random_.one_in(2) ? shape.back() : min(shape.back(), any_size());
    tensors_.push_back(b.sort(keys, count, [&](Point elements) {
      const Point later = elements.last(keys.size());
      Val before = b.integer(i1, 0);
      for (std::size_t k = 0; k < keys.size(); ++k) {
        before = b.select(b.scalar(Opcode::eq, {elements[k], later[k]}), before,
                          b.scalar(less, {elements[k], later[k]}));
      }
      return before;
    }));
  }

  // The same tensor, another that is there, an update of it, or a new one, perhaps of another size.
  Val successor(Val tensor) {
    Type type = tensor->type;
    const Val other = any_tensor();
    if (other->type == type || random_.one_in(6)) return other->type == type ? other : tensor;
    if (type.rank() > 0 && random_.one_in(3)) {
      const auto place = [&](Point at) {
        return Vals(type.rank(), b.index(at[0] + floordiv(random_.pick(sizes_), 2)));
      };
      return b.scatter(tensor, {2}, place, [&](Point at, Val old) {
        return b.scalar(Opcode::add, {old, any_scalar(at, type.element)});
      });
    }
    if (type.rank() > 0 && random_.one_in(4)) type.shape[0] = min(type.shape[0] + 1, 12);
    return make(type);
  }

  void add_region(Op& op, const std::vector<Type>& state, const std::function<Vals(Vals)>& yield) {
    const Vals outer_tensors = tensors_;
    const Shape outer_sizes = sizes_;
    Vals args;
    for (const Type& type : state) tensors_.push_back(args.emplace_back(b.carried(type)));
    if (op.code != Opcode::branch)
      sizes_.insert(sizes_.end(), op.symbols.begin(), op.symbols.end());
    ++depth_;
    b.add_region(op, args, [&] {
      add_steps(random_.between(0, 2));
      return yield(args);
    });
    --depth_;
    tensors_ = outer_tensors;
    sizes_ = outer_sizes;
  }

  Vals successors(Vals tensors) {
    for (Val& tensor : tensors) tensor = successor(tensor);
    return tensors;
  }

  std::vector<Type> branch_regions(Op& op, const Vals& models) {
    op.operands = {is_mostly_true(2)};
    for (int side = 0; side < 2; ++side)
      add_region(op, {}, [&](const Vals&) { return successors(models); });
    std::vector<Type> types = types_of(op.regions[0].yields);
    add_new_sizes(b, op, types, types_of(op.regions[1].yields));
    return types;
  }

  // The first tensor of its state counts down.
  std::vector<Type> loop_regions(Op& op, const Vals& first) {
    op.operands = first;
    op.operands.insert(op.operands.begin(), draw(4, std::identity()));
    const bool stacks = op.code == Opcode::sequence;
    if (stacks) {
      op.indices = {min(any_size(), 4)};
      op.symbols = {b.computed_symbol(Role::dimension)};
    }
    const Type slice = Type::tensor(any_type(), {any_size()});
    const auto on_counter = [&](Opcode code, const Vals& state, int number) {
      return b.generic(
          {}, [&](Point) { return b.scalar(code, {b.read(state[0], {}), b.index(number)}); });
    };
    std::vector<Type> types = types_of(op.operands);
    do {
      op.regions.clear();
      if (!stacks)
        add_region(op, types,
                   [&](const Vals& state) { return Vals{on_counter(Opcode::sgt, state, 0)}; });
      add_region(op, types, [&](const Vals& state) {
        Vals next = successors(state);
        next[0] = on_counter(Opcode::sub, state, 1);
        if (stacks) next.push_back(make(slice));
        return next;
      });
    } while (add_new_sizes(b, op, types, types_of(op.body().yields)));
    if (stacks) types.push_back(Type::tensor(slice.element, {op.indices[0], slice.shape[0]}));
    return types;
  }

  void add_control() {
    if (depth_ == 2) return add_generic();
    Op op{.code = random_.pick({Opcode::branch, Opcode::while_loop, Opcode::sequence})};
    const Vals models{any_tensor(), random_.pick(tensors_)};
    const std::vector<Type> types =
        op.code == Opcode::branch ? branch_regions(op, models) : loop_regions(op, models);
    sizes_.insert(sizes_.end(), op.symbols.begin() + std::ssize(op.indices), op.symbols.end());
    std::ranges::copy(b.append(std::move(op), types), std::back_inserter(tensors_));
  }

  Random random_;
  Palette palette_{.types = {i8, i32, i64}};
  Builder b{"flow"};
  Vals tensors_;  // that are visible, as are these sizes, none of which is negative
  Shape sizes_;
  int depth_ = 0;
};

}  // namespace

Case generate_flow(std::uint64_t seed) { return FlowGenerator(seed).run(); }

}  // namespace kiln::fuzz
