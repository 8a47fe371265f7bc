#include "runtime/variant.h"

#include <algorithm>
#include <map>
#include <new>

#include "runtime/access.h"
#include "runtime/files.h"
#include "runtime/format.h"

namespace kiln {
namespace runtime {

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
  std::multimap<std::pair<std::string_view, std::size_t>, const Variant*, std::greater<>>
      best_first;
  for (const Variant& variant : *kept) {
    // Any GPU comes before the host, and among one vendor's chips the later have greater names.
    const Code& code = variant.code;
    const bool is_gpu = code.architecture == "cuda" || code.architecture == "hip";
    best_first.insert(
        {{is_gpu ? std::string_view(code.target) : "", code.features.size()}, &variant});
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

Module load_module(std::span<const std::byte> bytes, const std::filesystem::path& file,
                   const std::function<void(std::vector<Variant>&)>& choose) {
  const auto failure = [&](Error::Kind kind, const char* cause) {
    const std::string name = file.empty() ? "the module" : "'" + file.string() + "'";
    return Error(kind, "cannot load " + name + ": " + cause);
  };
  try {
    std::vector<Variant> variants = read_module(bytes);
    if (choose) choose(variants);
    return load_module(std::move(variants));
  } catch (const Error& error) {
    throw failure(error.kind(), error.what());
  } catch (const std::bad_alloc&) {
    throw failure(Error::Kind::resource, "out of memory");
  }
}

}  // namespace runtime

Module Module::load(const std::filesystem::path& file) {
  return runtime::load_module(runtime::read_file(file), file);
}

Module Module::from_bytes(std::span<const std::byte> bytes) {
  return runtime::load_module(bytes, {});
}

void Module::save(const std::filesystem::path& file) const {
  runtime::write_file(file, to_bytes());
}

std::vector<std::byte> Module::to_bytes() const {
  if (state_->variants) return runtime::write_module(*state_->variants);
  throw Error(Error::Kind::argument,
              target() == "interp"
                  ? "the target interp makes no code, so its modules cannot be saved"
                  : "a saved module holds no weights; save the module that bind was called on");
}

}  // namespace kiln
