#include "runtime/gpu_executor.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <map>

#include "runtime/device_queue.h"
#include "runtime/workspace.h"

namespace kiln::runtime {
namespace {

using Direction = Device::Direction;

// What the functions of a module share.
struct DeviceCode {
  DeviceCode(Device& device, const Code& code) : device(device), image(device.load(*code.image)) {}
  DeviceCode(const DeviceCode&) = delete;
  DeviceCode& operator=(const DeviceCode&) = delete;
  ~DeviceCode() { device.unload(image); }

  std::byte* upload(const Buffer& data) {
    const auto [entry, is_new] = constants.try_emplace(&data);
    if (is_new) {
      entry->second = Buffer(data.size(), "a constant", &device);
      device.copy_now(View(entry->second.data(), i8, {data.size()}).on_device(),
                      ConstView(data.data(), i8, {data.size()}), device.own_stream());
    }
    return entry->second.data();
  }

  Device& device;
  void* image;
  std::map<const void*, Buffer> constants;
  Buffer nowhere;  // for empty tensor maps
};

// Kernels cannot work on such memory where it is.
bool needs_staging(const ConstView& view) {
  return !view.is_on_device() ||
         reinterpret_cast<std::uintptr_t>(view.data()) % kDeviceAlignment != 0;
}

// An empty view becomes one of a single element at `nowhere`, which its kernel never asks for.
Device::Window window_of(const TensorMap& map, const Call& call, const std::byte* nowhere) {
  const Frame& frame = call.context.frame;
  const auto bytes = [&](Register count) {
    return static_cast<std::uint64_t>(frame[count]) * map.element_bytes;
  };
  Device::Window window{.address = frame[map.address] + bytes(map.offset)};
  for (const TensorMap::Axis& axis : map.axes) {
    const std::int64_t size = frame[axis.size];
    if (size > std::numeric_limits<std::int32_t>::max()) {
      throw Error(Error::Kind::argument,
                  fmt::format("{}: TMA cannot copy along an axis of {}; compile for sm_90",
                              call.plan.name, size));
    }
    if (size < 1) window.address = reinterpret_cast<std::uintptr_t>(nowhere);
    window.sizes[window.rank] = static_cast<std::uint32_t>(std::max<std::int64_t>(size, 1));
    window.strides[window.rank] = frame[axis.stride] > 0 ? bytes(axis.stride) : kDeviceAlignment;
    window.box[window.rank++] = axis.box;
  }
  return window;
}

class GpuExecutor final : public Executor {
 public:
  GpuExecutor(const Plan& plan, std::shared_ptr<DeviceCode> code,
              std::span<const Code::Kernel> kernels)
      : code_(std::move(code)), device_(code_->device), is_used_(plan.registers.size()) {
    for (const Code::Kernel& kernel : kernels) {
      kernels_.push_back(device_.find_kernel(code_->image, kernel.symbol));
      names_.push_back(kernel.symbol);
    }
    for (const Constant& constant : plan.constants)
      constants_.push_back(code_->upload(*constant.data));
    std::vector<Assertion> assertions;
    for (const auto& step : plan.steps) {
      if (const auto* launch = std::get_if<Launch>(&step)) {
        for (const Register argument : launch->arguments) is_used_[argument] = true;
        if (!launch->tensor_maps.empty() && !code_->nowhere.data())
          code_->nowhere = Buffer(kDeviceAlignment, "an empty tensor", &device_);
      } else {
        const Assertion& assertion = assertions.emplace_back(std::get<Assertion>(step));
        is_used_[assertion.address] = true;
        if (assertion.index) is_used_[assertion.index->address] = true;
        notes_.push_back(device_.find_kernel(
            code_->image, assertion.index ? kNoteStrayIndexKernel : kNoteFailureKernel));
      }
    }
    for (const Signature::Parameter& output : plan.signature.outputs) {
      if (output.alias) is_used_[plan.inputs[*output.alias].address] = true;
    }
    if (assertions.empty()) return;
    assertions_ = std::make_shared<const std::vector<Assertion>>(std::move(assertions));
  }

  Device* device() const override { return &device_; }

  std::int64_t workspace_bytes(const Plan& plan, const Frame& frame,
                               int /*threads*/) const override {
    return with_room_to_align(plan, slot_bytes(plan, frame));
  }

  void run(const Call& call) const override {
    DeviceQueue& queue = queue_of(call.context, device_);
    const Stream stream = call.context.stream.value_or(nullptr);
    const bool waits = check_arguments(call) || !call.context.stream;
    if (waits || call.profile)
      device_.require_running(stream, "a call with host memory or a profile");
    queue.start_call(stream);
    place_temporaries(call, queue);
    try {
      stage_arguments(call, queue, stream);
      take_steps(call, queue, stream);
      for (std::size_t output = 0; output < call.outputs.size(); ++output) {
        const View& view = call.outputs[output];
        const std::int64_t bytes = call.context.frame.bytes_of(call.inputs.size() + output);
        if (bytes == 0 || !needs_staging(view)) continue;
        device_.copy(view.is_on_device() ? Direction::within_device : Direction::to_host,
                     view.data(), call.context.frame.address(call.plan.outputs[output].address),
                     bytes, stream);
      }
    } catch (const Error&) {
      abandon(queue, stream, waits);
      throw;
    }
    waits ? queue.finish(stream) : queue.end_call(stream);
  }

 private:
  // Copies may still be using the caller's memory. The error to report is the earlier one.
  static void abandon(DeviceQueue& queue, Stream stream, bool waits) try {
    waits ? queue.finish(stream) : queue.end_call(stream);
  } catch (const Error&) {
    return;
  }

  // Refuses the memory of another GPU. Returns whether the call copies any of the host's.
  bool check_arguments(const Call& call) const {
    const std::size_t inputs = call.inputs.size();
    bool copies = false;
    for (std::size_t position = 0; position < inputs + call.outputs.size(); ++position) {
      const ConstView view =
          position < inputs ? call.inputs[position] : ConstView(call.outputs[position - inputs]);
      if (call.context.frame.bytes_of(position) == 0) continue;
      if (!device_.can_reach(view))
        device_.refuse(view, call.plan.name + ": " + name_argument(call.plan, position));
      copies |= !view.is_on_device() &&
                (position >= inputs || is_used_[call.plan.inputs[position].address]);
    }
    return copies;
  }

  void place_temporaries(const Call& call, DeviceQueue& queue) const {
    const Plan& plan = call.plan;
    Frame& frame = call.context.frame;
    for (std::size_t k = 0; k < constants_.size(); ++k)
      frame.set_address(plan.constants[k].address, constants_[k]);
    const std::int64_t bytes = slot_bytes(plan, frame);
    if (call.profile) call.profile->workspace_bytes = bytes;
    if (call.context.given_workspace.data()) {
      place_slots(plan, frame, fit_workspace(plan, call.context.given_workspace, bytes));
    } else if (!device_.checks_accesses()) {
      place_slots(plan, frame, queue.take_buffer(bytes, "the workspace"));
    } else {
      for (const Slot& slot : plan.slots)
        frame.set_address(slot.address, queue.take_buffer(frame[slot.bytes], "a temporary"));
    }
  }

  void stage_arguments(const Call& call, DeviceQueue& queue, Stream stream) const {
    const Plan& plan = call.plan;
    Frame& frame = call.context.frame;
    for (std::size_t input = 0; input < call.inputs.size(); ++input) {
      const ConstView& view = call.inputs[input];
      const Register address = plan.inputs[input].address;
      const std::int64_t bytes = frame.bytes_of(input);
      if (bytes == 0 || !is_used_[address] || !needs_staging(view)) continue;
      std::byte* const staged = queue.take_buffer(bytes, "an input");
      frame.set_address(address, staged);
      device_.copy(view.is_on_device() ? Direction::within_device : Direction::to_device, staged,
                   view.data(), bytes, stream);
    }
    for (std::size_t output = 0; output < call.outputs.size(); ++output) {
      const std::int64_t bytes = frame.bytes_of(call.inputs.size() + output);
      if (bytes == 0 || !needs_staging(call.outputs[output])) continue;
      const std::optional<std::size_t>& alias = plan.signature.outputs[output].alias;
      frame.set_address(plan.outputs[output].address,
                        alias ? frame.address(plan.inputs[*alias].address)
                              : queue.take_buffer(bytes, "an output"));
    }
  }

  void take_steps(const Call& call, DeviceQueue& queue, Stream stream) const {
    std::size_t number = 0;  // of the next assertion
    for (const auto& step : call.plan.steps) {
      if (const auto* launch = std::get_if<Launch>(&step)) {
        queue_launch(*launch, call, stream);
        continue;
      }
      const Frame& frame = call.context.frame;
      const Assertion& assertion = (*assertions_)[number];
      std::vector<std::int64_t>& arguments = call.context.kernel_arguments;
      arguments = {frame[assertion.address],
                   reinterpret_cast<std::intptr_t>(queue.watch(assertions_)),
                   reinterpret_cast<std::intptr_t>(&assertion)};
      if (const auto& index = assertion.index)
        arguments.insert(arguments.end(), {frame[index->address], frame[index->size]});
      device_.launch({notes_[number++], arguments}, stream, nullptr);
    }
  }

  void queue_launch(const Launch& launch, const Call& call, Stream stream) const {
    const Frame& frame = call.context.frame;
    const std::int64_t tasks =
        checked(frame[launch.tasks], call.plan, "a kernel's number of tasks");
    if (tasks <= 0) return;
    std::vector<std::int64_t>& arguments = call.context.kernel_arguments;
    arguments.clear();
    for (const Register argument : launch.arguments) arguments.push_back(frame[argument]);
    std::int64_t& first = arguments.emplace_back(0);

    Profile::Kernel* measured = nullptr;
    if (call.profile) {
      measured = &call.profile->kernels.emplace_back(Profile::Kernel{
          launch.description, 0, estimate(frame[launch.bytes]), estimate(frame[launch.flops]),
          static_cast<int>(std::min<std::int64_t>(tasks, std::numeric_limits<int>::max())),
          std::nullopt, names_[launch.kernel]});
    }
    std::array<Device::Window, Device::kMostTensorMaps> windows;
    std::ranges::transform(launch.tensor_maps, windows.begin(), [&](const TensorMap& map) {
      return window_of(map, call, code_->nowhere.data());
    });
    const std::int64_t workgroups =
        launch.is_persistent ? std::min<std::int64_t>(tasks, device_.cores()) : tasks;
    while (first < workgroups) {
      const std::int64_t count =
          std::min(workgroups - first, device_.max_workgroups(std::max(launch.threads, 1)));
      device_.launch(
          {kernels_[launch.kernel], arguments, count, launch.threads, frame[launch.scratch_bytes],
           std::span(windows).first(launch.tensor_maps.size())},
          stream, measured);
      first += count;
    }
  }

  std::shared_ptr<DeviceCode> code_;
  Device& device_;
  std::vector<void*> kernels_;
  std::vector<std::string> names_;
  std::vector<std::byte*> constants_;
  std::vector<bool> is_used_;  // for each register, whether the GPU gets its value
  Assertions assertions_;      // null if there are none
  std::vector<void*> notes_;   // the kernel for each
};

}  // namespace

DeviceQueue& queue_of(ContextState& context, Device& device) {
  for (DeviceQueue& queue : context.queues) {
    if (&queue.device() == &device) return queue;
  }
  return context.queues.emplace_back(device);
}

std::vector<Entry> load_on_gpu(const Variant& variant) {
  const auto code = std::make_shared<DeviceCode>(open_device(variant.code.target), variant.code);
  std::span<const Code::Kernel> kernels = variant.code.kernels;
  std::vector<Entry> entries;
  for (const Plan& plan : variant.plans) {
    const std::size_t count = count_kernels(plan);
    entries.push_back({plan, std::make_unique<GpuExecutor>(plan, code, kernels.first(count))});
    kernels = kernels.subspan(count);
  }
  return entries;
}

}  // namespace kiln::runtime
