// Runs kernels that are written by hand in LLVM's IR.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kiln/module.h"
#include "runtime/device.h"

namespace kiln::test {

using Words = std::vector<std::uint32_t>;

// `body` may use %in and %out, which point at global words; %t, the thread; %g, the workgroup;
// %x, the thread's word of %in; %own_out, its place in %out; @shared; and %map, if it has one.
// Shorthands:
//   GLOBAL, SHARED    the pointer types
//   BARRIER           the vendor's whole barrier
struct SimulatedKernel {
  std::string body;
  std::string chip = "sm_90";
  int threads = 64;
  int workgroups = 1;
  int shared_bytes = 1024;
  Words in = {};  // 0, 1, 2 ... if empty
  int out_words = 64;
  std::optional<runtime::Device::Window> map = {};  // its address counts from %in

  Words run(Profile::Kernel* measured = nullptr) const;

  // What the simulator finds; empty if nothing.
  std::string fault() const;

  Profile::Traffic traffic() const;
};

// `text` with `meaning` in place of every `name`, of which there must be one.
std::string replaced(std::string text, std::string_view name, std::string_view meaning);

}  // namespace kiln::test
