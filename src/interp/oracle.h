// What a function may give, under every liberty that docs/numerics.md allows a compiler.
//
//   const Oracle oracle(function, arguments, strict_fp);
//   if (const auto wrong = oracle.judge(results).mismatch) report(wrong->message);
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "interp/interpreter.h"
#include "interp/permitted.h"

namespace kiln::interp {

struct Mismatch {
  std::size_t result = 0;
  std::string message;  // "result 0 at [3, 1] is 12.05, but must be 5.99 to 5.9900002"
};

struct Verdict {
  std::optional<Mismatch> mismatch;  // the first
  std::int64_t wrong = 0;            // elements
};

class Oracle {
 public:
  // Runs the function once, at either level. Throws as `interpret` does; an assertion only if it
  // is certain to fail.
  Oracle(const ir::Function& function, std::span<const Array> arguments, bool strict_fp);

  // Whether every element is permitted. Given the results `before` an exact step, elements must
  // keep those bits instead, unless they are open.
  Verdict judge(std::span<const Array> results, std::span<const Array> before = {}) const;

  struct Result {
    DType type;
    std::vector<std::int64_t> shape;
    std::vector<Permitted> elements;
  };
  const std::vector<Result>& results() const { return results_; }

  // Whether an assertion is so close to flipping that it may fail or not.
  bool may_fail() const { return may_fail_; }

  std::int64_t count() const;
  std::int64_t inconclusive() const;  // elements that may be nearly anything

  // The first read with no `else` that is out of range, and whose zero reaches a result.
  std::optional<std::string> stray_read() const;
  // Where the first NaN in the results comes from, or else the first infinity.
  std::optional<std::string> first_not_finite() const;

 private:
  std::string element_name(std::size_t result, std::int64_t offset) const;

  ir::Function function_;  // keeps the ops that the elements point to
  std::vector<Result> results_;
  bool may_fail_ = false;
};

// Bit for bit, except that all NaNs are alike.
bool is_same(ir::Scalar a, ir::Scalar b);

// "file:line:column", or "an unknown place".
std::string describe(const ir::Location& location);

}  // namespace kiln::interp
