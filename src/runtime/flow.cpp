#include "runtime/flow.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "runtime/float_mode.h"
#include "runtime/gpu_executor.h"
#include "runtime/view.h"

namespace kiln::runtime {

// What a context keeps between calls, so that a warm one seldom allocates.
struct FlowState {
  struct Block {
    Device* device = nullptr;
    Buffer memory = {};
    int users = 0;
    bool is_lent = false;  // it counts the users of an input that the call updates, and is empty
  };

  struct Tensor {
    ConstView view{nullptr, i8, {0}};
    int block = -1;  // none for the caller's memory
  };

  Frame frame;
  std::vector<ConstView> inputs;
  std::vector<Block> blocks;
  std::vector<Tensor> tensors;
  std::vector<Tensor> moving;

  // Of the part that is being called.
  std::vector<std::int64_t> sizes;
  std::vector<ConstView> arguments;
  std::vector<View> results;
  Profile profile;
};

namespace {

class FlowRunner {
 public:
  FlowRunner(const FunctionState& function, ContextState& context, Profile* profile)
      : function_(function),
        plan_(function.entry->plan),
        device_(function.entry->executor->device()),
        context_(context),
        state_(*context.flow),
        frame_(state_.frame),
        profile_(profile),
        // With a stream, a part does not wait for its kernels.
        callers_stream_(std::exchange(context.stream, context.stream.value_or(nullptr))),
        callers_workspace_(std::exchange(context.given_workspace, {})) {}
  FlowRunner(const FlowRunner&) = delete;
  FlowRunner& operator=(const FlowRunner&) = delete;

  ~FlowRunner() {
    context_.stream = callers_stream_;
    context_.given_workspace = callers_workspace_;
  }

  void run(std::span<const ConstView> inputs, CallOutputs& outputs) {
    inputs = all_inputs(function_, inputs, state_.inputs);
    frame_.bind_inputs(plan_, inputs);
    const bool has_shapes = !has_computed_shape(plan_.signature);
    if (has_shapes) outputs.bind(function_, inputs, frame_);
    start(inputs);
    if (has_shapes) borrow(outputs.views);
    try {
      take_steps();
      wait();
      if (!has_shapes) {
        set_result_sizes();
        outputs.bind(function_, inputs, frame_);
      }
      deliver(outputs.views);
    } catch (const Error&) {
      wait();  // an assertion that has failed is the cause
      throw;
    }
    for (const FlowState::Block& block : state_.blocks) {
      if (profile_) profile_->workspace_bytes += block.memory.size();
    }
  }

 private:
  using Tensor = FlowState::Tensor;

  void start(std::span<const ConstView> inputs) {
    check_reach(function_, inputs, {});
    if (device_) device_->require_running(stream(), "a call that branches, loops or sorts");
    for (FlowState::Block& block : state_.blocks) block.users = 0;
    state_.tensors.assign(plan_.flow->tensors, {});
    for (std::size_t input = 0; input < inputs.size(); ++input) {
      check_device(inputs[input], input);
      state_.tensors[input].view = inputs[input];
    }
  }

  // Lets the steps write to the outputs where they can, which spares a copy.
  void borrow(std::span<const View> outputs) {
    outputs_ = outputs;
    auto block = state_.blocks.begin();
    for (const Signature::Parameter& output : plan_.signature.outputs) {
      if (!output.alias) continue;
      block = std::ranges::find(block, state_.blocks.end(), true, &FlowState::Block::is_lent);
      if (block == state_.blocks.end()) block = state_.blocks.insert(block, {.is_lent = true});
      block->users = 1;
      state_.tensors[*output.alias].block = static_cast<int>(block++ - state_.blocks.begin());
    }
  }

  void take_steps() {
    const DefaultFloatMode mode;
    const std::vector<Flow::Step>& steps = plan_.flow->steps;
    while (next_ < steps.size()) std::visit([&](const auto& step) { take(step); }, steps[next_++]);
  }

  // ---- Memory ----

  Stream stream() const { return *context_.stream; }

  // Throws the assertion that failed, if one has.
  void wait() {
    if (device_) queue_of(context_, *device_).finish(stream());
  }

  void check_device(const ConstView& view, std::size_t position) const {
    if (device_ && !device_->can_reach(view))
      device_->refuse(view, plan_.name + ": " + name_argument(plan_, position));
  }

  static std::int64_t bytes_of(const ConstView& view) {
    return view.shape().count() * size_of(view.type());
  }

  static View writable(const ConstView& view, std::int64_t offset = 0) {
    const View moved(static_cast<std::byte*>(const_cast<void*>(view.data())) + offset, view.type(),
                     view.shape());
    return view.is_on_device() ? moved.on_device() : moved;
  }

  // All of `from`, to the start of `to`.
  void copy(const View& to, const ConstView& from) {
    using enum Device::Direction;
    const std::int64_t bytes = bytes_of(from);
    if (bytes == 0 || to.data() == from.data()) return;
    if (!to.is_on_device() && !from.is_on_device())
      return void(std::memcpy(to.data(), from.data(), bytes));
    device_->copy(!to.is_on_device()    ? to_host
                  : from.is_on_device() ? within_device
                                        : to_device,
                  to.data(), from.data(), bytes, stream());
  }

  // The smallest free block that is large enough, or else the largest, which grows.
  int find_block(std::int64_t bytes) {
    const auto waste = [&](int block) {
      const std::int64_t size = state_.blocks[block].memory.size();
      return std::pair(size < bytes, std::abs(size - bytes));
    };
    int best = -1;
    for (int block = 0; block < std::ssize(state_.blocks); ++block) {
      const FlowState::Block& known = state_.blocks[block];
      const bool is_free = known.users == 0 && !known.is_lent && known.device == device_;
      if (is_free && (best < 0 || waste(block) < waste(best))) best = block;
    }
    if (best >= 0) return best;
    state_.blocks.push_back({device_});
    return static_cast<int>(state_.blocks.size()) - 1;
  }

  // The result counts as a user of its block, until it is assigned.
  Tensor allocate(DType type, const Extents& shape) {
    const std::int64_t bytes = evaluate(Instruction::Code::multiply, shape.count(), size_of(type));
    if (bytes < 0) tensor_bytes(type, shape, plan_.name + ": a loop's " + describe(type, shape));
    const int number = find_block(bytes);
    FlowState::Block& block = state_.blocks[number];
    const ConstView view(block.memory.reserve(bytes, "a temporary", device_), type, shape);
    block.users = 1;
    return {device_ ? view.on_device() : view, number};
  }

  // The same, or the output that the tensor is going to be.
  Tensor allocate_for(Flow::Tensor number, DType type, const Extents& shape) {
    for (std::size_t k = 0; k < outputs_.size(); ++k) {
      const View& output = outputs_[k];
      if (plan_.flow->results[k] == number && !plan_.signature.outputs[k].alias &&
          output.is_on_device() == (device_ != nullptr) && output.type() == type &&
          output.shape() == shape)
        return {output};
    }
    return allocate(type, shape);
  }

  void assign(Flow::Tensor number, const Tensor& counted) {
    const int block = std::exchange(state_.tensors[number], counted).block;
    if (block >= 0) --state_.blocks[block].users;
  }

  void move_to_own_block(Flow::Tensor number) {
    const ConstView shared = state_.tensors[number].view;
    const Tensor own = allocate(shared.type(), shared.shape());
    copy(writable(own.view), shared);
    assign(number, own);
  }

  // An input goes to the GPU once, and not for each part that reads it.
  const Tensor& resident(Flow::Tensor number) {
    const Tensor& tensor = state_.tensors[number];
    if (device_ && !tensor.view.is_on_device()) move_to_own_block(number);
    return tensor;
  }

  Tensor shared(Flow::Tensor number) {
    const Tensor& tensor = resident(number);
    if (tensor.block >= 0) ++state_.blocks[tensor.block].users;
    return tensor;
  }

  void make_writable(Flow::Tensor number) {
    const int block = state_.tensors[number].block;
    if (block < 0 || state_.blocks[block].users > 1) move_to_own_block(number);
  }

  // ---- Steps ----

  void take(const Instruction& step) {
    frame_.set(step.result, evaluate(step.code, frame_[step.lhs], frame_[step.rhs]));
  }

  void take(const Requirement& step) { frame_.check(plan_, step); }

  void take(const Flow::Jump& step) {
    if (checked(frame_[step.condition], plan_, "a loop's number of steps") <= 0)
      next_ = step.target;
  }

  void take(const Flow::Read& step) {
    const ConstView& view = state_.tensors[step.tensor].view;
    if (step.axis) return frame_.set(step.result, view.shape()[*step.axis]);
    if (!view.is_on_device()) return frame_.set(step.result, integer_element(view, 0));
    std::int64_t bits = 0;
    const View on_host(&bits, view.type(), {});
    wait();
    if (view.shape().rank() == 0) device_->copy_now(on_host, view, stream());
    frame_.set(step.result, integer_element(on_host, 0));
  }

  void take(const Flow::Assign& step) {
    state_.moving.clear();
    for (const Flow::Tensor tensor : step.from) state_.moving.push_back(shared(tensor));
    state_.moving.resize(step.to.size());
    for (std::size_t k = 0; k < step.to.size(); ++k) assign(step.to[k], state_.moving[k]);
  }

  void take(const Flow::Allocate& step) {
    std::array<std::int64_t, Extents::kMaxRank> sizes{};
    std::ranges::transform(step.shape, sizes.begin(), [&](Register size) { return frame_[size]; });
    assign(step.tensor,
           allocate_for(step.tensor, step.type, std::span(sizes).first(step.shape.size())));
  }

  void take(const Flow::Stack& step) {
    const ConstView& slice = resident(step.slice).view;
    const ConstView& stack = state_.tensors[step.stack].view;
    const std::int64_t position = frame_[step.position];
    std::array<std::int64_t, Extents::kMaxRank + 1> sizes{stack.shape()[0]};
    std::ranges::copy(slice.shape(), sizes.begin() + 1);
    const Extents shape = std::span(sizes).first(slice.shape().rank() + 1);
    if (position == 0 && shape != stack.shape()) assign(step.stack, allocate(slice.type(), shape));
    if (shape != stack.shape() || slice.type() != stack.type() || position < 0 ||
        position >= sizes[0]) {
      throw Error(Error::Kind::argument,
                  fmt::format("{}: step {} of a loop gives {}, which does not fit its stack, {}",
                              plan_.name, position, describe(slice.type(), slice.shape()),
                              describe(stack.type(), stack.shape())),
                  step.location);
    }
    copy(writable(stack, position * bytes_of(slice)), slice);
  }

  std::span<const ConstView> gather_arguments(const Flow::Call& step, const FunctionState& part) {
    const Signature& signature = part.entry->plan.signature;
    const std::size_t weights = part.entry->plan.weights;
    for (const Signature::Parameter& output : signature.outputs) {
      if (output.alias) make_writable(step.inputs.at(*output.alias - weights));
    }
    std::vector<ConstView>& arguments = state_.arguments;
    arguments.clear();
    for (const Flow::Tensor input : step.inputs) arguments.push_back(resident(input).view);
    state_.sizes.resize(step.sizes.size());
    const auto sizes = std::span(signature.inputs).last(step.sizes.size());
    for (std::size_t k = 0; k < sizes.size(); ++k) {
      const std::int64_t& size = state_.sizes[k] = frame_[step.sizes[k]];
      arguments.push_back(sizes[k].shape.empty() ? ConstView(&size, i64, {})
                                                 : ConstView(nullptr, i8, {size, 0}));
    }
    return all_inputs(part, arguments, context_.inputs);
  }

  void take(const Flow::Call& step) {
    const FunctionState& part = (*function_.parts)[step.part];
    const Plan& plan = part.entry->plan;
    const std::span<const ConstView> inputs = gather_arguments(step, part);
    context_.frame.bind_inputs(plan, inputs);
    state_.results.clear();
    for (std::size_t output = 0; output < step.outputs.size(); ++output) {
      const Signature::Parameter& tensor = plan.signature.outputs[output];
      assign(step.outputs[output], tensor.alias
                                       ? shared(step.inputs[*tensor.alias - plan.weights])
                                       : allocate_for(step.outputs[output], tensor.type,
                                                      context_.frame.result_shape(plan, output)));
      state_.results.push_back(writable(state_.tensors[step.outputs[output]].view));
    }
    context_.frame.bind_outputs(plan, state_.results);
    Profile& own = state_.profile;
    own.kernels.clear();
    part.entry->executor->run({plan, inputs, state_.results, context_, profile_ ? &own : nullptr});
    if (!profile_) return;
    profile_->kernels.insert(profile_->kernels.end(), own.kernels.begin(), own.kernels.end());
    profile_->workspace_bytes = std::max(profile_->workspace_bytes, own.workspace_bytes);
  }

  // ---- Results ----

  const ConstView& result(std::size_t output) const {
    return state_.tensors[plan_.flow->results[output]].view;
  }

  void set_result_sizes() {
    for (std::size_t output = 0; output < plan_.outputs.size(); ++output) {
      const std::vector<Argument::Axis>& axes = plan_.outputs[output].axes;
      for (int axis = 0; axis < std::ssize(axes); ++axis) {
        if (plan_.signature.outputs[output].shape[axis].is_computed)
          frame_.set(axes[axis].size, result(output).shape()[axis]);
      }
    }
  }

  void deliver(std::span<const View> outputs) {
    const bool overwrites = std::ranges::any_of(
        plan_.signature.outputs, [](const auto& output) { return output.alias.has_value(); });
    for (std::size_t output = 0; output < outputs.size(); ++output) {
      check_device(outputs[output], plan_.inputs.size() + output);
      if (result(output).shape() != outputs[output].shape() ||
          result(output).type() != outputs[output].type()) {
        throw Error(
            Error::Kind::internal,
            fmt::format("a bug in kiln: result {} of '{}' is not as planned", output, plan_.name));
      }
      // An input that is returned must be read before it is updated.
      const Flow::Tensor tensor = plan_.flow->results[output];
      const int block = state_.tensors[tensor].block;
      if (overwrites && (block < 0 || state_.blocks[block].is_lent) &&
          result(output).data() != outputs[output].data())
        move_to_own_block(tensor);
    }
    for (std::size_t output = 0; output < outputs.size(); ++output)
      copy(outputs[output], result(output));
    wait();
  }

  const FunctionState& function_;
  const Plan& plan_;
  Device* device_;
  ContextState& context_;
  FlowState& state_;
  Frame& frame_;
  Profile* profile_;
  std::optional<Stream> callers_stream_;
  std::span<std::byte> callers_workspace_;
  std::span<const View> outputs_;  // if they are known from the start
  std::size_t next_ = 0;           // step
};

}  // namespace

void run_flow(const FunctionState& function, std::span<const ConstView> inputs,
              CallOutputs& outputs, ContextState& context, Profile* profile) {
  if (!context.flow) context.flow = std::make_shared<FlowState>();
  FlowRunner(function, context, profile).run(inputs, outputs);
}

}  // namespace kiln::runtime
