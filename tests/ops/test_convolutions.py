import numpy as np
import pytest
from ops.support import ACTIVATIONS, FLOAT_TILES, assert_sums, random

from icffi import ArgumentTypeError, ArgumentValueError, ops
from icffi.runtime.switches import is_under_compute_sanitizer

TILES = [(128, 256), (128, 192), (128, 160), (128, 128), (128, 64), (256, 128), (256, 64)]


def correlate(x, weight, stride, padding, dilation):
    """In float64, a tap at a time."""
    x = np.pad(x, [(0, 0), (0, 0), *padding])
    extents = [
        (size - (taps - 1) * spacing - 1) // step + 1
        for size, taps, step, spacing in zip(x.shape[2:], weight.shape[2:], stride, dilation, strict=True)
    ]
    sums = 0
    for tap in np.ndindex(weight.shape[2:]):
        window = [
            slice(at * d, at * d + (n - 1) * s + 1, s)
            for at, d, n, s in zip(tap, dilation, extents, stride, strict=True)
        ]
        sums = sums + np.moveaxis(x[:, :, *window], 1, -1) @ weight[:, :, *tap].T
    return np.moveaxis(sums, -1, 1)


def check(
    device,
    x,
    weight,
    stride=None,
    padding=None,
    dilation=None,
    dtype="bfloat16",
    layout="channels last",
    activation=None,
    tf32=False,
):
    rank = len(x) - 2
    options = stride or (1,) * rank, padding or ((0, 0),) * rank, dilation or (1,) * rank
    arrays = random(x, dtype), random(weight, dtype, 1), random(weight[0], dtype, 2)
    x, weight, bias = (each.astype(np.float64) for each in arrays)
    bias = bias.reshape(-1, *[1] * rank)
    sums, sizes = (
        correlate(x, weight, *options) + bias,
        np.sqrt(correlate(x**2, weight**2, *options) + bias**2),
    )
    conv, like = ops.conv2d if rank == 2 else ops.conv3d, np.empty(sums.shape, arrays[0].dtype)
    actual = device.run(
        conv, *arrays[:2], device.put(arrays[2]), *options, activation, like=like, layout=layout, tf32=tf32
    )
    assert_sums(
        actual, ACTIVATIONS[activation](sums) if activation else sums, sizes, tf32 * 2**-11, weight[:1].size
    )


CASES = {
    "3x3": ((2, 64, 9, 11), (72, 64, 3, 3), (1, 1), ((1, 1), (1, 1))),
    "1x1": ((3, 136, 7, 5), (24, 136, 1, 1)),
    "stem": ((2, 3, 30, 31), (16, 3, 7, 7), (2, 2), ((3, 3), (3, 3))),
    "uneven": ((2, 24, 13, 17), (40, 24, 2, 3), (2, 3), ((0, 3), (2, 1)), (3, 2)),
    "primes": ((1, 13, 7, 11), (5, 13, 3, 2), (1, 2), ((1, 0), (0, 4))),
    "one of each": ((1, 1, 1, 1), (1, 1, 1, 1)),
    "one pixel": ((1, 16, 1, 1), (8, 16, 3, 3), (1, 1), ((1, 1), (1, 1))),
    "whole image": ((5, 8, 6, 6), (8, 8, 6, 6)),
    "mostly padding": ((2, 8, 2, 3), (8, 8, 1, 2), (1, 1), ((5, 7), (6, 4))),
    "far taps": ((1, 8, 4, 300), (8, 8, 1, 3), (1, 9), ((0, 0), (140, 0)), (1, 140)),
    "no images": ((0, 8, 4, 4), (8, 8, 3, 3)),
    "no channels": ((2, 0, 4, 4), (8, 0, 3, 3)),
    "3x3x3": ((2, 32, 5, 6, 7), (16, 32, 3, 3, 3), (1, 1, 1), ((1, 1),) * 3),
    "uneven 3-D": ((2, 8, 9, 8, 11), (24, 8, 2, 3, 4), (3, 1, 2), ((2, 0), (1, 3), (0, 1)), (1, 3, 2)),
    "far taps 3-D": ((1, 8, 3, 2, 40), (8, 8, 2, 1, 3), (1, 1, 1), ((0, 0), (0, 0), (18, 18)), (1, 1, 18)),
    "one channel 3-D": ((1, 1, 6, 7, 8), (32, 1, 3, 3, 3), (1, 1, 1), ((1, 1),) * 3),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("layout", ["channels last", "dense"])
def test_shapes_in_both_layouts(device, case, layout):
    check(device, *CASES[case], layout=layout)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("layout", ["channels last", "misaligned", "every other", "reversed"])
def test_dtypes_and_views(device, dtype, layout):
    for case in "uneven", "primes":
        check(device, *CASES[case], dtype=dtype, layout=layout, activation="relu")


@pytest.mark.parametrize(("tf32", "tile"), [(None, each) for each in TILES] + FLOAT_TILES, ids=str)
def test_each_hopper_tiling(hopper, tf32, tile):
    """In 16 bits, 16 and 88 channels take half lines."""
    keywords = {} if tf32 is None else {"dtype": "float32", "tf32": tf32}
    # racecheck follows each load of a float.
    images, filters = (1, 24) if keywords and is_under_compute_sanitizer() else (3, 264)
    for pair, splits, channels in (1, 1, 136), (2, 1, 136), (1, 4, 136), (1, 3, 88):
        hopper.force(*tile, pair, splits)
        check(
            hopper,
            (images, channels, 15, 14),
            (filters, channels, 3, 3),
            (1, 1),
            ((1, 1), (0, 1)),
            **keywords,
        )
    hopper.force(*tile, 2, 1)
    check(
        hopper,
        (2, 16, 20, 31, 33 if images > 1 else 3),
        (24, 16, 2, 1, 2),
        (1, 1, 1),
        ((1, 0), (0, 0), (0, 1)),
        **keywords,
    )


@pytest.mark.parametrize(
    "options",
    [{}, {"padding": "same", "dilation": 2}, {"padding": "valid"}, {"stride": 2, "padding": (1, 2)}],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_the_meaning_and_the_memory_format_are_torchs(torch, target, options):
    x, weight, bias = (torch.from_numpy(random(shape)) for shape in [(2, 8, 9, 10), (6, 8, 2, 3), 6])
    wanted = torch.nn.functional.conv2d(x.double(), weight.double(), bias.double(), **options).float()
    for layout in torch.contiguous_format, torch.channels_last:
        actual = ops.conv2d(x.to(target, memory_format=layout), weight.to(target), bias.to(target), **options)
        assert actual.is_contiguous(memory_format=layout)
        torch.testing.assert_close(actual.cpu(), wanted, atol=1e-5, rtol=1e-5)


@pytest.mark.gpu
@pytest.mark.fools_initcheck
def test_cupy_keeps_the_channels_last(cupy):
    x, weight = random((2, 9, 10, 8), "float16").transpose(0, 3, 1, 2), random((16, 8, 3, 3), "float16", 1)
    actual = ops.conv2d(cupy.asarray(x.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2), cupy.asarray(weight))
    assert actual.transpose(0, 2, 3, 1).flags.c_contiguous
    np.testing.assert_allclose(actual.get(), ops.conv2d(x, weight), 2e-3, 2e-3)


X, W = random((1, 2, 5, 5)), random((3, 2, 3, 3))
REFUSALS = [
    (lambda: ops.conv2d(X, W[:, :1]), ArgumentValueError, r"got shapes \(1, 2, 5, 5\) and \(3, 1, 3, 3\)"),
    (lambda: ops.conv3d(X, W), ArgumentValueError, r"x\[N, C, D, H, W\]"),
    (lambda: ops.conv2d(X, W, dilation=3), ArgumentValueError, r"does not fit in x of shape \(1, 2, 5, 5\)"),
    (lambda: ops.conv2d(X, W, stride=0), ArgumentValueError, "stride must be at least 1"),
    (lambda: ops.conv2d(X, W, stride=1.5), ArgumentTypeError, "stride takes integers"),
    (lambda: ops.conv2d(X, W, stride=2**40), ArgumentValueError, "stride"),
    (lambda: ops.conv2d(X, W, padding=(1, 1, 1, 1)), ArgumentValueError, "one value or 2"),
    (lambda: ops.conv2d(X, W, padding=-1), ArgumentValueError, "padding must be at least 0"),
    (lambda: ops.conv2d(X, W, stride=2, padding="same"), ArgumentValueError, "a stride of 1"),
    (lambda: ops.conv2d(X, W, random(2)), ArgumentValueError, r"must have \(3,\); got \(2,\)"),
    (lambda: ops.conv2d(X, W.astype("float16")), ArgumentTypeError, "weight must be float32 too"),
]


@pytest.mark.parametrize(("call", "kind", "text"), REFUSALS, ids=[text for _, _, text in REFUSALS])
def test_refusals(on_cpu, call, kind, text):
    with pytest.raises(kind, match=text):
        call()
