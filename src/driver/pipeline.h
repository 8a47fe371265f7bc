// Runs the passes of passes/passes.def.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

#include "ir/ir.h"
#include "ir/verify.h"
#include "passes/passes.h"

namespace kiln::driver {

// The shapes that a function takes on its way down.
enum class Form : std::uint8_t {
  nests,    // tensor ops, in no group
  groups,   // every loop nest in a group
  chains,   // and some groups in groups
  tiles,    // buffers, which kernels on tiles and groups write
  lanes,    // kernels on scalars
  vectors,  // kernels with no `lanes` loop
  threads,  // or kernels for the threads of a GPU
  planned,  // either, with a slot for every temporary buffer
};

bool has_form(const ir::Function& function, Form form);

// What a pass may do to results, which is what `kiln check` holds it to.
enum class Effect : std::uint8_t {
  exact,         // every bit stays
  reordering,    // it may reorder, fuse or approximate, as docs/numerics.md allows
  raising,       // it may bring in an op with wider liberties, which must permit the old results
  transforming,  // or keep their norm, with a NaN or an infinity free to spread
};

struct Pass {
  std::string_view name;
  ir::Function (*run)(const ir::Function&, const passes::Options&);
  Form takes;
  ir::Level leaves;
  Effect effect;
};

// Every pass for this kind of target, in order.
std::span<const Pass> pipeline(const Target& target = {});

// The passes for a part that is one sort, on a CPU.
std::span<const Pass> sort_pipeline();

// Throws, and lists the passes, if there is none of this name.
const Pass& find_pass(std::string_view name, const Target& target = {});

bool is_gpu_pass(std::string_view name);

// For text from the middle of the pipeline: throws unless `function` is valid, and has the form
// that `stage` takes.
void require_form(const ir::Function& function, Form form, std::string_view stage);

using AfterPass = std::function<void(const Pass&, const ir::Function&)>;

// Runs `sequence`, and verifies what each pass leaves. `after_pass` sees it first, so that a
// broken function can be looked at.
ir::Function run_passes(std::span<const Pass> sequence, ir::Function function,
                        const passes::Options& options, const AfterPass& after_pass = {});

}  // namespace kiln::driver
