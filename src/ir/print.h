// Writes kiln text, which docs/ir.md describes. Parsing the text and printing it again gives the
// same text.
//
// The passes add these forms to those of docs/ir.md. opcode.h says what each means. Strides,
// streams, slots, guards, descriptions and costs are optional.
//
// Graph level:
//   func @f(...) -> ... bounded {        proofs may use the dimensions' required bounds and
//   divisors assert %ok "message" index %i size N %p[n / 16, k, n % 16; panels 16] group
//   schedule(tile = [8]) { reduce add (i < M; j < N) axes [0] partial ... } scatter %x (j < N; k <
//   K) ...        points that differ before the `;` never share a place
// Tile level:
//   group into %y, %z if n at [0, 64] { ... }
//   kernel (t < T) with (name = value) { ... }        a tile may have attributes too
//   contract fma %a, transposed %b from %c
//   slice %t[first] rows n                            insert %t[first] = %rows
// Kernel level:
//   alloc f32[N] slot 0
//   kernel (t < T) "text" cost (instructions, bytes, flops) { ... }
//   kernel (t < T) offered %n { ... yield %m }
//   kernel (t < T) with (branchless = true) { ... }   no `select` becomes a branch
//   lanes (j < N) add from a, ogt from b { x, y }
//   load<8> %x[offset] stride s if %guard             store %y[offset] stride s = %v stream n if %g
//   gather %x[%offsets] if %guard                     load_word<2, 8> %x[offset]
//   prefetch %x[offset]
//   transpose (rows, columns) %to[a] stride s = %from[b] stride t
//   multiply_tiles dot_i8 (words) %c[i] stride s = %a[j] stride t, %b[k] stride u
//   broadcast<8>(%s)   iota<i32, 8>()   shuffle<0, 4, 1, 5>(%a, %b)   lookup(%t, %keys) any(%mask)
// On a GPU:
//   kernel (t < T, thread < 256) among %n { ... }
//   barrier pending 1                                 copy<8> %shared[a] = %x[b] if %guard
//   exchange<16>(%word)                               join(%a, %b, %c, %d)
//   mma<2, 4, 4, 1, 2, 4, 4, 1>(%a, %b, %c)           load_matrices %shared[a] transposed
//   producer<1, 8> { ... }   arrive 0 bytes 8192 if %guard   await 0 phase p
//   bulk_copy<64, 128> %shared[a] signal 0 = %x[b] at (k, m) of (K, M) strides (1, K)
//   start_mma (64) %c, %shared[a] rows 128, %shared[b] rows 64 transposed
//   finish_mma(%c) pending 0
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "ir/ir.h"

namespace kiln::ir {

std::string print(const Function& function);

// The same, a piece at a time, so that the text of its weights is never in memory at once.
void print(const Function& function, const std::function<void(std::string_view)>& write);

// The same, but a constant whose bytes are deferred reads "elided", which does not parse.
std::string print_without_weights(const Function& function);

// For messages: values go by their name hints, which need not be unique.
std::string print(const Expr& expr);
std::string print(const Type& type);
std::string print(const Choice& choice);

// The names that the text of a function gives its symbols.
class SymbolNames {
 public:
  explicit SymbolNames(const Function& function);

  std::string of(Val symbol) const { return names_.at(symbol); }
  Val find(std::string_view name) const;  // or null

 private:
  std::unordered_map<Val, std::string> names_;
};

std::string print(const Choice& choice, const SymbolNames& symbols);
std::string print_word(const std::string& word);  // of a choice
std::string print_function_name(const std::string& name);

}  // namespace kiln::ir
