// The linalg dialect. An op is a set of indexing maps and a payload (see structured.h).
#include <fmt/core.h>
#include <llvm/ADT/StringExtras.h>

#include <algorithm>

#include "frontend/mlir/literal.h"
#include "frontend/mlir/ops.h"
#include "frontend/mlir/structured.h"
#include "ir/combiner.h"

namespace kiln::mlir {
namespace {

using ir::Builder;
using Maps = std::vector<AffineMap>;

// ---- Indexing maps ----

// For an op in which every operand has the shape of the result, or is a scalar.
Maps identity_maps(const Operation& op) {
  const int rank = op.result_type().rank();
  Maps maps;
  for (const Variable* operand : op.operands)
    maps.push_back(operand->type.is_tensor ? AffineMap::identity(rank) : AffineMap{rank});
  return maps;
}

// `strides` or `dilations`: a positive number for each of `count` spatial axes.
std::vector<std::int64_t> window_steps(const Operation& op, std::string_view name,
                                       std::size_t count) {
  const Attribute* attribute = op.find_attribute(name);
  if (!attribute) return std::vector<std::int64_t>(count, 1);
  const std::vector<std::int64_t> steps = read_integers(attribute->value(), count);
  if (std::ranges::min(steps) < 1) op.fail(fmt::format("needs positive {}", name));
  return steps;
}

// From the row's detail, such as "mnk mk kn mn": the loops, and then the subscripts of each
// operand. The loops d, h and w are positions of a window, and D, H and W lie within it. So in the
// first operand, w stands for `stride * w + dilation * W`.
Maps lettered_maps(const Operation& op) {
  const std::string_view letters = op.info->detail;
  const std::string_view loops = letters.substr(0, letters.find(' '));
  const auto loop = [&](char letter) {
    return AffineMap::input(static_cast<int>(loops.find(letter)));
  };
  Maps maps;
  for (const char letter : letters.substr(loops.size())) {
    if (letter == ' ') {
      maps.push_back({static_cast<int>(loops.size())});
    } else {
      maps.back().results.emplace_back(loop(letter));
    }
  }
  std::string spatial(loops);
  std::erase_if(spatial,
                [](char letter) { return letter != 'd' && letter != 'h' && letter != 'w'; });
  if (spatial.empty()) return maps;
  const auto strides = window_steps(op, "strides", spatial.size());
  const auto dilations = window_steps(op, "dilations", spatial.size());
  for (std::size_t axis = 0; axis < spatial.size(); ++axis) {
    const Expr position = loop(spatial[axis]);
    const Expr within = loop(llvm::toUpper(spatial[axis]));
    *std::ranges::find(maps[0].results, position) =
        position * strides[axis] + within * dilations[axis];
  }
  return maps;
}

// An attribute that lists different axes of a tensor.
std::vector<std::int64_t> axes(const Operation& op, std::string_view name, int rank) {
  std::vector<std::int64_t> listed = op.attribute(name).integers();
  for (const std::int64_t axis : listed) {
    if (axis < 0 || axis >= rank)
      op.fail(fmt::format("names axis {} of a tensor of rank {}", axis, rank));
    if (std::ranges::count(listed, axis) > 1) op.fail(fmt::format("names axis {} twice", axis));
  }
  return listed;
}

// The identity map, without the op's `dimensions`.
AffineMap projection(const Operation& op, int rank) {
  const std::vector<std::int64_t> dropped = axes(op, "dimensions", rank);
  AffineMap map = AffineMap::identity(rank);
  std::erase_if(map.results, [&](const Expr& result) {
    return std::ranges::count(dropped, *AffineMap::as_input(result)) > 0;
  });
  return map;
}

// ---- Ops with a region ----

Vals with_region(Importer& importer, const Operation& op, const Maps& maps) {
  std::vector<DType> yields;
  for (const Variable* result : op.results) yields.push_back(result->type.element);
  return build_structured(importer, op, maps, [&](Vals elements) {
    // Before MLIR 22 the region of a map did not take the output's element.
    if (op.info->name == "linalg.map" && op.region().arguments.size() + 1 == elements.size())
      elements.pop_back();
    return importer.run_region(op, op.region(), elements, yields);
  });
}

// The maps alone decide which loops are reduced, and in index order any iterator type is right.
Vals generic(Importer& importer, const Operation& op) {
  static constexpr std::string_view kIterators[] = {"parallel", "reduction"};
  const Maps maps = written_maps(op);
  const std::vector<Attribute> iterators = op.attribute("iterator_types").elements();
  for (const Attribute& iterator : iterators) iterator.choice(kIterators);
  if (!maps.empty() && maps[0].inputs != std::ssize(iterators))
    op.fail(fmt::format("has {} iterator types for {} loops", iterators.size(), maps[0].inputs));
  return with_region(importer, op, maps);
}

Vals map(Importer& importer, const Operation& op) {
  return with_region(importer, op, identity_maps(op));
}

Vals reduce(Importer& importer, const Operation& op) {
  const int rank = op.operand(0).type.rank();
  Maps maps(count_inputs(op), AffineMap::identity(rank));
  maps.resize(op.operands.size(), projection(op, rank));
  return with_region(importer, op, maps);
}

Vals loop_index(Importer& importer, const Operation& op) {
  const std::int64_t loop = op.attribute("dim").value().integer();
  const Point point = importer.point();
  if (loop < 0 || loop >= std::ssize(point))
    op.fail(fmt::format("asks for loop {}, but {} loops are around it", loop, point.size()));
  return {importer.b.index(point[loop])};
}

// ---- Copies ----

// The conversion that a named op applies to each input.
Val cast(Builder& b, const Operation& op, Val value) {
  static constexpr std::string_view kCasts[] = {"cast_signed", "cast_unsigned"};
  const Attribute* attribute = op.find_attribute("cast");
  const bool is_signed =
      attribute ? attribute->choice(kCasts) == 0 : !op.info->name.ends_with("_unsigned");
  return b.cast(value, op.result_type().element, is_signed);
}

// For an op with `inputs` inputs and one output.
Vals named(Importer& importer, const Operation& op, std::size_t inputs, const Maps& maps,
           const std::function<Val(const Vals&)>& payload) {
  if (count_inputs(op) != inputs || op.results.size() != 1) {
    op.fail(fmt::format("needs {} inputs and one output, but has {} and {}", inputs,
                        count_inputs(op), op.results.size()));
  }
  // In the generic form the op has its payload as a region, casts and all, and that is what counts.
  if (!op.regions.empty()) {
    op.find_attribute("cast");
    return with_region(importer, op, maps);
  }
  return build_structured(importer, op, maps, [&](const Vals& elements) {
    const Val result = payload(elements);
    if (result->element() != elements.back()->element())
      op.fail(fmt::format("computes {}, but its output is {}", name_of(result->element()),
                          op.result_type().text()));
    return Vals{result};
  });
}

Vals copy(Importer& importer, const Operation& op) {
  return named(importer, op, 1, identity_maps(op),
               [&](const Vals& x) { return cast(importer.b, op, x[0]); });
}

Vals broadcast(Importer& importer, const Operation& op) {
  const int rank = op.result_type().rank();
  return named(importer, op, 1, {projection(op, rank), AffineMap::identity(rank)},
               [](const Vals& x) { return x[0]; });
}

Vals transpose(Importer& importer, const Operation& op) {
  const int rank = op.result_type().rank();
  const std::vector<std::int64_t> permutation = axes(op, "permutation", rank);
  if (std::ssize(permutation) != rank)
    op.fail(fmt::format("permutes {} of {} axes", permutation.size(), rank));
  AffineMap source = AffineMap::identity(rank);
  for (int axis = 0; axis < rank; ++axis)
    source.results[permutation[axis]] = AffineMap::input(axis);
  return named(importer, op, 1, {source, AffineMap::identity(rank)},
               [](const Vals& x) { return x[0]; });
}

// ---- Arithmetic ----

struct NamedFunction {
  std::string_view name;
  Opcode on_floats;
  Opcode on_integers = on_floats;
  Opcode on_booleans = on_integers;
};

// Applied to (x, x) for `square`, and to (1, x) for `reciprocal`.
constexpr NamedFunction kFunctions[] = {
    {"add", Opcode::add, Opcode::add, Opcode::bit_or},
    {"sub", Opcode::sub},
    {"mul", Opcode::mul, Opcode::mul, Opcode::bit_and},
    {"div", Opcode::div, Opcode::sdiv},
    {"div_unsigned", Opcode::udiv},
    {"max_signed", Opcode::maximum, Opcode::smax},
    {"min_signed", Opcode::minimum, Opcode::smin},
    {"max_unsigned", Opcode::maximum, Opcode::umax},
    {"min_unsigned", Opcode::minimum, Opcode::umin},
    {"powf", Opcode::pow},
    {"select", Opcode::select},
    {"abs", Opcode::abs},
    {"acos", Opcode::acos},
    {"acosh", Opcode::acosh},
    {"asin", Opcode::asin},
    {"asinh", Opcode::asinh},
    {"atan", Opcode::atan},
    {"atanh", Opcode::atanh},
    {"ceil", Opcode::ceil},
    {"cos", Opcode::cos},
    {"erf", Opcode::erf},
    {"exp", Opcode::exp},
    {"floor", Opcode::floor},
    {"log", Opcode::log},
    {"log10", Opcode::log10},
    {"log1p", Opcode::log1p},
    {"log2", Opcode::log2},
    {"negf", Opcode::neg},
    {"round", Opcode::round},
    {"rsqrt", Opcode::rsqrt},
    {"sin", Opcode::sin},
    {"sqrt", Opcode::sqrt},
    {"tan", Opcode::tan},
    {"tanh", Opcode::tanh},
    {"square", Opcode::mul},
    {"reciprocal", Opcode::div},
};

const NamedFunction& function_named(const Operation& op, std::string_view name) {
  const auto found = std::ranges::find(kFunctions, name, &NamedFunction::name);
  if (found == std::end(kFunctions)) op.fail(fmt::format("has no function '{}'", name));
  return *found;
}

Val apply(Builder& b, const NamedFunction& function, const Vals& operands) {
  const DType type = operands.back()->element();
  return b.scalar(is_float(type) ? function.on_floats
                  : type == i1   ? function.on_booleans
                                 : function.on_integers,
                  operands);
}

// The row's detail is the function, or else the attribute that names it.
Vals elementwise(Importer& importer, const Operation& op) {
  Builder& b = importer.b;
  const std::string_view detail = op.info->detail;
  const std::string_view name =
      detail.starts_with('@') ? op.attribute(detail.substr(1)).keyword() : detail;
  const NamedFunction& function = function_named(op, name);
  const bool has_one_input = name == "square" || name == "reciprocal";
  const std::size_t inputs = has_one_input ? 1 : ir::scalar_op(function.on_floats).arity;
  return named(importer, op, inputs, written_maps(op, identity_maps(op)), [&](Vals x) {
    x.pop_back();
    if (detail == "@fun") {
      for (Val& input : x) input = cast(b, op, input);
    }
    if (name == "square") x.push_back(x[0]);
    if (name == "reciprocal")
      x.insert(x.begin(), b.convert(Opcode::fcast, b.real(f32, 1), x[0]->element()));
    return apply(b, function, x);
  });
}

// The row's detail gives the maps, unless the op does.
Vals contraction(Importer& importer, const Operation& op) {
  Builder& b = importer.b;
  return named(importer, op, 2, written_maps(op, lettered_maps(op)), [&](const Vals& x) {
    const Val product = apply(b, function_named(op, "mul"), {cast(b, op, x[0]), cast(b, op, x[1])});
    return apply(b, function_named(op, "add"), {x[2], product});
  });
}

// The last two inputs are the zero points of the first two.
Vals quantized_contraction(Importer& importer, const Operation& op) {
  Builder& b = importer.b;
  return named(importer, op, 4, lettered_maps(op), [&](const Vals& x) {
    const auto centered = [&](int i) {
      return b.scalar(Opcode::sub, {cast(b, op, x[i]), cast(b, op, x[i + 2])});
    };
    return b.scalar(Opcode::add, {x[4], b.scalar(Opcode::mul, {centered(0), centered(1)})});
  });
}

// The op's name ends with the function. The second input gives only the window's shape.
Vals pooling(Importer& importer, const Operation& op) {
  const std::string_view layout_and_name = op.info->name.substr(op.info->name.find('_') + 1);
  std::string name(layout_and_name.substr(layout_and_name.find('_') + 1));
  if (name == "max" || name == "min") name += "_signed";
  const NamedFunction& function = function_named(op, name == "sum" ? "add" : name);
  return named(importer, op, 2, lettered_maps(op), [&](const Vals& x) {
    return apply(importer.b, function, {x[2], cast(importer.b, op, x[0])});
  });
}

// Small floats are widened first, and rounded once at the end.
Vals softmax(Importer& importer, const Operation& op) {
  Builder& b = importer.b;
  const Val input = importer.tensor(op, 0);
  const std::int64_t axis = op.attribute("dimension").value().integer();
  if (axis < 0 || axis >= input->type.rank() || !is_float(input->element()))
    op.fail(fmt::format("cannot normalize axis {} of {}", axis, op.operand(0).type.text()));
  const DType wide = input->element() == f64 ? f64 : f32;
  const int rank = input->type.rank();

  // Each of these takes the subscripts of a row, and then the position along it.
  using Loops = std::span<const Val>;
  const auto at_row = [&](Val rows, Point at) { return b.read(rows, {at.begin(), at.end() - 1}); };
  const auto logit = [&](Point at) {
    std::vector<Expr> subscripts(at.begin(), at.end() - 1);
    subscripts.insert(subscripts.begin() + axis, at.back());
    return b.convert(Opcode::fcast, b.read(input, subscripts), wide);
  };
  ir::Shape rows = input->type.shape;
  rows.erase(rows.begin() + axis);
  const auto along_rows = [&](Opcode combiner, const std::function<Val(Point)>& element) {
    return b.reduce(
        combiner, rows, {input->type.shape[axis]},
        [&](Loops) { return b.constant(ir::identity(combiner, wide)); },
        [&](Loops loops) { return element(ir::as_exprs(loops)); })[0];
  };
  const Val largest = along_rows(Opcode::maxnum, logit);
  const auto weight = [&](Point at) {
    return b.scalar(Opcode::exp, {b.scalar(Opcode::sub, {logit(at), at_row(largest, at)})});
  };
  const Val total = along_rows(Opcode::add, weight);
  return named(importer, op, 1, Maps(2, AffineMap::identity(rank)), [&](const Vals&) {
    std::vector<Expr> at(importer.point().begin(), importer.point().end());
    std::rotate(at.begin() + axis, at.begin() + axis + 1, at.end());
    return b.convert(Opcode::fcast, b.scalar(Opcode::div, {weight(at), at_row(total, at)}),
                     input->element());
  });
}

constexpr OpInfo structured(std::string_view name, Vals (*import)(Importer&, const Operation&),
                            std::string_view detail = {}) {
  return {name, "*structured", Level::tensor, import, {}, detail};
}

constexpr OpInfo kLinalgOps[] = {
    {"linalg.index", "@dim : $result", Level::scalar, loop_index},
    {"iree_linalg_ext.index", "@dim : $result", Level::scalar, loop_index},
    {"linalg.map", "*payload", Level::tensor, map},
    {"linalg.reduce", "*payload", Level::tensor, reduce},
    structured("linalg.generic", generic),
    structured("linalg.fill", copy),
    structured("linalg.copy", copy),
    structured("linalg.broadcast", broadcast),
    structured("linalg.transpose", transpose),
    structured("linalg.softmax", softmax),

    {"linalg.elementwise", "<? &kind > ; *structured", Level::tensor, elementwise, {}, "@kind"},
    structured("linalg.elemwise_unary", elementwise, "@fun"),
    structured("linalg.elemwise_binary", elementwise, "@fun"),
    structured("linalg.abs", elementwise, "abs"),
    structured("linalg.add", elementwise, "add"),
    structured("linalg.ceil", elementwise, "ceil"),
    structured("linalg.div", elementwise, "div"),
    structured("linalg.div_unsigned", elementwise, "div_unsigned"),
    structured("linalg.erf", elementwise, "erf"),
    structured("linalg.exp", elementwise, "exp"),
    structured("linalg.floor", elementwise, "floor"),
    structured("linalg.log", elementwise, "log"),
    structured("linalg.max", elementwise, "max_signed"),
    structured("linalg.min", elementwise, "min_signed"),
    structured("linalg.mul", elementwise, "mul"),
    structured("linalg.negf", elementwise, "negf"),
    structured("linalg.powf", elementwise, "powf"),
    structured("linalg.reciprocal", elementwise, "reciprocal"),
    structured("linalg.round", elementwise, "round"),
    structured("linalg.rsqrt", elementwise, "rsqrt"),
    structured("linalg.select", elementwise, "select"),
    structured("linalg.sqrt", elementwise, "sqrt"),
    structured("linalg.square", elementwise, "square"),
    structured("linalg.sub", elementwise, "sub"),
    structured("linalg.tanh", elementwise, "tanh"),

    structured("linalg.contract", contraction),
    structured("linalg.dot", contraction, "k k k "),
    structured("linalg.matvec", contraction, "mk mk k m"),
    structured("linalg.vecmat", contraction, "nk k kn n"),
    structured("linalg.matmul", contraction, "mnk mk kn mn"),
    structured("linalg.matmul_transpose_a", contraction, "mnk km kn mn"),
    structured("linalg.matmul_transpose_b", contraction, "mnk mk nk mn"),
    structured("linalg.mmt4d", contraction, "MNKmnk MKmk NKnk MNmn"),
    structured("linalg.batch_matvec", contraction, "bmk bmk bk bm"),
    structured("linalg.batch_vecmat", contraction, "bnk bk bkn bn"),
    structured("linalg.batch_matmul", contraction, "bmnk bmk bkn bmn"),
    structured("linalg.batch_matmul_transpose_a", contraction, "bmnk bkm bkn bmn"),
    structured("linalg.batch_matmul_transpose_b", contraction, "bmnk bmk bnk bmn"),
    structured("linalg.batch_mmt4d", contraction, "bMNKmnk bMKmk bNKnk bMNmn"),
    structured("linalg.batch_reduce_matmul", contraction, "bmnk bmk bkn mn"),
    structured("linalg.quantized_matmul", quantized_contraction, "mnk mk kn   mn"),
    structured("linalg.quantized_batch_matmul", quantized_contraction, "bmnk bmk bkn   bmn"),

    structured("linalg.conv_1d", contraction, "wW w W w"),
    structured("linalg.conv_2d", contraction, "hwHW hw HW hw"),
    structured("linalg.conv_3d", contraction, "dhwDHW dhw DHW dhw"),
    structured("linalg.conv_1d_nwc_wcf", contraction, "nwfWc nwc Wcf nwf"),
    structured("linalg.conv_1d_ncw_fcw", contraction, "nfwcW ncw fcW nfw"),
    structured("linalg.conv_2d_nhwc_hwcf", contraction, "nhwfHWc nhwc HWcf nhwf"),
    structured("linalg.conv_2d_nhwc_fhwc", contraction, "nhwfHWc nhwc fHWc nhwf"),
    structured("linalg.conv_2d_nhwc_hwcf_q", quantized_contraction, "nhwfHWc nhwc HWcf   nhwf"),
    structured("linalg.conv_2d_nhwc_fhwc_q", quantized_contraction, "nhwfHWc nhwc fHWc   nhwf"),
    structured("linalg.conv_2d_nchw_fchw_q", quantized_contraction, "nfhwcHW nchw fcHW   nfhw"),
    structured("linalg.conv_2d_nchw_fchw", contraction, "nfhwcHW nchw fcHW nfhw"),
    structured("linalg.conv_2d_ngchw_fgchw", contraction, "ngfhwcHW ngchw fgcHW ngfhw"),
    structured("linalg.conv_2d_ngchw_gfchw", contraction, "ngfhwcHW ngchw gfcHW ngfhw"),
    structured("linalg.conv_2d_nhwgc_gfhwc", contraction, "nhwgfHWc nhwgc gfHWc nhwgf"),
    structured("linalg.conv_2d_nhwgc_gfhwc_q", quantized_contraction,
               "nhwgfHWc nhwgc gfHWc   nhwgf"),
    structured("linalg.conv_2d_ngchw_gfchw_q", quantized_contraction,
               "ngfhwcHW ngchw gfcHW   ngfhw"),
    structured("linalg.conv_3d_ndhwc_dhwcf", contraction, "ndhwfDHWc ndhwc DHWcf ndhwf"),
    structured("linalg.conv_3d_ndhwc_dhwcf_q", quantized_contraction,
               "ndhwfDHWc ndhwc DHWcf   ndhwf"),
    structured("linalg.conv_3d_ncdhw_fcdhw", contraction, "nfdhwcDHW ncdhw fcDHW nfdhw"),

    structured("linalg.depthwise_conv_1d_nwc_wc", contraction, "nwcW nwc Wc nwc"),
    structured("linalg.depthwise_conv_1d_ncw_cw", contraction, "nwcW ncw cW ncw"),
    structured("linalg.depthwise_conv_1d_nwc_wcm", contraction, "nwcmW nwc Wcm nwcm"),
    structured("linalg.depthwise_conv_2d_nhwc_hwc", contraction, "nhwcHW nhwc HWc nhwc"),
    structured("linalg.depthwise_conv_2d_nchw_chw", contraction, "nhwcHW nchw cHW nchw"),
    structured("linalg.depthwise_conv_2d_nhwc_hwc_q", quantized_contraction,
               "nhwcHW nhwc HWc   nhwc"),
    structured("linalg.depthwise_conv_2d_nhwc_hwcm", contraction, "nhwcmHW nhwc HWcm nhwcm"),
    structured("linalg.depthwise_conv_2d_nhwc_hwcm_q", quantized_contraction,
               "nhwcmHW nhwc HWcm   nhwcm"),
    structured("linalg.depthwise_conv_3d_ndhwc_dhwc", contraction, "ndhwDHWc ndhwc DHWc ndhwc"),
    structured("linalg.depthwise_conv_3d_ncdhw_cdhw", contraction, "ndhwDHWc ncdhw cDHW ncdhw"),
    structured("linalg.depthwise_conv_3d_ndhwc_dhwcm", contraction, "ndhwmDHWc ndhwc DHWcm ndhwcm"),

    structured("linalg.pooling_nhwc_sum", pooling, "nhwcHW nhwc HW nhwc"),
    structured("linalg.pooling_nchw_sum", pooling, "nchwHW nchw HW nchw"),
    structured("linalg.pooling_nhwc_max", pooling, "nhwcHW nhwc HW nhwc"),
    structured("linalg.pooling_nhwc_max_unsigned", pooling, "nhwcHW nhwc HW nhwc"),
    structured("linalg.pooling_nchw_max", pooling, "nchwHW nchw HW nchw"),
    structured("linalg.pooling_nhwc_min", pooling, "nhwcHW nhwc HW nhwc"),
    structured("linalg.pooling_nhwc_min_unsigned", pooling, "nhwcHW nhwc HW nhwc"),
    structured("linalg.pooling_nwc_sum", pooling, "nwcW nwc W nwc"),
    structured("linalg.pooling_ncw_sum", pooling, "ncwW ncw W ncw"),
    structured("linalg.pooling_nwc_max", pooling, "nwcW nwc W nwc"),
    structured("linalg.pooling_nwc_max_unsigned", pooling, "nwcW nwc W nwc"),
    structured("linalg.pooling_ncw_max", pooling, "ncwW ncw W ncw"),
    structured("linalg.pooling_nwc_min", pooling, "nwcW nwc W nwc"),
    structured("linalg.pooling_nwc_min_unsigned", pooling, "nwcW nwc W nwc"),
    structured("linalg.pooling_ndhwc_sum", pooling, "ndhwcDHW ndhwc DHW ndhwc"),
    structured("linalg.pooling_ndhwc_max", pooling, "ndhwcDHW ndhwc DHW ndhwc"),
    structured("linalg.pooling_ndhwc_min", pooling, "ndhwcDHW ndhwc DHW ndhwc"),
};

}  // namespace

std::span<const OpInfo> linalg_ops() { return kLinalgOps; }

}  // namespace kiln::mlir
