import itertools

import numpy as np
import pytest
from ops.support import ACTIVATIONS, FLOAT_TILES, LAYOUTS, assert_same, assert_sums, exact, random

import icffi
from icffi import ArgumentTypeError, ArgumentValueError, ops
from icffi.runtime.switches import is_under_compute_sanitizer

HALVES = ["float16", "bfloat16"]
E4M3 = "float8_e4m3fn"
TILES = [(128, width) for width in (256, 224, 192, 176, 160, 128, 64)]
TILES += [(256, 128), (256, 64), (64, 256), (64, 128), (64, 64)]
WHOLE_SUM_TILES = [(128, width) for width in (208, 192, 176, 160, 128, 64)] + [(64, 128), (64, 64)]
BLOCK_TILES = [(128, 256), (128, 192), (128, 128), (128, 64), (64, 128), (64, 64)]
SHARING = [(1, 1), (2, 1), (1, 3)]  # pair and splits


def many(tile):
    """Rows and columns of more tiles than run at once."""
    return 17 * tile[0] + 8, 8 * tile[1] + 40


def check_matmul(device, a, b, bias=None, activation=None, layouts=("dense",) * 3, **keywords):
    sums, sizes = exact(a) @ exact(b), np.sqrt(exact(a) ** 2 @ exact(b) ** 2)
    if bias is not None:
        sums, sizes = sums + exact(bias), sizes + np.abs(exact(bias))
    arrays = device.put(a, layouts[0]), device.put(b, layouts[1])
    like = np.empty(sums.shape, a.dtype)
    actual = device.run(ops.matmul, *arrays, bias, activation, like=like, layout=layouts[2], **keywords)
    assert_sums(
        actual,
        ACTIVATIONS[activation](sums) if activation else sums,
        sizes,
        2**-11 if keywords.get("tf32") else 0,
        a.shape[-1],
    )
    return actual


@pytest.mark.parametrize("dtype", [*HALVES, "float32"])
@pytest.mark.parametrize(
    ("m", "n", "k"),
    [
        (1, 1, 1),
        (1, 264, 520),
        (7, 72, 264),
        (67, 1, 64),
        (131, 257, 61),
        (136, 264, 72),
        (5, 3, 1031),
        (260, 72, 8),
        (3, 5, 0),
    ],
)
def test_any_size(device, dtype, m, n, k):
    for layout in "dense", "transposed":
        check_matmul(
            device, random((m, k), dtype), random((k, n), dtype, 1), layouts=("dense", layout, "dense")
        )


def test_a_batch_times_one_repeated_column(device):
    a, column = random((3, 5, 8), "float16"), random((8, 1), "float16", 1)
    sums = exact(a) @ exact(column).repeat(6, 1)
    actual = device.run(ops.matmul, a, device.repeated(column, (8, 6)), like=sums.astype(a.dtype))
    assert_sums(actual, sums, np.sqrt(exact(a) ** 2 @ exact(column) ** 2))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_each_array_may_be_any_view(device, dtype, layout):
    a, b, bias = random((72, 88), dtype), random((88, 136), dtype, 1), random(136, dtype, 2)
    for which in range(3):
        check_matmul(device, a, b, bias, layouts=[layout if each == which else "dense" for each in range(3)])


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((3, 24, 40), (3, 40, 16)),
        ((3, 24, 40), (40, 16)),
        ((24, 40), (3, 40, 16)),
        ((2, 1, 24, 40), (3, 40, 16)),
        ((2, 1, 3, 8, 40), (4, 1, 40, 16)),
        ((5, 1, 40), (5, 40, 1)),
        ((40,), (2, 40, 16)),
        ((2, 24, 40), (40,)),
        ((40,), (40,)),
        ((0, 24, 40), (40, 16)),
        ((24, 40), (40, 0)),
    ],
)
def test_batches_broadcast_as_in_numpy(device, a, b):
    for dtype, layout in itertools.product(["float16", "float32"], ["dense", "aligned rows"]):
        check_matmul(device, random(a, dtype), random(b, dtype, 1), layouts=[layout] * 3)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((67, 331), (331, 9)),
        ((2, 3, 5, 331), (3, 331, 261)),
        ((2, 1, 5, 336), (3, 336, 8)),
        ((331,), (2, 331, 1)),
    ],
    ids=str,
)
def test_long_sums_of_any_views(device, a, b, layout):
    """Hopper copies these for its main loop, either one or both."""
    for dtype, layouts in ("bfloat16", (layout, "dense")), ("float32", ("transposed", layout)):
        check_matmul(device, random(a, dtype), random(b, dtype, 1), layouts=(*layouts, "dense"))


@pytest.mark.parametrize("n", [1, 2, 63, 64, 65, 130, 257])
@pytest.mark.parametrize("layout", ["dense", "misaligned", "padded rows"])
def test_only_the_results_rows_are_odd(device, n, layout):
    a, b = random((2, 37, 64), "float16"), random((64, n), "float16", 1)
    check_matmul(device, a, b, layouts=("dense", "transposed", layout))


def test_long_sums_of_repeated_numbers(device):
    for a, b in (random((5, 1)), random((1, 7), seed=1)), (random((1, 331)), random((331, 1), seed=1)):
        views = device.repeated(a, (5, 331)), device.repeated(b, (331, 7))
        a, b = np.broadcast_to(exact(a), (5, 331)), np.broadcast_to(exact(b), (331, 7))
        actual = device.run(ops.matmul, *views, like=random((5, 7)))
        np.testing.assert_allclose(actual, a @ b, 1e-4, 1e-4)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_bias_and_activation(device, activation):
    for dtype in "bfloat16", "float32":
        a, b = random((40, 64), dtype, scale=0.25), random((64, 200), dtype, 1)
        check_matmul(device, a, b, random(200, dtype, 2), activation)


@pytest.mark.fools_initcheck
def test_the_usual_call_gives_what_the_general_one_does(torch, target):
    a, weight, bias = (
        torch.randn(shape, dtype=torch.float16).to(target) for shape in [(2, 5, 24), (40, 24), 40]
    )
    for b in weight.T, weight.T.contiguous(), weight.repeat(1, 2).T[:24]:
        for arrays in (a, b), (a, b, bias), (a[0, 0], b), (a[:0], b), (a[..., :0].contiguous(), b[:0], bias):
            assert torch.equal(ops.matmul(*arrays), ops.matmul(*arrays, tf32=False))
    a, b, bias = (icffi.to_device(each.cpu().numpy()) for each in (a, weight.T, bias))
    assert_same(ops.matmul(a, b, bias).numpy(), ops.matmul(a, b, bias=bias).numpy())
    with pytest.raises(ArgumentValueError, match=r"must have \(40,\); got \(1, 40\)"):
        ops.matmul(a, b, bias.reshape(1, 40))


def test_float32_is_rounded_to_tf32_only_on_request(device):
    a, b = random((40, 256)), random((256, 48), seed=1)
    error = np.abs(check_matmul(device, a, b, tf32=True) - check_matmul(device, a, b))
    assert error.mean() > 1e-3


@pytest.mark.parametrize("layout", ["dense", "transposed", "misaligned"])
def test_tf32_rounds_to_nearest(device, layout):
    """The tensor cores themselves would truncate, and so make every sum of like signs too small."""
    a, b = np.full((8, 32), 1 + 3 * 2**-12, np.float32), np.full((32, 8), 1 + 2**-12, np.float32)
    actual = check_matmul(device, a, b, layouts=[layout] * 3, tf32=True)
    assert (actual == 32 * (1 + 2**-10)).all()


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_nan_and_infinity_stay_in_their_rows(device, dtype):
    a, b = random((20, 72), dtype), np.abs(random((72, 24), dtype, 1))
    a[3, 70], a[5, 0] = np.nan, np.inf
    actual = device.run(ops.matmul, a, b, like=np.empty((20, 24), a.dtype))
    assert np.isnan(actual[3]).all()
    assert (actual[5] == np.inf).all()
    assert np.isfinite(np.delete(actual, [3, 5], 0)).all()


@pytest.mark.parametrize(("tf32", "tile"), [(None, each) for each in TILES] + FLOAT_TILES, ids=str)
def test_each_hopper_tiling(hopper, tf32, tile):
    """With ragged edges, several tiles for each block, and more steps than stages."""
    layouts = itertools.product(["dense", "transposed"], repeat=2)
    for (pair, splits), (index, layout) in itertools.product(SHARING, enumerate(layouts)):
        hopper.force(*tile, pair, splits)
        dtype = HALVES[(index + pair) % 2] if tf32 is None else "float32"
        m, n, k = (
            (*many(tile), 136) if index == pair == 2 or index == pair == splits == 1 else (296, 328, 1224)
        )
        if tf32 is not None and is_under_compute_sanitizer():  # racecheck follows each load of a float
            m, n, k = tile[0] + 8, tile[1] - 8, 328
        a, b, bias = random((m, k), dtype), random((k, n), dtype, 1), random(n, dtype, 2)
        check_matmul(
            hopper,
            a,
            b,
            bias if index % 2 else None,
            layouts=(*layout, "misaligned" if index == 3 else "dense"),
            tf32=bool(tf32),
        )


@pytest.mark.gpu
@pytest.mark.heavy
@pytest.mark.parametrize(
    ("m", "n", "k"), [(1, 4096, 4096), (48, 1024, 8192), (300, 2048, 4096), (3000, 3000, 1000)]
)
def test_large_products_give_the_same_bits_each_time(gpu, m, n, k):
    a, b = random((m, k), "bfloat16"), random((k, n), "bfloat16", 1)
    assert_same(*[check_matmul(gpu, a, b, layouts=("dense", "transposed", "dense")) for _ in range(2)])


def quantized(shape, scaling, seed):
    """Codes, scales, and the numbers that they stand for. The blocks differ widely in size."""
    generator = np.random.default_rng(seed)
    blocks = {"tensor": shape, "row": (1, shape[1]), "1x128": (1, 128), "128x128": (128, 128)}[scaling]
    counts = [-(-extent // side) for extent, side in zip(shape, blocks, strict=True)]
    codes = np.clip(random(shape, seed=seed, scale=100), -448, 448).astype(random(0, E4M3).dtype)
    scales = (2 ** generator.uniform(-10, -6, counts)).astype(np.float32)
    each = scales.repeat(blocks[0], 0).repeat(blocks[1], 1)[: shape[0], : shape[1]]
    return codes, scales.reshape(()) if scaling == "tensor" else scales, exact(codes) * each


def check_scaled(device, m, n, k, scalings, dtype="bfloat16", layouts=("dense", "transposed")):
    (a, scale_a, x), (w, scale_w, weight) = (
        quantized((m, k), scalings[0], 1),
        quantized((n, k), scalings[1], 2),
    )
    arrays = [device.put(each, layouts[index % 2]) for index, each in enumerate([a, w.T, scale_a, scale_w.T])]
    actual = device.run(ops.scaled_matmul, *arrays, dtype, like=random((m, n), dtype))
    assert_sums(actual, x @ weight.T, np.sqrt(x**2 @ weight.T**2), 2**-11)


@pytest.mark.parametrize(
    "scalings", list(itertools.product(["tensor", "row", "1x128", "128x128"], repeat=2)), ids="-".join
)
def test_each_pair_of_scalings(device, scalings):
    check_scaled(device, 140, 200, 400, scalings)


@pytest.mark.parametrize(
    ("m", "n", "k"), [(1, 1, 1), (1, 136, 256), (131, 67, 257), (131, 67, 389), (9, 8, 16384)]
)
def test_scaled_products_of_any_size(device, m, n, k):
    check_scaled(device, m, n, k, ("1x128", "128x128"), "float16")
    check_scaled(device, m, n, k, ("row", "row"), layouts=("transposed", "dense"))


def test_a_long_sum_of_like_signs_loses_nothing(device):
    """The tensor cores' own FP8 sum would come out several percent short."""
    a, b = (np.abs(random(shape, E4M3, seed)) for seed, shape in enumerate([(16, 16384), (16384, 64)]))
    one = np.ones((), np.float32)
    actual = device.run(
        ops.scaled_matmul,
        a,
        device.put(b, "transposed"),
        one,
        one,
        "float16",
        like=random((16, 64), "float16"),
    )
    np.testing.assert_allclose(exact(actual), exact(a) @ exact(b), 1.5e-3)


@pytest.mark.parametrize("tile", sorted({*WHOLE_SUM_TILES, *BLOCK_TILES}), ids=str)
def test_each_scaled_hopper_tiling(hopper, tile):
    for pair, splits in SHARING:
        hopper.force(*tile, pair, splits)
        m, n, k = (*many(tile), 400) if pair > 1 else (296, 456, 2448)
        if tile in BLOCK_TILES:
            check_scaled(hopper, m, n, k, ("1x128", "128x128"))
        if tile in WHOLE_SUM_TILES:
            check_scaled(hopper, m, n, k, ("row", "row" if splits == 1 else "tensor"))


def test_scaled_matmul_takes_what_quantize_makes(target):
    x, weight, bias = random((2, 20, 300)), random((150, 300), seed=1), random(150, "float16", 2)
    (a, scale_a), (w, scale_w) = ops.quantize(x, "1x128"), ops.quantize(weight, "128x128")
    actual = ops.scaled_matmul(a, w.T, scale_a, scale_w.T, "float16", bias=bias, activation="relu")
    x, weight = exact(ops.dequantize(a, scale_a, "1x128")), exact(ops.dequantize(w, scale_w, "128x128"))
    assert_sums(actual, np.maximum(x @ weight.T + bias, 0), np.sqrt(x**2 @ weight.T**2), 2**-11)


@pytest.mark.parametrize(
    ("batch", "m", "n", "k"),
    [
        (5, 256, 128, 128),
        (300, 24, 128, 128),
        (601, 64, 128, 64),
        (19, 1, 16, 8),
        (5, 50, 256, 128),
        (3, 130, 48, 72),
        (3, 100, 208, 136),
        (2, 300, 130, 33),
        (2, 1, 1, 1),
        pytest.param(2, 700, 600, 8, marks=pytest.mark.fools_initcheck),
    ],
)
@pytest.mark.parametrize("layout", ["dense", "transposed"])
def test_matmul_quantize_is_matmul_then_quantize(device, batch, m, n, k, layout):
    """Whole numbers make each sum exact in any order, and then too long for bfloat16."""
    generator, dtype = np.random.default_rng(0), random(0, "bfloat16").dtype
    a = (generator.integers(-30, 30, (batch, m, k)) * 2.0 ** generator.integers(-8, 8, (batch, 1, 1))).astype(
        dtype
    )
    b = generator.integers(-30, 30, (k, n)).astype(dtype)
    a[1] = 0
    product = (exact(a) @ exact(b)).astype(dtype).astype(np.float32)
    scales = np.maximum(np.abs(product).max((1, 2)) / np.float32(448), np.finfo(np.float32).tiny)
    codes = (product / scales[:, None, None]).astype(random(0, E4M3).dtype)
    actual = device.run(ops.matmul_quantize, a, device.put(b, layout), like=(codes, scales))
    np.testing.assert_array_equal(exact(actual[0]), exact(codes))
    assert_same(actual[1], scales)


@pytest.mark.parametrize("n", [16, 80, 128, 208])
def test_an_infinite_product_has_the_scale_that_two_steps_give(device, n):
    a, b = (np.abs(random(shape, "bfloat16")) for shape in [(2, 20, 64), (64, n)])
    a[1, 3, 5] = np.inf
    like = random((2, 20, n), E4M3), random(2)
    _, scales = device.run(ops.matmul_quantize, a, b, like=like)
    assert np.isfinite(scales[0])
    assert_same(scales[1:], ops.quantize(ops.matmul(a[1], b), "tensor")[1].reshape(1))


@pytest.mark.parametrize("batch", [(7,), (2, 3)], ids=str)
@pytest.mark.parametrize("layout", ["aligned rows", "reversed", "repeated"])
def test_matmul_quantize_of_views(device, batch, layout):
    a, b = (np.round(random(shape, "bfloat16", scale=9)) for shape in [(*batch, 20, 64), (64, 32)])
    if layout == "repeated":
        a[:] = a[0]
    view = device.repeated(a[0], a.shape) if layout == "repeated" else device.put(a, layout)
    wanted = ops.matmul_quantize(a, b)
    actual = device.run(ops.matmul_quantize, view, b, like=wanted, out_layout="aligned rows")
    for each in zip(actual, wanted, strict=True):
        assert_same(*each)


A, B, CODES, ONE = random((3, 4)), random((4, 5)), random((256, 256), E4M3), np.ones((), np.float32)
REFUSALS = [
    (lambda: ops.matmul(A, A), ArgumentValueError, r"shapes \(3, 4\) and \(3, 4\) do not multiply"),
    (lambda: ops.matmul(A, ONE), ArgumentValueError, r"\(\) do not multiply"),
    (
        lambda: ops.matmul(random((2, 3, 4)), random((3, 4, 5))),
        ArgumentValueError,
        r"\(2, 3, 4\) and \(3, 4, 5\)",
    ),
    (lambda: ops.matmul(A, B.astype("float16")), ArgumentTypeError, "b must be float32 too, got float16"),
    (
        lambda: ops.matmul(exact(A), exact(B)),
        ArgumentTypeError,
        "takes bfloat16, float16, float32; got float64",
    ),
    (lambda: ops.matmul(A, B, A[0]), ArgumentValueError, r"bias .* must have \(5,\); got \(4,\)"),
    (lambda: ops.matmul(A, B, None, "swish"), ArgumentValueError, "gelu_tanh.*swish"),
    (lambda: ops.scaled_matmul(A, B, ONE, ONE), ArgumentTypeError, "must be float8_e4m3fn, got float32"),
    (
        lambda: ops.scaled_matmul(CODES, CODES, A, ONE),
        ArgumentValueError,
        r"\(256, 2\), \(2, 2\); got \(3, 4\)",
    ),
    (
        lambda: ops.scaled_matmul(CODES, CODES, ONE, random((256, 1))),
        ArgumentValueError,
        r"\(1, 256\), \(2, 256\)",
    ),
    (lambda: ops.scaled_matmul(CODES, CODES, exact(ONE), ONE), ArgumentTypeError, "scale_a must be float32"),
    (lambda: ops.scaled_matmul(CODES, CODES, ONE, ONE, "float32"), ArgumentTypeError, "out_dtype"),
    (lambda: ops.matmul_quantize(A, B), ArgumentTypeError, "takes bfloat16; got float32"),
    (lambda: ops.matmul_quantize(A, B[None]), ArgumentValueError, r"b\[K, N\], got .*\(1, 4, 5\)"),
]


@pytest.mark.parametrize(("call", "kind", "text"), REFUSALS, ids=[text for _, _, text in REFUSALS])
def test_refusals(on_cpu, call, kind, text):
    with pytest.raises(kind, match=text):
        call()
