// A program grows by steps. Each looks at an earlier tensor through a random view, which gives it
// its loops, and reads other tensors along those loops. A new kind of op is a new row in `kSteps`,
// and a new way to subscript is a new row in `kViews`.
#include "fuzz/generator.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "fuzz/random_body.h"
#include "ir/blob.h"
#include "ir/combiner.h"
#include "ir/indexing.h"
#include "ir/packing.h"
#include "ir/places.h"

namespace kiln::fuzz {
namespace {

using namespace ir;
using Loops = std::span<const Val>;
using Subscripts = std::vector<Expr>;

// Loops over `shape`, and the element of `tensor` that each point sees.
struct Viewed {
  Val tensor;
  Shape shape;
  std::function<Subscripts(Subscripts)> subscripts = [](Subscripts at) { return at; };

  // Puts `outer`, which maps points of `new_shape` to points of the present shape, in front.
  void through(Shape new_shape, const std::function<void(Subscripts&)>& outer) {
    shape = std::move(new_shape);
    subscripts = [inner = subscripts, outer](Subscripts at) {
      outer(at);
      return inner(at);
    };
  }
};

Shape with(Shape shape, int axis, const Expr& size) {
  shape[axis] = size;
  return shape;
}

Shape with_new(Shape shape, int axis, const Expr& size) {
  shape.insert(shape.begin() + axis, size);
  return shape;
}

Shape without(Shape shape, int axis) {
  shape.erase(shape.begin() + axis);
  return shape;
}

// Such a program does not compile.
bool has_access_always_outside(const Function& function) {
  const Prover prover(function);
  return std::ranges::any_of(function.body.ops, [&](const Op* op) {
    if (!is_loop_nest(*op)) return false;
    const Indexing indexing(*op);
    return std::ranges::any_of(indexing.accesses(), [&](const Op* access) {
      return access->is_checked && indexing.axis_always_outside(*access, prover);
    });
  });
}

class Generator {
 public:
  explicit Generator(std::uint64_t seed) : random_(seed), palette_(random_palette(random_)) {}

  Case run() {
    using Step = void (Generator::*)();
    constexpr std::pair<Step, int> kSteps[] = {
        // step, weight
        {&Generator::add_generic, 10},      {&Generator::add_reduce, 7},
        {&Generator::add_fold, 2},          {&Generator::add_softmax, 2},
        {&Generator::add_assertion, 1},     {&Generator::add_contraction, 5},
        {&Generator::add_attention, 2},     {&Generator::add_convolution, 3},
        {&Generator::add_scan, 3},          {&Generator::add_scatter, 3},
        {&Generator::add_concatenation, 4}, {&Generator::add_interleaving, 2},
        {&Generator::add_packing, 4},       {&Generator::add_filter, 3},
        {&Generator::add_join, 3},          {&Generator::add_block_product, 3},
        {&Generator::add_recurrence, 2},
    };
    std::vector<Step> steps;
    for (const auto& [step, weight] : kSteps) steps.insert(steps.end(), weight, step);

    most_points_ =
        random_.one_in(palette_.has_math ? 60 : 25) ? 70000 : random_.pick({100, 600, 3000});
    is_static_ = random_.one_in(3);
    add_first_parameter();
    for (int count = random_.pick({1, 1, 2, 2, 3, 4, 6}); count > 0; --count)
      (this->*random_.pick(steps))();

    Vals results{tensors_.back()};
    while (random_.one_in(3)) results.push_back(random_.pick(tensors_));
    add_aliases(results);
    Function function = b.finish(results);
    if (has_access_always_outside(function)) function = without_index_checks(function);
    return {function, sizes_, palette_.has_exact_sums};
  }

 private:
  // ---- Sizes ----

  std::int64_t actual(const Expr& size) const {
    return size.evaluate([&](Val symbol) { return sizes_.at(symbol->name); });
  }

  // An empty axis counts as 1, since reducing it leaves the others.
  std::int64_t points(const Shape& shape) const {
    std::int64_t count = 1;
    for (const Expr& size : shape) count *= std::max<std::int64_t>(actual(size), 1);
    return count;
  }

  std::int64_t size_up_to(std::int64_t limit) {
    if (random_.one_in(25)) return 0;
    if (limit < 8 || random_.one_in(5)) return std::min<std::int64_t>(random_.between(1, 7), limit);
    const int most = static_cast<int>(std::log2(limit));
    const int power = random_.one_in(2) ? most : random_.between(2, most);
    const int boundary = (1 << power) * random_.pick({2, 2, 3}) / 2;
    return std::min<std::int64_t>(boundary + random_.pick({-1, 0, 0, 1, 3}), limit);
  }

  Expr new_size(std::int64_t value) {
    if (is_static_ || random_.one_in(2)) return value;
    const std::string name = "N" + std::to_string(sizes_.size());
    sizes_[name] = value;
    if (!random_.one_in(10)) return b.dimension(name);
    return b.element_symbol(b.parameter("size", value < 128 ? i8 : i64, {}), 0, name);
  }

  // ---- Tensors ----

  Val add_parameter(const Shape& shape, DType type) {
    return b.parameter("x" + std::to_string(b.function().parameters.size()), type, shape);
  }

  // Sizes that are spread evenly over the axes.
  Shape random_shape() {
    const int rank =
        random_.one_in(8) ? random_.below(kMaxRank + 1) : random_.pick({1, 2, 2, 2, 3});
    Shape shape;
    for (int left = rank; left > 0; --left) {
      const std::int64_t room = most_points_ / points(shape);
      const auto fair = static_cast<std::int64_t>(std::llround(std::pow(room, 1.0 / left)));
      const bool repeats = !shape.empty() && actual(shape.back()) <= room && random_.one_in(5);
      shape.push_back(repeats ? shape.back() : new_size(size_up_to(fair)));
    }
    random_.shuffle(shape);
    return shape;
  }

  // Many short rows, such as pixels, or a few long ones. Their length is static.
  Shape rows_shape() {
    most_points_ = std::max<std::int64_t>(most_points_, 600);
    const int length = random_.one_in(2) ? random_.between(2, 17)
                                         : random_.pick({32, 48, 64, random_.between(32, 150)});
    Shape shape = random_.one_in(3) ? Shape{new_size(random_.between(2, 4))} : Shape{};
    shape.push_back(new_size(size_up_to(most_points_ / length / points(shape))));
    shape.emplace_back(length);
    return shape;
  }

  void add_first_parameter() {
    const Shape shape = random_.one_in(2) ? rows_shape() : random_shape();
    tensors_.push_back(add_parameter(shape, random_.pick(palette_.types)));
  }

  // A parameter or a constant that spans some of `loops`.
  Val new_operand(Loops loops, DType type) {
    Shape shape;
    for (const Val loop : loops) {
      if (is_plain(loop) && !random_.one_in(3)) shape.push_back(loop->end);
    }
    if (random_.one_in(4)) random_.shuffle(shape);
    if (random_.one_in(10)) return b.fill(shape, random_scalar(random_, type));
    const auto is_static = [](const Expr& size) { return size.terms().empty(); };
    if (std::ranges::all_of(shape, is_static) && points(shape) <= 64 && random_.one_in(3)) {
      Blob::Bytes data(actual(product(shape)) * size_of(type));
      for (std::size_t at = 0; at < data.size(); at += size_of(type)) {
        const Scalar element = random_scalar(random_, type);
        std::memcpy(&data[at], &element.bits, size_of(type));
      }
      return b.dense(type, shape, std::make_shared<const Blob>(std::move(data)));
    }
    if (!shape.empty() && random_.one_in(8)) {
      const std::string name = "K" + std::to_string(sizes_.size());
      sizes_[name] = actual(shape[0]);
      const Val alias = b.dimension(name);
      b.require(Relation::equal, alias, shape[0], "the sizes must agree");
      return add_parameter(with(shape, 0, alias), type);
    }
    return add_parameter(shape, type);
  }

  static bool is_plain(Val loop) {
    bool is_dependent = false;
    loop->end.for_each_value([&](Val value) { is_dependent |= value->role == Role::loop; });
    return !is_dependent;
  }

  Val recent_tensor() { return random_.one_in(3) ? random_.pick(tensors_) : tensors_.back(); }

  int random_axis(const Shape& shape) {
    return random_.one_in(2) ? static_cast<int>(shape.size()) - 1 : random_.below(shape.size());
  }

  // ---- Views. Each changes `axis`, or what is next to it. ----

  void transpose(Viewed& view, int axis) {
    const int other = random_.below(view.shape.size());
    view.through(with(with(view.shape, axis, view.shape[other]), other, view.shape[axis]),
                 [=](Subscripts& at) { std::swap(at[axis], at[other]); });
  }

  void broadcast(Viewed& view, int axis) {
    const Val tensor = random_.pick(tensors_);
    const Expr size = tensor->type.rank() > 0 && !random_.one_in(3)
                          ? random_.pick(tensor->type.shape)
                          : Expr(size_up_to(20));
    axis += view.shape.empty() ? 0 : random_.below(2);
    view.through(with_new(view.shape, axis, size), [=](Subscripts& at) { at = without(at, axis); });
  }

  void collapse(Viewed& view, int axis) {
    if (axis == 0) return;
    const Expr inner = view.shape[axis];
    view.through(without(with(view.shape, axis - 1, view.shape[axis - 1] * inner), axis),
                 [=](Subscripts& at) {
                   at = with_new(with(at, axis - 1, floordiv(at[axis - 1], inner)), axis,
                                 mod(at[axis - 1], inner));
                 });
  }

  // Both a reshape, where the step is the width, and a sliding window.
  void window(Viewed& view, int axis) {
    const int width = random_.pick({2, 3, 4, 8, 16});
    const int step = random_.pick({width, width, 1, 2});
    const int padding = random_.pick({0, 0, 1});
    const Expr count = max(floordiv(view.shape[axis] + 2 * padding - width, step) + 1, 0);
    view.through(with_new(with(view.shape, axis, count), axis + 1, width), [=](Subscripts& at) {
      at = without(with(at, axis, at[axis] * step + at[axis + 1] - padding), axis + 1);
    });
  }

  void slice(Viewed& view, int axis) {
    const int start = random_.below(3);
    const int step = random_.pick({1, 1, 2, 3});
    view.through(with(view.shape, axis, max(ceildiv(view.shape[axis] - start, step), 0)),
                 [=](Subscripts& at) { at[axis] = at[axis] * step + start; });
  }

  void pad(Viewed& view, int axis) {
    const int before = random_.below(random_.one_in(4) ? 40 : 4);
    const Expr size = view.shape[axis];
    const int mode = random_.below(4);
    view.through(with(view.shape, axis, size + before + random_.below(3)), [=](Subscripts& at) {
      at[axis] = at[axis] - before;
      if (mode == 0) at[axis] = min(max(at[axis], 0), size - 1);
      if (mode == 1) at[axis] = mod(at[axis], max(size, 1));
    });
  }

  void reverse(Viewed& view, int axis) {
    const Expr last = view.shape[axis] - 1;
    const bool picks_one = random_.one_in(3);
    view.through(picks_one ? with(view.shape, axis, 1) : view.shape,
                 [=](Subscripts& at) { at[axis] = last - at[axis]; });
  }

  // Turns each few elements round among themselves, as a rotary embedding swaps pairs.
  void rotate(Viewed& view, int axis) {
    const int period = random_.between(2, 4);
    view.through(
        with(view.shape, axis, floordiv(view.shape[axis], period) * period), [=](Subscripts& at) {
          at[axis] = floordiv(at[axis], period) * period + mod(mod(at[axis], period) + 1, period);
        });
  }

  // A gather of elements that lie close together, as in a resize. It may run off either end.
  void resample(Viewed& view, int axis) {
    const double scale = random_.pick({0.3, 0.5, 1.0, 1.5, 2.0, 2.1, -0.7, -1.0});
    const Expr start = (scale < 0 ? view.shape[axis] : 0) + random_.pick({0, 0, -1, -3});
    const Expr size = random_.one_in(2) ? view.shape[axis] : Expr(size_up_to(100));
    view.through(with(view.shape, axis, size), [=, this](Subscripts& at) {
      const Val position = b.convert(Opcode::sitofp, b.index(at[axis]), f32);
      const Val scaled = b.scalar(Opcode::mul, {position, b.real(f32, scale)});
      at[axis] = start + b.convert(Opcode::fptosi, scaled, i64);
    });
  }

  Viewed random_view() {
    using Change = void (Generator::*)(Viewed&, int);
    const std::vector<Change> kViews{
        &Generator::transpose, &Generator::transpose, &Generator::broadcast, &Generator::broadcast,
        &Generator::collapse,  &Generator::window,    &Generator::slice,     &Generator::pad,
        &Generator::pad,       &Generator::reverse,   &Generator::rotate,    &Generator::resample};
    const Val tensor = recent_tensor();
    Viewed view{tensor, tensor->type.shape};
    for (int count = random_.pick({0, 0, 0, 1, 1, 1, 2, 3}); count > 0; --count) {
      Viewed changed = view;
      if (view.shape.empty()) {
        broadcast(changed, 0);
      } else {
        const Change change = random_.pick(kViews);
        (this->*change)(changed, random_axis(view.shape));
      }
      if (std::ssize(changed.shape) <= kMaxRank && points(changed.shape) <= 2 * most_points_)
        view = changed;
    }
    return view;
  }

  // A view whose last loops, which are returned, have been moved there to be reduced.
  Shape split_off_reduced(Viewed& view, int count) {
    Shape reduced;
    for (count = std::min<int>(count, std::ssize(view.shape)); count > 0; --count) {
      const auto last = static_cast<int>(view.shape.size() - reduced.size()) - 1;
      const int axis = random_.one_in(2) ? last : random_.below(last + 1);
      reduced.insert(reduced.begin(), view.shape[axis]);
      view.through(with_new(without(view.shape, axis), last, view.shape[axis]),
                   [=](Subscripts& at) { at = with_new(without(at, last), axis, at[last]); });
    }
    view.shape.resize(view.shape.size() - reduced.size());
    return reduced;
  }

  // ---- Bodies ----

  // Along the loops that have the right extents. Any other subscript may be out of range.
  Val read_along(Val tensor, Loops loops) {
    Vals unused(loops.begin(), loops.end());
    Subscripts at;
    for (const Expr& size : tensor->type.shape) {
      const auto match = std::ranges::find_if(
          unused, [&](Val loop) { return is_plain(loop) && actual(loop->end) == actual(size); });
      if (match != unused.end()) {
        at.emplace_back(*match);
        unused.erase(match);
      } else {
        at.push_back(unused.empty() || random_.one_in(2) ? Expr(0) : random_.pick(unused));
      }
    }
    if (at.empty() || !random_.one_in(palette_.checks_indices ? 3 : 8)) return b.read(tensor, at);
    const int axis = random_.below(at.size());
    at[axis] = gathered_subscript(tensor->type.shape[axis], loops);
    const Val value = b.read(tensor, at, palette_.checks_indices);
    if (!palette_.checks_indices || random_.one_in(4)) return value;
    // Most of the indices that are out of range are discarded, so that some programs pass.
    const Val is_used =
        b.in_range(at[axis], tensor->type.shape[axis] + (random_.one_in(6) ? 1 : 0));
    return b.select(is_used, body_.mix({value}, tensor->element()),
                    b.constant(random_scalar(random_, tensor->element())));
  }

  Expr gathered_subscript(const Expr& size, Loops loops) {
    const Val source =
        random_.one_in(4) ? recent_tensor() : new_operand(loops, random_.pick({i8, i32, i64}));
    const Expr subscript = body_.convert(read_along(source, loops), i64);
    return random_.pick<Expr>(
        {subscript, subscript, mod(subscript, max(size, 1)), min(max(subscript, 0), size - 1)});
  }

  Val element(Vals inputs, Loops loops, DType type) {
    for (int count = random_.pick({0, 0, 1, 1, 2}); count > 0; --count) {
      const int kind = random_.below(7);
      if (kind == 0 && !loops.empty()) {
        const Val loop = loops[random_.below(loops.size())];
        inputs.push_back(b.index(random_.pick<Expr>(
            {loop, loop, loop->end, mod(Expr(loop) - 2, 3), floordiv(Expr(loop) - loops[0], 2)})));
      } else {
        inputs.push_back(read_along(kind < 4 ? recent_tensor() : new_operand(loops, type), loops));
      }
    }
    return body_.mix(inputs, type);
  }

  Val read(const Viewed& view, Loops loops) {
    return b.read(view.tensor, view.subscripts(as_exprs(loops)));
  }

  DType type_after(const Viewed& view) {
    return random_.one_in(3) ? random_.pick(palette_.types) : view.tensor->element();
  }

  // ---- Steps ----

  void keep(const Vals& results) {
    tensors_.insert(tensors_.end(), results.begin(), results.end());
  }

  void add_generic() {
    const Viewed view = random_view();
    const DType type = type_after(view);
    keep({b.generic(view.shape, [&](Loops at) { return element({read(view, at)}, at, type); })});
  }

  // Joins the view and other tensors along `axis`, where they have these sizes. `locate` gives the
  // subscript in a piece, and whether to take that piece rather than a later one.
  void add_pieces(const Viewed& view, int axis, const Shape& sizes,
                  const std::function<std::pair<Expr, Val>(int piece, Val index)>& locate) {
    const DType type = type_after(view);
    const Expr total = std::accumulate(sizes.begin(), sizes.end(), Expr(0));
    keep({b.generic(with(view.shape, axis, total), [&](Loops at) {
      Val value = nullptr;
      for (int piece = static_cast<int>(sizes.size()) - 1; piece >= 0; --piece) {
        const auto [subscript, is_chosen] = locate(piece, at[axis]);
        const Subscripts place = with(as_exprs(at), axis, subscript);
        const Val own = body_.mix(
            {sizes[piece] == view.shape[axis] && (piece == 0 || random_.one_in(2))
                 ? b.read(view.tensor, view.subscripts(place))
                 : b.read(add_parameter(with(view.shape, axis, sizes[piece]), type), place)},
            type);
        value = value ? b.select(is_chosen, own, value) : own;
      }
      return value;
    })});
  }

  void add_concatenation() {
    const Viewed view = random_view();
    if (view.shape.empty() || points(view.shape) > most_points_) return add_generic();
    const int axis = random_axis(view.shape);
    const std::int64_t room = most_points_ / points(without(view.shape, axis));
    Shape sizes{view.shape[axis]};
    for (int count = random_.pick({1, 1, 2, 4}); count > 0; --count) {
      const std::int64_t size = size_up_to(std::clamp<std::int64_t>(room, 1, 40));
      sizes.push_back(sizes[0].as_constant() ? Expr(size) : new_size(size));
    }
    add_pieces(view, axis, sizes, [&](int piece, Val index) {
      const Expr start = std::accumulate(sizes.begin(), sizes.begin() + piece, Expr(0));
      return std::pair(Expr(index) - start,
                       b.scalar(Opcode::slt, {index, b.index(start + sizes[piece])}));
    });
  }

  // Whole tensors end to end, which can then be written in place. Later steps still read them.
  void add_join() {
    const Val first = recent_tensor();
    if (first->type.rank() == 0 || points(first->type.shape) > most_points_) return add_generic();
    const int axis = random_axis(first->type.shape);
    Vals parts{first};
    for (int count = random_.between(1, 3); count > 0; --count) {
      const Shape shape = with(first->type.shape, axis,
                               random_.one_in(3) ? first->type.shape[axis] : size_up_to(20));
      keep({parts.emplace_back(random_.one_in(5) ? add_parameter(shape, first->element())
                                                 : b.generic(shape, [&](Loops at) {
                                                     return element(
                                                         {read_along(recent_tensor(), at)}, at,
                                                         first->element());
                                                   }))});
      if (count > 1 && !random_.one_in(3)) continue;
      Shape starts{0};
      for (const Val part : parts) starts.push_back(starts.back() + part->type.shape[axis]);
      keep({b.generic(with(shape, axis, starts.back()), [&](Loops at) {
        Val value = nullptr;
        for (std::size_t k = parts.size(); k-- > 0;) {
          const Val own = b.read(parts[k], with(as_exprs(at), axis, Expr(at[axis]) - starts[k]));
          value = value ? b.select(b.scalar(Opcode::slt, {at[axis], b.index(starts[k + 1])}), own,
                                   value)
                        : own;
        }
        return value;
      })});
    }
  }

  // A pooling or a depthwise filter, along one axis of a tensor or two.
  void add_filter() {
    const Val image = recent_tensor();
    const int rank = image->type.rank();
    if (rank < 2 || points(image->type.shape) > 3000) return add_reduce();
    const int first = random_.below(rank - 1);
    const Shape taps(random_.between(1, 2), random_.pick({2, 3, 3, 5}));
    const int step = random_.pick({1, 1, 2});
    const int padding = random_.below(3);
    Shape shape = image->type.shape;
    for (std::size_t k = 0; k < taps.size(); ++k)
      shape[first + k] = max(floordiv(shape[first + k] + 2 * padding - taps[k], step) + 1, 0);
    const DType type = random_.pick(palette_.types);
    Opcode combiner = body_.combiner(type);
    if (is_arg_combiner(combiner)) combiner = Opcode::add;
    keep(b.reduce(
        combiner, shape, taps, [&](Loops) { return b.constant(identity(combiner, type)); },
        [&](Loops at) {
          Subscripts place = as_exprs(at.first(rank));
          for (std::size_t k = 0; k < taps.size(); ++k)
            place[first + k] = place[first + k] * step + at[rank + k] - padding;
          return body_.order_free(element({b.read(image, place)}, at.subspan(rank - 1), type),
                                  combiner);
        }));
  }

  void add_interleaving() {
    const Viewed view = random_view();
    if (view.shape.empty() || points(view.shape) > most_points_) return add_generic();
    const int axis = random_axis(view.shape);
    const int count = random_.between(2, 5);
    add_pieces(view, axis, Shape(count, view.shape[axis]), [&](int piece, Val index) {
      return std::pair(floordiv(index, count),
                       b.scalar(Opcode::eq, {b.index(mod(index, count)), b.integer(i64, piece)}));
    });
  }

  // Packs and unpacks by turns, so that some cancel. A few have too many tiles, or too few.
  void add_packing() {
    Val tensor = recent_tensor();
    const DType type = tensor->element();
    const Shape plain = tensor->type.shape;
    if (random_.one_in(6)) tensor = b.fill(plain, random_scalar(random_, type));

    Packing packing{.outer_order = std::vector<std::int64_t>(plain.size())};
    std::iota(packing.outer_order.begin(), packing.outer_order.end(), 0);
    packing.tiled_axes = packing.outer_order;
    if (random_.one_in(2)) random_.shuffle(packing.outer_order);
    random_.shuffle(packing.tiled_axes);
    packing.tiled_axes.resize(std::min<std::size_t>(
        {plain.size(), kMaxRank - plain.size(), random_.pick<std::size_t>({1, 1, 2})}));
    while (packing.tiles.size() < packing.tiled_axes.size())
      packing.tiles.push_back(new_size(random_.pick({1, 2, 3, 4, 8, 16})));
    Shape packed = packed_shape(packing, plain, /*is_padded=*/!random_.one_in(8));
    if (!packed.empty() && random_.one_in(8)) packed[0] = packed[0] + 1;
    // A parameter sets the tile sizes.
    add_parameter(packing.tiles, type);
    if (points(packed) > 2 * most_points_) return add_generic();

    bool is_packed = random_.one_in(4);
    if (is_packed) {
      tensor = random_.one_in(4) ? b.fill(packed, random_scalar(random_, type))
                                 : add_parameter(packed, type);
    }
    for (int count = random_.between(1, 3); count > 0; --count, is_packed = !is_packed) {
      Vals operands{tensor};
      if (!is_packed && random_.one_in(2)) {
        operands.push_back(random_.one_in(2) ? b.fill({}, random_scalar(random_, type))
                                             : new_operand({}, type));
      }
      tensor = b.packing(is_packed ? Opcode::unpack : Opcode::pack, operands,
                         plain_axes(packing, plain.size()), is_packed ? plain : packed);
      keep({tensor});
    }
  }

  // A reduce or fold without its regions. Its last extent may depend on its first loop.
  Op reduction_header(Opcode code, Viewed& view, int reduced_count) {
    const Shape reduced = split_off_reduced(view, reduced_count);
    Op op{.code = code, .loops = b.loops(view.shape), .rank = static_cast<int>(view.shape.size())};
    for (const Expr& size : reduced) {
      const bool is_ragged = op.rank > 0 && random_.one_in(10);
      op.loops.push_back(
          b.loop(0, is_ragged ? min(Expr(op.loops[0]) + random_.between(-1, 1), size) : size));
    }
    return op;
  }

  void add_reduce() {
    Viewed view = random_view();
    const DType type = type_after(view);
    const Opcode combiner = view.shape.empty() ? Opcode::add : body_.combiner(type);
    const int reduced = is_arg_combiner(combiner) ? 1 : random_.pick({0, 1, 1, 1, 1, 1, 2, 2, 8});
    Op op = reduction_header(Opcode::reduce, view, reduced);
    op.combiners = {combiner};
    b.add_region(op, {}, [&] {
      if (random_.one_in(2)) return Vals{b.constant(identity(combiner, type))};
      return Vals{body_.order_free(element({}, op.parallel_loops(), type), combiner)};
    });
    b.add_region(op, {}, [&] {
      return Vals{body_.order_free(element({read(view, op.loops)}, op.loops, type), combiner)};
    });
    keep(b.append_nest(op));
  }

  void add_fold() {
    Viewed view = random_view();
    const Op op = reduction_header(Opcode::fold, view, random_.pick({0, 1, 1, 1, 2}));
    add_carrying(op, view);
  }

  void add_scan() {
    Viewed view = random_view();
    if (view.shape.empty()) return add_fold();
    const Expr length = split_off_reduced(view, 1)[0];
    const auto rank = static_cast<int>(view.shape.size());
    add_carrying({.code = Opcode::scan,
                  .loops = b.loops(with_new(view.shape, rank, length)),
                  .rank = rank,
                  .bits = static_cast<std::uint64_t>(random_.below(rank + 1))},
                 view);
  }

  // A scan, and a sum across its rows.
  void add_recurrence() {
    const Viewed view = random_view();
    const auto rank = static_cast<int>(view.shape.size());
    if (rank == 0 || rank > 3 || points(view.shape) > most_points_) return add_scan();
    const DType type = type_after(view);
    if (type == i1) return add_scan();
    const int rows = random_.below(rank + 1);
    const Shape shape = with_new(view.shape, rows, random_.pick({2, 6, 9, 16}));
    const Val states = b.scan(
        shape, (rows + random_.between(1, rank)) % (rank + 1),
        [&](Loops at) { return Vals{element({}, at, type)}; },
        [&](Loops at, Loops before) {
          Vals others(at.begin(), at.end());
          others.erase(others.begin() + rows);
          return Vals{element({before[0], read(view, others)}, at, type)};
        })[0];
    keep(b.reduce(
        Opcode::add, view.shape, {shape[rows]},
        [&](Loops at) { return body_.order_free(element({}, at, type), Opcode::add); },
        [&](Loops at) {
          const Val state = b.read(states, with_new(as_exprs(at.first(rank)), rows, at.back()));
          return body_.order_free(element({state}, at, type), Opcode::add);
        }));
  }

  // Rows may pick their matrix, and its sum may be in blocks of narrow integers.
  void add_block_product() {
    const Expr rows = new_size(size_up_to(14));
    const Expr columns = new_size(size_up_to(40));
    const Shape steps{new_size(size_up_to(3)), random_.pick({2, 4, 6, 8, 16, 32})};
    const Expr matrices = random_.pick({1, 3});
    const Val x = add_parameter({rows, steps[0], steps[1]}, random_.pick({i8, i8, i16}));
    const Val w = add_parameter({matrices, columns, steps[0], steps[1]}, i8);
    const Val scales = add_parameter({matrices, columns, steps[0]}, random_.pick({i8, i32}));
    const Val choices = add_parameter({rows}, i8);
    const int mask = (1 << random_.between(1, 8)) - 1;
    const int offset = random_.pick({0, mask / 2 + 1, 3});
    const auto matrix = [&](Loops at) {
      return matrices == 1
                 ? Expr(0)
                 : b.scalar(Opcode::bit_and,
                            {b.cast(b.read(choices, {at[0]}), i64, false), b.integer(i64, 3)});
    };
    const auto product = [&](Loops at) {
      const Val byte =
          b.scalar(Opcode::mul, {b.read(w, {matrix(at), at[1], at[2], at[3]}), b.integer(i8, 77)});
      const Val bits = b.scalar(Opcode::bit_and, {b.cast(byte, i32, false), b.integer(i32, mask)});
      return b.scalar(Opcode::mul, {b.cast(b.read(x, {at[0], at[2], at[3]}), i32, true),
                                    b.scalar(Opcode::sub, {bits, b.integer(i32, offset)})});
    };
    const auto first = [&](Loops at) { return element({}, at, i32); };
    if (random_.one_in(4))
      return keep(b.reduce(Opcode::add, {rows, columns}, steps, first, product));
    const Val sums =
        b.reduce(Opcode::add, {rows, columns, steps[0]}, {steps[1]}, first, product)[0];
    keep(b.reduce(random_.pick({Opcode::add, Opcode::add, Opcode::smax}), {rows, columns},
                  {steps[0]}, first, [&](Loops at) {
                    return element(
                        {b.read(sums, as_exprs(at)), b.read(scales, {matrix(at), at[1], at[2]})},
                        at, i32);
                  }));
  }

  // The regions of a fold or a scan.
  void add_carrying(Op op, const Viewed& view) {
    Vals carried;
    for (int count = random_.between(1, 3); count > 0; --count)
      carried.push_back(b.carried(Type::scalar(type_after(view))));
    const auto for_each_carried = [&](const std::function<Val(DType)>& make) {
      Vals values;
      for (const Val value : carried) values.push_back(make(value->element()));
      return values;
    };
    b.add_region(op, {}, [&] {
      return for_each_carried([&](DType type) { return element({}, op.parallel_loops(), type); });
    });
    b.add_region(op, carried, [&] {
      return for_each_carried([&](DType type) {
        return element({random_.pick(carried), read(view, op.loops)}, op.loops, type);
      });
    });
    keep(b.append_nest(op));
  }

  // Writes through a view, whose points may share a place or have none.
  void add_scatter() {
    const Viewed view = random_view();
    const Shape& shape = view.tensor->type.shape;
    const auto place = [&](Loops loops) {
      Vals subscripts;
      for (const Expr& at : view.subscripts(as_exprs(loops))) {
        subscripts.push_back(
            b.index(random_.one_in(6) ? gathered_subscript(shape[subscripts.size()], loops) : at));
      }
      return subscripts;
    };
    keep({b.scatter(
        view.tensor, view.shape, place,
        [&](Loops loops, Val old) {
          const Val other = read_along(new_operand(loops, old->element()), loops);
          return element({random_.one_in(2) ? old : other}, loops, old->element());
        },
        palette_.checks_indices)});
  }

  void add_aliases(const Vals& results) {
    Function& function = b.function();
    for (int result = 0; result < std::ssize(results); ++result) {
      for (const Val parameter : function.parameters) {
        if (parameter->type == results[result]->type && !is_aliased(function, parameter) &&
            !aliased_parameter(function, result) && random_.one_in(2))
          function.aliases.push_back({result, parameter});
      }
    }
  }

  // Several passes over the same rows. Each sees the last one's total, and may spell a formula
  // again.
  void add_softmax() {
    const Val tensor = recent_tensor();
    if (tensor->type.rank() == 0) return add_generic();
    const Shape& shape = tensor->type.shape;
    const int axis = random_.one_in(2) ? tensor->type.rank() - 1 : random_.below(shape.size());
    const DType type = random_.pick(palette_.types);
    const std::uint64_t formula_seed = random_.bits();
    Vals totals;
    const auto point = [&](const Subscripts& row, Val column) {
      Vals values{b.read(tensor, with_new(row, axis, column))};
      for (const Val total : totals) values.push_back(b.read(total, row));
      if (!totals.empty()) {
        Random same(formula_seed);
        values[1] = RandomBody(b, same, palette_).mix({values[0], values[1]}, type);
        values.erase(values.begin());
      }
      return body_.mix(values, type);
    };
    for (int count = random_.between(1, 3); count > 0; --count) {
      const Opcode combiner = body_.combiner(type);
      totals.push_back(b.reduce(
          combiner, without(shape, axis), {shape[axis]},
          [&](Loops) { return b.constant(identity(combiner, type)); },
          [&](Loops at) {
            return body_.order_free(point(as_exprs(at.first(at.size() - 1)), at.back()), combiner);
          })[0]);
    }
    keep(totals);
    keep(
        {b.generic(shape, [&](Loops at) { return point(without(as_exprs(at), axis), at[axis]); })});
  }

  // Often one for which processors have dot-product instructions.
  DType factor_type(const Viewed& view) {
    return random_.one_in(2) ? random_.pick({bf16, bf16, i8, i8, i16}) : view.tensor->element();
  }

  // A view times a new matrix, either way round.
  void add_contraction() {
    Viewed view = random_view();
    if (view.shape.empty() || view.shape.size() > 4) return add_reduce();
    const std::int64_t room = 8 * most_points_ / points(view.shape);
    const Shape depth = split_off_reduced(view, 1);
    const Expr columns = new_size(size_up_to(std::clamp<std::int64_t>(room, 2, 100)));
    const DType narrow = factor_type(view);
    const DType type = random_.one_in(4) ? narrow : is_float(narrow) ? f32 : i32;
    const int axis = random_.below(2);
    const Val matrix = add_parameter(with_new(depth, axis, columns), narrow);
    const auto rank = static_cast<int>(view.shape.size());
    const int place = random_.one_in(4) ? 0 : rank;
    keep(b.reduce(
        Opcode::add, with_new(view.shape, place, columns), depth,
        [&](Loops at) { return body_.start_of_products(element({}, at, type), type); },
        [&](Loops at) {
          const Val left = b.read(view.tensor, view.subscripts(without(as_exprs(at), place)));
          const Val right = b.read(matrix, with_new({at.back()}, axis, at[place]));
          return body_.product(left, right, narrow, type);
        }));
  }

  // One axis of a view holds the channels, which are mixed, and a window slides along another.
  void add_convolution() {
    Viewed view = random_view();
    const bool is_image = random_.one_in(3);  // with channels enough for the quickest kernels
    if (is_image) {
      const Shape shape{random_.pick({8, 16, 17, 32}), new_size(size_up_to(5)),
                        new_size(size_up_to(18))};
      view = {add_parameter(shape, f32), shape};
    }
    const auto rank = static_cast<int>(view.shape.size());
    if (rank < 2 || rank > 4 || points(view.shape) > 3000) return add_contraction();
    const int channel = is_image ? 0 : random_.below(rank);
    const int slides = (channel + random_.between(1, rank - 1)) % rank;
    const int window = random_.pick({1, 2, 3, 3, 3, 5});
    const int across = is_image && random_.one_in(2) ? 3 : 1;  // along the image's other axis
    const int step = random_.pick({1, 1, 2});
    const int padding = random_.below(window);
    const std::int64_t room = 60000 / across / points(view.shape);
    const Expr outputs = new_size(size_up_to(std::clamp<std::int64_t>(room, 8, 40)));
    const DType narrow = factor_type(view);
    const DType type = is_float(narrow) ? f32 : i32;
    const Val filter = add_parameter({outputs, view.shape[channel], across, window}, narrow);
    const Expr length = max(floordiv(view.shape[slides] + 2 * padding - window, step) + 1, 0);
    keep(b.reduce(
        Opcode::add, with(with(view.shape, channel, outputs), slides, length),
        {view.shape[channel], across, window},
        [&](Loops at) { return body_.start_of_products(element({}, at, type), type); },
        [&](Loops at) {
          Subscripts place = with(as_exprs(at.first(rank)), channel, at[rank]);
          place[slides] = place[slides] * step + at.back() - padding;
          if (across > 1) place[3 - slides] = place[3 - slides] + at[rank + 1] - 1;
          const Val pixel = b.read(view.tensor, view.subscripts(place));
          const Val weight = b.read(filter, {at[channel], at[rank], at[rank + 1], at.back()});
          return body_.product(pixel, weight, narrow, type);
        }));
  }

  // Some positions of a row, by a rule over indices or by a tensor.
  Val visible(Loops rows, Val key) {
    const Expr row = rows.empty() ? Expr(0) : rows[random_.below(rows.size())];
    const Expr distance = row * random_.pick({1, 1, 2, -1}) + random_.between(-3, 40) - key;
    Vals all(rows.begin(), rows.end());
    all.push_back(key);
    switch (random_.below(5)) {
      case 0: return b.scalar(Opcode::sge, {b.index(distance), b.integer(i64, 0)});
      case 1: return b.in_range(distance, random_.between(1, 120));
      case 2: return read_along(new_operand(all, i1), all);
      case 3: return body_.mix({b.index(row), key}, i1);
      default:
        return b.scalar(random_.pick({Opcode::bit_and, Opcode::bit_or, Opcode::bit_xor}),
                        {visible(rows, key), b.scalar(Opcode::eq, {b.index(floordiv(row, 16)),
                                                                   b.index(floordiv(key, 32))})});
    }
  }

  // A view gives the queries. It is one op, or two products with a softmax between them.
  void add_attention() {
    Viewed view = random_view();
    if (view.shape.empty() || view.shape.size() > 4 || points(view.shape) > 3000)
      return add_reduce();
    const Expr depth = split_off_reduced(view, 1)[0];
    const Shape rows = view.shape;
    const std::int64_t room = 40000 / points(with_new(rows, 0, depth));
    const Expr keys = new_size(size_up_to(std::clamp<std::int64_t>(room, 2, 1100)));
    const Expr columns = new_size(
        size_up_to(std::clamp<std::int64_t>(20000 / points(with_new(rows, 0, keys)), 2, 40)));
    const DType narrow = random_.pick({f32, f32, f16, bf16, f64});
    const DType type = narrow == f64 ? f64 : f32;

    // The first loop of the rows may have keys of its own, or share them in groups.
    const int group = rows.empty() || random_.one_in(2) ? 0 : random_.pick({1, 1, 2, 4});
    const auto operand = [&](const Expr& other) {
      const int axis = random_.one_in(4) ? 1 : 2;
      const Val tensor = add_parameter(
          with_new({group == 0 ? 1 : ceildiv(rows[0], group), keys}, axis, other), narrow);
      return [=, this](Loops at, Val key, Val position) {
        const Expr head = group == 0 ? 0 : floordiv(at[0], group);
        return b.convert(Opcode::fcast, b.read(tensor, with_new({head, key}, axis, position)),
                         type);
      };
    };
    const auto key_at = operand(depth);
    const auto value_at = operand(columns);
    const auto product = [&](Loops at, Val key, Val step) {
      const Subscripts place = with_new(as_exprs(at.first(rows.size())), rows.size(), step);
      const Val query = body_.factor(b.read(view.tensor, view.subscripts(place)), narrow);
      return b.scalar(Opcode::mul, {b.convert(Opcode::fcast, query, type), key_at(at, key, step)});
    };
    const auto score = [&](Loops at, Val dot) {
      Val changed = b.scalar(Opcode::mul, {dot, b.real(type, random_.pick({0.25, -0.1, 1.0}))});
      if (random_.one_in(4)) changed = element({changed}, at, type);
      if (random_.one_in(3)) return changed;
      const Val keeps = visible(at.first(rows.size()), at.back());
      const Val removed = b.real(type, -INFINITY);
      return random_.one_in(2)
                 ? b.select(keeps, changed, removed)
                 : b.scalar(Opcode::add, {changed, b.select(keeps, b.real(type, 0), removed)});
    };
    palette_.has_exact_sums = false;
    const Shape shape = with_new(rows, rows.size(), columns);
    const auto zero = [&](Loops) { return b.real(type, 0); };
    if (!random_.one_in(4)) {
      return keep({b.attention(shape, keys, {type, 0}, [&](Loops at) {
        const Val dot = b.lanes(depth, {Opcode::add}, {zero(at)},
                                [&](Val step) { return Vals{product(at, at.back(), step)}; })[0];
        return Vals{score(at, dot), value_at(at, at.back(), at[rows.size()])};
      })});
    }

    const Shape pairs = with_new(rows, rows.size(), keys);
    const Val dots = b.reduce(Opcode::add, pairs, {depth}, zero,
                              [&](Loops at) { return product(at, at[rows.size()], at.back()); })[0];
    const Val scores =
        b.generic(pairs, [&](Loops at) { return score(at, b.read(dots, as_exprs(at))); });
    const auto of = [&](Val tensor, Loops at) {
      Subscripts place = as_exprs(at.first(rows.size()));
      if (tensor == scores) place.emplace_back(at.back());
      return b.read(tensor, place);
    };
    const Val highest = b.reduce(
        Opcode::maximum, rows, {keys}, [&](Loops) { return b.real(type, -INFINITY); },
        [&](Loops at) { return of(scores, at); })[0];
    const auto weight = [&](Loops at) {
      return b.scalar(Opcode::exp, {b.scalar(Opcode::sub, {of(scores, at), of(highest, at)})});
    };
    const Val sum = b.reduce(Opcode::add, rows, {keys}, zero, weight)[0];
    keep(b.reduce(Opcode::add, shape, {keys}, zero, [&](Loops at) {
      return b.scalar(Opcode::mul, {b.scalar(Opcode::div, {weight(at), of(sum, at)}),
                                    value_at(at, at.back(), at[rows.size()])});
    }));
  }

  // That some element is not a given value, which is nearly always so; or that none is.
  void add_assertion() {
    const Viewed view = random_view();
    const bool of_all = random_.one_in(4);
    const Val holds = b.reduce(
        of_all ? Opcode::bit_and : Opcode::bit_or, {}, view.shape,
        [&](Loops) { return b.integer(i1, of_all || actual(product(view.shape)) < 4); },
        [&](Loops at) {
          return b.scalar(Opcode::ne, {body_.convert(read(view, at), i32), b.integer(i32, 2)});
        })[0];
    b.assertion(holds, "assertion " + std::to_string(holds->id));
  }

  Random random_;
  Palette palette_;
  Builder b{"random"};
  RandomBody body_{b, random_, palette_};
  std::int64_t most_points_ = 0;
  bool is_static_ = false;
  std::map<std::string, std::int64_t> sizes_;
  Vals tensors_;  // that later steps may read
};

}  // namespace

Case generate_plain(std::uint64_t seed) {
  Case program = Generator(seed).run();
  // Some dimensions get a bound or a divisor, which the passes then rely on.
  Random random(~seed * 3);
  for (const Val parameter : program.function.parameters) {
    for (const Expr& size : parameter->type.shape) {
      if (!size.as_value() || !random.one_in(4)) continue;
      const std::int64_t actual = program.sizes.at(size.as_value()->name);
      const bool is_bound = random.one_in(2);
      const std::int64_t number =
          is_bound ? actual + random.pick({0, 0, 1, 40}) : std::gcd(actual, 96);
      program.function.requirements.push_back(
          {is_bound ? Relation::at_most : Relation::multiple_of, size, number, "declared"});
    }
  }
  return program;
}

}  // namespace kiln::fuzz
