// The parts of a language model's server. Like ops.h, they are written with the builder, so a
// variant of your own compiles as well as they do. docs/serving.md is the manual.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kiln/library.h"

namespace kiln::ops {

// ---- Block-quantized matrices ----

// A row is cut into groups, and a group into blocks. A weight is its integer times its block's
// scale, less its block's minimum. Those two are each a product of factors, which keep their own
// narrow types and broadcast to [..., rows, groups, blocks].
struct BlockMatrix {
  Tensor integers;  // i8 [..., rows, groups, blocks, length]
  std::vector<Tensor> scale;
  std::vector<Tensor> minimum = {};  // none if empty
};

// By GGUF's numbers for them.
enum class BlockFormat : std::uint8_t {
  q4_0 = 2,
  q5_0 = 6,
  q8_0 = 8,
  q4_k = 12,
  q5_k = 13,
  q6_k = 14
};

// Of one group.
struct BlockSize {
  std::int64_t weights = 0;
  std::int64_t bytes = 0;
};
std::optional<BlockSize> block_size(BlockFormat format);  // nothing for any other number

// `bytes` is i8 [..., rows, the bytes of a row], as it lies in a GGUF file.
BlockMatrix decode_blocks(const Tensor& bytes, BlockFormat format, Caller at = Caller::current());

// Rounds each run of `length` along the last axis to bytes, with one f32 scale.
BlockMatrix quantize_blocks(const Tensor& x, std::int64_t length = 32,
                            Caller at = Caller::current());

Tensor dequantize(const BlockMatrix& matrix, Caller at = Caller::current());  // f32

// x * transposed matrix, in f32, for x: [tokens, columns]. It rounds x by `quantize_blocks`, and
// multiplies integers. With `experts`, the matrix has a first axis, and each token picks from it.
Tensor block_linear(const Tensor& x, const BlockMatrix& matrix,
                    const std::optional<Tensor>& experts = std::nullopt,
                    Caller at = Caller::current());

// ---- Paged attention ----

// Keys or values in pages. If they are i8, each head of each token has a scale.
struct Pages {
  Tensor elements;                              // [pages, groups, page size, depth]
  std::optional<Tensor> scales = std::nullopt;  // [pages, groups, page size]
};

// A flat list of new tokens, in which each sequence has a run of at least one. All are integers.
struct Sequences {
  Tensor counts;   // [sequences]: of its new tokens
  Tensor lengths;  // [sequences]: of all its tokens, the new ones included
  Tensor pages;    // [sequences, n]: in order. Entries past its length are ignored.
};

// Where each of the new tokens stands in its sequence: i64 [tokens].
Tensor positions_in(const Sequences& sequences, const Index& tokens, Caller at = Caller::current());

// The cache with x: [tokens, groups, depth] in its places. No two new tokens may share one.
Pages append(const Pages& cache, const Sequences& sequences, const Tensor& x,
             Caller at = Caller::current());

struct PagedOptions {
  std::optional<Operand> scale = std::nullopt;  // the default is 1 / sqrt(depth)
  std::int64_t window = 0;                      // unless 0, a token sees so many, itself included
};

// Causal attention of q: [tokens, heads, depth], over caches that already hold the new tokens.
Tensor paged_attention(const Tensor& q, const Pages& keys, const Pages& values,
                       const Sequences& sequences, const PagedOptions& options = {},
                       Caller at = Caller::current());

// ---- Sampling ----

// Each of these is a number, a scalar, or a tensor with an entry for each row.
struct Sampling {
  Operand temperature = 1.0;  // 0 takes the likeliest
  Operand top_p = 1.0;        // keeps the fewest whose probabilities add up to this
};

// Draws one of the `top_k` likeliest tokens for each row of logits: [rows, vocabulary]. The row's
// entry of `uniform`, in [0, 1), decides which. Gives i64 [rows].
Tensor sample(const Tensor& logits, const Index& top_k, const Tensor& uniform,
              const Sampling& sampling = {}, Caller at = Caller::current());

}  // namespace kiln::ops
