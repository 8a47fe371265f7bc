// Smaller copies of a program and its inputs.
#pragma once

#include "check/sizes.h"

namespace kiln::checking {

struct Sized {
  ir::Function function;
  Symbols sizes;
};

// The distinct sizes above 1 that `resize` can change, largest first.
std::vector<std::int64_t> sizes_in(const Sized& program);

// Every size of `from` becomes `to`: in symbols and, before fusion, in static shapes and loops.
// Subscripts are left alone, so the program may now read out of range, which is well defined.
// Nothing if the requirements cannot be met, or that saves no work.
std::optional<Sized> resize(const Sized& program, std::int64_t from, std::int64_t to);

// About half of `size`, with its remainder by a vector's length kept.
std::int64_t halved(std::int64_t size);

// The corner of each argument that fits `program`.
std::vector<Array> crop(const Sized& program, std::span<const Array> arguments);

bool has_plain_nests(const ir::Function& function);

}  // namespace kiln::checking
