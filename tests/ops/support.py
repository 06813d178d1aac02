"""Arrays of any strides and alignment on either target, and comparison with float64."""

import math

import ml_dtypes
import numpy as np

import icffi
from icffi.abi.dtypes import numpy_dtype
from icffi.ops.frameworks import ArrayMaker
from icffi.ops.operands import read_operand
from icffi.runtime.switches import is_under_compute_sanitizer

FLOATS = ["float32", "float16", "bfloat16", "float64"]
INTEGERS = ["int8", "uint8", "int16", "int32", "int64"]
# Hopper's tiles for float32, with whether they are for tf32.
FLOAT_TILES = [(False, each) for each in [(256, 128), (256, 96), (256, 64), (128, 96), (128, 64), (64, 64)]]
FLOAT_TILES += [
    (True, each) for each in [(128, 256), (128, 192), (256, 128), (128, 128), (256, 64), (64, 64)]
]
# Elements on each side of an array. memcheck also sees stray reads, but only outside the allocation.
PADDING = 0 if is_under_compute_sanitizer() else 64
POISON = 0xFF  # NaN in nearly every float format


def random(shape, dtype="float32", seed=0, scale=1.0, mean=0.0):
    generator, dtype = np.random.default_rng(seed), numpy_dtype(dtype)
    if dtype.kind in "iu":
        return generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return np.asarray(generator.standard_normal(shape) * scale + mean).astype(dtype)


def exact(x):
    return x.astype(np.float64)


def from_torch(tensor):
    return tensor.cpu().numpy()


def same(x):
    return x


# Each gives the shape of a parent array, and the view of it that has a given shape.
LAYOUTS = {
    "dense": (same, same),
    "misaligned": (same, same),
    "padded rows": (lambda shape: (*shape[:-1], shape[-1] + 11), lambda x: x[..., 3:-8]),
    "every other": (lambda shape: (*shape[:-1], 2 * shape[-1]), lambda x: x[..., ::2]),
    "reversed": (same, np.flip),
    "transposed": (lambda shape: shape[::-1], np.transpose),
}
# Views that Hopper's copy engine can address.
ALIGNED_LAYOUTS = {
    "aligned rows": (lambda shape: (*shape[:-1], shape[-1] + 32), lambda x: x[..., 16:-16]),
    "heads first": (lambda shape: (shape[0], shape[2], shape[1], shape[3]), lambda x: x.swapaxes(1, 2)),
    "channels last": (lambda shape: (shape[0], *shape[2:], shape[1]), lambda x: np.moveaxis(x, -1, 1)),
}


def erf(x):
    return np.vectorize(math.erf, otypes=[np.float64])(x).astype(x.dtype)


ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu": lambda x: x * (1 + erf(x * 0.5**0.5)) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh((2 / math.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
}


class Spans(ArrayMaker):
    def span(self, array, first, length):
        return array


def strided(span, shape, strides):
    operand = read_operand(span, False)
    operand.framework, operand.view_strides = Spans(), strides
    operand.shape, operand.size = shape, math.prod(shape)
    return operand


class Placed:
    """A device array inside poisoned memory. `argument` is what an op takes.

    No framework has strided arrays on the cpu target, so a view is given as the operand that one would make.
    """

    def __init__(self, shape, dtype, layout, values=None):
        parent_shape, view_of = (LAYOUTS | ALIGNED_LAYOUTS)[layout]
        size, start = math.prod(parent_shape(shape)), PADDING + (layout == "misaligned")
        self.view_of = lambda flat: view_of(flat[start : start + size].reshape(parent_shape(shape)))
        dtype = numpy_dtype(dtype)
        flat = np.full((start + size + PADDING) * dtype.itemsize, POISON, np.uint8).view(dtype)
        view = self.view_of(flat)
        if values is not None:
            view[...] = values
        self.memory = icffi.to_device(flat)
        first = (view.ctypes.data - flat.ctypes.data) // dtype.itemsize if view.size else 0
        if view.flags.c_contiguous:
            self.argument = self.memory[first : first + view.size].reshape(shape)
            return
        strides = tuple(stride // dtype.itemsize for stride in view.strides)
        reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
        low, high = (first + sum(pick(reach, 0) for reach in reaches) for pick in (min, max))
        self.argument = strided(self.memory[low : high + 1], shape, strides)
        self.argument.address = self.memory.ptr + first * dtype.itemsize

    def numpy(self):
        return self.view_of(self.memory.numpy())

    def check_padding(self):
        flat = self.memory.numpy()
        flat = flat.view(f"u{flat.itemsize}")
        self.view_of(flat)[...] = np.iinfo(flat.dtype).max
        assert (flat.view(np.uint8) == POISON).all(), "memory outside an array was written"


class Device:
    def __init__(self):
        self.placed = []

    def empty(self, shape, dtype, layout="dense"):
        self.placed.append(Placed(shape, dtype, layout if shape else "dense"))
        return self.placed[-1]

    def put(self, values, layout="dense"):
        self.placed.append(Placed(values.shape, values.dtype, layout if values.shape else "dense", values))
        return self.placed[-1].argument

    def repeated(self, values, shape):
        strides = tuple(stride // values.itemsize for stride in np.broadcast_to(values, shape).strides)
        return strided(self.put(values), shape, strides)

    def run(self, op, *args, like, layout="dense", out_layout=None, **keywords):
        """op(*args, out=...) with each NumPy argument on the device. `like` is a result or a pair."""
        args = [self.put(each, layout) if isinstance(each, np.ndarray) else each for each in args]
        keywords = {k: self.put(v, layout) if isinstance(v, np.ndarray) else v for k, v in keywords.items()}
        models = like if isinstance(like, tuple) else (like,)
        outs = [self.empty(each.shape, each.dtype, out_layout or layout) for each in models]
        op(*args, out=outs[0].argument if len(outs) == 1 else [each.argument for each in outs], **keywords)
        return outs[0].numpy() if len(outs) == 1 else [each.numpy() for each in outs]

    def check_padding(self):
        for each in self.placed:
            each.check_padding()


def wide(x):
    """In the precision that the kernels compute in."""
    return x if x is None or x.dtype == np.float64 else x.astype(np.float32)


def assert_close(actual, formula, *arrays, floor=4, scale=None):
    """Within twice the worst error of the formula done plainly in the kernel's precision, plus a floor.

    An error is relative to `scale`, by default the exact value. The floor is in units of the arithmetic's
    precision. Rounding to a 16-bit result may add its own half unit.
    """
    exact_type = np.longdouble if actual.dtype == np.float64 else np.float64
    with np.errstate(all="ignore"):
        exact = np.asarray(formula(*[None if each is None else each.astype(exact_type) for each in arrays]))
        plain = np.asarray(formula(*map(wide, arrays)))
        result, arithmetic = ml_dtypes.finfo(actual.dtype), np.finfo(plain.dtype)
        rounded, actual = (
            exact.astype(plain.dtype).astype(actual.dtype).astype(exact_type),
            actual.astype(exact_type),
        )
        is_finite = np.isfinite(rounded)
        np.testing.assert_array_equal(np.where(is_finite, 0, actual), np.where(is_finite, 0, rounded))
        size = np.maximum(np.abs(exact if scale is None else scale), float(arithmetic.tiny / arithmetic.eps))
        worst = np.max(np.abs(plain - exact) / size, initial=0, where=is_finite & np.isfinite(plain))
        allowed = (2 * worst + floor * float(arithmetic.eps)) * size
        if result.bits == 16:  # Its kernels may be a twentieth of a unit off before they round.
            allowed += 0.55 * np.maximum(np.abs(exact) * float(result.eps), float(result.smallest_subnormal))
        excess = np.where(is_finite, np.abs(actual - exact) / allowed, 0)
    if not (excess <= 1).all():
        at = np.unravel_index(np.argmax(np.nan_to_num(excess, nan=np.inf)), excess.shape)
        raise AssertionError(
            f"at {at}: {actual[at]} is not {exact[at]}: {excess[at]:.3g} times the tolerance"
        )


def assert_sums(actual, exact, sizes, term_error=0, terms=256):
    """For sums in float32 whose terms have the root sum of squares `sizes`, each off by `term_error`."""
    rounding = 2**-22 * max(terms, 256) ** 0.5
    allowed = (4 * term_error + 2**-15 * (actual.itemsize == 2) + rounding) * sizes + 2**-24
    allowed = allowed + 0.55 * float(ml_dtypes.finfo(actual.dtype).eps) * np.abs(exact)
    assert actual.shape == exact.shape
    excess = np.nan_to_num(np.abs(actual.astype(np.float64) - exact) / allowed, nan=np.inf)
    if (excess > 1).any():
        at = np.unravel_index(np.argmax(excess), excess.shape)
        raise AssertionError(f"{(excess > 1).sum()} are off; at {at}: {actual[at]} is not {exact[at]}")


def assert_same(actual, expected):
    """The same numbers, with the same signs of zero; any NaN matches any other."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if actual.dtype.kind not in "iubc":
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        np.testing.assert_array_equal(
            np.signbit(actual) & (actual == 0), np.signbit(expected) & (expected == 0)
        )
    np.testing.assert_array_equal(actual, expected)
