#include "cli/reproducer.h"

#include <fmt/core.h>

#include <deque>

#include "check/stages.h"
#include "runner/npy.h"

namespace kiln::cli {

std::string write_reproducer(const Reproducer& reproducer, const CheckOptions& options,
                             const std::filesystem::path& directory) {
  std::error_code error;
  std::filesystem::create_directories(directory, error);
  if (error) {
    throw Error(Error::Kind::resource, fmt::format("cannot make the directory '{}': {}",
                                                   directory.string(), error.message()));
  }
  std::deque<runtime::OutputFile> files;
  files.emplace_back(directory / "source.kiln").write(reproducer.source);
  files.emplace_back(directory / "before.kiln").write(reproducer.before);
  std::string inputs;
  for (std::size_t k = 0; k < reproducer.inputs.size(); ++k) {
    const std::string name = fmt::format("in{}.npy", k);
    runner::write_npy(files.emplace_back(directory / name), reproducer.inputs[k]);
    files.back().close();
    inputs += " --input " + name;
  }
  for (runtime::OutputFile& file : files) file.commit();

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
