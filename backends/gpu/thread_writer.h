// Writes one kernel, as the code of one thread. It computes the bodies of a group's stages at
// whatever points the writers of each kind of kernel choose.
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

#include "gpu/job.h"
#include "passes/tile/workload.h"

namespace kiln::gpu {

using Position = std::vector<ir::Expr>;  // along each of a stage's loops

class ThreadWriter : public ir::Rewriter {
 public:
  explicit ThreadWriter(Job job);

  // By default, `work` is that of the whole group.
  void write_kernel(const ir::Expr& tasks, int threads, const std::string& description,
                    const std::function<void()>& body, std::optional<passes::Workload> work = {});

  using Rewriter::b;
  const Job job;
  ir::Expr task;
  ir::Expr thread;
  int threads = 0;

  ir::Val reads = nullptr;   // whether this thread's loads are on
  ir::Val writes = nullptr;  // and its stores of results
  void activate(ir::Val condition) { reads = writes = condition; }

  // What stands for an op of a body, in place of computing it.
  std::unordered_map<const ir::Op*, ir::Val> given;

  // ---- Indices and conditions ----

  // Computes `expr` once, so that addresses stay simple. Its alignment stays visible.
  ir::Expr named(const ir::Expr& expr);

  // The position of point number `first` in loops of these extents, the last fastest. With a
  // `width`, which divides `first` and the last extent, that of each lane of the run from there.
  Position locate(const ir::Shape& extents, const ir::Expr& first, int width = 1);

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
  void enter(const passes::Stage& stage, const Position& position);
  ir::Val compute(const ir::Region& region) { return inline_region(region)[0]; }

  // Starts the loads of the entered stage, so that they overlap. Computing it finds them again.
  void preload(const passes::Stage& stage);

  // Computes and stores all the stages, which have no loops of their own. `first` is the value of
  // the first one, unless it is null.
  void finish_point(const Position& position, ir::Val first);

  // ---- Memory. Accesses are those of the entered stage; a displacement is added as it is. ----

  ir::Val load(ir::Val buffer, const analysis::Access& access, const Position& subscripts,
               const ir::Expr& displacement = 0);
  void store(ir::Val buffer, ir::Val value, const analysis::Access& access,
             const Position& subscripts = {}, const ir::Expr& displacement = 0);
  void store_result(const passes::Stage& stage, ir::Val result, ir::Val value);

  // ---- Between threads ----

  ir::Val element_of(ir::Val vector, int lane);
  void store_run(ir::Val buffer, const ir::Vals& values, const ir::Expr& offset, ir::Val guard);

  // `value` as the thread has it whose number differs in the bits `mask`.
  ir::Val exchange(ir::Val value, int mask);

 protected:
  ir::Vals rewrite(const ir::Op& op) override;

  // The element of another stage's result, supposing that it is in range.
  virtual ir::Val read_member(const analysis::Access& access);

  int lane_number() const { return lane_; }

  std::unordered_map<ir::Val, ir::Val> at_point_;  // results, at the current point
  bool skips_work_ = false;  // whether the kernel decides how much to do as it runs

 private:
  struct PendingStore {
    ir::Expr offset;
    ir::Val guard;
    ir::Vals values;
  };

  ir::Vals sum_in_order(const ir::Op& op);
  ir::Val read(const analysis::Access& access);
  bool varies(ir::Val original) const;
  std::optional<ir::Expr> in_every_lane(const ir::Expr& original) const;
  std::optional<ir::Expr> run_offset(ir::Val buffer, const analysis::Access& access,
                                     const Position& subscripts) const;
  ir::Val in_bounds(const ir::Shape& shape, const analysis::Access& access,
                    const Position& subscripts);
  ir::Val load_guard(ir::Val buffer, const analysis::Access& access, const Position& subscripts,
                     const ir::Expr& first, int count);
  ir::Vals load_run(ir::Val buffer, const analysis::Access& access, const Position& subscripts,
                    const ir::Expr& displacement);

  std::unordered_map<const ir::Op*, const analysis::Access*> accesses_;
  std::unordered_map<const passes::Stage*, ir::Region> early_reads_;
  std::map<int, ir::Val> lanes_;  // by width

  // The current run.
  int width_ = 1;
  int lane_ = 0;
  int nesting_ = 0;                               // of control flow within a body
  std::unordered_map<ir::Val, ir::Expr> places_;  // of the loops that differ between lanes
  std::unordered_set<ir::Val> varying_;           // the values that are computed from those
  std::unordered_map<const analysis::Access*, ir::Vals> loaded_;
  std::unordered_map<ir::Val, PendingStore> pending_;  // by buffer
};

}  // namespace kiln::gpu
