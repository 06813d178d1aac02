"""TensorMap: a descriptor for Hopper's tensor memory accelerator."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

from icffi.abi import dtypes
from icffi.errors import ArgumentTypeError, ArgumentValueError, Error
from icffi.launch.array_slots import inspect_array
from icffi.runtime.array import Resident
from icffi.runtime.backend import KINDS, TARGETS
from icffi.runtime.shapes import as_extents
from icffi.runtime.stream import device_state

_SWIZZLES = (0, 32, 64, 128)  # in the order of the driver's enums
_PROMOTIONS = (0, 64, 128, 256)
# Any other dtype is moved as bits of its size.
_DATA_TYPES = {"int32": "INT32", "int64": "INT64", "bfloat16": "BFLOAT16"} | {
    f"float{n}": f"FLOAT{n}" for n in (16, 32, 64)
}
_SMALL_TENSOR_BYTES = 128 << 10
_ON_A_GPU = "the array must be on an NVIDIA GPU: copy it there with icffi.to_device"


def _require(holds: object, rule: str) -> None:
    if not holds:
        raise ArgumentValueError(f"TensorMap: {rule}")


def mend_small_map(encoded: bytes, major: int) -> bytes:
    """Works around a driver's fault on Blackwell, which icffi/tensor_map.h explains."""
    if not 10 <= major <= 12:
        return encoded
    return (int.from_bytes(encoded, "little") & ~(1 << 85)).to_bytes(len(encoded), "little")


class TensorMap:
    """Describes a device array and the box that one TMA copy moves. It keeps the array alive.

    `box` follows the array's own axis order, last axis fastest; coordinates in the kernel go the other way.
    `swizzle` and `l2_promotion` are in bytes. Items outside the array load as zero, or NaN with `nan_fill`.
    The array counts as written unless the map is `read_only`.
    """

    def __init__(
        self,
        array: Any,
        box: int | Sequence[int],
        *,
        swizzle: int = 0,
        l2_promotion: int = 128,
        nan_fill: bool = False,
        read_only: bool = False,
    ) -> None:
        try:
            address, shape, strides, code, size, kind, device, is_immutable = inspect_array(array)
        except Error as error:
            error.args = (f"TensorMap: its array {error}",)
            raise
        if isinstance(array, Resident):
            _ = array.ptr  # refuses one that has been freed
        self.array = array
        self.address = address
        self.box = as_extents(box)
        self.read_only = read_only or is_immutable
        if size not in (1, 2, 4, 8):
            raise ArgumentTypeError(f"TensorMap: items must be 1, 2, 4 or 8 bytes, got {size}")
        _require(1 <= len(shape) <= 5, f"the array must have 1 to 5 axes, got shape {shape}")
        _require(len(self.box) == len(shape), f"box {self.box} must have one size for each axis of {shape}")
        _require(
            all(1 <= extent <= 2**32 for extent in shape), f"each axis must have 1 to 2^32 items, got {shape}"
        )
        _require(
            all(1 <= extent <= 256 for extent in self.box), f"box sizes must be 1 to 256, got {self.box}"
        )
        row_bytes = self.box[-1] * size
        _require(row_bytes % 16 == 0, f"a row of the box must be a multiple of 16 bytes, got {row_bytes}")
        _require(swizzle in _SWIZZLES, f"swizzle must be one of {_SWIZZLES}, got {swizzle!r}")
        _require(
            not swizzle or row_bytes <= swizzle,
            f"a row of the box, {row_bytes} bytes, must fit swizzle={swizzle}",
        )
        _require(
            l2_promotion in _PROMOTIONS, f"l2_promotion must be one of {_PROMOTIONS}, got {l2_promotion!r}"
        )
        data_type = _DATA_TYPES.get(dtypes.name_of(code), f"UINT{8 * size}")
        _require(
            not nan_fill or "FLOAT" in data_type,
            f"nan_fill needs a float of 16 bits or more, got {dtypes.name_of(code)}",
        )
        _require(kind in TARGETS, _ON_A_GPU)  # A host array's strides are no fault of its own.
        _require(strides[-1] == 1 or shape[-1] == 1, f"the last axis must be dense, got strides {strides}")
        # The stride of an axis with one item is never used, and may be anything.
        pitches = [
            stride * size if extent > 1 else 16 for extent, stride in zip(shape[:-1], strides, strict=False)
        ]
        _require(
            all(0 <= pitch < 2**40 and pitch % 16 == 0 for pitch in pitches),
            f"the other strides must be multiples of 16 bytes from 0 to below 2^40, got {tuple(pitches)}: "
            "pad the rows",
        )
        _require(address % 16 == 0, f"the array must start on a multiple of 16 bytes, got {address:#x}")
        _require(kind == KINDS["cuda"], _ON_A_GPU)

        from cuda.bindings import driver

        backend: Any = device_state(kind, device).backend
        self.box_bytes = math.prod(self.box) * size
        room = backend.attribute("MAX_SHARED_MEMORY_PER_MULTIPROCESSOR")
        _require(
            self.box_bytes <= room, f"the box, {self.box_bytes} bytes, must fit in {room} of shared memory"
        )
        encoded = backend.call(
            driver.cuTensorMapEncodeTiled,
            getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{data_type}"),
            len(shape),
            address,
            [driver.cuuint64_t(extent) for extent in reversed(shape)],
            [driver.cuuint64_t(pitch) for pitch in reversed(pitches or [16])],
            [driver.cuuint32_t(extent) for extent in reversed(self.box)],
            [driver.cuuint32_t(1) for _ in shape],
            driver.CUtensorMapInterleave(0),
            driver.CUtensorMapSwizzle(_SWIZZLES.index(swizzle)),
            driver.CUtensorMapL2promotion(_PROMOTIONS.index(l2_promotion)),
            driver.CUtensorMapFloatOOBfill(int(nan_fill)),
        )
        self.encoded = ctypes.string_at(encoded.getPtr(), 128)
        reaches = [pitch * (extent - 1) for pitch, extent in zip(pitches, shape, strict=False)]
        if sum(reaches) + shape[-1] * size < _SMALL_TENSOR_BYTES:
            self.encoded = mend_small_map(self.encoded, backend.attribute("COMPUTE_CAPABILITY_MAJOR"))

    def __repr__(self) -> str:
        return f"<icffi.TensorMap of {tuple(self.array.shape)} in boxes of {self.box}>"
