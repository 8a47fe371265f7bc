// The back ends that can run a saved module. Each turns its kind of image into executors.
#include <fmt/core.h>

#include "runtime/cpu_code.h"
#include "runtime/cpu_features.h"
#include "runtime/gpu_executor.h"
#include "runtime/variant.h"

namespace kiln::runtime {
namespace {

struct Loader {
  std::string_view architecture;
  std::vector<Entry> (*load)(const Variant& variant);
};

constexpr Loader kLoaders[] = {
    {kX86Architecture, load_on_cpu},
    {kArmArchitecture, load_on_cpu},
    {"cuda", load_on_gpu},
    {"hip", load_on_gpu},
    {"sim", load_on_gpu},
};

}  // namespace

std::vector<Entry> load_entries(const Variant& variant) {
  for (const Loader& loader : kLoaders) {
    if (loader.architecture == variant.code.architecture) return loader.load(variant);
  }
  throw Error(Error::Kind::resource,
              fmt::format("this kiln cannot run code for {}: it has no back end for '{}'",
                          variant.code.target, variant.code.architecture));
}

}  // namespace kiln::runtime
