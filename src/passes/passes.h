// The passes, in the order in which they run. Each one's file opens with what it does.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/ir.h"
#include "passes/target.h"

namespace kiln::passes {

// What a pass declined to do with a tensor op, and why. `kiln explain` prints these.
struct Remark {
  const ir::Op& op;
  std::string_view outcome;  // such as "is not fused with"
  std::string_view reason;
  const ir::Op* other = nullptr;  // completes `outcome`
};

struct Options {
  Target target;
  bool strict_fp = false;
  bool data_tiling = true;  // whether contractions may work on packed copies of their factors
  std::vector<std::string> weights = {};  // the parameters that `bind` fixes
  std::function<void(const Remark&)> remark = [](const Remark&) {};
};

// Graph level.
ir::Function unify_sizes(const ir::Function& function, const Options& options);
ir::Function set_accumulators(const ir::Function& function, const Options& options);
ir::Function simplify(const ir::Function& function, const Options& options);
ir::Function untile(const ir::Function& function, const Options& options);
ir::Function inline_producers(const ir::Function& function, const Options& options);
ir::Function raise_attention(const ir::Function& function, const Options& options);
ir::Function channels_last(const ir::Function& function, const Options& options);
ir::Function data_tile(const ir::Function& function, const Options& options);
ir::Function relax_arithmetic(const ir::Function& function, const Options& options);
ir::Function split_reduction(const ir::Function& function, const Options& options);
ir::Function fuse(const ir::Function& function, const Options& options);
ir::Function keep_rows(const ir::Function& function, const Options& options);
ir::Function place_updates(const ir::Function& function, const Options& options);

// From groups to kernels.
ir::Function tile(const ir::Function& function, const Options& options);

// Kernel level.
ir::Function expand_math(const ir::Function& function, const Options& options);
ir::Function vectorize(const ir::Function& function, const Options& options);
ir::Function plan_memory(const ir::Function& function, const Options& options);

}  // namespace kiln::passes
