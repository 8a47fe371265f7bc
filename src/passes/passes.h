// What every pass takes, and the function of each row of passes.def.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "analysis/target.h"
#include "ir/ir.h"
#include "ir/schedule.h"
#include "passes/tile/choices.h"

namespace kiln::passes {

// What a pass declined to do with a tensor op, and why. `kiln explain` prints these.
struct Remark {
  const ir::Op& op;
  std::string_view outcome;  // such as "is not fused with"
  std::string_view reason;
  const ir::Op* other = nullptr;  // completes `outcome`
};

// Who has a say in `choose-schedule` before the back end, and who watches.
struct Steering {
  const ir::ScheduleFile* file = nullptr;

  // For the choices that the file leaves open, as `Choices::Propose`.
  std::function<std::optional<ir::Choice>(const std::string& fingerprint, const Question&,
                                          const ir::Choice& preferred)>
      propose = {};

  // Sees the first of each function's groups with one fingerprint.
  std::function<void(const ir::Op& group, ir::PrintedSchedule)> observe = {};
};

struct Options {
  Target target;
  bool strict_fp = false;
  bool data_tiling = true;  // whether contractions may work on packed copies of their operands
  std::vector<std::string> weights = {};  // the parameters that `bind` fixes
  bool winograd = true;
  bool tf32 = false;
  bool fast_fp8 = false;
  std::function<void(const Remark&)> remark = [](const Remark&) {};
  Steering steering = {};
};

}  // namespace kiln::passes

#define KILN_PASS(name, space, function, ...)                         \
  namespace kiln::space {                                             \
  ir::Function function(const ir::Function&, const passes::Options&); \
  }
#include "passes/passes.def"
