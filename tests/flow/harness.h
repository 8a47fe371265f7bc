// Runs a program in the interpreter, whole, and on every kind of target, in parts.
#pragma once

#include <string>
#include <vector>

#include "kiln/kiln.h"
#include "support/programs.h"

namespace kiln::test {

using Arrays = std::vector<interp::Array>;

inline interp::Array floats(const std::vector<float>& values) {
  return make_array(f32, {std::ssize(values)}, values);
}
inline interp::Array longs(const std::vector<std::int64_t>& values) {
  return make_array(i64, {std::ssize(values)}, values);
}
inline interp::Array number(DType type, double value) {
  return make_array<double>(type, {}, {value});
}

class Everywhere {
 public:
  // Checks that its text comes back the same, too.
  explicit Everywhere(const Program& program);

  // The interpreter's results, once every target has given the same bits.
  Arrays operator()(const Arrays& arguments) const;

  void check_fails(const Arrays& arguments, const std::string& message) const;

 private:
  ir::Function function_;
  std::vector<Module> modules_;
};

}  // namespace kiln::test
