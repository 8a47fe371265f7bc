// How the threads of a team combine their values: by shuffles within a subgroup, and then through
// shared memory. The order is fixed, and every thread of the workgroup must take part.
#pragma once

#include "gpu/lower/thread_writer.h"

namespace kiln::gpu {

class Team {
 public:
  // The numbers of its threads are `stride` apart. Both are powers of two.
  Team(ThreadWriter& writer, int size, int stride);

  // `x` is from the threads with the lower numbers, unless `is_swapped`.
  using Merge = std::function<ir::Vals(const ir::Vals& x, const ir::Vals& y, ir::Val is_swapped)>;

  // The same result in every thread. `is_memory_free` says that the kernel has not yet used any.
  ir::Vals join(ir::Vals values, const Merge& merge, bool is_memory_free);

  struct Prefix {
    ir::Val before;  // of the threads with lower numbers
    ir::Val all;
  };

  // What `prefix` needs, or null. It must be made outside any loop.
  ir::Val allocate_parts(DType type);
  Prefix prefix(ir::Val value, ir::Opcode combiner, ir::Val parts);

  bool spans_subgroups() const { return span_ > unit_; }

 private:
  ir::Val has_bit(int mask);
  void store_part(ir::Val parts, ir::Val value);
  ir::Val load_part(ir::Val parts, int number);

  ThreadWriter& w_;
  int stride_;
  int span_;  // of the numbers of its threads
  int unit_;  // the span that shuffles can cover
};

}  // namespace kiln::gpu
