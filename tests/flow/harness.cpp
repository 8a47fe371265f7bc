#include "flow/harness.h"

#include "check/stages.h"

namespace kiln::test {

Everywhere::Everywhere(const Program& program) : function_(driver::select_function(program, {})) {
  check_round_trip(function_);
  for (const char* target : {"interp", "cpu", "sim:sm_90"})
    modules_.push_back(compile(program, {.target = target}));
  modules_.push_back(Module::from_bytes(modules_[1].to_bytes()));
}

Arrays Everywhere::operator()(const Arrays& arguments) const {
  Arrays expected = interp::interpret(function_, arguments);
  for (const Module& module : modules_) {
    CAPTURE(module.target());
    CHECK(checking::call(module.function(function_.name), arguments) == expected);
  }
  return expected;
}

void Everywhere::check_fails(const Arrays& arguments, const std::string& message) const {
  CHECK_THROWS_WITH(interp::interpret(function_, arguments), has(message));
  for (const Module& module : modules_) {
    CAPTURE(module.target());
    CHECK_THROWS_WITH(checking::call(module.function(function_.name), arguments), has(message));
  }
}

}  // namespace kiln::test
