#include "harness.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "driver/pipeline.h"
#include "ir/indexing.h"
#include "ir/print.h"
#include "kiln/kiln.h"

namespace kiln::test {
namespace {

std::vector<Sizes> edge_cases(const ir::Function& function) {
  constexpr std::int64_t kLong = 291;  // several trips of the widest loop, and an edge
  std::set<std::string> names;
  for (const ir::Val parameter : function.parameters) {
    for (const ir::Expr& size : parameter->type.shape)
      size.for_each_value([&](ir::Val symbol) { names.insert(symbol->name); });
  }
  std::vector<Sizes> cases{{}};
  for (const std::string& name : names) {
    std::vector<Sizes> longer;
    for (const Sizes& sizes : cases) {
      for (const int size : {0, 1, 31, 32, 33}) longer.emplace_back(sizes)[name] = size;
    }
    cases = longer;
  }
  for (const std::string& long_one : names) {
    Sizes& sizes = cases.emplace_back();
    for (const std::string& name : names) sizes[name] = name == long_one ? kLong : 3;
  }
  return cases;
}

}  // namespace

passes::Options options_for(int vector_bytes) {
  return {.target = {.vector_bytes = vector_bytes,
                     .shuffle_bytes = vector_bytes == 32 ? 16 : Target().shuffle_bytes,
                     .has_fma = true,
                     .has_rounding = true,
                     .has_f16_conversion = true}};
}

passes::Options with_every_rewrite() {
  passes::Options options = options_for();
  options.target.has_dot_i16 = options.target.takes_every_rewrite = true;
  return options;
}

ir::Function lowered(const ir::Function& function, std::string_view last,
                     const passes::Options& options) {
  return driver::run_passes({driver::pipeline().data(), &driver::find_pass(last) + 1}, function,
                            options);
}

ir::Function checked(std::string_view pass, std::string_view text, std::vector<Sizes> cases,
                     const passes::Options& options) {
  const driver::Pass& found = driver::find_pass(pass);
  ir::Function before = ir::without_index_checks(parse_one(text));
  if (found.takes != driver::Form::nests && ir::level_of(before) == ir::Level::graph)
    before = driver::run_passes({&driver::find_pass("fuse"), &found}, before, options);
  ir::Function after = driver::run_passes({&found, 1}, before, options);
  check_round_trip(after);

  INFO(ir::print(after));
  if (cases.empty()) cases = edge_cases(before);
  for (const Sizes& sizes : cases) {
    INFO(fmt::format("sizes {}", sizes));
    const std::vector<interp::Array> arguments = random_arguments(before, sizes);
    REQUIRE(interp::interpret(after, arguments) == interp::interpret(before, arguments));
  }
  return after;
}

ir::Function lowered_and_checked(std::string_view text, const std::vector<Sizes>& cases,
                                 const passes::Options& options) {
  const ir::Function before = parse_one(text);
  ir::Function after = lowered(before, "plan-memory", options);
  for (const Sizes& sizes : cases) {
    INFO(fmt::format("sizes {}", sizes));
    const auto arguments = random_arguments(before, sizes);
    REQUIRE(interp::interpret(after, arguments) == interp::interpret(before, arguments));
  }
  return after;
}

void check_machine_code(const std::string& text, const std::vector<Sizes>& cases) {
  const ir::Function function = parse_one(text);
  const CompiledFunction compiled = compile(Program::parse(text)).function("f");
  for (const Sizes& sizes : cases) {
    INFO(fmt::format("{}\nsizes {}", text, sizes));
    const auto arguments = random_arguments(function, sizes);
    const auto expected = interp::interpret(function, arguments);
    auto results = expected;
    std::vector<ConstView> inputs;
    std::vector<View> outputs;
    for (const interp::Array& array : arguments)
      inputs.emplace_back(array.data.data(), array.type, array.shape);
    for (interp::Array& array : results) {
      std::ranges::fill(array.data, std::byte{0x55});
      outputs.emplace_back(array.data.data(), array.type, array.shape);
    }
    compiled(inputs, outputs);
    REQUIRE(results == expected);
  }
}

std::vector<const ir::Op*> find_ops(const ir::Function& function, ir::Opcode code) {
  std::vector<const ir::Op*> found;
  ir::walk(function.body, [&](const ir::Op& op) {
    if (op.code == code) found.push_back(&op);
  });
  return found;
}

int most_lanes(const ir::Function& function) {
  int lanes = 1;
  ir::walk(function.body, [&](const ir::Op& op) {
    for (const ir::Val result : op.results) lanes = std::max(lanes, result->type.lanes);
  });
  return lanes;
}

ir::Vals temporaries(const ir::Function& function) {
  ir::Vals buffers;
  for (const ir::Op* op : function.body.ops) {
    if (op->code == ir::Opcode::alloc &&
        std::ranges::count(function.body.yields, op->result()) == 0)
      buffers.push_back(op->result());
  }
  return buffers;
}

}  // namespace kiln::test
