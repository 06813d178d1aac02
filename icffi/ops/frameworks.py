"""What differs between kinds of array: making one, viewing its memory flat, and running a kernel on it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

from icffi.abi import dtypes
from icffi.errors import ArgumentTypeError, ArgumentValueError
from icffi.launch.allocators import PAIRS as PAIRS
from icffi.launch.allocators import framework_allocator
from icffi.launch.allocators import storage_dtype as storage_dtype
from icffi.launch.kernel import Kernel
from icffi.launch.readers import is_instance_of
from icffi.ops.layouts import Shape, dense_strides
from icffi.runtime.array import DeviceArray, empty
from icffi.runtime.backend import KINDS, TARGETS
from icffi.runtime.stream import device_state
from icffi.runtime.tracing import refuse_torch_tracing

Maker = Callable[[Any], Any]
HALVES, E4M3 = ("float16", "bfloat16"), "float8_e4m3fn"


def dtype_name(dtype: Any) -> str:
    """NumPy's name for a dtype of any framework, or for its name."""
    if is_instance_of(dtype, "torch", "dtype"):
        return str(dtype).removeprefix("torch.")
    if dtype is None:
        raise ArgumentTypeError("None is not a dtype")
    return PAIRS if isinstance(dtype, str) and dtype == PAIRS else _name_of(dtypes.numpy_dtype(dtype))


def half_name(out_dtype: Any) -> str:
    if (name := dtype_name(out_dtype)) not in HALVES:
        raise ArgumentTypeError(f"out_dtype must be float16 or bfloat16, got {name}")
    return name


@cache
def _name_of(dtype: np.dtype[Any]) -> str:
    """NumPy spells it out anew each time, in microseconds."""
    return dtype.name


class ArrayMaker:
    """Any array that the dispatcher reads. Results are NumPy arrays or DeviceArrays."""

    is_symbolic = False  # its arrays have a shape and a dtype, but no address to give

    @staticmethod
    def maker(
        shape: Shape, dtype: str, like_type: type, kind: int, device: int, is_channels_last: bool
    ) -> Maker:
        """A function that makes such an array, given one of `like_type` on that device. It holds no array."""
        item = storage_dtype(dtype)
        if kind not in TARGETS:
            return lambda _: np.empty(shape, item)
        state = device_state(kind, device)
        return lambda _: empty(shape, item, device=state)

    def is_channels_last(self, array: Any) -> bool:
        """Whether its second axis is the dense one, and `maker` can make it so."""
        return False

    def span(self, array: Any, first: int, length: int) -> Any:
        """The run of memory that a view's elements lie in, from `first` elements after the view's start."""
        raise ArgumentValueError(f"a strided {type(array).__name__} cannot be read: make it contiguous first")

    def launch(self, kernel: Kernel, arguments: Sequence[Any]) -> None:
        kernel(*arguments)

    def result(self, array: Any, like: Any) -> Any:
        return array


def _channels_last_strides(shape: Shape) -> Shape:
    *strides, _ = dense_strides((shape[0], *shape[2:], shape[1]))
    return strides[0], 1, *strides[1:]


def _torch_maker(
    shape: Shape, dtype: str, like_type: type, kind: int, device: int, is_channels_last: bool
) -> Maker:
    allocator = framework_allocator("torch", kind != KINDS["cuda"])
    item = allocator.dtype_for(dtype)
    if kind == KINDS["cuda"] and like_type is sys.modules["torch"].Tensor:
        strides = _channels_last_strides(shape) if is_channels_last else dense_strides(shape)
        return lambda _: allocator.new_strided(shape, strides, dtype, device)
    if is_channels_last:
        return lambda like: like.new_empty_strided(shape, _channels_last_strides(shape))
    return lambda like: like.new_empty(shape, dtype=item)


class Torch(ArrayMaker):
    maker: Any = staticmethod(lru_cache(1024)(_torch_maker))

    def is_channels_last(self, array: Any) -> bool:
        return bool(array.stride(1) == 1)

    def span(self, array: Any, first: int, length: int) -> Any:
        return array.as_strided((length,), (1,))  # torch has no negative strides


class FakeTorch(Torch):
    """What torch.compile works out shapes with."""

    is_symbolic = True
    maker = staticmethod(_torch_maker)  # A symbolic shape has no hash.

    def launch(self, kernel: Kernel, arguments: Sequence[Any]) -> None:
        refuse_torch_tracing()


class CuPy(ArrayMaker):
    @staticmethod
    def maker(
        shape: Shape, dtype: str, like_type: type, kind: int, device: int, is_channels_last: bool
    ) -> Maker:
        allocator = framework_allocator("cupy", False)
        held = (shape[0], *shape[2:], shape[1]) if is_channels_last else shape
        order = (0, len(shape) - 1, *range(1, len(shape) - 1)) if is_channels_last else None

        def make(like: Any) -> Any:
            made = allocator.new(held, dtype, device, None)
            return made if order is None else made.transpose(order)

        return make

    def is_channels_last(self, array: Any) -> bool:
        return bool(array.strides[1] == array.itemsize)

    def span(self, array: Any, first: int, length: int) -> Any:
        return sys.modules["cupy"].ndarray((length,), array.dtype, array.data + first * array.itemsize)


class Promised:
    """A JAX result, which exists only once its kernel has been called."""

    def __init__(self, shape: Shape, dtype: np.dtype[Any]) -> None:
        self.shape, self.dtype = shape, dtype
        self.value: Any = None


class Jax(ArrayMaker):
    """Kernels run through XLA, on its stream, so ops work under jax.jit too."""

    is_symbolic = True

    @staticmethod
    def maker(
        shape: Shape, dtype: str, like_type: type, kind: int, device: int, is_channels_last: bool
    ) -> Maker:
        return lambda _: Promised(shape, storage_dtype(dtype))

    def launch(self, kernel: Kernel, arguments: Sequence[Any]) -> None:
        from icffi.interop.jax import wrap

        named = dict(zip(kernel.plans[0].names, arguments, strict=True))
        made = {name: each for name, each in named.items() if type(each) is Promised and each.value is None}
        given = [self.result(each, None) for name, each in named.items() if name not in made]
        values = wrap(kernel, made, zeroed=False)(*given)
        for promised, value in zip(made.values(), values if len(made) > 1 else [values], strict=True):
            promised.value = value

    def result(self, array: Any, like: Any) -> Any:
        return array.value if type(array) is Promised else array


class JaxOnHost(ArrayMaker):
    """JAX arrays in host memory, for a GPU kernel. They are staged like NumPy's."""

    def result(self, array: Any, like: Any) -> Any:
        return sys.modules["jax"].device_put(array, like.sharding)


PLAIN, TORCH, FAKE_TORCH, CUPY, JAX, JAX_ON_HOST = (
    ArrayMaker(),
    Torch(),
    FakeTorch(),
    CuPy(),
    Jax(),
    JaxOnHost(),
)
_known: dict[type, ArrayMaker] = {DeviceArray: PLAIN, np.ndarray: PLAIN}


def framework_of(array: Any) -> ArrayMaker:
    framework = _known.get(type(array))
    if framework is None:
        kinds = [
            ("torch._subclasses.fake_tensor", "FakeTensor", FAKE_TORCH),
            ("torch", "Tensor", TORCH),
            ("cupy", "ndarray", CUPY),
            ("jax", "Array", JAX),
        ]
        framework = next((each for module, name, each in kinds if is_instance_of(array, module, name)), PLAIN)
        _known[type(array)] = framework
    return framework
