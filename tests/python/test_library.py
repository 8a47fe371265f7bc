"""Each function of the library and of kiln.ops gets each of its arguments in the right place."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import kiln
from harness import floats, verify
from kiln import ops


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def standardize(x, axes, epsilon):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def test_reductions():
    x = floats(3, 4)
    names = ["sum", "mean", "max", "min"]
    verify(
        lambda t: [getattr(kiln, name)(t, [0], keepdims=True) for name in names],
        [x],
        [getattr(x, name)(0, keepdims=True) for name in names],
    )
    verify(
        lambda t: [kiln.argmax(t, 0), kiln.argmin(t, -1, keepdims=True), kiln.cumsum(t, 1)],
        [x],
        [x.argmax(0), x.argmin(-1, keepdims=True), x.cumsum(1)],
    )


def test_products_and_norms():
    x, w, v = floats(3, 4), floats(4, 4, seed=1), floats(4, seed=2)
    verify(
        lambda x, w, v: [
            kiln.matmul(x, w, type=kiln.f64),
            kiln.linear(x, w),
            kiln.linear(x, w, bias=v),
            kiln.einsum("ij,j->i", [x, v]),
            kiln.softmax(x, axis=0),
            kiln.log_softmax(x),
            kiln.rms_norm(x, v, epsilon=0.5),
            kiln.layer_norm(x, v, 2 * v, 0.5),
        ],
        [x, w, v],
        [
            *(x @ w, x @ w.T, x @ w.T + v, x @ v, softmax(x, 0), np.log(softmax(x))),
            x / np.sqrt((x * x).mean(1, keepdims=True) + 0.5) * v,
            standardize(x, 1, 0.5) * v + 2 * v,
        ],
    )


def test_attention():
    q, k, v, mask = (floats(4, 4, seed=seed) for seed in range(4))
    causal = np.triu(np.full((4, 4), -np.inf), 1)
    verify(
        lambda q, k, v, mask: [
            kiln.attention(q, k, v),
            kiln.attention(q, k, v, scale=2, mask=mask, causal=True),
            kiln.attention(q, k, v, score=lambda s, i, j: s + kiln.cast(j, kiln.f32)),
        ],
        [q, k, v, mask],
        [
            softmax(s) @ v
            for s in (q @ k.T / 2, q @ k.T * 2 + mask + causal, q @ k.T / 2 + range(4))
        ],
    )


def test_moving_elements():
    x, at = np.arange(6, dtype=np.float32).reshape(2, 3), np.int64([[2], [0]])
    tiled = [[[0, 1], [2, -1]], [[3, 4], [5, -1]]]

    def cases(t, i):
        packed = kiln.pack(t, [1], [2], padding=-1)
        seven = kiln.fill([], 7, kiln.f32)
        return [
            (kiln.gather(t, i, 1), x[:, at]),
            (kiln.take_along_axis(t, i, 1), [[2], [3]]),
            (kiln.gather_or(t, i, 0, 9), [[[9, 9, 9]], [x[0]]]),
            (kiln.take_along_axis_or(t, i + 1, 1, 9), [[9], [4]]),
            (kiln.transpose(t, [1, 0]), x.T),
            (kiln.reshape(t, [6]), x.ravel()),
            (kiln.broadcast_to(i, [2, 2]), at.repeat(2, 1)),
            (kiln.slice(t, 1, 0, 3, step=2), x[:, ::2]),
            (kiln.insert(t, kiln.cast(i, kiln.f32), 1, 1), [[0, 2, 2], [3, 0, 5]]),
            (kiln.scatter_along(t, i, seven, 1), [[7, 1, 7], [7, 4, 7]]),
            (kiln.scatter_along(t, i, seven, 0, add=True, skip=True), [[7, 8, 9], x[1]]),
            (packed, tiled),
            (kiln.unpack(packed, [1], [2], [2, 3]), x),
            (ops.concat([t, t], 0), np.concat([x, x])),
            (ops.flip(t, 1), x[:, ::-1]),
            (ops.squeeze(ops.unsqueeze(t, [0, 2]), [0]), x[:, None]),
            (ops.pad(t, [0, 1], [1, 0], 9), np.pad(x, [(0, 1), (1, 0)], constant_values=9)),
            *(
                (ops.pad_border(t, [0, 2], [0, 1], mode), np.pad(x, [(0, 0), (2, 1)], mode))
                for mode in ["edge", "reflect", "wrap"]
            ),
        ]

    verify_pairs(cases, [x, at])


def verify_pairs(cases, arrays, **more):
    expected = []

    def body(*inputs):
        values, wanted = zip(*cases(*inputs), strict=True)
        expected.extend(wanted)
        return values

    verify(body, arrays, expected, **more)


def test_convolutions_and_pools():
    x, w, bias = floats(1, 2, 9), floats(2, 1, 3, seed=1), floats(2, seed=2)
    window = {"strides": [3], "dilations": [2], "before": [1], "after": [2]}

    def windows(padding):
        padded = np.pad(x, [(0, 0), (0, 0), (1, 2)], constant_values=padding)
        return sliding_window_view(padded, 5, 2)[:, :, ::3, ::2]

    full = [[np.convolve(x[0, c], w[c, 0]) for c in range(2)]]
    verify_pairs(
        lambda t, u, v: [
            (
                ops.convolution(t, u, **window, groups=2, bias=v),
                (windows(0) * w).sum(3) + bias[:, None],
            ),
            (ops.transposed_convolution(t, u, groups=2), full),
            (ops.max_pool(t, [3], **window), windows(-np.inf).max(3)),
            (ops.sum_pool(t, [3], **window), windows(0).sum(3)),
            (ops.average_pool(t, [3], **window), np.nanmean(windows(np.nan), 3)),
            (ops.average_pool(t, [3], **window, counts_padding=True), windows(0).mean(3)),
            (ops.sum_pool(t, [2], [2], ceil_mode=True), np.add.reduceat(x, range(0, 9, 2), 2)),
            (ops.max_pool_places(t, [9])[0], x.argmax(2, keepdims=True)),
        ],
        [x, w, bias],
    )


def test_resizing():
    x = np.float32([0, 10, 30])

    def between(t, where, **more):
        return ops.interpolate(t, [], [kiln.cast(where, kiln.f32)], "linear", **more)

    verify_pairs(
        lambda t: [
            (ops.resize(t, [ops.align_corners(t, 0, 5)]), [0, 5, 10, 20, 30]),
            (ops.resize(t, [ops.align_edges(t, 0, 6)]), [0, 2.5, 7.5, 15, 25, 30]),
            (ops.resize(t, [ops.Resampling(0, 3, offset=1, divisor=2)], "nearest"), [0, 10, 10]),
            (between(t, 1.5), 20),
            (between(t, 2.5), 15),
            (between(t, 2.5, place=lambda at, size: kiln.minimum(at, size - 1)), 30),
        ],
        [x],
    )


def test_statistics_and_rotation():
    x, v = floats(2, 4, 2), np.float32([1, 2, 3, 4])
    c = v[:, None]
    grouped = standardize(x.reshape(2, 2, 4), 2, 0.5).reshape(x.shape)
    zero, one = np.zeros(2, np.float32), np.ones(2, np.float32)
    verify_pairs(
        lambda t, u, cos, sin: [
            *zip(ops.moments(t, [0]), [x.mean(0)[None], x.var(0)[None]], strict=True),
            (
                ops.batch_norm(t, u, 2 * u, 3 * u, -u, 0.5),
                (x - c) / (2 * c + 0.5) ** 0.5 * 3 * c - c,
            ),
            (ops.group_norm(t, 2, u, -u, 0.5), grouped * c - c),
            (ops.rotary_embedding(u, cos, sin), [-3, -4, 1, 2]),
            (ops.rotary_embedding(u, cos, sin, interleaved=True), [-2, 1, -4, 3]),
        ],
        [x, v, zero, one],
    )


def test_recurrent_layers():
    x, h, c = floats(1, 2, 3), floats(2, 1, seed=1), floats(2, 1, seed=2)
    w, r, bias = floats(4, 3, seed=3), floats(4, 1, seed=4), floats(4, seed=5)
    given, held = np.split(x[0] @ w.T, 4, 1), np.split(h @ r.T + bias, 4, 1)
    gates = [a + b for a, b in zip(given, held, strict=True)]
    plain = np.maximum(gates[0], 0)
    update = sigmoid(gates[0])
    gated = (1 - update) * np.tanh(given[2] + sigmoid(gates[1]) * held[2]) + update * h
    cell = sigmoid(gates[2]) * c + sigmoid(gates[0]) * np.tanh(gates[3])
    long = sigmoid(gates[1]) * cell

    def body(x, h, c, *weights):
        def run(layer, count, **more):
            w, r, bias = (kiln.slice(each, 0, 0, count) for each in weights)
            return layer(x, w, r, hidden_bias=bias, hidden=h, **more)

        return [
            *run(ops.rnn, 1, candidate=kiln.relu),
            *run(ops.gru, 3, resets_product=True),
            *run(ops.lstm, 4, cell=c, output=lambda value: value),
        ]

    verify(body, [x, h, c, w, r, bias], [[plain], plain, [gated], gated, [long], long, cell])


def test_quantization():
    x, q = np.float32([[-1, 0.6], [2, 99]]), np.int8([[1, 2], [3, 7]])

    def cases(t, i):
        scale, zero = kiln.fill([], 0.5, kiln.f32), kiln.fill([], 3, kiln.i8)
        image = ops.Offset(kiln.reshape(i, [1, 1, 4]), zero)
        taps = ops.Offset(kiln.reshape(i, [1, 1, 4]))
        return [
            (ops.quantize(t, scale, zero, unsigned=True, bits=4), [[1, 4], [7, 15]]),
            (ops.dequantize(i, scale, zero), (q - 3) / 2),
            (ops.integer_matmul(ops.Offset(i, zero), ops.Offset(i)), (q - 3) @ q),
            (ops.integer_convolution(image, taps), [[[((q - 3) * q).sum()]]]),
            (ops.pack_bits(i, 4), [[0x21], [0x73]]),
            (ops.unpack_bits(ops.pack_bits(i, 4), 4, 2, unsigned=True), q),
        ]

    verify_pairs(cases, [x, q])


def test_random_numbers():
    b = kiln.Builder("f")
    b.output(ops.random_uniform([2000], b.index_input("seed")))
    b.output(ops.random_normal([2000], 1, kiln.f64))
    b.output(ops.random_bits([2000], 2))
    f = kiln.compile(b.finish()).function("f")
    uniform, normal, bits = map(np.asarray, f(1))
    assert abs(uniform.mean() - 0.5) < 0.05
    assert normal.dtype == np.float64
    assert abs(normal.std() - 1) < 0.1
    assert len(set(bits)) == 2000
    assert not np.array_equal(f(2)[0], uniform)


def test_fourier_transforms():
    x = floats(6, 2)

    def pairs(z):
        return np.stack([z.real, z.imag], -1)

    verify_pairs(
        lambda t: [
            (ops.fft(t, 0), pairs(np.fft.fft(x @ [1, 1j]))),
            (ops.fft(t, 0, inverse=True), pairs(np.fft.ifft(x @ [1, 1j]))),
            (ops.real_fft(t, 0), pairs(np.fft.rfft(x, axis=0))),
            (ops.inverse_real_fft(ops.real_fft(t, 0), 0, 6), x),
        ],
        [x],
    )


def test_results_whose_size_depends_on_data():
    x = np.int32([[5, 0], [0, 0], [5, 0]])
    boxes, scores = (
        np.float32([[[0, 0, 2, 2], [0, 0, 2, 2], [5, 5, 6, 6]]]),
        np.float32([[[1, 3, 2]]]),
    )
    verify(
        lambda b, t, boxes, scores: [
            ops.positions_of(b, kiln.sum(t, [1]) > 0),
            ops.nonzero(b, t),
            *ops.unique_rows(b, t),
            ops.non_max_suppression(b, boxes, scores, 3, 0.5),
        ],
        [x, boxes, scores],
        [[0, 2], x.nonzero(), [1, 0], [1, 0, 1], [1, 2], [[0, 0, 1], [0, 0, 2]]],
        takes_builder=True,
    )


def test_block_matrices():
    integers = np.random.default_rng(0).integers(-127, 128, (2, 3, 32), dtype=np.int8)
    integers[..., 0] = 127  # so that rounding them again changes nothing
    half = np.broadcast_to(np.array([0.5], np.float16).view(np.int8), (2, 3, 2))
    x, experts = integers[0].astype(np.float32), np.array([1, 0, 1])
    weights = integers * 0.5

    def body(stored, x, experts):
        matrix = ops.decode_blocks(stored, "q8_0")
        own = ops.BlockMatrix(kiln.fill([3, 1, 1, 32], 2, kiln.i8), [kiln.fill([1], 3, kiln.f32)])
        return [
            ops.dequantize(matrix),
            ops.dequantize(own),
            ops.dequantize(ops.quantize_blocks(x, length=32)),
            ops.block_linear(x, matrix, experts=experts),
        ]

    verify(
        body,
        [np.concatenate([half, integers], 2), x, experts],
        [weights, np.full((3, 32), 6), x, np.einsum("tk,tnk->tn", x, weights[experts])],
    )


def test_paged_attention_and_sampling():
    q, new, cache = floats(1, 1, 4), floats(1, 1, 4, seed=1), floats(2, 1, 2, 4, seed=2)
    seen = np.stack([cache[1, 0, 1], new[0, 0]])  # the second of page 1, and the first of page 0

    def body(q, new, cache, counts, lengths, table):
        sequences = ops.Sequences(counts, lengths, table)
        pages = ops.append(ops.Pages(cache), sequences, new)
        return [
            ops.positions_in(sequences, 1),
            ops.paged_attention(q, pages, pages, sequences, scale=2.0, window=2),
        ]

    verify(
        body,
        [q, new, cache, np.array([1]), np.array([3]), np.array([[1, 0]])],
        [[2], softmax(2 * q @ seen.T) @ seen],
    )
    verify(
        lambda x, u: [
            ops.sample(x, 3, u),
            ops.sample(x, 2, u),
            ops.sample(x, 3, u, temperature=0),
            ops.sample(x, 3, u, top_p=0.4),
        ],
        [np.log(np.array([[0.3, 0.5, 0.2]], np.float32)), np.array([0.9], np.float32)],
        [[2], [0], [1], [1]],
    )
