// Every operation of every level of the IR, and the fields of `Op` that each one uses.
// docs/ir.md has the text form of programs, and print.h that of what the passes add.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace kiln::ir {

enum class Opcode : std::uint8_t {
// Scalar operations. In a kernel they also apply lane by lane to vectors of one length.
#define KILN_SCALAR_OP(opcode, ...) opcode,
#include "ir/scalar_ops.def"

  // ---- In any body ----

  // The scalar whose representation is `bits`.
  constant,
  // `indices[0]` as an i64.
  index,
  // operands: a scalar condition, then one fallback per result. The results are the yields of
  // `regions[0]` if the condition holds and the fallbacks if not. The region is pure, and is
  // expected to run rarely.
  if_else,
  // `loops[0]` runs from its begin to its end in steps of `step`. The operands are the first values
  // of `regions[0].args`, its yields are their next values, and the results are their last.
  for_loop,

  // ---- Graph level: whole tensors, as values ----

  // A tensor of static shape, whose row-major bytes are `data`.
  dense,
  // The next three span their result with `loops`, as a generic does, but need no body.
  // The scalar whose representation is `bits`, everywhere.
  fill,
  // The tensor `operands[0]` in tiles, as `plain_axes` says (see packing.h). A place outside it
  // gets the rank-0 tensor `operands[1]`, or zero if there is none.
  pack,
  // The tensor that `operands[0]` holds in tiles. A place outside those gets zero.
  unpack,
  // One tensor over `loops`; `regions[0]` yields an element.
  generic,
  // The first `rank` of `loops` span the result, and the others are reduced. `regions[0]` yields
  // the initial value and `regions[1]` an element; they meet through `combiners[0]`, in any order
  // (see combiner.h). The extent of a reduced loop may depend on the first `rank` loops.
  reduce,
  // An ordered reduction with any number of results. Loops as in `reduce`. `regions[0]` yields the
  // first values of `regions[1].args`, and `regions[1]` their next values, the last loop fastest.
  fold,
  // A fold over one loop that keeps every step. That loop runs along `scan_axis` of the results.
  scan,
  // A sum over one reduced loop, weighted by a softmax. `regions[1]` yields a score and a value,
  // both f32 or both f64. Where every score is -inf, the result is what `regions[0]` yields.
  attention,
  // The tensor `operands[0]` with some elements replaced. At each point of `loops`, in order,
  // `regions[0]` yields subscripts, and `regions[1]` takes the element there and yields its next
  // value. A point whose subscripts are out of range is dropped, unless `is_checked` makes it an
  // error. Points that differ in the first `rank` loops never share a place.
  scatter,
  // In a body: the element of the tensor `operands[0]` at the subscripts `indices`, or zero if any
  // of them is out of range, unless `is_checked` makes that an error. A `panel_width` tells a
  // contraction that the tensor lies in panels of so many columns, along the last subscript's loop.
  read,
  // The loop nests of one future kernel, in `regions[0]`; the results are its yields.
  // In each member, `axes[d]` is the loop that runs along the group's shared dimension d.
  // A member reads another only at its own position along those dimensions.
  // Or else a chain: its members are such groups, and it yields all the results of the last.
  group,
  // Ends the call with the message `text` unless the rank-0 i1 tensor `operands[0]` is true. With
  // the rank-0 i64 tensor `operands[1]` and `indices[0]`, the message adds that index and size.
  assertion,

  // ---- Graph level: what no pass sees, as the driver cuts a function into parts at these ----
  //
  // The regions of a branch or a loop hold tensor ops. Each of its `symbols`, but a counter, is one
  // whole size of its results, and stands for whatever size arrives there.

  // `symbols[0]` is the integer in the rank-0 tensor `operands[0]`, as for an `ElementSymbol`.
  size,
  // Ends the call with the reason `text` unless `relation` holds between the two `indices`.
  requirement,
  // The yields of `regions[0]` if the rank-0 i1 tensor `operands[0]` is true, else of `regions[1]`.
  branch,
  // The operands are the first state, which both regions take as arguments. While `regions[0]`
  // yields a true rank-0 i1 tensor, `regions[1]` yields the next state. The results are the last.
  while_loop,
  // `regions[0]` runs for each `symbols[0]` from 0 up to `indices[0]`, and carries a state as a
  // while loop does. The steps' further yields are stacked along a first axis, as further results.
  sequence,
  // The i64 positions of the first `indices[0]` elements along the last axis of the operands, which
  // have one shape, in stable order. `regions[0]` takes each operand's element at one position and
  // then each at another, reads no tensor, and yields whether the first goes before the second.
  sort,

  // ---- Tile level: kernels that compute on small tensors, which are values ----
  //
  // A kernel here also holds `generic` and `reduce`, whose extents may be any index expressions,
  // and its `for` and `if` carry tiles. Their bodies `read` tiles, in range, and `load` from
  // buffers. A generic that yields nothing has no result, and may `store`. A `group` that is left
  // has no results either: it writes its yields to the buffers `operands`, if `indices[0]` is 1.
  // Any further `indices` say where each yield starts along each axis of a larger buffer.

  // c + a * b, for the tiles {a[M, K], b[K, N], c[M, N]}; with `is_transposed`, b is [N, K]. The
  // products are added by `combiners[0]`, which is `add` or `fma`.
  contract,
  // The `indices[1]` rows of the tile `operands[0]` from row `indices[0]` on.
  slice,
  // The tile `operands[0]` with the rows of `operands[1]` in place of those from `indices[0]` on.
  insert,

  // ---- Kernel level: buffers, addressed by row-major element offset ----

  // A buffer. One that the function returns is the caller's memory, and one inside a kernel is
  // private to a worker. Buffers with the same `slot`, at the same level, share memory.
  alloc,
  // A launch: `regions[0]` runs for each task `loops[0]`, in any order and on any worker.
  // `indices` are estimates of its {instructions, bytes moved, flops}; `text` describes it.
  // If the region has an argument, that is how many tasks the worker holds from this one on, and
  // the region yields how many of them it ran: at least one.
  // At the tile level, its `attributes` tell the back end how to lower it.
  // On a GPU the worker is a workgroup, whose threads are `loops[1]` and share its buffers. There
  // an argument is how many workgroups there are: only so many first tasks run, and see to the
  // rest.
  kernel,
  // A loop over `loops[0]` whose iterations are independent: each may be a vector lane. Yield k of
  // `regions[0]` is reduced by `combiners[k]` from `operands[k]`, giving one result or, for an
  // arg-combiner, two. Its position result is a value of the loop index, or -1. It may also stand
  // in the body of an attention, as the sum of the products of a query and a key.
  lanes,
  // operands: a buffer and, optionally, an i1 guard. indices: {offset, stride}. Lane l reads
  // element `offset + l * stride`; where the guard (a scalar, or one per lane) is false it reads
  // zero and touches no memory.
  load,
  // operands: a buffer, a value and, optionally, a guard with the value's lanes. indices: {offset,
  // stride, stream}. Where `stream` is positive the data should bypass the caches.
  store,
  // operands: a buffer, a vector of i64 offsets and, optionally, a guard as for `load`.
  gather,
  // operands: a buffer of i8 or i16. Lane l of the i32 result holds the `step` elements from
  // `indices[0] + l * step` on, each sign-extended to its share of the bits, the first lowest.
  load_word,
  // A hint that element `indices[0]` of `operands[0]`, which may be out of range, is needed soon.
  prefetch,
  // operands: {to, from}. indices: {to_offset, to_stride, from_offset, from_stride, rows, columns}.
  // to[to_offset + r * to_stride + c] = from[from_offset + c * from_stride + r].
  transpose,
  // operands: {c, a, b}. indices: the offset and the stride between rows of each, then a number of
  // words, which is a multiple of `kTileWords`. For a square of `kTileSide`, and each word w,
  // c[r, n] = combiners[0](c[r, n], word w of row r of a, word n of row w of b). A word is one
  // element of c's type, or four i8.
  multiply_tiles,
  // operands: {to, from} and, optionally, a guard as for `load`. indices: {to_offset, from_offset,
  // lanes}. Starts a load and a store to a workgroup's buffer, which a `barrier` completes.
  copy,
  // A subgroup loads four matrices of 8 rows by 16 bytes from `operands[0]`. Thread 8j + r gives
  // the offset `indices[0]` of row r of matrix j. Word j of thread t's result is word t of matrix j
  // or, with `is_transposed`, of its transpose as a matrix of 16-bit numbers.
  load_matrices,
  // One more thread runs `regions[0]`, beside the rest of the kernel. The two sides meet at
  // signals. Signal s ends a phase when it has had `axes[s]` arrivals, and the bytes that those
  // expect.
  producer,
  // In a producer. Starts to copy a box with the sides `axes` out of a strided view into a swizzled
  // panel (see threads.h), with zeros outside the view. operands: {to, from}. indices: {to_offset,
  // signal, from_offset}, then the box's coordinates, the view's sizes, and its strides.
  bulk_copy,
  // Counts at the signal `indices[0]`, which is to expect `indices[1]` more bytes. It may have a
  // guard.
  arrive,
  // Waits until the signal `indices[0]` is not in a phase whose parity is `indices[1]`.
  await,
  // A warpgroup starts on c + a * transposed b, for operands {c, a, b}, with 64 rows. `b` is a
  // buffer with a swizzled tile, and `a` is one too, or fragments. indices: {steps, a_offset,
  // b_offset}. axes: for each of a and b, the rows of its panels, and whether those are steps.
  // Only another `start_mma` or a `finish_mma` may use the result.
  start_mma,
  // Waits until at most `indices[0]` of those are unfinished, and gives its operand, if it has one.
  finish_mma,
  // Waits for the workgroup's threads and their stores. With `indices[0]`, it also closes a batch
  // of `copy` ops, and waits until at most that many batches are unfinished.
  barrier,
  // A vector with the scalar `operands[0]` in every lane.
  broadcast,
  // The integer vector 0, 1, 2 ...
  iota,
  // Lane l is lane `axes[l]` of the two operands laid end to end. One lane makes a scalar.
  shuffle,
  // Each run of `kTableLanes` lanes of `operands[0]`, whose elements have 32 bits, is a table. The
  // same run of the i32 `operands[1]` picks from it, modulo its length.
  lookup,
  // The vector of its scalar operands.
  join,
  // The i32 `operands[0]` of the thread whose number differs from this one's in the bits `axes[0]`.
  exchange,
  // c + a * transposed b, for operands {a, b, c}: matrices of 16 rows that a subgroup holds. `axes`
  // are the `Fragment` of a and b, and then that of c (see threads.h). The elements of b go by row.
  mma,
  // Whether any lane of the i1 vector `operands[0]` is true.
  any,
};

inline constexpr int kTableLanes = 16;
inline constexpr int kTileSide = 32;  // of `multiply_tiles`
inline constexpr int kTileWords = 16;

constexpr bool is_scalar_op(Opcode code) { return code < Opcode::constant; }

// The name in kiln text, and back.
std::string_view name_of(Opcode code);
std::optional<Opcode> opcode_named(std::string_view name);

}  // namespace kiln::ir
