// The operators of ops.h, against plain loops.
#include <cmath>
#include <complex>
#include <numbers>

#include "builder/harness.h"

namespace kiln::test {
namespace {

Tensor input_like(Builder& b, const std::string& name, const Data& data) {
  return b.input(name, f32, {data.shape.begin(), data.shape.end()});
}

// Input i and tap k meet at i * stride + k * dilation - cut.
Data spread_by_loops(const Data& x, const Data& w, int groups, int stride, int dilation, int cut) {
  const int filters = static_cast<int>(w.shape[1]);
  const int length =
      static_cast<int>((x.shape[2] - 1) * stride + (w.shape[2] - 1) * dilation + 1 - cut);
  Data y{{1, filters * groups, length}, std::vector<double>(filters * groups * length)};
  for (int c = 0; c < x.shape[1]; ++c) {
    for (int f = 0; f < filters; ++f) {
      for (int step = 0; step < x.shape[2] * w.shape[2]; ++step) {
        const auto [i, k] = std::div(step, static_cast<int>(w.shape[2]));
        const int place = i * stride + k * dilation - cut;
        if (place < 0) continue;
        y.values[(c / (x.shape[1] / groups) * filters + f) * length + place] +=
            x.values[c * x.shape[2] + i] * w.values[(c * filters + f) * w.shape[2] + k];
      }
    }
  }
  return y;
}

TEST_CASE("a transposed convolution is right for every stride, dilation and number of taps") {
  const auto [taps, stride, dilation, groups] = GENERATE(table<int, int, int, int>({{4, 2, 1, 1},
                                                                                    {3, 2, 1, 2},
                                                                                    {2, 3, 1, 1},
                                                                                    {3, 2, 2, 1},
                                                                                    {5, 3, 2, 4},
                                                                                    {4, 6, 4, 2},
                                                                                    {3, 1, 2, 1}}));
  const Data w = sample({4, 3, taps}, 2);
  Builder b("f");
  const Tensor x = b.input("x", f32, {1, 4, b.dim("N")});
  const ops::Window window{{stride}, {dilation}, {1}, {0}};
  const Runner runner =
      finish(b, {ops::transposed_convolution(x, input_like(b, "w", w), {window, groups})});
  for (const int length : {1, 9}) {
    const Data image = sample({1, 4, length});
    runner.check({image, w}, {spread_by_loops(image, w, groups, stride, dilation, 1)});
  }
}

TEST_CASE("a transposed convolution multiplies no tap by a zero that was put in") {
  // Three taps at a stride of 2 are phases of two taps and of one: 3 products for 2 results.
  Builder b("f");
  b.output(ops::transposed_convolution(b.input("x", f32, {1, 5, 100}), b.input("w", f32, {5, 7, 3}),
                                       {{.strides = {2}}}));
  const std::string text = b.finish().text();
  CHECK_THAT(text, has("< 101; ") && has("< 2) from") && has("< 100; ") && has("< 1) from"));
}

TEST_CASE("a transposed convolution computes no sum that its padding cuts off") {
  Builder b("f");
  b.output(ops::transposed_convolution(b.input("x", f32, {1, 5, 11}), b.input("w", f32, {5, 7, 3}),
                                       {{.before = {1}, .after = {1}}}));
  CHECK_THAT(b.finish().text(), has("< 11; ") && !has("< 13"));
}

TEST_CASE("a grouped convolution keeps its groups apart") {
  const int filters = GENERATE(2, 4);
  Builder b("f");
  const Tensor x = b.input("x", f32, {1, 2, 3});
  const Tensor w = fill({filters, 1, 2}, 1, f32);
  const Runner runner =
      finish(b, {ops::convolution(
                    x, w, {{.strides = {2}, .before = {1}, .after = {0}}, 2, iota(filters, f32)})});
  const Data image{{1, 2, 3}, {1, 2, 3, 10, 20, 30}};
  if (filters == 2) runner.check({image}, {{{1, 2, 2}, {1, 5, 11, 51}}});
  if (filters == 4) runner.check({image}, {{{1, 4, 2}, {1, 5, 2, 6, 12, 52, 13, 53}}});
}

TEST_CASE("pooling ignores the padding") {
  Builder b("f");
  const Tensor x = b.input("x", f32, {1, 1, b.dim("N")});
  const ops::PoolOptions options{{2}, {.strides = {2}, .before = {1}, .after = {1}}};
  const Extents shape{1, 1, 2};
  finish(b, {ops::max_pool(x, options), ops::average_pool(x, options),
             ops::average_pool(x, options, true), ops::max_pool_places(x, options)[0]})
      .check({{{1, 1, 3}, {-2, -6, -4}}},
             {{shape, {-2, -4}}, {shape, {-2, -5}}, {shape, {-1, -5}}, {shape, {0, 2}}});
}

TEST_CASE("padding repeats, mirrors or wraps, however far it reaches") {
  Builder b("f");
  const Tensor x = b.input("x", f32, {b.dim("N")});
  using enum ops::Border;
  const Runner runner = finish(b, {ops::pad(x, {4}, {0}, edge), ops::pad(x, {4}, {0}, reflect),
                                   ops::pad(x, {4}, {0}, wrap), ops::pad(x, {-1}, {2}, 9)});
  runner.check({list({1, 2, 3})}, {list({1, 1, 1, 1, 1, 2, 3}), list({1, 2, 3, 2, 1, 2, 3}),
                                   list({3, 1, 2, 3, 1, 2, 3}), list({2, 3, 9, 9})});
  runner.check_fails({list({})}, "has no element to repeat");
}

TEST_CASE("resizing aligns edges or corners") {
  Builder b("f");
  const Tensor x = b.input("x", f32, {b.dim("N")});
  finish(b, {ops::resize(x, {ops::align_edges(x, 0, 2 * x.size(0))}),
             ops::resize(x, {ops::align_corners(x, 0, 3)})})
      .check({list({0, 4})}, {list({0, 1, 3, 4}), list({0, 2, 4})});
}

TEST_CASE("the FFT agrees with the sum that defines it") {
  const int n = GENERATE(1, 8, 60, 37);
  const Data x = sample({n, 2});
  Data spectrum{x.shape, {}};
  for (int k = 0; k < n; ++k) {
    std::complex<double> sum;
    for (int j = 0; j < n; ++j)
      sum += std::complex(x(j, 0), x(j, 1)) * std::polar(1.0, -2 * std::numbers::pi * j * k / n);
    spectrum.values.insert(spectrum.values.end(), {sum.real(), sum.imag()});
  }
  Builder b("f");
  const Tensor complex = input_like(b, "x", x);
  const Tensor forward = ops::fft(complex, 0);
  finish(b, {forward, ops::fft(forward, 0, true),
             ops::inverse_real_fft(ops::real_fft(complex, 0), 0, n)})
      .check({x}, {spectrum, x, x}, 1e-5);
}

TEST_CASE("random bits are Threefry's, and floats have their distribution") {
  Builder b("f");
  const Scalar seed = b.scalar_input("seed", i64);
  const Tensor bits = ops::random_bits({1}, seed);
  const Tensor uniform = ops::random_uniform({40, 500}, seed);
  const Tensor normal = ops::random_normal({20000}, seed);
  // The published answer for a key and a counter of 0.
  const Tensor is_known = bits == static_cast<std::int64_t>(0x99BA4EFE6B200159);
  finish(b, {is_known, mean(uniform, {0, 1}), mean(normal, {0}), mean(normal * normal, {0}),
             max(ops::random_uniform({5000}, seed, bf16), {0}) < 1})
      .check({single(0)}, {list({1}), single(0.5), single(0), single(1), single(1)}, 0.02);
}

TEST_CASE("quantizing rounds to even and saturates, and bits pack into bytes") {
  Builder b("f");
  const Tensor x = b.input("x", f32, {5});
  const ops::Quantization halves{fill({}, 0.5, f32), fill({}, 1, i8)};
  const Tensor numbers = ops::quantize(x, halves, 4);
  const Tensor bytes = ops::pack_bits(numbers, 4);
  finish(b, {bytes, ops::dequantize(ops::unpack_bits(bytes, 4, 5, false), halves)})
      .check({list({0.25, 0.75, -1, 100, -100})},
             {list({0x31, 0x7F, 8}), list({0, 1, -1, 3, -4.5})});
}

TEST_CASE("an integer product takes its zero points out of the sum") {
  Builder b("f");
  const ops::Offset left{b.input("a", i8, {1, 2}), fill({}, -56, i8), true};  // 200
  const ops::Offset right{b.input("b", i8, {2, 2}), constant({2}, {1, -1}, i8)};
  finish(b, {ops::integer_matmul(left, right)})
      .check({{{1, 2}, {-1, 0}}, {{2, 2}, {2, 3, 4, 5}}},
             {{{1, 2}, {55 * 1 - 200 * 3, 55 * 4 - 200 * 6}}});
}

TEST_CASE("an integer convolution pads with the zero point") {
  Builder b("f");
  const ops::Offset image{b.input("x", i8, {1, 2, 2}), fill({}, 10, i8), true};
  const ops::Offset filters{b.input("w", i8, {4, 1, 2}), constant({4, 1, 1}, {0, 1, 0, -1}, i8)};
  finish(b, {ops::integer_convolution(image, filters, {{.before = {1}, .after = {0}}, 2})})
      .check({{{1, 2, 2}, {11, 12, 0, -1}}, {{4, 1, 2}, {1, 2, 1, 2, 1, 2, 1, 2}}},
             {{{1, 4, 2}, {2, 5, 1, 2, -20, 480, -30, 715}}});
}

TEST_CASE("a recurrent layer compiles once, and a short sequence keeps its state") {
  Builder b("f");
  const Tensor x = b.input("x", f32, {b.dim("T"), 2, 1});
  const ops::Recurrence layer{.input_weight = fill({1, 1}, 1, f32),
                              .hidden_weight = fill({1, 1}, 2, f32),
                              .lengths = b.input("lengths", i32, {2}),
                              .reverse = true,
                              .candidate = [](const Scalar& sum) { return relu(sum); }};
  const ops::Recurred result = ops::rnn(x, layer);
  const Runner runner = finish(b, {result.outputs, result.hidden});
  runner.check({{{2, 2, 1}, {1, 2, 3, 4}}, list({2, 1})},
               {{{2, 2, 1}, {7, 2, 3, 0}}, {{2, 1}, {7, 2}}});
  runner.check({{{0, 2, 1}, {}}, list({0, 0})}, {{{0, 2, 1}, {}}, {{2, 1}, {0, 0}}});
}

TEST_CASE("a recurrent layer may have no steps at all") {
  Builder b("f");
  const Tensor ones = fill({1, 1}, 1, f32);
  const ops::Recurred result = ops::rnn(
      b.input("x", f32, {0, 1, 1}), {.input_weight = ones, .hidden_weight = ones, .hidden = ones});
  finish(b, {result.outputs, result.hidden})
      .check({{{0, 1, 1}, {}}}, {{{0, 1, 1}, {}}, {{1, 1}, {1}}});
}

TEST_CASE("the data decides how many elements are picked") {
  Builder b("f");
  const Tensor x = b.input("x", f32, {b.dim("N"), 2});
  const ops::Unique unique = ops::unique_rows(b, x);
  const Runner runner =
      finish(b, {ops::nonzero(b, x), unique.first, unique.inverse, unique.counts});
  runner.check({{{3, 2}, {1, 0, 0, 5, 1, 0}}},
               {{{2, 3}, {0, 1, 2, 0, 1, 0}}, list({1, 0}), list({1, 0, 1}), list({1, 2})});
  runner.check({{{0, 2}, {}}}, {{{2, 0}, {}}, list({}), list({}), list({})});
}

TEST_CASE("suppression keeps the best of the boxes that overlap") {
  Builder b("f");
  const Index n = b.dim("N");
  const Tensor boxes = b.input("boxes", f32, {1, n, 4});
  finish(b,
         {ops::non_max_suppression(b, boxes, b.input("scores", f32, {1, 1, n}), 5, cast(0.5, f32))})
      .check({{{1, 3, 4}, {0, 0, 4, 4, 4, 5, 0, 0, 8, 8, 9, 9}}, {{1, 1, 3}, {2, 3, 1}}},
             {{{2, 3}, {0, 0, 1, 0, 0, 2}}});
}

TEST_CASE("log_softmax keeps a tiny probability") {
  Builder b("f");
  finish(b, {log_softmax(b.input("x", f32, {2})) * 1e9})
      .check({list({0, -20})}, {list({-1e9 * std::exp(-20), -2e10})}, 1e-6);
}

}  // namespace
}  // namespace kiln::test
