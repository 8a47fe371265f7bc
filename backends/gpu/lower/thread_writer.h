// Writes one kernel, as the code of one thread. It computes bodies, of a group's stages or of
// tiles, at whatever points the writers of each kind of kernel choose.
//
// A thread takes its points in runs. Each point is computed as scalars, but where the points of a
// run lie together in memory they share one load or store:
//
//   %v = load<4> %x[4*thread]
//   store %y[4*thread] = join(exp(shuffle<0>(%v, %v)), ... exp(shuffle<3>(%v, %v)))
//
// No thread leaves early, since shuffles and barriers need them all. One with no point of its own
// computes on, with its loads and stores turned off.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <unordered_set>

#include "gpu/chip.h"
#include "ir/rewriter.h"

namespace kiln::gpu {

class ThreadWriter : public ir::Rewriter {
 public:
  ThreadWriter(ir::Builder& builder, const Chip& chip) : Rewriter(builder), chip(chip) {}

  using Rewriter::b;
  const Chip& chip;
  ir::Expr task;
  ir::Expr thread;
  int threads = 0;

  ir::Val reads = nullptr;   // whether this thread's loads are on
  ir::Val writes = nullptr;  // and its stores of results
  void activate(ir::Val condition) { reads = writes = condition; }

  // ---- Conditions ----

  ir::Val always() { return b.integer(i1, 1); }
  ir::Val less(const ir::Expr& x, const ir::Expr& y);
  ir::Val both(ir::Val x, ir::Val y) { return b.scalar(ir::Opcode::bit_and, {x, y}); }
  void when(ir::Val condition, const std::function<void()>& body);

  // ---- Runs ----

  // Stands for the number of the lane in positions, until `for_each_lane` sets it.
  ir::Expr lane(int width);
  void for_each_lane(int width, const std::function<void(int lane)>& body);

  // A run of a block that the whole workgroup covers.
  struct Spot {
    ir::Expr row;
    ir::Expr column;
    ir::Val is_inside;
  };

  // Gives `body` this thread's runs, at most `batch` at a time; in a loop if there are more.
  void cover(int rows, int columns, int width, int batch,
             const std::function<void(std::span<const Spot>)>& body);

  // ---- Bodies ----

  void place(ir::Val loop, const ir::Expr& at);
  ir::Val compute(const ir::Region& region) { return inline_region(region)[0]; }

  // ---- Between threads ----

  ir::Val element_of(ir::Val vector, int lane);
  void store_run(ir::Val buffer, const ir::Vals& values, const ir::Expr& offset, ir::Val guard);

  // `value` as the thread has it whose number differs in the bits `mask`.
  ir::Val exchange(ir::Val value, int mask);

 protected:
  // `header` has the kernel's text and estimates. Its body reads `buffers`, or stores to them.
  void add_kernel(ir::Op header, const ir::Expr& tasks, int threads, const ir::Vals& buffers,
                  const std::function<void()>& body, ir::Vals args = {});

  ir::Vals rewrite(const ir::Op& op) override;

  // The value of a `read` or a `load`.
  virtual ir::Val read(const ir::Op& op) = 0;

  // ---- Memory. Values and expressions are those of the body, except for the guard. ----

  struct Guard {
    ir::Val value;
    bool is_shared;  // by all the lanes; only the first need say
  };

  // The lanes of a run know one access from another by the address of its `offset`.
  ir::Val load(ir::Val buffer, const ir::Expr& offset, const Guard& guard);
  void store(ir::Val buffer, ir::Val value, const ir::Expr& offset, const Guard& guard);

  // Whether all the lanes have `subscript` in the range of `size`, or none has.
  bool is_in_range_together(const ir::Expr& subscript, const ir::Expr& size);

  bool varies(ir::Val original) const;  // between the lanes
  ir::Expr in_this_lane(const ir::Expr& original);
  int lane_number() const { return lane_; }

  std::unordered_set<ir::Val> written_;  // buffers
  std::unordered_set<ir::Val> varying_;  // the values that differ between the lanes
  int nesting_ = 0;                      // of control flow within a body, where lanes load alone

 private:
  struct PendingStore {
    ir::Expr offset;
    ir::Val guard;
    ir::Vals values;
  };

  bool is_aligned_run(const ir::Expr& index, const ir::Expr& size) const;
  ir::Expr name_divisions(const ir::Expr& expr);
  ir::Expr over_lanes(const ir::Expr& original);
  std::optional<ir::Expr> in_every_lane(const ir::Expr& original);
  bool varies(const ir::Op& op);
  bool may_share(const Guard& guard) const;
  ir::Val load_guard(ir::Val buffer, ir::Val guard, const ir::Expr& first, int count);
  ir::Vals load_run(ir::Val buffer, const ir::Expr& original, ir::Val guard);

  std::map<int, ir::Val> lanes_;  // by width

  // The current run.
  int width_ = 1;
  int lane_ = 0;
  ir::Val number_ = nullptr;                      // stands for `lane_`, if there are several
  std::unordered_map<ir::Val, ir::Expr> places_;  // of the loops that differ between lanes
  std::unordered_map<const ir::Expr*, ir::Vals> loaded_;
  std::unordered_map<ir::Val, PendingStore> pending_;  // by buffer
};

}  // namespace kiln::gpu
