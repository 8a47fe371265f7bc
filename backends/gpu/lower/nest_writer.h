// Writes the kernel of a group that is not cut into tiles, from the bodies of its stages.
#pragma once

#include <string>

#include "gpu/choose/job.h"
#include "gpu/lower/thread_writer.h"

namespace kiln::gpu {

using Position = std::vector<ir::Expr>;  // along each of a stage's loops

class NestWriter : public ThreadWriter {
 public:
  explicit NestWriter(Job job);

  void write_kernel(const ir::Expr& tasks, int threads, const std::string& description,
                    const std::function<void()>& body);

  const Job job;

  // The position of point number `first` in loops of these extents, the last fastest. With a
  // `width`, which divides `first` and the last extent, that of each lane of the run from there.
  Position locate(const ir::Shape& extents, const ir::Expr& first, int width = 1);

  void enter(const passes::Stage& stage, const Position& position);

  // Starts the loads of the entered stage, so that they overlap. Computing it finds them again.
  void preload(const passes::Stage& stage);

  // Computes and stores all the stages, which have no loops of their own.
  void finish_point(const Position& position);

 protected:
  // Accesses are those of the entered stage.
  ir::Val load(ir::Val buffer, const analysis::Access& access, const Position& subscripts);
  void store(ir::Val buffer, ir::Val value, const analysis::Access& access,
             const Position& subscripts = {});
  void store_result(const passes::Stage& stage, ir::Val result, ir::Val value);

  ir::Val read(const ir::Op& op) override;

  // The element of another stage's result, supposing that it is in range.
  virtual ir::Val read_member(const analysis::Access& access);

  std::unordered_map<ir::Val, ir::Val> at_point_;  // results, at the current point

 private:
  Guard in_bounds(ir::Val tensor, const analysis::Access& access, const Position& subscripts);

  std::unordered_map<const ir::Op*, const analysis::Access*> accesses_;
  std::unordered_map<const passes::Stage*, ir::Region> early_reads_;
};

}  // namespace kiln::gpu
