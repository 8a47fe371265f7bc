// A compiled module as plain data, and the way from there to a `Module`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/binding.h"
#include "runtime/executor.h"
#include "runtime/plan.h"

namespace kiln::runtime {

struct MappedCode;

// The kernels of a module, for one target.
struct Code {
  struct Kernel {
    std::string symbol;
    std::int64_t offset = 0;       // in the image, for a CPU
    std::int64_t stack_bytes = 0;  // of its frame, for a CPU
  };

  using Jit = std::function<MappedCode()>;

  std::string target;                 // such as "cpu:x86-64-v3"
  std::string architecture;           // which decides who loads it, such as "x86-64"
  std::vector<std::string> features;  // that the processor must have
  std::shared_ptr<const std::vector<std::byte>> image;  // only its back end looks inside
  std::vector<Kernel> kernels;                          // in order of plan, then of kernel
  Jit jit;  // loads a CPU's code that this process has compiled; not saved
};

// All that a module needs on one target. Plans differ by target, as tiles and packed weights do.
struct Variant {
  Code code;
  std::vector<Plan> plans;  // the functions, and then the routines of `bind_plan`
  BindPlan bind_plan;
  bool strict_fp = false;
};

// How many of its variant's kernels belong to `plan`.
std::size_t count_kernels(const Plan& plan);

// Throws unless every number in `variant` refers to something that is there.
void validate(const Variant& variant);

// Gives each plan its executor, from the back end that knows the code's architecture. Throws a
// resource error if this machine cannot run the code.
std::vector<Entry> load_entries(const Variant& variant);

// Among the variants that can run, loads a GPU's, or else the first that needs the most features.
Module load_module(std::vector<Variant> variants);

// The same from the `contents` of a saved module's file. `choose` may remove variants first.
Module load_module(const std::shared_ptr<const Buffer>& contents, const std::filesystem::path& file,
                   const std::function<void(std::vector<Variant>&)>& choose = {});

// The same from a saved module in memory, which it copies.
Module load_module(std::span<const std::byte> bytes);

}  // namespace kiln::runtime
