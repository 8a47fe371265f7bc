#include "ir/opcode.h"

#include <algorithm>
#include <iterator>

namespace kiln::ir {
namespace {

// C++ keeps `and`, `or` and `xor` for itself.
constexpr std::string_view without_prefix(std::string_view opcode) {
  return opcode.substr(opcode.starts_with("bit_") ? 4 : 0);
}

constexpr std::string_view kNames[] = {
#define KILN_SCALAR_OP(opcode, ...) without_prefix(#opcode),
#include "ir/scalar_ops.def"
    "constant",  "index",         "if",        "for",
    "dense",     "fill",          "pack",      "unpack",
    "generic",   "reduce",        "fold",      "scan",
    "attention", "scatter",       "read",      "group",
    "assert",    "size",          "require",   "if",
    "while",     "for",           "sort",      "contract",
    "slice",     "insert",        "alloc",     "kernel",
    "lanes",     "load",          "store",     "gather",
    "load_word", "prefetch",      "transpose", "multiply_tiles",
    "copy",      "load_matrices", "producer",  "bulk_copy",
    "arrive",    "await",         "start_mma", "finish_mma",
    "barrier",   "broadcast",     "iota",      "shuffle",
    "lookup",    "join",          "exchange",  "mma",
    "any"};
static_assert(std::size(kNames) == static_cast<std::size_t>(Opcode::any) + 1);

}  // namespace

std::string_view name_of(Opcode code) { return kNames[static_cast<int>(code)]; }

std::optional<Opcode> opcode_named(std::string_view name) {
  const auto* found = std::ranges::find(kNames, name);
  if (found == std::end(kNames)) return std::nullopt;
  return static_cast<Opcode>(found - std::begin(kNames));
}

}  // namespace kiln::ir
