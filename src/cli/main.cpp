// The `kiln` command: its flags and its exit status.
#include <CLI/CLI.hpp>
#include <charconv>
#include <csignal>
#include <iostream>

#include "cli/commands.h"
#include "driver/pipeline.h"
#include "runtime/thread_pool.h"

namespace kiln::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kBadUsage = 2;

NamedSize parse_size(const std::string& text) {
  const std::size_t equals = text.rfind('=');
  if (equals != std::string::npos) {
    NamedSize named{text.substr(0, equals)};
    const char* const last = text.data() + text.size();
    const auto [end, error] = std::from_chars(text.data() + equals + 1, last, named.size);
    if (error == std::errc() && end == last && named.size >= 0) return named;
  }
  throw CLI::ValidationError("--dim", "'" + text + "' is not NAME=SIZE with a size of 0 or more");
}

std::function<std::string(const std::string&)> names_pass_or(const char* other) {
  return [other](const std::string& name) -> std::string {
    try {
      if (!other || name != other) driver::find_pass(name);
      return {};
    } catch (const Error& error) {
      return error.what();
    }
  };
}

CLI::App& add_command(CLI::App& app, const char* name, const char* description, Request& request) {
  CLI::App& command = *app.add_subcommand(name, description);
  command.add_option("PROGRAM", request.program, "A file of kiln text or MLIR text")
      ->type_name("")
      ->required();
  command.add_option("--entry", request.options.entry, "The function, if there are several")
      ->type_name("NAME");
  command.add_option("--target", request.options.target, "cpu (default), cpu:<name> or interp")
      ->type_name("TARGET");
  command.add_flag("--strict-fp", request.options.strict_fp,
                   "Round as written, and reduce in index order");
  return command;
}

void add_layout_options(CLI::App& command, Request& request) {
  command.add_flag_callback(
      "--no-data-tiling", [&] { request.options.data_tiling = false; },
      "Let no matrix product pack its factors");
  command.add_option("--weight", request.options.weights, "A parameter to bind before the call")
      ->type_name("NAME")
      ->allow_extra_args(false);
}

void add_dump_option(CLI::App& command, Request& request) {
  command
      .add_option("--dump-after", request.dump_after,
                  "Print the IR to stderr after this pass, or after all")
      ->type_name("PASS|all")
      ->allow_extra_args(false)
      ->check(names_pass_or("all"));
}

void add_input_options(CLI::App& command, Request& request) {
  command
      .add_option("--input", request.inputs, "The next input; 'random' alone stands for them all")
      ->type_name("FILE.npy|random")
      ->allow_extra_args(false);
  command
      .add_option_function<std::vector<std::string>>(
          "--dim",
          [&](const std::vector<std::string>& texts) {
            for (const std::string& text : texts) request.sizes.push_back(parse_size(text));
          },
          "The size of a dimension of the random inputs")
      ->type_name("NAME=SIZE")
      ->allow_extra_args(false);
}

void add_call_options(CLI::App& command, Request& request) {
  add_dump_option(command, request);
  command.add_option("--threads", request.threads, "Default: one for each usable CPU")
      ->type_name("N")
      ->check(CLI::Range(1, runtime::ThreadPool::kMaxThreads).description(""));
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

  CLI::App& running = add_command(app, "run", "Compile a function and call it", request);
  add_call_options(running, request);
  running.add_option("--output", request.outputs, "The next result; default: print them all")
      ->type_name("FILE.npy")
      ->allow_extra_args(false);

  CLI::App& compiling = add_command(app, "compile", "Write a program's IR or code", request);
  add_dump_option(compiling, request);
  compiling.add_option("-o", request.file, "The file to write, or - for stdout")
      ->type_name("FILE")
      ->required();
  compiling.add_option("--emit", request.emit, "What to write")
      ->type_name("ir|llvm|asm|object")
      ->check(CLI::IsMember({"module", "ir", "llvm", "asm", "object"}).description(""));

  CLI::App& timing = add_command(app, "bench", "Time a function and each of its kernels", request);
  add_call_options(timing, request);
  timing.add_flag("--json", request.json, "Print one JSON object");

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

  for (CLI::App* command : {&running, &compiling, &timing, &rewriting, &explaining})
    add_layout_options(*command, request);

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadUsage;
  }
  if (running) {
    run(request);
  } else if (compiling) {
    compile(request);
  } else if (timing) {
    bench(request);
  } else if (checking) {
    return check(request) ? 0 : kFailure;
  } else if (rewriting) {
    opt(request);
  } else if (explaining) {
    explain(request);
  } else {
    std::cerr << app.help();
    return kBadUsage;
  }
  return 0;
}

}  // namespace
}  // namespace kiln::cli

int main(int argc, char** argv) {
  // A write that fails must be reported, and must not leave a temporary file behind.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    return kiln::cli::run_command_line(argc, argv);
  } catch (const std::bad_alloc&) {
    std::cerr << "error: out of memory\n";
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
  }
  return kiln::cli::kFailure;
}
