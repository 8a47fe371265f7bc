// The `kiln` command: its flags and its exit status.
#include <CLI/CLI.hpp>
#include <cstdlib>
#include <iostream>

#include "cli/commands.h"
#include "driver/pipeline.h"
#include "kiln/version.h"
#include "onnx/import.h"
#include "runner/output.h"
#include "runtime/device.h"
#include "runtime/stack.h"
#include "runtime/thread_pool.h"

namespace kiln::cli {
namespace {

using runner::kBadUsage;
using runner::kFailure;

runner::NamedSize parse_size(const std::string& text) {
  if (const auto named = runner::parse_size(text)) return *named;
  throw CLI::ValidationError("--dim", "'" + text + "' is not NAME=SIZE with a size of 0 or more");
}

std::pair<std::string, std::string> parse_fixed(const std::string& text) {
  const std::size_t equals = text.find('=');
  if (equals != text.npos) return {text.substr(0, equals), text.substr(equals + 1)};
  throw CLI::ValidationError("--fix", "'" + text + "' is not NAME=FILE.npy");
}

// "NAME" or "NAME=AXIS".
StridedInput parse_strided(const std::string& text) {
  if (text.find('=') == std::string::npos) return {text};
  const auto named = runner::parse_size(text);
  if (named && named->size < Extents::kMaxRank) return {named->name, static_cast<int>(named->size)};
  throw CLI::ValidationError("--strided", "'" + text + "' is not NAME or NAME=AXIS");
}

std::function<std::string(const std::string&)> names_pass_or(const char* other) {
  return [other](const std::string& name) -> std::string {
    try {
      if ((!other || name != other) && !driver::is_gpu_pass(name)) driver::find_pass(name);
      return {};
    } catch (const Error& error) {
      return error.what();
    }
  };
}

CLI::App& add_command(CLI::App& app, const char* name, const char* description, Request& request) {
  CLI::App& command = *app.add_subcommand(name, description);
  command
      .add_option("PROGRAM", request.program,
                  "kiln text, MLIR text, an ONNX model or, for run and bench, a module")
      ->type_name("")
      ->required();
  command.add_option("--entry", request.options.entry, "The function, if there are several")
      ->type_name("NAME");
  command
      .add_option("--target", request.options.target,
                  "cpu (default), cpu:<name>, interp, cuda[:<chip>], hip[:<chip>] or sim:<chip>")
      ->type_name("TARGET")
      ->each([&](const std::string&) { request.is_target_given = true; });
  command.add_flag("--strict-fp", request.options.strict_fp,
                   "Round as written, and reduce in index order");
  command.add_option("--schedule", request.schedule_file, "Choices that overrule kiln's own")
      ->type_name("FILE");
  command
      .add_option_function<std::vector<std::string>>(
          "--dim",
          [&](const std::vector<std::string>& texts) {
            for (const std::string& text : texts) request.call.sizes.push_back(parse_size(text));
          },
          "The size of a dimension of the random inputs, or of an ONNX model")
      ->type_name("NAME=SIZE")
      ->allow_extra_args(false);
  command
      .add_option_function<std::vector<std::string>>(
          "--fix",
          [&](const std::vector<std::string>& texts) {
            for (const std::string& text : texts) request.fixed.insert(parse_fixed(text));
          },
          "Make an input of an ONNX model a constant")
      ->type_name("NAME=FILE.npy")
      ->allow_extra_args(false);
  return command;
}

void add_layout_options(CLI::App& command, Request& request) {
  command.add_flag_callback(
      "--no-data-tiling", [&] { request.options.data_tiling = false; },
      "Let no matrix product pack its operands");
  command.add_flag_callback(
      "--no-winograd", [&] { request.options.winograd = false; },
      "Compute every convolution as a direct sum");
  command.add_flag("--tf32", request.options.tf32,
                   "Let a GPU cut the f32 operands of products to 11 bits");
  command.add_flag("--fast-fp8", request.options.fast_fp8,
                   "Let a GPU use fp8 matrix instructions, whose sums may keep only 14 bits");
  command
      .add_option("--ptxas", request.options.ptxas,
                  "Add machine code to the PTX, with this assembler")
      ->type_name("PROGRAM");
  command.add_option("--weight", request.options.weights, "A parameter to bind before the call")
      ->type_name("NAME")
      ->allow_extra_args(false);
}

void add_strided_option(CLI::App& command, Request& request) {
  command
      .add_option_function<std::vector<std::string>>(
          "--strided",
          [&](const std::vector<std::string>& texts) {
            for (const std::string& text : texts)
              request.options.strided.push_back(parse_strided(text));
          },
          "A parameter that takes any strides, and an axis whose stride is 1")
      ->type_name("NAME[=AXIS]")
      ->allow_extra_args(false);
}

// For the commands that make a module.
void add_module_options(CLI::App& command, Request& request) {
  command
      .add_option("--cache", request.options.cache, "Keep compiled modules here, and reuse them")
      ->type_name("DIRECTORY");
  add_strided_option(command, request);
  command
      .add_option("--dump-after", request.dump_after,
                  "Print the IR to stderr after this pass, or after all")
      ->type_name("PASS|all")
      ->allow_extra_args(false)
      ->check(names_pass_or("all"));
}

void add_input_options(CLI::App& command, Request& request) {
  command
      .add_option("--input", request.call.inputs,
                  "The next input; 'random' alone stands for them all")
      ->type_name("FILE.npy|random")
      ->allow_extra_args(false);
}

void add_threads_option(CLI::App& command, Request& request) {
  command.add_option("--threads", request.call.threads, "Default: one for each usable CPU")
      ->type_name("N")
      ->check(CLI::Range(1, runtime::ThreadPool::kMaxThreads).description(""));
}

void add_call_options(CLI::App& command, Request& request) {
  add_module_options(command, request);
  add_threads_option(command, request);
  command.add_flag("--perf-map", request.call.writes_perf_map,
                   "Name the kernels for perf, in /tmp/perf-PID.map");
  add_input_options(command, request);
}

void add_output_option(CLI::App& command, Request& request) {
  command.add_option("-o", request.file, "The file to write; default: stdout")->type_name("FILE");
}

int run_command_line(int argc, char** argv) {
  Request request;
  CLI::App app("Compiles tensor programs to fused machine code.", "kiln");
  app.set_version_flag("--version", "kiln " KILN_VERSION);
  app.require_subcommand(0, 1);

  CLI::App& running = add_command(app, "run", "Call a function", request);
  add_call_options(running, request);
  running
      .add_option("--output", request.call.outputs,
                  "The next result, or - for stdout; default: print them all")
      ->type_name("FILE.npy")
      ->allow_extra_args(false);

  CLI::App& compiling = add_command(app, "compile", "Save a module, or write IR or code", request);
  add_module_options(compiling, request);
  compiling.add_option("-o", request.file, "The file to write, or - for stdout")
      ->type_name("FILE")
      ->required();
  compiling.add_option("--emit", request.emit, "What to write; default: module")
      ->type_name("module|schedule|ir|llvm|asm|object")
      ->check(CLI::IsMember({"module", "schedule", "ir", "llvm", "asm", "object"}).description(""));

  CLI::App& timing = add_command(app, "bench", "Time a function and each of its kernels", request);
  add_call_options(timing, request);
  timing.add_flag("--json", request.call.json, "Print one JSON object");

  CLI::App& tuning = add_command(app, "tune", "Search for a quicker schedule, by timing", request);
  add_strided_option(tuning, request);
  add_threads_option(tuning, request);
  add_input_options(tuning, request);
  tuning.add_option("--seconds", request.seconds, "How long to search; default: 30")
      ->type_name("S")
      ->check([](const std::string& text) {
        return std::strtod(text.c_str(), nullptr) >= 0 ? "" : "it must be a number, 0 or more";
      });
  add_output_option(tuning, request);

  CLI::App& checking = add_command(app, "check", "Find the pass that changes the answer", request);
  add_input_options(checking, request);
  checking.add_option("--from", request.from, "Start at this pass, or at codegen")
      ->type_name("PASS")
      ->check(names_pass_or("codegen"));
  checking
      .add_option("--reproducer", request.reproducer,
                  "Where to write one; default: kiln-reproducer")
      ->type_name("DIRECTORY");
  checking.add_flag("--full-size", request.full_size, "Do not scale a large program down");

  CLI::App& rewriting = add_command(app, "opt", "Run single passes, and print the IR", request);
  rewriting.add_option("--pass", request.passes, "The next pass to run")
      ->type_name("NAME")
      ->allow_extra_args(false)
      ->check(names_pass_or(nullptr));
  add_output_option(rewriting, request);

  CLI::App& explaining =
      add_command(app, "explain", "List the kernels, and why they are so", request);
  explaining.add_flag("--html", request.html, "Write a page with the graph and each pass's IR");
  add_output_option(explaining, request);

  const CLI::App& listing = *app.add_subcommand("devices", "List the GPUs, and their targets");

  for (CLI::App* command : {&running, &compiling, &timing, &tuning, &rewriting, &explaining})
    add_layout_options(*command, request);

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadUsage;
  }
  request.call.program = request.program;
  if (compiling || rewriting || explaining)
    runner::check_outputs({request.program}, {request.file});
  if (onnx::is_model_file(request.program)) {
    for (const auto& [name, size] : std::exchange(request.call.sizes, {}))
      request.sizes[name] = size;
  } else if (!request.call.sizes.empty() && (compiling || rewriting || explaining)) {
    throw Error(Error::Kind::argument,
                "'" + request.program + "' is no ONNX file, so --dim cannot apply");
  }
  for (const auto& [name, file] : request.fixed) {
    runner::check_outputs({file}, {request.file});
    runner::check_outputs({file}, request.call.outputs);
  }
  if (!request.schedule_file.empty()) {
    // Only another schedule may replace it.
    if (!tuning && request.emit != "schedule") {
      runner::check_outputs({request.schedule_file}, {request.file});
      runner::check_outputs({request.schedule_file}, request.call.outputs);
    }
    request.options.schedule = Schedule::load(request.schedule_file);
  }
  if (running) {
    run(request);
  } else if (compiling) {
    compile(request);
  } else if (timing) {
    bench(request);
  } else if (tuning) {
    tune(request);
  } else if (checking) {
    return check(request) ? 0 : kFailure;
  } else if (rewriting) {
    opt(request);
  } else if (explaining) {
    explain(request);
  } else if (listing) {
    runner::print_to_stdout(runtime::describe_devices());
  } else {
    std::cerr << app.help();
    return kBadUsage;
  }
  return 0;
}

}  // namespace
}  // namespace kiln::cli

int main(int argc, char** argv) {
  return kiln::runner::run_main(
      [](int count, char** words) {
        return kiln::runtime::as_compiler(
            [&] { return kiln::cli::run_command_line(count, words); });
      },
      argc, argv);
}
