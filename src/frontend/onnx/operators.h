// The table of operators, the functions that build them, and what those share.
#pragma once

#include <functional>
#include <span>
#include <string_view>

#include "onnx/node.h"

namespace kiln::onnx {

// Of ONNX's own domain. The others have only version 1.
inline constexpr int kFirstOpset = 7;
inline constexpr int kLastOpset = 29;

enum Trait : std::uint8_t {
  kPlain = 0,
  kWide = 1,    // narrow floats come in as f32, and its results are rounded back
  kFolds = 2,   // it may be part of the arithmetic on shapes
  kTracks = 4,  // it gives its results their `origin` itself
  kOld = 8,     // it did not change before `kFirstOpset`, so older opsets may use it too
};

using Import = Values(const Node& node);

struct Operator {
  std::string_view name;  // after its domain, unless that is ONNX's own
  Import* import;
  int inputs;  // at most
  int traits;
  std::string_view attributes = {};
};

std::span<const Operator> operators();
const Operator* find_operator(const proto::Node& node);

// elementwise.cpp
Import import_binary, import_comparison, import_variadic, import_unary, import_pow, import_clip,
    import_where, import_activation, import_shrink, import_gelu, import_cast, import_bitcast;
// shapes.cpp
Import import_identity, import_constant, import_shape, import_reshape, import_flatten,
    import_squeeze, import_transpose, import_expand, import_tile, import_concat, import_split,
    import_slice, import_pad, import_center_crop_pad, import_depth_to_space,
    import_constant_of_shape, import_eye_like, import_range;
// indexing.cpp
Import import_gather, import_gather_elements, import_gather_nd, import_tensor_scatter,
    import_one_hot, import_trilu, import_reverse_sequence, import_non_zero, import_compress,
    import_unique, import_top_k, import_non_max_suppression;
// reductions.cpp
Import import_reduce, import_arg_max, import_cum_sum, import_log_cum_sum_exp, import_softmax,
    import_loss;
// normalization.cpp
Import import_layer_norm, import_skip_layer_norm, import_batch_norm, import_group_norm,
    import_mean_variance_norm, import_lp_norm, import_lrn;
// products.cpp
Import import_matmul, import_einsum, import_grouped_matmul, import_det;
// windows.cpp
Import import_conv, import_conv_transpose, import_deform_conv, import_causal_conv, import_pool,
    import_max_pool, import_global_pool, import_max_unpool, import_col2im;
// sampling.cpp
Import import_resize, import_grid_sample, import_affine_grid, import_roi_align;
// quantized.cpp
Import import_quantize, import_dequantize, import_dynamic_quantize, import_integer_matmul,
    import_integer_conv, import_matmul_n_bits, import_gather_block_quantized;
// attention.cpp
Import import_attention, import_flex_attention, import_multi_head_attention,
    import_group_query_attention, import_rotary_embedding;
// recurrent.cpp
Import import_recurrent, import_linear_attention;
// control.cpp
Import import_if, import_loop, import_scan;
// random.cpp
Import import_random, import_bernoulli, import_multinomial, import_dropout;
// signals.cpp
Import import_dft, import_stft, import_window, import_mel_weight_matrix;
// sequences.cpp
Import import_sequence, import_split_to_sequence, import_concat_from_sequence, import_has_element;
// packing.cpp
Import import_pack, import_unpack;

// ---- Types and elements ----

// Throws unless the inputs from `first` to `last` that are present have one type.
void check_same_types(const Node& node, int first, int last);

// `parameter` gives the value of "alpha" and the like, or else the default that it is passed.
ops::Activation activation_named(std::string_view name,
                                 const std::function<double(const char*, double)>& parameter);

// `x`, clamped to the range of an 8-bit float if the node asks for that.
Tensor saturated(const Node& node, const Tensor& x, DType type);

// ---- Shapes ----

// Counted from the start, and checked. All of them if there are none.
Axes resolve_axes(std::optional<Axes> axes, int rank);

Tensor as_matrix(const Tensor& x, int axis);  // whose columns are the axes from `axis` on
std::vector<Tensor> split_into(const Tensor& x, int axis, const Shape& sizes);
Tensor gather_from_either_end(const Tensor& x, const Tensor& indices, int axis);

// From [batch, sequence, heads * width] to [batch, heads, sequence, width], and back.
Tensor split_heads(const Tensor& x, const Index& heads);
Tensor merge_heads(const Tensor& x);

ops::ConvolutionOptions convolution_options(const Node& node, const Tensor& x,
                                            const Tensor& weight);

// ---- Products of dequantized operands ----

struct IntegerOperand {
  ops::Offset offset;
  Tensor scale;  // broadcasts to the integers
};

// If `value` is dequantized from bytes, with one scale or with one for each entry along `axis`.
std::optional<IntegerOperand> integer_operand(const Value& value, std::optional<int> axis);

// Whether so many products of differences of bytes cannot overflow.
bool fits_in_i32(const Index& terms);

}  // namespace kiln::onnx
