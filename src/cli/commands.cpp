#include "cli/commands.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <map>
#include <optional>

#include "cli/progress.h"
#include "driver/emit.h"
#include "driver/launch_plan.h"
#include "onnx/import.h"
#include "runner/npy.h"
#include "runner/output.h"
#include "runner/saved.h"
#include "runtime/files.h"
#include "runtime/format.h"

namespace kiln::cli {
namespace {

using Contents = std::shared_ptr<const runtime::Buffer>;  // of the program's file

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

// A damaged module is better reported as that than as bad text.
bool is_module(const Request& request, std::span<const std::byte> bytes) {
  return runtime::looks_like_module(bytes) || request.program.ends_with(".kmod");
}

// Null for the text in a regular file, which `Program::load` reads without holding its weights.
Contents read_unless_text(const Request& request) {
  std::error_code ignored;
  if (std::filesystem::is_regular_file(request.program, ignored)) {
    std::array<char, 8> start{};
    std::ifstream file(request.program, std::ios::binary);
    if (file.read(start.data(), start.size()) &&
        !is_module(request, std::as_bytes(std::span(start))))
      return nullptr;
  }
  return runtime::read_file(request.program);
}

// Dumps would break into the line.
std::optional<Progress> show_compiling(const Request& request) {
  if (!request.dump_after.empty()) return std::nullopt;
  return Progress("compiling " + std::filesystem::path(request.program).filename().string());
}

// With `is_called_once`, the model is compiled for the very inputs of the request.
onnx::Options model_options(const Request& request, bool is_called_once) {
  onnx::Options options{{.sizes = request.sizes}};
  const auto read = [](const std::string& file, const std::string& name, DType type) {
    return runner::read_npy(file, type, fmt::format("input '{}'", name));
  };
  for (const auto& [name, file] : request.fixed)
    options.fixed[name] = [=](DType type) { return read(file, name, type); };
  options.on_data_file = [&request](const std::filesystem::path& file) {
    runner::check_outputs({file}, {request.file});
    runner::check_outputs({file}, request.call.outputs);
  };
  if (!is_called_once) return options;
  options.argument = [=, &files = request.call.inputs](std::size_t position,
                                                       const std::string& name,
                                                       DType type) -> std::optional<OwnedTensor> {
    std::error_code ignored;
    // A pipe can be read only once, and that is for the call.
    if (position >= files.size() || runner::input_files({files[position]}).empty() ||
        (std::filesystem::exists(files[position], ignored) &&
         !std::filesystem::is_regular_file(files[position], ignored))) {
      return std::nullopt;
    }
    return read(files[position], name, type);
  };
  return options;
}

Program parse_program(const Request& request, const Contents& contents, bool is_called_once) {
  if (contents && is_module(request, contents->bytes())) {
    throw Error(Error::Kind::argument,
                fmt::format("'{}' is a compiled module, which only 'run' and 'bench' take",
                            request.program));
  }
  const std::string_view text =
      contents ? std::string_view(reinterpret_cast<const char*>(contents->data()), contents->size())
               : "";
  if (onnx::looks_like_model(text))
    return onnx::parse(text, request.program, model_options(request, is_called_once));
  if (onnx::is_model_file(request.program))
    return onnx::load(request.program, model_options(request, is_called_once));
  if (!request.fixed.empty())
    throw Error(Error::Kind::argument,
                fmt::format("'{}' is no ONNX model, so --fix cannot apply", request.program));
  return contents ? Program::parse(text, request.program) : Program::load(request.program);
}

// A flag for the compiler is let pass if the module bears it out.
runner::Callee load_saved(const Request& request, const Contents& contents) {
  const CompileOptions& options = request.options;
  const auto refuse_if = [&](bool is_given, const std::string& flag) {
    if (!is_given) return;
    throw Error(Error::Kind::argument,
                fmt::format("'{}' is already compiled, so {} cannot apply", request.program, flag));
  };
  refuse_if(!request.dump_after.empty(), "--dump-after");
  refuse_if(!request.schedule_file.empty(), "--schedule");
  refuse_if(!request.fixed.empty(), "--fix");
  refuse_if(!options.data_tiling, "--no-data-tiling");
  refuse_if(!options.winograd, "--no-winograd");
  refuse_if(options.tf32, "--tf32");
  refuse_if(options.fast_fp8, "--fast-fp8");
  refuse_if(!options.ptxas.empty(), "--ptxas");
  refuse_if(!options.strided.empty(), "--strided");
  runner::Callee callee = runner::load_callee(
      contents, request.program,
      {options.entry, request.is_target_given ? options.target : "", options.strict_fp});
  for (const std::string& weight : options.weights)
    refuse_if(std::ranges::count(callee.weights, weight) == 0, "--weight " + weight);
  return callee;
}

runner::Callee find_callee(const Request& request) {
  const Contents contents = read_unless_text(request);
  if (contents && is_module(request, contents->bytes())) return load_saved(request, contents);

  const auto progress = show_compiling(request);
  const auto start = std::chrono::steady_clock::now();
  const Program program = parse_program(request, contents, /*is_called_once=*/true);
  CompileOptions options = options_of(request);
  const ir::Function source = driver::select_function(program, options.entry);
  options.entry = source.name;
  const Module module = kiln::compile(program, options);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  return {module,
          driver::plan_signature(source),
          options.weights,
          {"compile", elapsed.count(), module.target()}};
}

}  // namespace

Program load_program(const Request& request) {
  return parse_program(request, read_unless_text(request), /*is_called_once=*/false);
}

void run(const Request& request) { runner::run(find_callee(request), request.call); }

void compile(const Request& request) {
  const std::map<std::string, driver::Artifact> artifacts = {{"ir", driver::Artifact::kiln_ir},
                                                             {"llvm", driver::Artifact::llvm_ir},
                                                             {"asm", driver::Artifact::assembly},
                                                             {"object", driver::Artifact::object}};
  auto progress = show_compiling(request);
  const Program program = load_program(request);
  const CompileOptions options = options_of(request);
  if (request.emit != "module") {
    const std::string text = request.emit == "schedule"
                                 ? schedule_of(program, options).text()
                                 : driver::emit(program, options, artifacts.at(request.emit));
    progress.reset();
    return runner::write_text(request.file, text);
  }
  if (request.file != "-") return compile_to_file(program, request.file, options);
  const std::vector<std::byte> module = compile_to_bytes(program, options);
  progress.reset();
  runner::print_to_stdout({reinterpret_cast<const char*>(module.data()), module.size()});
}

void bench(const Request& request) { runner::bench(find_callee(request), request.call); }

}  // namespace kiln::cli
