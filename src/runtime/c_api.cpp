// The C functions, each a thin layer over kiln/module.h that turns exceptions into a status.
#include <fmt/core.h>

#include <algorithm>
#include <memory_resource>
#include <new>

#include "kiln/module.h"
#include "kiln/runtime_c.h"

// NOLINTBEGIN(readability-identifier-naming): the header names these for C
struct kiln_context {
  kiln::Context context;
};

struct kiln_function {
  kiln::CompiledFunction function;
  std::vector<kiln_parameter> inputs;
  std::vector<kiln_parameter> outputs;
};

struct kiln_module {
  kiln::Module module;
  std::vector<kiln_function> functions;
};
// NOLINTEND(readability-identifier-naming)

namespace kiln::c_api {
namespace {

static_assert(KILN_MAX_RANK == Extents::kMaxRank);
static_assert(KILN_F8E5M2FNUZ == static_cast<int>(f8E5M2FNUZ));
static_assert(KILN_ERROR_INTERNAL == 1 + static_cast<int>(Error::Kind::internal));

// An array outlives all of a thread's destructors, any of which may make a call.
thread_local char last_error[2048];

kiln_status note_failure(kiln_status status, std::string_view message) {
  last_error[message.copy(last_error, sizeof last_error - 1)] = '\0';
  return status;
}

template <class Action>
kiln_status guarded(const Action& action) noexcept try {
  action();
  return KILN_OK;
} catch (const Error& error) {
  return note_failure(static_cast<kiln_status>(1 + static_cast<int>(error.kind())), error.what());
} catch (const std::bad_alloc&) {
  return note_failure(KILN_ERROR_RESOURCE, "out of memory");
} catch (const std::exception& error) {
  return note_failure(KILN_ERROR_INTERNAL, error.what());
}

template <class Pointer>
Pointer required(Pointer pointer, const char* name) {
  if (!pointer) throw Error(Error::Kind::argument, fmt::format("'{}' is null", name));
  return pointer;
}

template <class T>
std::span<T> required(T* items, std::size_t count, const char* name) {
  return {count > 0 ? required(items, name) : items, count};
}

// Clears it first, so that freeing it is safe after a failure.
template <class T>
T*& result_in(T** place, const char* name) {
  return *required(place, name) = nullptr;
}

View view_from_c(const kiln_view& given) {
  if (given.type < 0 || given.type > KILN_F8E5M2FNUZ)
    throw Error(Error::Kind::argument, fmt::format("{} is not a kiln_dtype", given.type));
  if (given.rank < 0 || given.rank > KILN_MAX_RANK) {
    throw Error(Error::Kind::argument,
                fmt::format("a view has rank {}, but a rank must be from 0 to {}", given.rank,
                            KILN_MAX_RANK));
  }
  if ((given.flags & ~std::uint64_t{KILN_VIEW_ON_DEVICE}) != 0)
    throw Error(Error::Kind::argument, fmt::format("a view has unknown flags, {:#x}", given.flags));
  View dense(given.data, static_cast<DType>(given.type), std::span(given.shape, given.rank));
  if ((given.flags & KILN_VIEW_ON_DEVICE) != 0) dense = dense.on_device();
  return given.strides ? dense.with_strides(std::span(given.strides, given.rank)) : dense;
}

template <class Views>
void convert(std::span<const kiln_view> given, Views& views) {
  views.reserve(given.size());
  for (const kiln_view& view : given) views.push_back(view_from_c(view));
}

std::vector<kiln_parameter> parameters_of(const std::vector<Signature::Parameter>& tensors) {
  std::vector<kiln_parameter> parameters;
  for (const Signature::Parameter& tensor : tensors) {
    parameters.push_back(
        {.name = tensor.name.c_str(),
         .type = static_cast<std::int32_t>(tensor.type),
         .rank = static_cast<std::int32_t>(tensor.shape.size()),
         .is_strided = tensor.is_strided ? 1 : 0,
         .alias = tensor.alias ? static_cast<std::int32_t>(*tensor.alias) : -1,
         .is_unsigned = tensor.is_unsigned ? 1 : 0,
         .is_computed = std::ranges::any_of(tensor.shape, &Signature::Axis::is_computed) ? 1 : 0});
    std::ranges::transform(tensor.shape, parameters.back().shape,
                           [](const Signature::Axis& axis) { return axis.size.value_or(-1); });
  }
  return parameters;
}

void check_room(const kiln_function& function, const kiln_view* outputs, std::size_t count) {
  if (count != function.outputs.size()) {
    throw Error(Error::Kind::argument,
                fmt::format("{}: has {} outputs, but got room for {}", function.function.name(),
                            function.outputs.size(), count));
  }
  required(outputs, count, "outputs");
}

// Keeps its `data` and `flags`.
void set_shape(kiln_view& view, std::int32_t type, const Extents& shape) {
  view = {view.data, type, shape.rank(), {}, nullptr, view.flags};
  std::ranges::copy(shape, view.shape);
}

kiln_module* wrap(const Module& module) {
  std::vector<kiln_function> functions;
  for (const std::string& name : module.function_names()) {
    const CompiledFunction function = module.function(name);
    functions.push_back({function, parameters_of(function.signature().inputs),
                         parameters_of(function.signature().outputs)});
  }
  return new kiln_module{module, std::move(functions)};
}

}  // namespace
}  // namespace kiln::c_api

namespace api = kiln::c_api;

const char* kiln_version() { return KILN_VERSION; }

const char* kiln_last_error() { return api::last_error; }

kiln_status kiln_context_create(int threads, kiln_context** context) {
  return api::guarded([&] {
    kiln_context*& result = api::result_in(context, "context");
    result = new kiln_context{threads == 0 ? kiln::Context() : kiln::Context(threads)};
  });
}

kiln_status kiln_context_create_on_pool(int threads, kiln_parallel_for parallel_for, void* user,
                                        kiln_context** context) {
  return api::guarded([&] {
    kiln_context*& result = api::result_in(context, "context");
    api::required(parallel_for, "parallel_for");
    const auto borrow = [=](int workers, const std::function<void(int)>& work) {
      using Work = std::function<void(int)>;
      const auto run = [](void* job, int worker) { (*static_cast<const Work*>(job))(worker); };
      parallel_for(user, workers, run, const_cast<Work*>(&work));
    };
    result = new kiln_context{kiln::Context(threads, borrow)};
  });
}

kiln_status kiln_context_use_workspace(kiln_context* context, void* memory, size_t bytes) {
  return api::guarded([&] {
    api::required(context, "context")
        ->context.use_workspace({static_cast<std::byte*>(memory), memory ? bytes : 0});
  });
}

kiln_status kiln_context_use_stream(kiln_context* context, void* stream) {
  return api::guarded([&] { api::required(context, "context")->context.use_stream(stream); });
}

kiln_status kiln_context_synchronize(kiln_context* context) {
  return api::guarded([&] { api::required(context, "context")->context.synchronize(); });
}

kiln_status kiln_context_release_memory(kiln_context* context) {
  return api::guarded(
      [&] { context ? context->context.release_memory() : kiln::release_memory(); });
}

void kiln_context_free(kiln_context* context) { delete context; }

kiln_status kiln_module_load(const char* file, kiln_module** module) {
  return api::guarded([&] {
    kiln_module*& result = api::result_in(module, "module");
    result = api::wrap(kiln::Module::load(api::required(file, "file")));
  });
}

kiln_status kiln_module_from_bytes(const void* bytes, size_t size, kiln_module** module) {
  return api::guarded([&] {
    kiln_module*& result = api::result_in(module, "module");
    result = api::wrap(kiln::Module::from_bytes(
        api::required(static_cast<const std::byte*>(bytes), size, "bytes")));
  });
}

kiln_status kiln_module_bind(const kiln_module* module, const char* const* names,
                             const kiln_view* weights, size_t count, kiln_context* context,
                             kiln_module** bound) {
  return api::guarded([&] {
    kiln_module*& result = api::result_in(bound, "bound");
    const kiln::Module& unbound = api::required(module, "module")->module;
    std::vector<kiln::Weight> named;
    for (const kiln_view& weight : api::required(weights, count, "weights")) {
      const char* const name = api::required(names, "names")[named.size()];
      named.push_back({api::required(name, "names[k]"), api::view_from_c(weight)});
    }
    result = api::wrap(context ? unbound.bind(named, context->context) : unbound.bind(named));
  });
}

void kiln_module_free(kiln_module* module) { delete module; }

const char* kiln_module_target(const kiln_module* module) {
  return module ? module->module.target().c_str() : nullptr;
}

size_t kiln_module_function_count(const kiln_module* module) {
  return module ? module->functions.size() : 0;
}

const char* kiln_module_function_name(const kiln_module* module, size_t index) {
  if (index >= kiln_module_function_count(module)) return nullptr;
  return module->functions[index].function.name().c_str();
}

kiln_status kiln_module_function(const kiln_module* module, const char* name,
                                 const kiln_function** function) {
  return api::guarded([&] {
    const kiln_function*& result = api::result_in(function, "function");
    const kiln::CompiledFunction found =
        api::required(module, "module")->module.function(api::required(name, "name"));
    result = &*std::ranges::find_if(module->functions, [&](const kiln_function& candidate) {
      return candidate.function.name() == found.name();
    });
  });
}

size_t kiln_function_input_count(const kiln_function* function) {
  return function ? function->inputs.size() : 0;
}

size_t kiln_function_output_count(const kiln_function* function) {
  return function ? function->outputs.size() : 0;
}

const kiln_parameter* kiln_function_input(const kiln_function* function, size_t index) {
  return index < kiln_function_input_count(function) ? &function->inputs[index] : nullptr;
}

const kiln_parameter* kiln_function_output(const kiln_function* function, size_t index) {
  return index < kiln_function_output_count(function) ? &function->outputs[index] : nullptr;
}

kiln_status kiln_function_result_shapes(const kiln_function* function, const kiln_view* inputs,
                                        size_t input_count, kiln_view* outputs,
                                        size_t output_count) {
  return api::guarded([&] {
    std::vector<kiln::ConstView> views;
    api::convert(api::required(inputs, input_count, "inputs"), views);
    const std::vector<kiln::Extents> shapes =
        api::required(function, "function")->function.result_shapes(views);
    api::check_room(*function, outputs, output_count);
    for (std::size_t output = 0; output < output_count; ++output)
      api::set_shape(outputs[output], function->outputs[output].type, shapes[output]);
  });
}

kiln_status kiln_function_workspace_bytes(const kiln_function* function, const kiln_view* inputs,
                                          size_t input_count, const kiln_context* context,
                                          size_t* bytes) {
  return api::guarded([&] {
    std::vector<kiln::ConstView> views;
    api::convert(api::required(inputs, input_count, "inputs"), views);
    const kiln::CompiledFunction& asked = api::required(function, "function")->function;
    *api::required(bytes, "bytes") = context ? asked.workspace_bytes(views, context->context)
                                             : asked.workspace_bytes(views, kiln::Context());
  });
}

kiln_status kiln_function_call(const kiln_function* function, const kiln_view* inputs,
                               size_t input_count, const kiln_view* outputs, size_t output_count,
                               kiln_context* context) {
  return api::guarded([&] {
    // The views lie on the stack, unless there are very many.
    std::byte room[64 * sizeof(kiln::View)];
    std::pmr::monotonic_buffer_resource memory(room, sizeof room);
    std::pmr::vector<kiln::ConstView> from(&memory);
    std::pmr::vector<kiln::View> to(&memory);
    api::convert(api::required(inputs, input_count, "inputs"), from);
    api::convert(api::required(outputs, output_count, "outputs"), to);
    const kiln::CompiledFunction& called = api::required(function, "function")->function;
    context ? called(from, to, context->context) : called(from, to);
  });
}

kiln_status kiln_function_call_allocating(const kiln_function* function, const kiln_view* inputs,
                                          size_t input_count, kiln_view* outputs,
                                          size_t output_count, kiln_allocate allocate, void* user,
                                          kiln_context* context) {
  return api::guarded([&] {
    std::vector<kiln::ConstView> views;
    api::convert(api::required(inputs, input_count, "inputs"), views);
    api::check_room(*api::required(function, "function"), outputs, output_count);
    api::required(allocate, "allocate");
    const kiln::CompiledFunction& called = function->function;
    const auto place = [&](std::size_t output, kiln::DType type, const kiln::Extents& shape) {
      const std::int64_t bytes = shape.count() * size_of(type);
      kiln_view& view = outputs[output];
      api::set_shape(view, static_cast<std::int32_t>(type), shape);
      view.data = allocate(user, output, bytes);
      if (view.data || bytes == 0) return api::view_from_c(view);
      throw kiln::Error(kiln::Error::Kind::resource,
                        fmt::format("{}: got no memory for the {} bytes of output {}",
                                    called.name(), bytes, output));
    };
    context ? called.call_allocating(views, place, context->context)
            : called.call_allocating(views, place);
  });
}
