// What every pass takes, and the function of each row of passes.def.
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

}  // namespace kiln::passes

#define KILN_PASS(name, space, function, ...)                         \
  namespace kiln::space {                                             \
  ir::Function function(const ir::Function&, const passes::Options&); \
  }
#include "passes/passes.def"
