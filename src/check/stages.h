// A function at every stage of compilation, and the comparison of their results.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "driver/emit.h"
#include "driver/pipeline.h"
#include "interp/oracle.h"
#include "kiln/check.h"

namespace kiln::checking {

// The stages before and after the passes.
inline constexpr std::string_view kSource = "source";
inline constexpr std::string_view kCodegen = "codegen";

// What is being checked. Tests plant their miscompiles here.
struct Compiler {
  std::span<const driver::Pass> passes;
  driver::Backend backend;
};

// The body of `kiln::check` and, without `arguments`, of `kiln::check_randomly`.
CheckReport check_with(const Compiler& compiler, const ir::Function& function,
                       std::optional<std::vector<interp::Array>> arguments,
                       const CheckOptions& options);

struct Stage {
  std::string_view name;
  driver::Effect effect = driver::Effect::exact;
  ir::Function function;
  bool is_unchanged = false;
  bool is_put_off = false;  // a GPU's threads are interpreted only once its code has been wrong
  std::optional<CompiledFunction> code;  // for the last stage
  std::string error;                     // if the stage could not be built

  // Over every comparison so far.
  std::int64_t changed = 0;  // elements that differ from the stage before
  double largest_error = 0;  // from the middle of what is permitted
};

struct Failure {
  std::size_t stage;
  std::string message;
  std::optional<std::size_t> result = {};
};

// Calls `code` on copies of those arguments that it updates.
std::vector<interp::Array> call(const CompiledFunction& code,
                                std::span<const interp::Array> arguments,
                                Profile* profile = nullptr);

// What the source says of one set of arguments: its results, or the assertion that fails.
struct Reference {
  Reference(const ir::Function& function, std::span<const interp::Array> arguments, bool strict_fp);

  std::optional<interp::Oracle> oracle;
  std::optional<Error> assertion;
};

class Stages {
 public:
  // The source, each pass, and the compiled code. It stops at a stage that fails to build.
  Stages(const Compiler& compiler, const ir::Function& source);

  std::optional<Failure> compare(std::span<const interp::Array> arguments,
                                 const Reference& reference);

  const std::vector<Stage>& all() const { return stages_; }

  // The failure, and the kernel or op that writes the result.
  std::string describe(const Failure& failure) const;

  // Why the compiled code is not among the stages, if this machine cannot run it.
  const std::string& skipped() const { return skipped_; }

 private:
  std::optional<Failure> run(std::span<const interp::Array> arguments, const Reference& reference);

  std::vector<Stage> stages_;
  bool strict_fp_;
  std::string skipped_;
};

}  // namespace kiln::checking
