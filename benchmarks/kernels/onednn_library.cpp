// A C interface to oneDNN's matmul primitive, for race.py.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <map>
#include <memory>
#include <oneapi/dnnl/dnnl.hpp>
#include <span>
#include <string>
#include <utility>
#include <vector>

struct OneDnnTensor {
  void* data;        // null for an operand that is left out
  const char* type;  // as NumPy names it
  const std::int64_t* shape;
  const std::int64_t* strides;  // in elements
  std::size_t rank;
};

// result = gelu?(a * b + bias) * scale + addend
struct OneDnnProduct {
  OneDnnTensor a, b, bias, addend, result;
  float scale;
  bool gelu;
  bool widen_a;  // convert `a` to f32 in every call, and the result back from f32
  bool widen_b;
  bool scale_source;  // pass the scale as that of `a`, not as a post-op; needs no bias or GELU
};

class OneDnnCall {
 public:
  explicit OneDnnCall(const OneDnnProduct& product) : scale_(product.scale) {
    const dnnl::memory a = widened(wrap(product.a), product.widen_a);
    const dnnl::memory b = widened(wrap(product.b), product.widen_b);
    const dnnl::memory result = wrap(product.result);
    const dnnl::memory sums = product.widen_a ? in_f32(result) : result;
    Arguments arguments = {{DNNL_ARG_SRC, a}, {DNNL_ARG_WEIGHTS, b}, {DNNL_ARG_DST, sums}};

    dnnl::memory::desc bias;
    if (product.bias.data) bias = (arguments[DNNL_ARG_BIAS] = wrap(product.bias)).get_desc();
    const dnnl::matmul::primitive_desc choice(engine_, a.get_desc(), b.get_desc(), bias,
                                              sums.get_desc(), epilogue(product, arguments));
    implementation = choice.impl_info_str();
    add_step(dnnl::matmul(choice), arguments);
    if (sums != result) convert(sums, result);
  }

  // Through the C interface, because the C++ one allocates in every call.
  bool run() const {
    for (const auto& [from, to] : halves_)
      std::transform(from, from + to.size(), to.begin(), [](std::uint32_t x) { return x << 16; });
    for (const auto& [primitive, arguments] : steps_) {
      if (dnnl_primitive_execute(primitive.get(), stream_.get(), static_cast<int>(arguments.size()),
                                 arguments.data()) != dnnl_success)
        return false;
    }
    return dnnl_stream_wait(stream_.get()) == dnnl_success;
  }

  std::string implementation;

 private:
  using Type = dnnl::memory::data_type;
  using Arguments = std::map<int, dnnl::memory>;

  dnnl::memory wrap(const OneDnnTensor& tensor) const {
    static const std::map<std::string, Type> types = {
        {"float32", Type::f32}, {"bfloat16", Type::bf16}, {"int8", Type::s8}, {"int32", Type::s32}};
    const dnnl::memory::dims shape(tensor.shape, tensor.shape + tensor.rank);
    const dnnl::memory::dims strides(tensor.strides, tensor.strides + tensor.rank);
    return {{shape, types.at(tensor.type), strides}, engine_, tensor.data};
  }

  dnnl::memory in_f32(const dnnl::memory& tensor) const {
    const dnnl::memory::desc layout = tensor.get_desc();
    if (layout.get_data_type() == Type::f32) return tensor;
    return {{layout.get_dims(), Type::f32, layout.get_strides()}, engine_};
  }

  dnnl::memory widened(const dnnl::memory& tensor, bool widen) {
    dnnl::memory wide = widen ? in_f32(tensor) : tensor;
    if (wide == tensor) return wide;
    if (tensor.get_desc().get_data_type() == Type::bf16) {
      halves_.emplace_back(static_cast<const std::uint16_t*>(tensor.get_data_handle()),
                           std::span(static_cast<std::uint32_t*>(wide.get_data_handle()),
                                     wide.get_desc().get_size() / sizeof(float)));
    } else {
      convert(tensor, wide);
    }
    return wide;
  }

  dnnl::primitive_attr epilogue(const OneDnnProduct& product, Arguments& arguments) {
    dnnl::primitive_attr attributes;
    dnnl::post_ops ops;
    if (product.gelu) ops.append_eltwise(dnnl::algorithm::eltwise_gelu_erf, 0, 0);
    if (product.scale_source) {
      attributes.set_scales_mask(DNNL_ARG_SRC, 0);
      arguments[DNNL_ARG_ATTR_SCALES | DNNL_ARG_SRC] =
          dnnl::memory({{1}, Type::f32, dnnl::memory::format_tag::a}, engine_, &scale_);
    } else if (scale_ != 1) {
      ops.append_eltwise(dnnl::algorithm::eltwise_linear, scale_, 0);
    }
    if (product.addend.data) {
      const dnnl::memory addend = wrap(product.addend);
      arguments[DNNL_ARG_ATTR_MULTIPLE_POST_OP(ops.len()) | DNNL_ARG_SRC_1] = addend;
      ops.append_binary(dnnl::algorithm::binary_add, addend.get_desc());
    }
    attributes.set_post_ops(ops);
    return attributes;
  }

  void convert(const dnnl::memory& from, const dnnl::memory& to) {
    add_step(dnnl::reorder(from, to), {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}});
  }

  void add_step(const dnnl::primitive& primitive, const Arguments& arguments) {
    std::vector<dnnl_exec_arg_t> handles;
    for (const auto& [role, memory] : arguments) {
      handles.push_back({role, memory.get()});
      in_use_.push_back(memory);
    }
    steps_.emplace_back(primitive, std::move(handles));
  }

  float scale_;
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  std::vector<dnnl::memory> in_use_;
  // bf16 operands are widened here, because without bf16 instructions oneDNN's reorder is scalar.
  std::vector<std::pair<const std::uint16_t*, std::span<std::uint32_t>>> halves_;
  std::vector<std::pair<dnnl::primitive, std::vector<dnnl_exec_arg_t>>> steps_;
};

extern "C" {

// Null if oneDNN has no implementation of the product for this CPU.
OneDnnCall* onednn_race_open(const OneDnnProduct* product) {
  try {
    return std::make_unique<OneDnnCall>(*product).release();
  } catch (const std::exception&) {
    return nullptr;
  }
}

// Zero on failure.
int onednn_race_call(const OneDnnCall* call) { return call->run(); }

void onednn_race_close(OneDnnCall* call) { delete call; }

const char* onednn_race_implementation(const OneDnnCall* call) {
  return call->implementation.c_str();
}

}  // extern "C"
