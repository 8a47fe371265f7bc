#include "cli/commands.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <deque>
#include <map>

#include "cli/bench.h"
#include "cli/npy.h"
#include "driver/emit.h"

namespace kiln::cli {
namespace {

CompileOptions options_of(const Request& request) {
  CompileOptions options = request.options;
  if (request.dump_after.empty()) return options;
  options.after_pass = [&wanted = request.dump_after](std::string_view pass,
                                                      std::string_view text) {
    if (std::ranges::count(wanted, pass) + std::ranges::count(wanted, "all") > 0)
      fmt::print(stderr, "// after {}\n{}\n", pass, text);
  };
  return options;
}

struct Compiled {
  ir::Function source;
  Module module;
  CompiledFunction function;
  double seconds;  // to read and compile
};

Compiled compile_entry(const Request& request) {
  const auto start = std::chrono::steady_clock::now();
  const Program program = Program::load(request.program);
  CompileOptions options = options_of(request);
  const ir::Function source = driver::select_function(program, options.entry);
  options.entry = source.name;
  const Module module = kiln::compile(program, options);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  return {source, module, module.function(options.entry), elapsed.count()};
}

// Binds the weights among the inputs, and returns the other arguments.
Arguments bind_arguments(const Request& request, Compiled& compiled, Context& context) {
  std::vector<Array> given = make_inputs(compiled.source, request.inputs, request.sizes);
  std::vector<Weight> weights;
  std::vector<Array> inputs;
  for (std::size_t input = 0; input < given.size(); ++input) {
    const std::string& name = compiled.source.parameters[input]->name;
    if (std::ranges::count(request.options.weights, name) > 0) {
      weights.push_back({name, given[input].view()});
    } else {
      inputs.push_back(std::move(given[input]));
    }
  }
  compiled.function = compiled.module.bind(weights, context).function(compiled.source.name);
  return {compiled.function, std::move(inputs)};
}

Context context_of(const Request& request) {
  return request.threads > 0 ? Context(request.threads) : Context();
}

// No file is replaced until all are written.
void save(std::span<const Array> arrays, std::span<const std::string> paths) {
  std::deque<OutputFile> files;
  for (const Array& array : arrays) {
    OutputFile& file = files.emplace_back(paths[files.size()]);
    if (!file.target().empty() &&
        std::ranges::count(files, file.target(), &OutputFile::target) > 1) {
      throw Error(Error::Kind::argument,
                  fmt::format("two outputs name the same file, '{}'", file.target().string()));
    }
    write_npy(file, array);
    file.close();
  }
  for (OutputFile& file : files) file.commit();
}

}  // namespace

void run(const Request& request) {
  Compiled compiled = compile_entry(request);
  const std::size_t results = compiled.function.signature().outputs.size();
  if (!request.outputs.empty() && request.outputs.size() != results) {
    throw Error(Error::Kind::argument,
                fmt::format("{}: needs {} --output, one for each result, but got {}",
                            compiled.function.name(), results, request.outputs.size()));
  }
  Context context = context_of(request);
  const Arguments arguments = bind_arguments(request, compiled, context);
  compiled.function(arguments.input_views, arguments.output_views, context);
  if (!request.outputs.empty()) return save(arguments.outputs, request.outputs);
  for (std::size_t output = 0; output < results; ++output) {
    const Array& array = arguments.outputs[output];
    print_to_stdout(fmt::format("output {}: {}\n{}\n", output,
                                runtime::describe(array.type(), array.shape()),
                                format_elements(array)));
  }
}

void compile(const Request& request) {
  const std::map<std::string, driver::Artifact> artifacts = {{"ir", driver::Artifact::kiln_ir},
                                                             {"llvm", driver::Artifact::llvm_ir},
                                                             {"asm", driver::Artifact::assembly},
                                                             {"object", driver::Artifact::object}};
  const Program program = Program::load(request.program);
  const CompileOptions options = options_of(request);
  if (artifacts.contains(request.emit))
    return write_text(request.file, driver::emit(program, options, artifacts.at(request.emit)));
  const std::vector<std::byte> module = compile_to_bytes(program, options);
  write_text(request.file, {reinterpret_cast<const char*>(module.data()), module.size()});
}

void bench(const Request& request) {
  Compiled compiled = compile_entry(request);
  Context context = context_of(request);
  const Arguments arguments = bind_arguments(request, compiled, context);
  const Timing timing =
      time_calls(compiled.function, arguments.input_views, arguments.output_views, context);
  if (request.json) return print_to_stdout(format_json(timing, compiled.seconds));
  const Limits limits = measure_limits(timing.threads, timing.footprint_bytes);
  print_to_stdout(format_table(timing, compiled.seconds, limits));
}

}  // namespace kiln::cli
