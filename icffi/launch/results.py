# cython: annotation_typing=False, infer_types=True
"""What a call returns: each Result and NewArray, its room in the frame, and its Python value."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import cython
from cython.cimports.icffi.abi.c_types import Addresses, Borrowed, Extents
from cython.cimports.icffi.launch.handle import adopt
from cython.cimports.icffi.launch.shape_match import as_tuple, multiply_overflows
from cython.cimports.libc.string import memset

from icffi.abi.signature import Parameter
from icffi.errors import ArgumentValueError, Error
from icffi.launch import allocators, python_types
from icffi.launch.allocators import Allocator
from icffi.launch.array_slots import TensorSlot
from icffi.launch.call import Call
from icffi.launch.shape_match import Matcher

if TYPE_CHECKING:
    from cython.cimports.icffi.launch.results import GRANTED, REFUSED, Request, RequestPointer

_OWN = allocators.OWN


class Returned:
    """The parameter lies at `offset` in the frame. What Python fills or reads lies from `storage` to
    `end`."""

    def __init__(self, parameter: Parameter, index: int, offset: int) -> None:
        self.name, self.index, self.offset = parameter.name, index, offset
        self.storage, self.end = offset, offset + parameter.type.size

    def prepare(self, call: Call, given: Any) -> int:
        """Once the shapes have been matched. It runs no Python code. `given` is None unless it was passed."""
        raise NotImplementedError

    def allocate(self, call: Call) -> int:
        """Once the call is known to go ahead."""
        return 0

    def value(self, call: Call) -> Any:
        raise NotImplementedError


class ValueResult(Returned):
    def __init__(self, parameter: Parameter, index: int, offset: int) -> None:
        Returned.__init__(self, parameter, index, offset)
        inner, end = parameter.type.inner, offset + parameter.type.size
        self.storage = end + -end % inner.align
        self.end = self.storage + inner.size
        self.read = None if inner.kind == "handle" else python_types.reader_for(inner)

    def prepare(self, call: Call, given: Any) -> int:
        memset(call.frame + self.storage, 0, self.end - self.storage)
        return call.link(call.frame + self.offset, call.frame + self.storage)

    def value(self, call: Call) -> Any:
        assert self.read is not None
        return self.read(call.frame[self.storage : self.end])


class HandleResult(ValueResult):
    def __init__(self, parameter: Parameter, index: int, offset: int) -> None:
        ValueResult.__init__(self, parameter, index, offset)
        self.type = parameter.type.inner

    def value(self, call: Call) -> Any:
        """Only once for each call."""
        fields = cython.cast(Addresses, call.frame + self.storage)
        return adopt(fields, self.type, call.wrapper.library, call.running_stream()) if fields[0] else None


def allocator_of(call: Call) -> Allocator:
    return cython.cast(Allocator, call.allocator) if call.allocator else _OWN


class ArrayResult(Returned):
    """A NewArray whose shape follows from the arguments."""

    def __init__(
        self, parameter: Parameter, index: int, offset: int, slot: TensorSlot, matcher: Matcher
    ) -> None:
        Returned.__init__(self, parameter, index, offset)
        self.slot, self.matcher = slot, matcher

    def prepare(self, call: Call, given: Any) -> int:
        call.made[self.index] = given
        if given is None:  # The tensor holds its shape, and its pointer the rank, until `allocate`.
            assert self.slot.pattern is not None
            tensor = cython.cast(Extents, call.frame + self.offset)
            tensor[0] = self.matcher.shape_of(call.shaped, self.slot.pattern, call.frame, tensor + 1)
        return 0

    def allocate(self, call: Call) -> int:
        if call.made[self.index] is None:
            tensor = call.frame + self.offset
            self.make(
                call, allocator_of(call), cython.cast(Extents, tensor) + 1, cython.cast(Extents, tensor)[0]
            )
        return 0

    def make(self, call: Call, allocator: Allocator, sizes: Extents, ndim: int) -> int:
        nbytes = self.slot.element_size
        for axis in range(ndim):
            if multiply_overflows(nbytes, sizes[axis] or 1, cython.address(nbytes)):
                raise ArgumentValueError(f"would have shape {as_tuple(sizes, ndim)}, whose size overflows")
        shape = self.slot.array_shape(as_tuple(sizes, ndim))
        stream = None if allocator.is_on_host or allocator.streams is not None else call.running_stream()
        array = allocator.new(shape, self.slot.dtype, call.device, stream)
        self.slot.fill(array, call.frame + self.storage, call)
        call.made[self.index] = array
        if allocator.converts:
            call.convert_later(self.index, allocator.convert)
        return 0

    def value(self, call: Call) -> Any:
        return call.made[self.index]


class RequestedResult(ArrayResult):
    """A NewArray that the wrapper allocates. If Python passed one, or an earlier run of a pipeline made one,
    the wrapper must ask for that shape."""

    def __init__(
        self, parameter: Parameter, index: int, offset: int, slot: TensorSlot, matcher: Matcher
    ) -> None:
        ArrayResult.__init__(self, parameter, index, offset, slot, matcher)
        self.request_offset = self.end
        self.end += cython.sizeof(Request)
        self.storage = self.end - slot.size

    def request_in(self, call: Call) -> RequestPointer:
        return cython.cast(RequestPointer, call.frame + self.request_offset)

    def prepare(self, call: Call, given: Any) -> int:
        call.made[self.index] = given
        memset(call.frame + self.offset, 0, (self.end if given is None else self.storage) - self.offset)
        request = self.request_in(call)
        request.allocate, request.result = allocate_requested, cython.cast(Borrowed, self)
        request.has_array = given is not None
        call.link(call.frame + self.request_offset - 8, call.frame + self.request_offset)
        call.add_back_pointer(cython.cast(cython.size_t, cython.address(request.call)))
        return 0

    def allocate(self, call: Call) -> int:
        return 0

    def make_now(self, call: Call, sizes: Extents, ndim: int) -> int:
        allocator = allocator_of(call)
        # It is too late to stage a host array, unless this is a pipeline's dry run.
        is_downloaded = allocator.is_on_host and not call.is_recorded
        self.make(call, _OWN if is_downloaded else allocator, sizes, ndim)
        use = call.uses[-1]
        if use.memory is not None and not call.is_recorded:
            use.memory.claim(call.running_stream(), True)
        if is_downloaded:
            host = allocator.new(use.array.shape, self.slot.dtype, -1, None)
            call.convert_later(self.index, Download(host, allocator))
        return 0

    def value(self, call: Call) -> Any:
        return call.made[self.index] if self.request_in(call).answer == GRANTED else None


class Download:
    def __init__(self, host: Any, allocator: Allocator) -> None:
        self.host, self.allocator = host, allocator

    def __call__(self, array: Any) -> Any:
        return self.allocator.convert(array.copy_to(self.host))


def has_shape(request: RequestPointer, ndim: int, shape: Extents) -> bool:
    if not request.has_array or request.ndim != ndim:
        return False
    for axis in range(ndim):  # noqa: SIM110  # A generator would need the GIL.
        if request.shape[axis] != shape[axis]:
            return False
    return True


def allocate_requested(request: RequestPointer, ndim: int, shape: Extents, memory: Addresses) -> int:
    if request.call and not has_shape(request, ndim, shape):
        answer_in_python(request, ndim, shape)
    request.answer = GRANTED if has_shape(request, ndim, shape) else REFUSED
    memory[0] = request.address
    return int(request.answer != GRANTED)


def answer_in_python(request: RequestPointer, ndim: int, shape: Extents) -> None:
    call, result = cython.cast(Call, request.call), cython.cast(RequestedResult, request.result)
    try:
        if request.has_array:
            raise ArgumentValueError(
                f"has shape {as_tuple(request.shape, request.ndim)}, but the wrapper allocates "
                f"{as_tuple(shape, ndim)}"
            )
        result.make_now(call, shape, ndim)
        request.has_array = True
    except BaseException as error:  # It is raised once the wrapper has returned.
        if isinstance(error, Error):
            error.args = (f"{result.slot.label} {error}",)
        call.failure = error
