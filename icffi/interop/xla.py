# cython: annotation_typing=False, infer_types=True
"""The one XLA FFI handler, and the frozen calls that it runs.

While JAX traces, the dispatcher checks a call with stand-ins for its arrays, and the frame that it fills
becomes an attribute of the program. The handler copies that frame, puts XLA's pointers and stream in, and
calls the library. It never takes the GIL.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import cython
import numpy as np
from cython.cimports.cpython.pycapsule import PyCapsule_New
from cython.cimports.icffi.abi.c_types import CPU, Address, Addresses, Borrowed, Bytes, LaunchParamsPointer
from cython.cimports.icffi.interop.xla_scratch import XlaScratch, start_scratch
from cython.cimports.icffi.interop.xla_types import (
    INTERNAL,
    INVALID_ARGUMENT,
    METADATA_EXTENSION,
    NOT_FOUND,
    CallFramePointer,
    ErrorRequest,
    StreamRequest,
)
from cython.cimports.icffi.launch.call import layouts_differ
from cython.cimports.icffi.launch.results import GRANTED, REFUSED, RequestPointer, allocate_requested
from cython.cimports.libc.stdio import snprintf
from cython.cimports.libc.stdlib import calloc, free, malloc
from cython.cimports.libc.string import memcpy

from icffi.errors import ArgumentTypeError
from icffi.interop.forms import stable_key
from icffi.launch.allocators import Allocator, storage_dtype
from icffi.runtime.backend import KINDS
from icffi.runtime.stream import Stream

if TYPE_CHECKING:
    from cython.cimports.icffi.interop.xla import (
        BUCKETS,
        CHECK,
        FE_DFL_ENV,
        FRAME_ALIGNMENT,
        LINK,
        MOST_ARGUMENTS,
        OPERAND,
        REQUEST,
        RESULT,
        SCRATCH_OUTLIVED,
        STACK_BYTES,
        Arguments,
        Call,
        DevicePointer,
        HeaderPointer,
        Kernel,
        Known,
        KnownPointer,
        PatchPointer,
        Plan,
        PySequence_Fast_ITEMS,
        TextFunction,
        Use,
        Words,
        Wrapper,
        _known,
        fegetenv,
        fenv_t,
        fesetenv,
    )
    from numpy.typing import NDArray

_STAND_IN_ADDRESS = 1 << 20
_names: list[bytes] = []  # keeps each Known's name alive


def stand_in(shape: tuple[int, ...], dtype: Any, target: str) -> Any:
    """An array with no memory, for `CheckedCall`."""
    array = cython.cast(DevicePointer, DevicePointer.__new__(DevicePointer))
    array.set_layout(shape, dtype)
    array.set_place(_STAND_IN_ADDRESS, KINDS[target], 0)
    return array


class StandInAllocator(Allocator):
    def __init__(self, target: str) -> None:
        self.target, self.is_on_host = target, True  # It needs no stream.

    def new(self, shape: tuple[int, ...], dtype: Any, device: int, stream: Stream | None) -> Any:
        return stand_in(shape, storage_dtype(dtype), self.target)


class CheckedCall:
    """A call that has passed the dispatcher's checks, with stand-ins for its arrays."""

    def __init__(self, kernel: Any, args: list[Any], keywords: Mapping[str, Any]) -> None:
        own = cython.cast(Kernel, kernel)
        values, names = (*args, *keywords.values()), tuple(keywords) or None
        items = PySequence_Fast_ITEMS(values)
        plan = cython.cast(Plan, own.only or own.check_each(items, len(args), names))
        room = cython.declare(Borrowed[MOST_ARGUMENTS])
        arguments = cython.declare(Arguments)
        plan.arrange(items, len(args), names, room, cython.address(arguments))
        if arguments.params or arguments.stream:
            raise ArgumentTypeError(
                f"{kernel.__name__}: it runs on XLA's stream, so it takes neither stream= nor a LaunchParams"
            )
        self.call = call = plan.read_with_uses(cython.address(arguments), None, CHECK)
        self.allocator = StandInAllocator(kernel.library.target)
        call.allocator, call.has_device_lead = cython.cast(Borrowed, self.allocator), True
        plan.allocate_results(call)
        self.new_arrays = [each for each in call.made or () if each is not None]
        self.signature = plan.signature
        self.key = int(stable_key(kernel, plan.signature.name), 16)
        remember(self.key, plan.wrapper, plan.signature.name.encode())

    @property
    def arrays(self) -> list[tuple[Any, str, bool, bool]]:
        """Each array argument in order, its label, and whether it is read and written."""
        uses = sorted(self.call.uses, key=self._place_of)
        new = set(map(id, self.new_arrays))
        return [
            (use.argument, use.label, use.reads and id(use.argument) not in new, use.writes) for use in uses
        ]

    def _place_of(self, use: Use) -> tuple[int, int]:
        """By parameter, with the items of lists last."""
        call, offset = cython.cast(Call, self.call), self._offset(use.at)
        if offset >= call.blocks[0][1]:
            return MOST_ARGUMENTS, offset
        starts = [(call.wrapper.offsets[index], index) for index in range(call.wrapper.count)]
        return max([each for each in starts if each[0] <= offset])[1], offset

    def _offset(self, address: int) -> int:
        """With the call's blocks laid end to end, each aligned."""
        offset = 0
        for start, size, _ in cython.cast(Call, self.call).blocks:
            if start <= address <= start + size:
                return int(offset + address - start)
            offset += size + -size % FRAME_ALIGNMENT
        raise AssertionError("a pointer leads out of the call's blocks")

    def freeze(self, operands: Mapping[int, int], results: Mapping[int, int]) -> NDArray[np.uint64]:
        """The handler's attribute, given each stand-in's place by its id. A result wins over an operand."""
        call = cython.cast(Call, self.call)
        data = bytearray()
        for start, size, _ in call.blocks:
            data += cython.cast(Bytes, cython.cast(cython.size_t, start))[:size] + bytes(
                -size % FRAME_ALIGNMENT
            )
        patches = []
        for link in call.links:
            target = cython.cast(Addresses, cython.cast(cython.size_t, link))[0]
            patches.append((self._offset(link), LINK, self._offset(target), 1))
        for use in call.uses:
            identity = id(use.argument)
            place = (RESULT, results[identity]) if identity in results else (OPERAND, operands[identity])
            patches.append((self._offset(use.at), *place, cython.cast(Use, use).alignment))
        words = np.frombuffer(data, np.uint64)
        # No address of this process may stay, or JAX's compilation cache would never hit.
        for at in call.back_pointers or ():  # A Request starts with three pointers, and this is the second.
            patches.append((self._offset(at) - 8, REQUEST, 0, 1))
            words[self._offset(at) // 8 :][:2] = 0
        words[[patch[0] // 8 for patch in patches]] = 0
        offsets = [call.wrapper.offsets[index] for index in range(call.wrapper.count)]
        head = [self.key, len(offsets), len(patches), len(data), *offsets]
        return np.concatenate([np.array(head, np.uint64), np.array(patches, np.uint64).ravel(), words])


def find(key: int) -> KnownPointer:
    known = _known[key % BUCKETS]
    while known and known.key != key:
        known = known.next
    return known


def remember(key: int, wrapper: Wrapper, name: bytes) -> int:
    """Entries are complete before they are linked in and are never removed, so the handler needs no lock."""
    if find(key):
        return 0
    _names.append(name)
    known = cython.cast(KnownPointer, calloc(1, cython.sizeof(Known)))
    if not known:
        raise MemoryError
    known.key, known.name, known.is_on_gpu = key, name, wrapper.kind != CPU
    known.function, known.function_with, known.entry = wrapper.function, wrapper.function_with, wrapper.entry
    known.mirror_layout, known.library_layout = wrapper.mirror_layout, wrapper.library_layout
    known.last_error = cython.cast(
        TextFunction, cython.cast(cython.size_t, wrapper.library.last_error_address)
    )
    known.next = _known[key % BUCKETS]
    _known[key % BUCKETS] = known
    return 0


def failure(frame: CallFramePointer, code: int, kernel: Any, text: Any) -> Address:
    message = cython.declare(cython.char[3200])
    snprintf(message, cython.sizeof(message), b"%s: %s", kernel, text)
    request = cython.declare(ErrorRequest)
    request.struct_size, request.extensions = cython.sizeof(ErrorRequest), cython.NULL
    request.message, request.code = message, code
    return frame.api.create_error(cython.address(request))


def call_on_cpu(known: KnownPointer, arguments: Any) -> int:
    """XLA's threads flush subnormal numbers to zero, which a GPU would not."""
    environment = cython.declare(fenv_t)
    fegetenv(cython.address(environment))
    fesetenv(FE_DFL_ENV)
    status = known.function(known.entry, -1, arguments)
    fesetenv(cython.address(environment))
    return cython.cast(cython.int, status)


def call_on_gpu(frame: CallFramePointer, known: KnownPointer, arguments: Any) -> int:
    """XLA has made its device current."""
    if not known.function_with:
        return cython.cast(cython.int, known.function(known.entry, -1, arguments))
    hook = cython.declare(XlaScratch)
    start_scratch(cython.address(hook), frame)
    status = known.function_with(known.entry, -1, arguments, cython.address(hook))
    return cython.cast(cython.int, SCRATCH_OUTLIVED if hook.count and not status else status)


def run(frame: CallFramePointer, known: KnownPointer, header: HeaderPointer, data: Bytes) -> Address:
    offsets = cython.cast(Words, header + 1)
    patches = cython.cast(PatchPointer, offsets + header.argument_count)
    memcpy(data, patches + header.patch_count, header.nbytes)
    for index in range(header.patch_count):
        patch = patches + index
        if patch.source == LINK:
            address = cython.cast(cython.size_t, data) + patch.value
        elif patch.source == REQUEST:
            address = cython.cast(cython.size_t, cython.cast(Address, allocate_requested))
        else:
            items = frame.operands.items if patch.source == OPERAND else frame.results.items
            address = cython.cast(cython.size_t, items[patch.value].data)
        if address & (patch.alignment - 1):
            return failure(frame, INVALID_ARGUMENT, known.name, b"XLA gave it a misaligned array")
        cython.cast(Addresses, data + patch.at)[0] = address

    if known.is_on_gpu:
        request = cython.declare(StreamRequest)
        request.struct_size, request.extensions = cython.sizeof(StreamRequest), cython.NULL
        request.context = frame.context
        error = frame.api.get_stream(cython.address(request))
        if error:
            return error
        cython.cast(LaunchParamsPointer, data).stream = request.stream

    if layouts_differ(known.mirror_layout, known.library_layout):
        return failure(frame, INTERNAL, known.name, b"the library's ABI layout is no longer Python's")
    arguments = cython.declare(cython.p_void[MOST_ARGUMENTS])
    for index in range(header.argument_count):
        arguments[index] = data + offsets[index]
    status = call_on_gpu(frame, known, arguments) if known.is_on_gpu else call_on_cpu(known, arguments)
    for index in range(header.patch_count):
        if patches[index].source == REQUEST:
            answer = cython.cast(RequestPointer, data + patches[index].at).answer
            if answer == REFUSED:
                return failure(
                    frame, INVALID_ARGUMENT, known.name, b"it allocates another shape than outputs= gives"
                )
            if answer != GRANTED and not status:
                return failure(
                    frame, INVALID_ARGUMENT, known.name, b"it did not allocate a NewArray in outputs="
                )
    if not status:
        return cython.NULL
    if status == SCRATCH_OUTLIVED:
        return failure(frame, INTERNAL, known.name, b"a Scratch outlived its wrapper's call")
    text = cython.declare(cython.char[2048])
    known.last_error(text, cython.sizeof(text))
    return failure(frame, INVALID_ARGUMENT if status == 1 else INTERNAL, known.name, text)


def handle(frame: CallFramePointer) -> Address:
    if frame.extensions and frame.extensions.type == METADATA_EXTENSION:
        # XLA drops old minor versions year by year, and all of them have had what is used here.
        metadata = frame.extensions.metadata
        metadata.version.major = 0
        metadata.version.minor = frame.api.version.minor if frame.api else 1
        metadata.traits = 0  # Not for XLA's command buffers, since a user's wrapper may synchronise.
        return cython.NULL
    header = cython.cast(HeaderPointer, frame.attributes.items[0].data)
    known = find(header.key)
    if not known:
        return failure(
            frame, NOT_FOUND, b"icffi", b"this process has not traced a call of the program's kernel"
        )
    stack = cython.declare(cython.char[STACK_BYTES])
    heap = cython.cast(Bytes, cython.NULL)
    data = stack
    if header.nbytes + FRAME_ALIGNMENT > STACK_BYTES:
        data = heap = cython.cast(Bytes, malloc(header.nbytes + FRAME_ALIGNMENT))
        if not heap:
            return failure(frame, INTERNAL, known.name, b"there is no host memory for its arguments")
    error = run(frame, known, header, data + -cython.cast(cython.size_t, data) % FRAME_ALIGNMENT)
    free(heap)
    return error


def handler() -> Any:
    """As jax.ffi.register_ffi_target takes it."""
    return PyCapsule_New(cython.cast(Address, handle), cython.NULL, cython.NULL)
