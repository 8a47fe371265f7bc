#include "frontend/mlir/structured.h"

#include <fmt/core.h>

#include <algorithm>

#include "ir/bounds.h"

namespace kiln::mlir {
namespace {

using ir::Relation;

// An axis of an operand, with the subscript that its map gives it.
struct Access {
  const Variable* operand;
  int axis;
  Expr size;
  Expr subscript;

  std::string text() const { return fmt::format("axis {} of '{}'", axis, operand->name); }
  std::string rule() const { return "the indexing map must stay inside " + text(); }
};

std::vector<Access> accesses_of(Importer& importer, const Operation& op,
                                const std::vector<AffineMap>& maps) {
  if (maps.size() != op.operands.size() || maps.empty())
    op.fail(fmt::format("has {} operands and {} indexing maps", op.operands.size(), maps.size()));
  std::vector<Access> accesses;
  for (std::size_t i = 0; i < maps.size(); ++i) {
    const Variable* operand = op.operands[i];
    if (maps[i].inputs != maps[0].inputs)
      op.fail(fmt::format("has indexing maps over {} loops and over {}", maps[0].inputs,
                          maps[i].inputs));
    if (std::ssize(maps[i].results) != operand->type.rank()) {
      op.fail(fmt::format("needs '%{}' to have rank {}, but it is {}", operand->name,
                          maps[i].results.size(), operand->type.text()));
    }
    for (int axis = 0; axis < operand->type.rank(); ++axis)
      accesses.push_back(
          {operand, axis, importer.value(*operand)->type.shape[axis], maps[i].results[axis]});
  }
  return accesses;
}

// A loop is as long as the axes that it subscripts, of which a static one speaks for the others.
ir::Shape find_extents(Importer& importer, const Operation& op, int loops,
                       const std::vector<Access>& accesses) {
  std::vector<const Access*> defining(loops);
  for (const Access& access : accesses) {
    const auto loop = AffineMap::as_input(access.subscript);
    if (!loop) continue;
    const Access*& first = defining[*loop];
    if (!first) first = &access;
    importer.require_equal(first->size, access.size, [&] {
      return fmt::format("{} and {} share a loop, so they must have one size", first->text(),
                         access.text());
    });
    if (access.size.as_constant()) first = &access;
  }
  ir::Shape extents;
  for (const Access* access : defining) {
    if (!access)
      op.fail(fmt::format("has no operand that gives the length of loop {}", extents.size()));
    extents.push_back(access->size);
  }
  return extents;
}

// For a subscript such as `2 * i + k`, whose extremes lie at corners of the iteration space.
void require_inside(ir::Builder& b, const Access& access, const ir::Shape& extents) {
  std::vector<Expr> lowest;
  std::vector<Expr> highest;
  Expr runs = 1;  // 0 if a loop of the subscript is empty
  for (int loop = 0; loop < std::ssize(extents); ++loop) {
    const auto stride = access.subscript.stride(AffineMap::input(loop));
    const bool falls = stride && range(*stride).high < 0;
    lowest.push_back(falls ? extents[loop] - 1 : 0);
    highest.push_back(falls ? 0 : extents[loop] - 1);
    if (access.subscript.uses(AffineMap::input(loop))) runs = runs * min(extents[loop], 1);
  }
  const std::string reason = access.rule();
  const Expr first = AffineMap::apply(access.subscript, lowest);
  const Expr end = AffineMap::apply(access.subscript, highest) + 1;
  if (!ir::Prover().non_negative(first)) b.require(Relation::at_most, 0, first * runs, reason);
  if (!ir::Prover().non_negative(access.size - end))
    b.require(Relation::at_most, end * runs, access.size, reason);
}

bool never_falls(const Expr& subscript) {
  return std::ranges::all_of(subscript.terms(), [](const ir::Term& term) {
    return term.coefficient > 0 && std::ranges::all_of(term.factors, [](const ir::Atom& atom) {
             return atom.value ||
                    (atom.kind == ir::Atom::Kind::floordiv && never_falls(atom.lhs()));
           });
  });
}

// For one such as `i % 4`, whose extremes may lie anywhere.
void check_inside(Importer& importer, const Access& access, const ir::Shape& extents) {
  importer.generate(extents, 0, [&](Point point, const Vals&) {
    const Expr at = AffineMap::apply(access.subscript, point);
    if (!ir::Prover(importer.b.function()).within(at, access.size))
      importer.check([&] { return importer.b.in_range(at, access.size); }, access.rule());
    return Vals();
  });
}

}  // namespace

std::size_t count_inputs(const Operation& op) {
  if (op.results.size() > op.operands.size()) op.fail("has more results than operands");
  return op.operands.size() - op.results.size();
}

std::vector<AffineMap> written_maps(const Operation& op, std::vector<AffineMap> otherwise) {
  const Attribute* written = op.find_attribute("indexing_maps");
  if (!written) return otherwise;
  std::vector<AffineMap> maps;
  for (const Attribute& map : written->elements()) maps.push_back(AffineMap::parse(map.value()));
  return maps;
}

ir::Shape loop_extents(Importer& importer, const Operation& op,
                       const std::vector<AffineMap>& maps) {
  const std::vector<Access> accesses = accesses_of(importer, op, maps);
  ir::Shape extents = find_extents(importer, op, maps[0].inputs, accesses);
  for (const Access& access : accesses) {
    if (!AffineMap::as_input(access.subscript)) require_inside(importer.b, access, extents);
    if (count_divisions(access.subscript) > 0 && !never_falls(access.subscript))
      check_inside(importer, access, extents);
  }
  return extents;
}

Vals build_structured(Importer& importer, const Operation& op, const std::vector<AffineMap>& maps,
                      const Payload& payload) {
  Nest nest{loop_extents(importer, op, maps)};
  const std::size_t inputs = count_inputs(op);
  for (std::size_t i = inputs; i < maps.size(); ++i) {
    for (const Expr& subscript : maps[i].results) {
      if (!AffineMap::as_input(subscript) && !subscript.as_constant())
        op.fail(fmt::format("must subscript its output '%{}' by loops and constants alone",
                            op.operand(i).name));
    }
    nest.outputs.push_back({maps[i].results, importer.tensor(op, i)});
  }
  return importer.nest(nest, [&](Point point, const Vals& accumulators) {
    Vals elements;
    for (std::size_t i = 0; i < inputs; ++i) {
      elements.push_back(op.operand(i).type.is_tensor
                             ? importer.b.read(importer.tensor(op, i), maps[i](point))
                             : importer.scalar(op, i));
    }
    elements.insert(elements.end(), accumulators.begin(), accumulators.end());
    return payload(elements);
  });
}

}  // namespace kiln::mlir
