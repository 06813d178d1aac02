# cython: annotation_typing=False, infer_types=True
"""The second call of an op with one signature records its steps, and later ones only repeat them."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

import cython
from cython.cimports.cpython.contextvars import get_value
from cython.cimports.icffi.abi.c_types import Borrowed
from cython.cimports.icffi.launch.call import MOST_ARGUMENTS
from cython.cimports.icffi.launch.dispatch import RUN
from cython.cimports.icffi.ops.partials import converted, partial_plan
from cython.cimports.icffi.ops.signatures import MOST_ARRAYS, signature_of
from cython.cimports.icffi.runtime.stream import recorder as open_pipeline

from icffi.launch.dispatch import Plan
from icffi.launch.kernel import Kernel
from icffi.ops.frameworks import JAX, Maker, framework_of
from icffi.ops.operands import Operand
from icffi.ops.signatures import CallKey

MOST_SIGNATURES = 4096
_SEEN = object()
# By a signature's digest: _SEEN after one call, then its Replay, or None if it can have none.
_replays: dict[int, Any] = {}
_recorder: ContextVar[Recorder | None] = ContextVar("icffi_recorder")


class Launch:
    """A kernel call. The dispatcher checks its arrays and orders their streams as for any other."""

    if TYPE_CHECKING:
        plan: Plan
        values: bytes
        count: int
        sources: Any

    def run(self, arrays: list[Any]) -> int:
        arguments = cython.declare(Borrowed[MOST_ARGUMENTS])
        arguments[0] = cython.cast(Borrowed, self.values)
        for index in range(self.count):
            arguments[1 + index] = cython.cast(Borrowed, arrays[self.sources[index]])
        self.plan.dispatch(arguments, 1 + self.count, None, RUN)
        return 0


class Replay:
    """It holds no array. A source is an index into the signature's arrays, followed by those it makes."""

    def __init__(self, text: bytes, constants: list[Any]) -> None:
        self.text, self.constants = text, constants
        self.questions: list[tuple[Callable[[Any], bool], int, bool]] = []  # with a source and the answer
        self.makers: list[tuple[Maker, int]] = []
        self.launches: list[Launch] = []
        self.results: list[int] = []

    def suits(self, signature: CallKey) -> bool:
        if not signature.matches(self.text, self.constants):
            return False
        for step in self.questions:  # noqa: SIM110  # A generator would need a closure.
            if step[0](signature.arrays[step[1]]) != step[2]:
                return False
        return True

    def run(self, arrays: list[Any]) -> Any:
        for step in self.makers:
            arrays.append(step[0](arrays[step[1]]))
        for launch in self.launches:
            launch.run(arrays)
        if len(self.results) == 1:
            return arrays[self.results[0]]
        return tuple([arrays[source] for source in self.results])


class Recorder:
    """Is told each step by an OpCall. Anything that a Replay could not repeat spoils it."""

    if TYPE_CHECKING:
        is_taken: bool
        is_spoiled: bool
        result: Any

    def __init__(self, replay: Replay, arrays: list[Any]) -> None:
        self.replay = replay
        self.arrays = list(arrays)
        self.unread = list(arrays)  # One that is no operand may have been asked for its value.
        self.operands: list[Operand] = []

    def source_of(self, array: Any) -> int:
        source = index_in(self.arrays, array)
        self.is_spoiled |= source < 0
        return source

    def note_operand(self, operand: Operand) -> int:
        self.source_of(operand.array)
        self.operands.append(operand)
        if (index := index_in(self.unread, operand.array)) >= 0:
            del self.unread[index]
        return 0

    def note_question(self, ask: Callable[[Any], bool], operand: Operand, answer: bool) -> int:
        """`operand` is an input, and the signature leaves the answer open."""
        self.replay.questions.append((ask, self.source_of(operand.array), answer))
        return 0

    def note_made(self, make: Maker, like: Operand, array: Any) -> int:
        self.replay.makers.append((make, self.source_of(like.array)))
        self.arrays.append(array)
        return 0

    def note_launch(self, kernel: Kernel, arguments: tuple[Any, ...]) -> int:
        launch = Launch.__new__(Launch)
        of_arrays, of_spans, of_values = [], [], []
        for position in range(len(arguments)):
            value = arguments[position]
            for operand in self.operands:
                if value is not None and value is operand.span:
                    value = operand.array
                    of_spans.append(position)
            source = index_in(self.arrays, value)
            if source < 0 or launch.count == MOST_ARRAYS:
                of_values.append(position)
            else:
                of_arrays.append(position)
                launch.sources[launch.count] = source
                launch.count += 1
        values = None if kernel.only is None else converted(kernel.only, arguments, of_values)
        if values is None:
            self.is_spoiled = True
        else:
            launch.values, launch.plan = values, partial_plan(kernel.only, tuple(of_arrays), tuple(of_spans))
            self.replay.launches.append(launch)
        return 0

    def note_result(self, result: Any) -> int:
        self.result = result
        for array in result if type(result) is tuple else (result,):
            self.replay.results.append(self.source_of(array))
        return 0


def index_in(arrays: list[Any], array: Any) -> int:
    """By identity; -1 if it is not there."""
    for index in range(len(arrays)):
        if arrays[index] is array:
            return index
    return -1


def take_recorder() -> Recorder | None:
    """For a new OpCall. An op that makes a second one is not recorded."""
    recorder = cython.cast(Recorder, get_value(_recorder))
    if recorder is None:
        return None
    recorder.is_spoiled |= recorder.is_taken
    recorder.is_taken = True
    return None if recorder.is_spoiled else recorder


def call_op(function: Callable[..., Any], args: tuple[Any, ...], out: Any, keywords: dict[str, Any]) -> Any:
    # A pipeline can rebind the arrays that it saw, so it must not see a view in place of its span.
    is_in_pipeline = open_pipeline() is not None
    signature = None if is_in_pipeline else signature_of(function, args, out, keywords)
    if signature is not None:
        key: Any = signature.digest()
        known = _replays.get(key, False)
        if type(known) is Replay:
            if cython.cast(Replay, known).suits(signature):
                return cython.cast(Replay, known).run(signature.arrays)
        elif known is _SEEN:
            return record(key, signature, function, args, out, keywords)
        elif known is False:  # Recording waits for a second call, so that ever new shapes do not pay for it.
            if len(_replays) >= MOST_SIGNATURES:
                forget()
            _replays[key] = _SEEN
    elif out is None and not is_in_pipeline:
        for value in args or keywords.values():
            if framework_of(value) is JAX:
                return _eager_jax().call_with_jax(function, args, keywords)
    return function(*args, out=out, **keywords)


@cache
def _eager_jax() -> Any:
    """Only once JAX is in use. An import statement would cost each call a microsecond."""
    return import_module("icffi.ops.eager_jax")


def record(
    key: int,
    signature: CallKey,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    out: Any,
    keywords: dict[str, Any],
) -> Any:
    recorder = Recorder(Replay(signature.text(), signature.constants), signature.arrays)
    token = _recorder.set(recorder)
    try:
        result = function(*args, out=out, **keywords)
    finally:
        _recorder.reset(token)
    is_whole = not recorder.is_spoiled and not recorder.unread and result is recorder.result
    if key in _replays:  # It may have been forgotten meanwhile.
        _replays[key] = recorder.replay if is_whole else None
    return result


def forget() -> None:
    _replays.clear()
