// What the emitter may assume of the machine.
#pragma once

namespace kiln::codegen {

struct Features {
  int vector_bytes = 16;        // that the kernel was scheduled for
  int instruction_bytes = 16;   // that the machine's own intrinsics take
  int masked_access_bytes = 0;  // the narrowest element with masked loads and stores; 0 if none
  bool has_gather = false;      // one that beats separate loads, for 32- and 64-bit elements
  bool is_x86 = false;
};

}  // namespace kiln::codegen
