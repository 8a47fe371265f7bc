#include "runtime/variant.h"

#include <algorithm>
#include <map>
#include <new>
#include <tuple>

#include "runtime/access.h"
#include "runtime/device.h"
#include "runtime/format.h"

namespace kiln::runtime {
namespace {

// Says in any error what was being loaded.
Module loading(const std::string& name, const std::function<Module()>& load) try {
  return load();
} catch (const Error& error) {
  throw Error(error.kind(), "cannot load " + name + ": " + error.what());
} catch (const std::bad_alloc&) {
  throw Error(Error::Kind::resource, "cannot load " + name + ": out of memory");
}

}  // namespace

std::size_t count_kernels(const Plan& plan) {
  std::size_t count = 0;
  for (const auto& step : plan.steps) {
    if (const auto* launch = std::get_if<Launch>(&step))
      count = std::max(count, static_cast<std::size_t>(launch->kernel) + 1);
  }
  return count;
}

Module load_module(std::vector<Variant> variants) {
  const auto kept = std::make_shared<const std::vector<Variant>>(std::move(variants));
  std::multimap<std::tuple<int, std::string_view, std::size_t>, const Variant*, std::greater<>>
      best_first;
  for (const Variant& variant : *kept) {
    // Any GPU comes before the host, the latest first. AMD's code runs on one chip only.
    const Code& code = variant.code;
    const bool is_gpu = code.architecture == "cuda" || code.architecture == "hip";
    best_first.insert({{is_gpu ? capability_of(code.target) : 0,
                        is_gpu ? std::string_view(code.target) : "", code.features.size()},
                       &variant});
  }
  std::string refusals;
  for (const auto& [rank, variant] : best_first) {
    try {
      return make_module(load_entries(*variant), variant->bind_plan, variant->code.target, kept);
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::resource) throw;
      refusals += (refusals.empty() ? "" : "; ") + std::string(error.what());
    }
  }
  throw Error(Error::Kind::resource, refusals);
}

Module load_module(const std::shared_ptr<const Buffer>& contents, const std::filesystem::path& file,
                   const std::function<void(std::vector<Variant>&)>& choose) {
  return loading("'" + file.string() + "'", [&] {
    std::vector<Variant> variants = read_module(contents);
    if (choose) choose(variants);
    return load_module(std::move(variants));
  });
}

Module load_module(std::span<const std::byte> bytes) {
  return loading("the module", [&] { return load_module(read_module(bytes)); });
}

}  // namespace kiln::runtime
