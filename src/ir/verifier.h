// The verifier's state, which its three files share. verify.cpp lists the invariants.
#pragma once

#include <fmt/core.h>

#include <span>
#include <string>
#include <vector>

#include "ir/print.h"
#include "ir/verify.h"

namespace kiln::ir::verifying {

enum class Place : std::uint8_t {
  function,
  group,
  body,
  tile_body,
  kernel,
  kernel_loop,
  kernel_branch,
};

using Types = std::vector<Type>;

inline std::string describe(const Types& types) {
  std::string text;
  for (const Type& type : types) text += (text.empty() ? "" : ", ") + print(type);
  return types.size() == 1 ? text : '(' + text + ')';
}

inline std::string describe(Val value) { return print(Expr(value)); }

class Verifier {
 public:
  Verifier(const Function& function, Level level)
      : function_(function), level_(level), states_(function.arena ? function.arena->next_id : 0) {}

  void run();

 private:
  struct State {
    Val value = nullptr;  // once it is defined
    bool visible = false;
  };

  template <typename... Args>
  [[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) const {
    const std::string subject =
        op_ ? fmt::format("'{}'", name_of(op_->code)) : '@' + function_.name;
    throw Error(Error::Kind::program,
                subject + ": " + fmt::format(message, std::forward<Args>(args)...),
                (op_ && op_->location.line ? op_->location : function_.location).source());
  }

  // ---- Values ----

  State& state(Val value);
  void define(Val value, Role role);
  void hide(std::span<const Val> values);
  void use(Val value);
  void use(const Expr& expr);
  void use_size(const Expr& expr, std::span<const Val> allowed_loops = {});
  void check_type(const Type& type);
  void check_sign(Val tensor, bool is_unsigned) const;
  void check_signature();
  void check_alias(const Alias& alias);

  // ---- What every op shares ----

  void check_region(const Region& region, Place place);
  void check_op(const Op& op, Place place);
  void expect_count(const char* what, std::size_t actual, std::size_t expected) const;
  void expect_types(const char* what, std::span<const Val> values, const Types& types) const;

  struct Parts {
    std::size_t operands = 0;
    std::size_t indices = 0;
    std::size_t loops = 0;
    std::size_t regions = 0;
    bool may_have_guard = false;
  };

  void expect_parts(const Op& op, Parts parts) const;
  const Type& tensor(Val value) const;
  const Type& number(Val value) const;
  const Type& declared(const Op& op) const;
  DType type_of_bits(const Op& op) const;
  void expect_combiner(Opcode combiner, const Type& type) const;
  Types result_types(const Op& op, Place place);

  // ---- In any body ----

  Type check_scalar_op(const Op& op) const;
  void check_body(const Region& region, Place place, const Types& args);
  Types check_if_else(const Op& op, Place place);
  Types check_loop(const Op& op, Place place);

  // ---- Graph level ----

  Types check_dense(const Op& op);
  void check_assertion(const Op& op);
  void define_nest_loops(std::span<const Val> loops, std::span<const Val> outer);
  void check_loop_counts(const Op& op) const;
  Types check_named_nest(const Op& op);
  Types check_scatter(const Op& op);
  Types check_nest(const Op& op);
  Types check_attention(const Op& op);
  Types check_group(const Op& op);
  void check_shared_axes(const Op& member, const Op& first) const;
  void check_own_position(const Op& member, const Op& read) const;

  // ---- Flow ----

  void check_size(const Op& op);
  void expect_fit(const Op& op, const char* what, const Types& arriving,
                  std::span<const Val> results) const;
  void define_sizes(std::span<const Val> symbols, std::span<const Val> results);
  Types with_sizes_set(const Op& op);
  Types check_branch(const Op& op);
  Types check_tensor_loop(const Op& op);
  Types check_sort(const Op& op);

  // ---- Tile level ----

  static bool is_tile(Val value);
  const Type& tile(Val value, int least_rank = 0) const;
  Type check_tile_op(const Op& op) const;

  // ---- Kernel level ----

  void expect_guard(const Op& op, std::size_t position, int lanes, bool may_be_scalar) const;
  void expect_writable(Val buffer, DType element) const;
  Types check_access(const Op& op) const;
  void expect_accumulators(Val accumulators, DType operand) const;
  Type check_mma(const Op& op) const;
  Types check_asynchronous(const Op& op);
  Type check_start_mma(const Op& op) const;
  Type check_vector_op(const Op& op) const;

  const Function& function_;
  const Level level_;
  std::vector<State> states_;  // by id
  const Op* op_ = nullptr;     // the one being checked
  int depth_ = 0;
  std::size_t signals_ = 0;  // of the kernel
  bool is_in_producer_ = false;
  bool is_in_attention_ = false;
  bool is_in_group_ = false;
  bool sizes_tiles_ = false;  // inside a kernel at the tile level
};

}  // namespace kiln::ir::verifying
