// The ops that kiln imports. Each is one row in its dialect's table, and one handler.
//
// A row's `format` spells the op's custom form as parts with spaces between them:
//
//   %  %...            an operand; any number of them, with commas
//   @name  &name       an attribute; a bare keyword that is kept as an attribute
//   [name]             a list of integers and operands
//   $0  $1             the type of that operand
//   $all  $each        one type for all operands; one for each
//   $result  $results  the type of a result; a list of them
//   $function          (operand types) -> result types
//   =0  =1             a result with the type of that operand
//   =bool  =element    a result like operand 0 but of i1; one with the type of its elements
//   =index  =i1        a result of that type
//   {}                 a region
//   word? ... ;        parts that follow only if `word` is there
//   *name              a part with a parser of its own, in op_parser.cpp
//
// Anything else stands for itself. Attribute dictionaries and flags need no mention.
#pragma once

#include <span>
#include <string_view>

#include "frontend/mlir/syntax.h"

namespace kiln::mlir {

class Importer;

// Where a handler runs.
enum class Level : std::uint8_t {
  scalar,       // in a body: the enclosing one, or one of rank 0 that is opened for it
  elementwise,  // the same, or in a body over the elements of its tensor operands
  tensor,       // outside any body
  anywhere,     // wherever the op stands
  terminator,   // there is no handler
};

struct OpInfo {
  std::string_view name;
  std::string_view format;
  Level level;
  ir::Vals (*import)(Importer& importer, const Operation& op) = nullptr;

  // For a handler that serves several rows.
  ir::Opcode code = ir::Opcode::constant;
  std::string_view detail = {};
};

std::span<const OpInfo> arith_ops();  // arith, math, index and affine
std::span<const OpInfo> attention_ops();
std::span<const OpInfo> control_ops();    // func, cf and util
std::span<const OpInfo> extension_ops();  // tm_tensor and iree_linalg_ext
std::span<const OpInfo> linalg_ops();
std::span<const OpInfo> order_ops();  // sorts, top-k and arg_compare
std::span<const OpInfo> pack_ops();   // of tensor and of linalg
std::span<const OpInfo> scf_ops();
std::span<const OpInfo> tensor_ops();

const OpInfo* find_op(std::string_view name);

}  // namespace kiln::mlir
