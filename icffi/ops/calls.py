# cython: annotation_typing=False, infer_types=True
"""One call of an op: its inputs, then its outputs, then its kernels."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import cython
from cython.cimports.icffi.abi.c_types import HOST
from cython.cimports.icffi.ops.operands import read_operand, running_kind
from cython.cimports.icffi.ops.replays import take_recorder

from icffi.errors import ArgumentTypeError, ArgumentValueError
from icffi.ops import frameworks
from icffi.ops.layouts import Shape, layouts
from icffi.ops.libraries import find_kernel
from icffi.ops.operands import Operand, symbolic_operand
from icffi.ops.replays import Recorder
from icffi.runtime.backend import TARGETS


class OpCall:
    """The first input on a device leads, else the first input: results are of its kind and lie beside it."""

    if TYPE_CHECKING:
        lead: Operand

    def __init__(self) -> None:
        self.recorder: Recorder | None = take_recorder()
        self.inputs: list[Operand] = []
        self.outputs: list[Operand] = []  # as the caller gets them
        self.deliveries: list[tuple[Operand, Operand]] = []

    def input(self, name: str, array: Any, like: Operand | None = None) -> Operand:
        """`like` is an input whose dtype it must have."""
        operand = self.read(name, array, False)
        if like is not None and operand.dtype != like.dtype:
            raise _unlike(name, f"{like.dtype} too", operand.dtype)
        if self.lead is None or (self.lead.kind == HOST and operand.kind != HOST):
            self.lead = operand
        self.inputs.append(operand)
        return operand

    def vector(self, name: str, array: Any, length: int, dtype: str, whose: str) -> Any:
        """An optional input with an element for each of `whose`, as a contiguous array."""
        if array is None:
            return None
        operand = self.input(name, array)
        if operand.dtype != dtype:
            raise _unlike(name, dtype, operand.dtype)
        if operand.shape != (length,):
            raise ArgumentValueError(
                f"{name} has an element for each of {whose}, so it must have {(length,)}; got {operand.shape}"
            )
        return self.dense(operand).array if operand.is_view else array

    def dense(self, source: Operand, order: Shape | None = None) -> Operand:
        """A contiguous copy, with its axes in `order`."""
        shape = source.shape if order is None else tuple([source.shape[axis] for axis in order])
        copy = self.new(shape, source.dtype)
        self.copy(source, copy, order)
        return copy

    def output(
        self, out: Any, shape: Shape, dtype: str, in_place: bool = False, name: str = "out"
    ) -> Operand:
        """What a kernel is to write: `out`, or a new array.

        With `in_place` it may be one of the inputs. If it overlaps one in any other way, the kernel gets a
        temporary array, which `finish` copies.
        """
        if out is None:
            self.outputs.append(self.new(shape, dtype))
            return self.outputs[-1]
        operand = self.read(name, out, True)
        if operand.dtype != dtype and (dtype, operand.dtype) != (frameworks.PAIRS, "uint8"):
            raise ArgumentTypeError(f"{name} must be {dtype}, got {operand.dtype}")
        if operand.shape != shape:
            raise ArgumentValueError(f"{name} must have shape {shape}, got {operand.shape}")
        if self.lead.framework is frameworks.JAX or (self.lead.kind == HOST and operand.kind != HOST):
            self.lead = operand
        is_clear = True
        for other in self.inputs:
            is_clear &= not operand.overlaps(other) or (in_place and operand.is_same_view(other))
        for other in self.outputs:
            if operand.overlaps(other) and operand.address == other.address:
                raise ArgumentValueError(f"{name} shares memory with another output")
            is_clear &= not operand.overlaps(other)
        self.outputs.append(operand)
        if is_clear:
            return operand
        self.deliveries.append((self.new(shape, dtype), operand))
        return self.deliveries[-1][0]

    def new(self, shape: Shape, dtype: str) -> Operand:
        array = self.make(shape, dtype, self.lead, False)
        if self.lead.framework.is_symbolic:
            return symbolic_operand(array, self.lead.framework, self.lead.kind)
        return self.read("a new array", array, True)

    def channels_last(self, shape: Shape, like: Operand) -> Any:
        """A new array whose second axis is the dense one, if that is so of `like`; else None."""
        ask = like.framework.is_channels_last
        answer = ask(like.array)
        if self.recorder is not None:  # A contiguous array with one channel may say either.
            self.recorder.note_question(ask, like, answer)
        return self.make(shape, like.dtype, like, True) if answer else None

    def make(self, shape: Shape, dtype: str, like: Operand, is_channels_last: bool) -> Any:
        maker = like.framework.maker(shape, dtype, type(like.array), like.kind, like.device, is_channels_last)
        array = maker(like.array)
        if self.recorder is not None:
            self.recorder.note_made(maker, like, array)
        return array

    def read(self, name: str, array: Any, writes: bool) -> Operand:
        try:
            operand: Operand = read_operand(array, writes)
        except (ArgumentTypeError, ArgumentValueError) as error:
            error.args = (f"{name} {error}",)
            raise
        if self.recorder is not None:
            self.recorder.note_operand(operand)
        return operand

    def run(self, family: str, name: str, dtype: str | None, *arguments: Any) -> None:
        """Calls the wrapper `<name>_<dtype>` of kernels/<family>."""
        if self.lead.kind != HOST and self.lead.kind not in TARGETS:
            raise ArgumentValueError(f"cannot run on DLPack device type {self.lead.kind}")
        target = TARGETS[running_kind() if self.lead.kind == HOST else self.lead.kind]
        kernel = find_kernel(family, name, dtype, target)
        self.lead.framework.launch(kernel, arguments)
        if self.recorder is not None:
            self.recorder.note_launch(kernel, arguments)

    def copy(self, source: Operand, out: Operand, order: Shape | None = None) -> None:
        """With the source's axes in `order`."""
        if out.item_size > 8:
            raise ArgumentTypeError(f"takes elements of up to 8 bytes, got {out.dtype}")
        pair: Any = None, None
        if source.framework is not frameworks.FAKE_TORCH:
            strides = source.strides if order is None else tuple([source.strides[axis] for axis in order])
            pair = layouts(out.shape, strides, out.strides)
        self.run(
            "layout", "copy", None, out.item_size, out.size, source.buffer(), pair[0], out.buffer(), pair[1]
        )

    def finish(self) -> Any:
        """The op's result: an array, or a tuple of them."""
        for temporary, out in self.deliveries:
            self.copy(temporary, out)
        results = [
            self.lead.framework.result(cython.cast(Operand, each).array, self.lead.array)
            for each in self.outputs
        ]
        result = results[0] if len(results) == 1 else tuple(results)
        if self.recorder is not None:
            self.recorder.note_result(result)
        return result


def _unlike(name: str, wanted: str, got: str) -> ArgumentTypeError:
    return ArgumentTypeError(f"{name} must be {wanted}, got {got}: nothing is converted, so cast it")


def pair_of(out: Any) -> tuple[Any, Any]:
    """`out=` of an op that has two results."""
    if out is None:
        return None, None
    if not isinstance(out, tuple | list) or len(out) != 2 or out[0] is None or out[1] is None:
        raise ArgumentTypeError(
            f"there are two results, so out takes a pair of arrays; got {type(out).__name__}"
        )
    return out[0], out[1]
