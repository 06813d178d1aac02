# cython: annotation_typing=False, infer_types=True
"""A block of device memory, and the streams that have used it."""

from __future__ import annotations

import gc
from math import inf
from typing import TYPE_CHECKING

import cython
from cython.cimports.icffi.runtime.current_streams import capturing_stream, libraries_on, streams_of
from cython.cimports.icffi.runtime.driver_queries import is_forked
from cython.cimports.icffi.runtime.process import Py_IsInitialized, raise_later

from icffi.errors import ArgumentValueError, CudaError
from icffi.runtime import reaper
from icffi.runtime.sources import Source
from icffi.runtime.stream import Stream, free_all_spare

FREED = "the array has been freed, or the handle closed"
_postponed: list[Memory] = []


# The collector would clear its streams before the release needs them. Cython ignores these in a .pxd.
@cython.no_gc
@cython.freelist(16)
@cython.cclass
class Memory:
    """Reads on several streams may overlap. A write, and the release, wait for all earlier use."""

    if TYPE_CHECKING:
        address: int
        nbytes: int
        writer: Stream  # where it was last written, or made
        readers: list[Stream] | None  # the other streams that have read it since
        lender: object  # its owner, if that is not icffi
        source: Source | None  # if that is another library's array
        is_freed: bool
        exports: int  # how many are alive
        partners: int  # the libraries that may use it on their current streams, at any time
        was_exported: bool  # so the default stream may have used it, unseen
        has_forgotten_readers: bool
        has_unseen_users: bool  # exported to a stream that icffi cannot watch

    def __dealloc__(self) -> None:
        self.release()

    def is_ready_on(self, handle: int, writes: bool) -> bool:
        """Whether work on this stream may use it with no further step."""
        if self.is_freed:
            return False
        if self.writer.handle == handle and self.writer.is_durable:
            return not writes or self.readers is None
        if not writes and self.readers is not None:
            for reader in self.readers:
                if reader.handle == handle and reader.is_durable and reader.state is self.writer.state:
                    return True
        return False

    def order(self, stream: Stream, writes: bool) -> int:
        readers = self.readers
        stream.follow_last_use(self.writer)
        if writes and readers is not None:
            for reader in readers[:]:
                stream.follow_last_use(reader)
            if self.has_forgotten_readers:
                self.writer.state.backend.synchronize()
                self.has_forgotten_readers = False
        return 0

    def claim(self, stream: Stream, writes: bool) -> None:
        """Orders the stream after earlier use, and remembers it. A borrowed one must be marked after the
        work."""
        if self.is_freed:
            raise ArgumentValueError(FREED)
        is_known = stream is self.writer or (self.readers is not None and stream in self.readers)
        if (
            (stream is self.writer and self.readers is None)
            or (is_known and not writes)
            or stream.is_capturing()
        ):
            return
        self.order(stream, writes)
        if writes:
            self.writer, self.readers = stream, None
        elif self.readers is None:
            self.readers = [stream]
        else:
            self.readers.append(stream)
            # Each reader keeps its stream alive, so the list is bounded. Making the newest wait for the
            # oldest instead would miss work that another thread has claimed but not yet queued.
            if len(self.readers) > 128 and self.readers[0].state is self.writer.state:
                self.has_forgotten_readers = True
                del self.readers[0]

    def follow_partners(self, stream: Stream) -> int:
        for handle in streams_of(self.partners, stream.state.index) if self.partners else ():
            if handle != stream.handle and stream.state.backend.runs_work(handle):
                stream.follow(stream.state.borrow(handle))
        return 0

    def hand_to_graph(self, stream: Stream, held: dict[int, object]) -> int:
        """For work that another library captures. That library will replay it on its current stream."""
        if id(self) not in held:
            held[id(self)] = Export(self)
            self.partners |= libraries_on(stream.state.index, stream.handle)
            for user in [self.writer, *(self.readers or ())]:  # A graph cannot wait for work outside it.
                if user.is_durable and user.state.backend.runs_work(user.handle):
                    user.state.backend.wait_for_stream(user.handle, inf)
                elif not user.is_durable and user.event is not None:
                    user.state.backend.wait_for_event(user.event, inf)
        return 0

    def settle(self, stream: Stream) -> None:
        """Notes that all work on it has ended, so the next use on this stream need not wait."""
        self.writer = stream if stream.is_durable else stream.state.default_stream
        self.readers = None

    def free(self) -> None:
        self.is_freed = True
        if not self.exports:
            self.release()

    def note_use(self, writes: bool) -> int:
        return 0 if self.source is None else self.source.note_use(writes)

    def must_postpone(self) -> bool:
        """A wait for the device, or for the default stream, would invalidate a capture. The reaper cannot
        tell whether another thread has begun one."""
        state = self.writer.state
        if not state.is_asynchronous or not (
            self.was_exported or self.has_unseen_users or self.lender is not None or self.readers is not None
        ):
            return False
        if self.has_unseen_users and (reaper.is_this_thread() or capturing_stream(state.index)):
            return True
        return not state.backend.runs_work(0)

    def postpone(self, address: int) -> int:
        later = lent_memory(address, self.nbytes, self.writer, self.lender)
        later.readers, later.has_forgotten_readers = self.readers, self.has_forgotten_readers
        later.was_exported, later.has_unseen_users = self.was_exported, self.has_unseen_users
        _postponed.append(later)
        self.lender = None
        return 0

    def release(self) -> int:
        address, self.address = self.address, 0
        if not address or not Py_IsInitialized():
            return 0
        stream = self.writer
        state = stream.state
        if state.is_asynchronous and is_forked():
            return 0
        try:
            if self.must_postpone():
                return self.postpone(address)
            if self.has_unseen_users:
                state.backend.synchronize()
            has_one_user = self.readers is None and not (self.was_exported and stream.handle)
            if has_one_user and stream.is_durable and self.lender is None:
                stream.recycle(address, self.nbytes)
                return 0
            stream = state.side_stream("release")
            self.order(stream, True)
            if self.was_exported:
                stream.follow(state.default_stream)
            if self.lender is None:
                state.backend.free(address, stream.handle)
            else:
                reaper.hold(stream, self.lender)
        except CudaError:  # After a fault there is nothing left to give back.
            pass
        except BaseException as interrupt:  # while it waited for a lock
            raise_later(interrupt)
        self.lender = self.source = None
        return 0


@cython.no_gc
@cython.cclass
class Export:
    """Another library's hold on memory, which outlasts `free()`."""

    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self.memory.exports += 1

    def __dealloc__(self) -> None:
        if self.memory is not None:
            self.memory.exports -= 1
            if self.memory.is_freed and not self.memory.exports:
                self.memory.release()


def release_postponed() -> None:
    """Each that still cannot go is postponed again."""
    waiting = _postponed[:]
    del _postponed[: len(waiting)]


def lent_memory(address: int, nbytes: int, stream: Stream, lender: object) -> Memory:
    memory = Memory.__new__(Memory)
    memory.address = address
    memory.nbytes = nbytes
    memory.writer = stream
    memory.lender = lender
    return memory


def allocate(nbytes: int, stream: Stream) -> Memory:
    """From the device's stream-ordered pool."""
    state = stream.state
    if _postponed:
        release_postponed()
    if not stream.is_durable:  # It may be capturing, or gone when the memory is freed.
        stream = state.side_stream("allocation")
    address = stream.take_spare(nbytes)
    if nbytes and not address:
        if not state.backend.runs_work(stream.handle):
            stream = state.side_stream("allocation")
        address = state.backend.allocate(nbytes, stream.handle)
        if not address:  # Memory that is only waiting to be freed may be enough.
            gc.collect()
            free_all_spare()
            state.backend.synchronize()
            address = state.backend.allocate(nbytes, stream.handle)
        if not address:
            raise out_of_memory(f"on {state}", nbytes, state.backend.free_memory())
    return lent_memory(address, nbytes, stream, None)


def out_of_memory(where: str, asked: int, free: int) -> CudaError:
    message = f"out of memory {where}: asked for {asked:,} bytes ({asked / 2**30:.2f} GiB), "
    return CudaError(
        f"{message}and {free:,} ({free / 2**30:.2f} GiB) are free", 2, "CUDA_ERROR_OUT_OF_MEMORY"
    )
