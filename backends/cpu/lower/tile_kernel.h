// What both lowerings of a kernel on tiles share: its tasks, and the bodies of its tiles, which
// they compute at whatever points they choose.
#pragma once

#include <functional>
#include <string_view>
#include <unordered_set>

#include "analysis/target.h"
#include "cpu/lower/register_block.h"
#include "ir/rewriter.h"

namespace kiln::cpu {

// A loop around one `contract`, and an epilogue: see contraction_writer.h.
void lower_contraction(ir::Builder& b, ir::Rewriter& outer, const ir::Op& kernel,
                       const Target& target);

// Any tiles that share their rows, as those of an attention do: see row_tiles.cpp.
void lower_row_tiles(ir::Builder& b, ir::Rewriter& outer, const ir::Op& kernel,
                     const Target& target);

// A tile's load from its largest buffer, unless the address comes from data; or null.
const ir::Op* main_load(const ir::Op& tile);

// The same, or one whose rows are looked up, as in the pages of a cache.
const ir::Op* prefetched_load(const ir::Op& tile);

// Whether the address of a load or a store uses a value that the body of `tile` computes.
bool is_gather(const ir::Op& tile, const ir::Op& access);

class TileKernel : public ir::Rewriter {
 public:
  void write();

 protected:
  TileKernel(ir::Builder& builder, ir::Rewriter& outer, const ir::Op& kernel, const Target& target);

  ir::Vals rewrite(const ir::Op& op) override;

  void enter(const ir::Op& tile, const ir::Shape& position);
  ir::Val element(const ir::Op& tile, const ir::Shape& position);

  // The offset of an access of the entered tile.
  ir::Expr address(const ir::Op& access) { return hoisted(access.indices[0]); }
  void prefetch(const ir::Op& tile, const ir::Shape& position);  // its main load, if it has one

  // A `lanes` loop, or else a plain one.
  ir::Vals loop(bool is_vector, const ir::Expr& count, const std::vector<ir::Opcode>& combiners,
                const ir::Vals& initial, const std::function<ir::Vals(const ir::Expr&)>& body);
  void loop(bool is_vector, const ir::Expr& count, const LoopBody& body);
  void in_lanes(const ir::Expr& count, const LoopBody& body) { loop(true, count, body); }

  [[noreturn]] void refuse(std::string_view reason) const;

  const ir::Op& kernel_;
  const Target& target_;
  ir::Expr streams_;  // positive if the stores should bypass the caches
  // Quotients of these stay in sight, so that they cancel or fall into a pattern along the lanes.
  ir::Vals moving_;

 private:
  ir::Expr hoisted(const ir::Expr& original);

  std::unordered_set<ir::Val> loaded_;  // buffers
  ir::Val lane_ = nullptr;
  bool is_guessing_ = false;  // an address for a prefetch
};

}  // namespace kiln::cpu
