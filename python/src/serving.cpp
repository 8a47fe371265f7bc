// kiln/serving.h, in the submodule kiln.ops.
#include "kiln/serving.h"

#include <array>

#include "choice.h"
#include "site.h"

namespace kiln::python {

void bind_serving(nb::module_& m) {
  using namespace ops;
  using Factors = std::vector<Tensor>;
  nb::class_<BlockMatrix>(m, "BlockMatrix",
                          "integers * product(scale) - product(minimum), in blocks.")
      .def(nb::init<Tensor, Factors, Factors>(), "integers"_a, "scale"_a,
           "minimum"_a = nb::tuple());
  define(
      m, "decode_blocks",
      [](const Tensor& bytes, std::string_view format) {
        using enum BlockFormat;
        const auto position =
            choice_of<std::size_t>(format, {"q4_0", "q5_0", "q8_0", "q4_k", "q5_k", "q6_k"});
        return decode_blocks(bytes, std::array{q4_0, q5_0, q8_0, q4_k, q5_k, q6_k}.at(position));
      },
      "bytes"_a, "format"_a, "The matrix that GGUF stores as these rows of bytes, such as 'q4_k'.");
  define(m, "quantize_blocks", quantize_blocks, "x"_a, "length"_a = 32,
         "Rounds each run along the last axis to bytes, with one scale.");
  define(
      m, "dequantize", [](const BlockMatrix& matrix) { return dequantize(matrix); }, "matrix"_a,
      "The same for a matrix in blocks, in f32.");
  define(
      m, "block_linear", block_linear, "x"_a, "matrix"_a, "experts"_a = nb::none(),
      "x * transposed matrix, with x rounded to bytes. With `experts`, each row picks a matrix.");

  nb::class_<Pages>(m, "Pages",
                    "Keys or values: [pages, groups, page size, depth], and scales for i8.")
      .def(nb::init<Tensor, std::optional<Tensor>>(), "elements"_a, "scales"_a = nb::none())
      .def_ro("elements", &Pages::elements, "The keys or the values.")
      .def_ro("scales", &Pages::scales, "For each head of each token, if the elements are i8.");
  nb::class_<Sequences>(m, "Sequences",
                        "The new tokens, the whole length and the pages of each sequence.")
      .def(nb::init<Tensor, Tensor, Tensor>(), "counts"_a, "lengths"_a, "pages"_a);
  define(m, "positions_in", positions_in, "sequences"_a, "tokens"_a,
         "Where each new token stands in its sequence.");
  define(m, "append", append, "cache"_a, "sequences"_a, "x"_a,
         "The cache with the new tokens' x in their places.");
  define(
      m, "paged_attention",
      [](const Tensor& q, const Pages& keys, const Pages& values, const Sequences& sequences,
         const std::optional<Operand>& scale, std::int64_t window) {
        return paged_attention(q, keys, values, sequences, {scale, window});
      },
      "q"_a, "keys"_a, "values"_a, "sequences"_a, "scale"_a = nb::none(), "window"_a = 0,
      "Causal attention of q: [tokens, heads, depth], over caches that hold the new tokens.");
  define(
      m, "sample",
      [](const Tensor& logits, const Index& top_k, const Tensor& uniform,
         const Operand& temperature,
         const Operand& top_p) { return sample(logits, top_k, uniform, {temperature, top_p}); },
      "logits"_a, "top_k"_a, "uniform"_a, "temperature"_a = 1.0, "top_p"_a = 1.0,
      "Draws one of the likeliest tokens for each row, by its number in [0, 1).");
}

}  // namespace kiln::python
