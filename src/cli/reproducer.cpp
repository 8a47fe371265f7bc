#include "cli/reproducer.h"

#include <fmt/core.h>

#include "check/stages.h"
#include "runner/npy.h"
#include "runner/output.h"

namespace kiln::cli {

std::string write_reproducer(const Reproducer& reproducer, const CheckOptions& options,
                             const std::filesystem::path& directory,
                             const std::vector<std::string>& checked_files) {
  std::error_code error;
  std::filesystem::create_directories(directory, error);
  if (error) {
    throw Error(Error::Kind::resource, fmt::format("cannot make the directory '{}': {}",
                                                   directory.string(), error.message()));
  }
  std::vector<std::string> paths = {directory / "source.kiln", directory / "before.kiln"};
  std::string inputs;
  for (std::size_t k = 0; k < reproducer.inputs.size(); ++k) {
    const std::string name = fmt::format("in{}.npy", k);
    paths.push_back(directory / name);
    inputs += " --input " + name;
  }
  runner::check_outputs(checked_files, paths);
  runner::Outputs files;
  files.add(paths[0]).write(reproducer.source);
  files.add(paths[1]).write(reproducer.before);
  for (std::size_t k = 0; k < reproducer.inputs.size(); ++k)
    runner::write_npy(files.add(paths[2 + k]), reproducer.inputs[k]);
  files.commit();

  const std::string& stage = reproducer.stage;
  const std::string flags =
      fmt::format("{}{}", options.target == "cpu" ? "" : " --target " + options.target,
                  options.strict_fp ? " --strict-fp" : "");
  std::string text = fmt::format("wrote a reproducer; in {}, run\n  kiln check source.kiln{}{}{}\n",
                                 directory.string(), flags,
                                 options.from.empty() ? "" : " --from " + options.from, inputs);
  if (stage == checking::kSource) return text;
  text += fmt::format("  kiln check before.kiln{} --from {}{}\n", flags, stage, inputs);
  if (stage != checking::kCodegen)
    text += fmt::format("  kiln opt before.kiln{} --pass {}\n", flags, stage);
  return text;
}

}  // namespace kiln::cli
