// Branches and loops over subgraphs.
#include "kiln/control.h"

#include <fmt/core.h>

#include <algorithm>

#include "onnx/operators.h"

namespace kiln::onnx {
namespace {

using Types = std::vector<Type>;

struct RankDiffers : Error {
  explicit RankDiffers(const Error& error) : Error(error) {}
};

// Tensors cross into and out of a branch or a loop. This keeps their ONNX types meanwhile.
class Crossing {
 public:
  Tensors leave(const Values& values) {
    Tensors tensors;
    for (const Value& value : values) {
      if (value.items) fail("a sequence cannot cross into or out of a loop, or a branch on data");
      if (tensors.size() == types_.size()) types_.push_back(value.type);
      if (types_[tensors.size()] != value.type) {
        fail(fmt::format("result {} is {} on one path, but {} on another", tensors.size(),
                         name_of(types_[tensors.size()]), name_of(value.type)));
      }
      if (tensors.size() == ranks_.size()) ranks_.push_back(value.tensor.rank());
      if (ranks_[tensors.size()] != value.tensor.rank()) {
        throw RankDiffers(frontend::error_in_call(
            fmt::format("result {} has rank {} on one path, but {} on another", tensors.size(),
                        ranks_[tensors.size()], value.tensor.rank())));
      }
      tensors.push_back(value.tensor);
    }
    return tensors;
  }

  Values arrive(const Tensors& tensors) const {
    Values values;
    for (const Tensor& tensor : tensors)
      values.emplace_back(tensor, types_[values.size()]).origin = Origin::unknown(tensor);
    return values;
  }

 private:
  Types types_;
  std::vector<int> ranks_;
};

Values inputs_from(const Node& node, int first, int end) {
  Values values;
  for (int k = first; k < end; ++k) values.push_back(node.value(k));
  return values;
}

// Whether the body gives back the condition that it got.
bool keeps_condition(const proto::Graph& body) {
  const auto is_passed = [&](const proto::Node& node) {
    return node.op == "Identity" && node.inputs == std::vector{body.inputs[1].name} &&
           node.outputs == std::vector{body.outputs[0].name};
  };
  return body.outputs[0].name == body.inputs[1].name || std::ranges::any_of(body.nodes, is_passed);
}

// Element `k` along the first axis.
Value step_of(const Value& sequence, const Index& k) {
  const Shape shape = sequence.tensor.shape();
  Value value(generic({shape.begin() + 1, shape.end()},
                      [&](Indices loops) { return sequence.tensor(ops::joined(Shape{k}, loops)); }),
              sequence.type);
  value.origin = Origin::unknown(value.tensor);
  return value;
}

// Runs `body` on the state and a step of each sequence, and stacks its further results.
Values scan_sequences(const Values& state, const Values& sequences,
                      const std::function<Values(const Index&, const Values&)>& body) {
  const Index count = sequences[0].tensor.size(0);
  for (const Value& sequence : sequences)
    require(sequence.tensor.size(0) == count, "the sequences must be equally long");
  Crossing crossing;
  return crossing.arrive(
      for_loop(count, crossing.leave(state), [&](const Index& k, const Tensors& now) {
        Values arguments = crossing.arrive(now);
        for (const Value& sequence : sequences) arguments.push_back(step_of(sequence, k));
        return crossing.leave(body(k, arguments));
      }));
}

}  // namespace

Values import_if(const Node& node) {
  if (const std::optional<double> condition = node.known(0, /*insist=*/true))
    return node.run(*condition != 0 ? "then_branch" : "else_branch", {});
  Crossing crossing;
  try {
    return crossing.arrive(if_else(
        reshape(node[0], {}), [&] { return crossing.leave(node.run("then_branch", {})); },
        [&] { return crossing.leave(node.run("else_branch", {})); }));
  } catch (const RankDiffers&) {
    // PyTorch exports the squeezing of a dynamic axis so.
    if (!node.value(0).origin.can_evaluate()) throw;
    const Index condition = node.sizes(node.derived(cast(node[0], i64)))[0];
    const bool is_usual =
        frontend::node_of(condition)->size->evaluate([](ir::Val) { return 1000; }) != 0;
    require(condition == (is_usual ? 1 : 0),
            "these sizes give a result of another rank; make them static");
    return node.run(is_usual ? "then_branch" : "else_branch", {});
  }
}

Values import_loop(const Node& node) {
  const proto::Graph& body = node.graph("body");
  const Values initial = inputs_from(node, 2, node.count());
  if (body.inputs.size() != initial.size() + 2 || body.outputs.size() < initial.size() + 1)
    fail("its body must take the step, the condition and the state, and give the last two");
  if (!node.has(0) && !node.has(1)) fail("it has neither a count nor a condition, and never ends");
  const auto iterate = [&](Value step, const Values& state) {
    const Scalar number = step.tensor();
    const auto& declared = body.inputs[0].shape;
    if (declared && declared->size() == 1) step.tensor = reshape(step.tensor, {1});
    Values arguments{step, {fill({}, true, i1), Type::boolean}};
    arguments.insert(arguments.end(), state.begin(), state.end());
    return node.run("body", arguments, number);
  };
  const auto run_counted = [&](const Index& count) {
    Crossing crossing;
    return crossing.arrive(
        for_loop(count, crossing.leave(initial), [&](const Index& k, const Tensors& state) {
          const Values results =
              iterate({tensor_of({k}, {}, i64), Type::int64}, crossing.arrive(state));
          return crossing.leave({results.begin() + 1, results.end()});
        }));
  };
  if (node.has(0) && (!node.has(1) || (keeps_condition(body) && node.known(1, true) == 1)))
    return run_counted(maximum(node.size(0), 0));

  Values first{{fill({}, 0, i64), Type::int64}, {reshape(node[1], {}), Type::boolean}};
  first.insert(first.end(), initial.begin(), initial.end());
  Crossing crossing;
  const Values last = crossing.arrive(while_loop(
      crossing.leave(first),
      [&](const Tensors& now) { return node.has(0) ? now[1] && now[0] < node.scalar(0) : now[1]; },
      [&](const Tensors& now) {
        const Values state = crossing.arrive(now);
        Values next = iterate(state[0], {state.begin() + 2, state.end()});
        next[0].tensor = reshape(next[0].tensor, {});
        next.erase(next.begin() + std::ssize(initial) + 1, next.end());
        next.insert(next.begin(), {now[0] + 1, Type::int64});
        return crossing.leave(next);
      }));
  if (body.outputs.size() == initial.size() + 1) return {last.begin() + 2, last.end()};
  // Stacks need their length first, so the loop runs once to count and once to fill them.
  return run_counted(maximum(node.builder().size_from(last[0].tensor), 0));
}

Values import_scan(const Node& node) {
  // Opset 8 has the lengths first, and a batch axis on every tensor.
  const bool is_batched = node.version < 9;
  if (is_batched && node.has(0)) fail("'sequence_lens' is not supported");
  const Values inputs = inputs_from(node, is_batched ? 1 : 0, node.count());
  const auto carried = std::ssize(inputs) - node.integer("num_scan_inputs");
  if (carried < 0 || carried >= std::ssize(inputs))
    fail("'num_scan_inputs' must be 1 or more of its inputs");
  const auto entry = [&](std::string_view name, std::size_t k) {
    const Integers list = node.integers(name);
    if (!list.empty() && k >= list.size()) fail(fmt::format("'{}' is too short", name));
    return list.empty() ? 0 : static_cast<int>(list[k]);
  };
  const auto run_one = [&](const Index& member, const Values& arguments) {
    Values sequences(arguments.begin() + carried, arguments.end());
    for (std::size_t k = 0; k < sequences.size(); ++k) {
      Tensor& x = sequences[k].tensor;
      x = move_axis(x, entry("scan_input_axes", k), 0);
      if (entry(is_batched ? "directions" : "scan_input_directions", k)) x = ops::flip(x, 0);
    }
    Values results = scan_sequences({arguments.begin(), arguments.begin() + carried}, sequences,
                                    [&](const Index& k, const Values& step) {
                                      return node.run("body", step,
                                                      Scalar(member) * (std::int64_t{1} << 32) + k);
                                    });
    for (std::size_t k = 0; carried + k < results.size(); ++k) {
      Tensor& y = results[carried + k].tensor;
      if (entry("scan_output_directions", k)) y = ops::flip(y, 0);
      y = move_axis(y, 0, entry("scan_output_axes", k));
    }
    return results;
  };
  return is_batched ? scan_sequences({}, inputs, run_one) : run_one(0, inputs);
}

}  // namespace kiln::onnx
