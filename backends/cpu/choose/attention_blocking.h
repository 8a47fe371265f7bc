// How an attention runs on a CPU: its strategy, its blocks and its tasks.
#pragma once

#include <vector>

#include "passes/tile/groups.h"

namespace kiln::cpu {

// What its kernel's attributes say.
struct AttentionBlocking {
  struct Product {
    bool runs_along_keys = false;  // in memory, its second operand
    bool is_paired = false;        // for `dot_bf16`
  };

  bool is_streamed = false;  // or else in panels of queries
  int block_rows = 1;        // of a register block if streamed, and else of a panel
  int block_keys = 1;
  Product scores = {};
  Product values = {};
  bool is_scalar = false;  // lanes would disagree on the length of a loop in its body
  bool has_scalar_epilogue = false;
  ir::Expr streams = 0;  // positive if the results are to bypass the caches

  void fields(auto&& field) {
    field("streamed", is_streamed);
    field("block_q", block_rows, 1);
    field("block_k", block_keys, 1);
    field("transposed_keys", scores.runs_along_keys);
    field("transposed_values", values.runs_along_keys);
    field("scores_by_dot_bf16", scores.is_paired);
    field("values_by_dot_bf16", values.is_paired);
    field("scalar", is_scalar);
    field("scalar_epilogue", has_scalar_epilogue);
    field("stream", streams);
  }
};

std::vector<passes::Tiling> choose_attention_tilings(const passes::GroupToLower& group);

}  // namespace kiln::cpu
