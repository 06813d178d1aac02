import ml_dtypes
import numpy as np
import pytest
from ops.support import FLOATS, LAYOUTS, assert_same, random

from icffi import ops
from icffi.abi.dtypes import numpy_dtype

CODES = ["float8_e4m3fn", "float8_e5m2", "float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"]
FORMATS = [*FLOATS, *CODES, "float8_e8m0fnu"]
PAIRS = "float4_e2m1fn_x2"
BLOCKS = {"tensor": None, "row": (1, 10**9), "1x128": (1, 128), "128x128": (128, 128), "mx": (1, 32)}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def every_number(name):
    """Of a wide format, those that lie on and beside the ties of the narrow ones."""
    dtype = numpy_dtype(name)
    if dtype.itemsize <= 2:
        return np.arange(2 ** ml_dtypes.finfo(dtype).bits, dtype=f"u{dtype.itemsize}").view(dtype)
    ties = (np.arange(2**13, dtype=np.uint32) << 19).view(np.float32)
    ties = np.concatenate([ties, (np.arange(512, dtype=np.uint32) + 0x3F800 << 12).view(np.float32)])
    return np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), random(999)]).astype(
        dtype
    )


def paired(codes):
    return codes.view(np.uint8)[..., ::2] | codes.view(np.uint8)[..., 1::2] << 4


@pytest.mark.parametrize("old", FORMATS)
def test_cast_agrees_with_ml_dtypes(device, old):
    for new in FORMATS:
        x = every_number(old)
        if new.startswith(("float6", "float4")):  # They have no NaN.
            x = x[~np.isnan(x.astype(np.float32))]
        if new == "float8_e8m0fnu":  # Some versions of ml_dtypes round these up, and not to nearest.
            x = x[~((x.astype(np.float64) > 2.0**-127) & (x.astype(np.float64) < 1.5 * 2.0**-127))]
        wanted = x.astype(np.float32).astype(numpy_dtype(new))
        assert_same(device.run(ops.cast, x, new, like=wanted), wanted)


@pytest.mark.parametrize("new", [name for name in FORMATS if name not in ("float64", "float8_e8m0fnu")])
def test_a_double_is_rounded_once(device, new):
    step = float(ml_dtypes.finfo(numpy_dtype(new)).eps)
    x = np.array([1 + step / 2 + 2**-40, -1 - step * 1.5 + 2**-40, 1 + step / 2, 1e-300])
    assert ops.cast(device.put(x), new).numpy().astype(np.float64).tolist() == [1 + step, -1 - step, 1, 0]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_cast_of_views_and_pairs(device, layout):
    for dtype in FLOATS:
        x = random((7, 54), "float16", scale=3).astype(numpy_dtype(dtype))
        codes = x.astype(np.float32).astype(ml_dtypes.float4_e2m1fn)
        assert_same(device.run(ops.cast, x, "float4_e2m1fn", like=codes, layout=layout), codes)
        assert_same(device.run(ops.cast, x, PAIRS, like=paired(codes), layout=layout), paired(codes))
        back = device.run(ops.cast, paired(codes), dtype, x_dtype=PAIRS, like=x, layout=layout)
        assert_same(back, codes.astype(np.float32).astype(x.dtype))


def reference(x, scaling, name):
    """The codes, the scales, and each element's scale."""
    x, dtype = x.astype(np.float32), numpy_dtype(name)
    largest = np.float32(ml_dtypes.finfo(dtype).max)
    amax = np.abs(x).max(initial=0)
    if scaling != "tensor":
        rows, columns = (np.arange(x.shape[axis]) // BLOCKS[scaling][axis] for axis in (-2, -1))
        amax = np.abs(x)
        for axis, blocks in (-2, rows), (-1, columns):
            amax = np.maximum.reduceat(amax, np.unique(blocks, return_index=True)[1], axis)
    scales = np.asarray(np.maximum(amax / largest, np.finfo(np.float32).tiny))
    if scaling == "mx":
        scales = np.exp2(np.ceil(np.log2(scales.astype(np.float64)))).astype(ml_dtypes.float8_e8m0fnu)
    each = (scales if scaling == "tensor" else scales[..., rows, :][..., columns]).astype(np.float32)
    return np.clip(x / each, -largest, largest).astype(dtype), scales, each


def check(device, x, scaling, name="float8_e4m3fn", **layouts):
    codes, scales, each = reference(x, scaling, name.removesuffix("_x2"))
    held = paired(codes) if name == PAIRS else codes
    actual = device.run(ops.quantize, x, scaling, name, like=(held, scales), **layouts)
    assert_same(actual[1], scales)
    assert_same(actual[0], held)
    back = device.run(ops.dequantize, held, scales, scaling, x.dtype, x_dtype=name, like=x, **layouts)
    assert_same(back, (codes.astype(np.float32) * each).astype(x.dtype))


def varied(shape, dtype):
    sizes = np.exp(2 * random((*shape[:-1], 1), seed=1)) * np.exp(np.sin(np.arange(shape[-1]) / 50))
    return (random(shape) * sizes.clip(0, 1000)).astype(numpy_dtype(dtype))


@pytest.mark.parametrize("dtype", FLOATS[:3])
@pytest.mark.parametrize("scaling", BLOCKS)
def test_quantize_and_dequantize_are_exact(device, scaling, dtype):
    for shape in (128, 256), (2, 131, 141), (5, 3), (19, 1031), (2, 17008):
        check(device, varied(shape, dtype), scaling)


@pytest.mark.parametrize("dtype", FLOATS[:3])
def test_rows_too_long_for_one_pass(device, dtype):
    check(device, varied((2, 400_008), dtype), "row")


@pytest.mark.parametrize("name", [*CODES[1:], PAIRS])
def test_other_formats(device, name):
    for scaling in list(BLOCKS)[2 if name == PAIRS else 0 :]:
        check(device, varied((9, 166), "bfloat16"), scaling, name)


@pytest.mark.parametrize("layout", list(LAYOUTS)[1:])
def test_views(device, layout):
    for scaling in BLOCKS:
        check(device, varied((2, 9, 150), "float16"), scaling, layout=layout)


@pytest.mark.parametrize("scaling", BLOCKS)
def test_zeros_extremes_and_nan(device, scaling):
    for value in 0.0, -0.0, 1e-42, 1e-30, 3e38:
        check(device, np.full((2, 40), value, np.float32), scaling)
    for value in np.nan, np.inf:
        x = random((2, 40))
        x[1, 35] = value
        back = ops.dequantize(*ops.quantize(device.put(x), scaling), scaling).numpy()
        assert np.isnan(back[1, 32:]).all()
        assert np.isfinite(back[0]).all() == (scaling not in ("tensor", "128x128"))


@pytest.mark.parametrize("scaling", BLOCKS)
def test_empty_arrays(device, scaling):
    for shape in (0, 5), (5, 0):
        codes, scales = ops.quantize(device.put(np.zeros(shape, np.float32)), scaling)
        assert ops.dequantize(codes, scales, scaling).shape == shape
