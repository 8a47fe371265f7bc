// The start of every launch plan: the signature, the checks of a call, and sizes in registers.
#pragma once

#include <map>
#include <string>
#include <tuple>
#include <unordered_map>

#include "ir/ir.h"
#include "runtime/plan.h"

namespace kiln::driver {

class PlanWriter {
 public:
  explicit PlanWriter(const ir::Function& function);

  runtime::Plan finish() { return std::move(plan_); }

 protected:
  using Register = runtime::Register;
  using Code = runtime::Instruction::Code;

  // At the start of a call.
  Register compute(const ir::Expr& expr);

  // By instructions that are added to `steps`, for a size that may not be known before them.
  Register compute(const ir::Expr& expr, std::vector<runtime::Flow::Step>& steps);

  runtime::Requirement compute(const ir::Requirement& requirement,
                               std::vector<runtime::Flow::Step>& steps);

  Register register_of(ir::Val value) const;
  Register constant(std::int64_t value);
  Register new_register(std::int64_t value = 0);
  [[noreturn]] void fail(const std::string& cause) const;

  const ir::Function& function_;
  runtime::Plan plan_;
  std::unordered_map<ir::Val, Register> values_;  // symbols, and the addresses of buffers

 private:
  void add_inputs();
  Register compute(const ir::Atom& atom);
  Register emit(Code code, Register lhs, Register rhs);

  std::map<ir::Atom, Register> atoms_;
  std::map<std::int64_t, Register> constants_;
  std::map<std::tuple<Code, Register, Register>, Register> computed_;
};

}  // namespace kiln::driver
