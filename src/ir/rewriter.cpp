#include "ir/rewriter.h"

namespace kiln::ir {

void Rewriter::bind(Val original, Val replacement) {
  indices_.erase(original);
  values_[original] = replacement;
}

void Rewriter::bind(std::span<const Val> originals, std::span<const Val> replacements) {
  for (std::size_t i = 0; i < originals.size(); ++i) bind(originals[i], replacements[i]);
}

void Rewriter::bind_index(Val original, const Expr& replacement) {
  values_.erase(original);
  indices_[original] = replacement;
}

Val Rewriter::map(Val original) {
  if (const auto found = values_.find(original); found != values_.end()) return found->second;
  if (const auto found = indices_.find(original); found != indices_.end())
    return b.index(found->second);
  return original;
}

Vals Rewriter::map(const Vals& originals) {
  Vals mapped;
  for (const Val original : originals) mapped.push_back(map(original));
  return mapped;
}

Expr Rewriter::map(const Expr& original) const {
  return original.substitute([&](Val value) {
    if (const auto found = indices_.find(value); found != indices_.end()) return found->second;
    const auto found = values_.find(value);
    return Expr(found == values_.end() ? value : found->second);
  });
}

std::vector<Expr> Rewriter::map(const std::vector<Expr>& originals) const {
  std::vector<Expr> mapped;
  mapped.reserve(originals.size());
  for (const Expr& original : originals) mapped.push_back(map(original));
  return mapped;
}

Type Rewriter::map(Type original) const {
  original.shape = map(original.shape);
  return original;
}

Vals Rewriter::inline_region(const Region& region) {
  const Location outer = b.location;
  for (const Op* op : region.ops) {
    b.location = op->location;
    const Vals results = rewrite(*op);
    bind(op->results, results);
    for (std::size_t i = 0; i < results.size(); ++i)
      b.suggest_name(results[i], op->results[i]->name);
  }
  b.location = outer;
  return map(region.yields);
}

Op Rewriter::copy_header(const Op& op) {
  Op header = op;
  header.regions.clear();
  header.results.clear();
  header.operands = map(op.operands);
  header.indices = map(op.indices);
  for (Choice& attribute : header.attributes) attribute.numbers = map(attribute.numbers);
  for (Val& loop : header.loops) {
    const Val original = loop;
    loop = b.loop(map(original->begin), map(original->end), original->name);
    bind(original, loop);
  }
  return header;
}

void Rewriter::copy_regions(const Op& from, Op& to) {
  for (const Region& region : from.regions) {
    Vals args;
    for (const Val arg : region.args) args.push_back(b.carried(map(arg->type), arg->name));
    bind(region.args, args);
    b.add_region(to, args, [&] { return inline_region(region); });
  }
}

Vals Rewriter::copy(const Op& op) {
  if (is_scalar_op(op.code)) {
    if (!scalar_op(op.code).is_conversion()) return {b.scalar(op.code, map(op.operands))};
    return {b.convert(op.code, map(op.operands[0]), op.result()->element())};
  }
  if (op.code == Opcode::index) return {b.index(map(op.indices[0]))};
  if (op.code == Opcode::read)
    return {b.read(map(op.operands[0]), map(op.indices), op.is_checked, op.panel_width)};

  Op copied = copy_header(op);
  copy_regions(op, copied);
  std::vector<Type> types;
  for (const Val result : op.results) types.push_back(map(result->type));
  return b.append(std::move(copied), types);
}

}  // namespace kiln::ir
