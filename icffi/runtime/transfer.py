# cython: annotation_typing=False, infer_types=True
"""Copies between host and device at the speed of the bus: the cores fill one pinned chunk while another
moves."""

from __future__ import annotations

from math import inf
from typing import Any

import cython
from cython.cimports.icffi.abi.c_types import Address
from cython.cimports.libc.string import memcpy

from icffi.errors import ArgumentValueError
from icffi.runtime import pinned
from icffi.runtime.memory import FREED, Memory
from icffi.runtime.stream import Stream

_copy_in_parallel: Any = None


def copy_on_host(destination: int, source: int, nbytes: int) -> int:
    global _copy_in_parallel
    if nbytes < 1 << 17:
        memcpy(cython.cast(Address, destination), cython.cast(Address, source), nbytes)
        return 0
    if _copy_in_parallel is None:  # Loads OpenMP, which small arrays never need.
        from icffi.runtime.parallel_copy import copy

        _copy_in_parallel = copy
    _copy_in_parallel(destination, source, nbytes)
    return 0


def stream_for(memory: Memory, writes: bool) -> Stream:
    stream = memory.writer if memory.writer.is_durable else memory.writer.state.side_stream("transfer")
    memory.order(stream, writes)
    return stream


def chunk_size(nbytes: int) -> int:
    """Smaller transfers take smaller chunks, so that there is still something to overlap."""
    return min(
        pinned.BLOCK_BYTES // pinned.CHUNKS,
        max(nbytes // 4 // 4096 * 4096, cython.cast(cython.size_t, 1 << 19)),
    )


def transfer(memory: Memory, device: int, host: int, nbytes: int, uploads: bool, owner: object) -> None:
    """Copies after the work that last used `memory`, and returns when the copy has ended."""
    if memory.is_freed:
        raise ArgumentValueError(FREED)
    if not nbytes:
        return
    state = memory.writer.state
    destination, source = (device, host) if uploads else (host, device)
    if not state.is_asynchronous:
        state.backend.copy(destination, source, nbytes, 0)
        return
    stream = stream_for(memory, uploads)
    block = pinned.take_block(state)
    try:
        if pinned.is_pinned(host, nbytes):
            ended = block.events(state)[0]
            state.backend.copy(destination, source, nbytes, stream.handle)
            state.backend.record(ended, stream.handle)
            state.backend.wait_for_event(ended, inf)
        elif uploads:
            upload_in_chunks(stream, block, device, host, nbytes)
        else:
            download_in_chunks(stream, block, device, host, nbytes)
    except BaseException:
        if uploads:
            memory.settle(stream)  # The copy may still be running there.
        pinned.give_block_later(block, stream, (owner, memory))
        raise
    pinned.give_block(block)


def upload_in_chunks(stream: Stream, block: pinned.Block, device: int, host: int, nbytes: int) -> int:
    backend, events = stream.state.backend, block.events(stream.state)
    chunk, chunks, bounce = chunk_size(nbytes), len(events), block.address
    index = 0
    for index in range((nbytes + chunk - 1) // chunk):
        start = index * chunk
        size = min(chunk, nbytes - start)
        if index >= chunks:
            backend.wait_for_event(events[index % chunks], inf)
        copy_on_host(bounce + index % chunks * chunk, host + start, size)
        backend.copy(device + start, bounce + index % chunks * chunk, size, stream.handle)
        backend.record(events[index % chunks], stream.handle)
    backend.wait_for_event(events[index % chunks], inf)
    return 0


def download_in_chunks(stream: Stream, block: pinned.Block, device: int, host: int, nbytes: int) -> int:
    backend, events = stream.state.backend, block.events(stream.state)
    chunk, chunks, bounce = chunk_size(nbytes), len(events), block.address
    count = (nbytes + chunk - 1) // chunk
    # Step i empties the chunk that step i - chunks asked for, then asks for the next.
    for index in range(count + chunks):
        if index >= chunks:
            start = (index - chunks) * chunk
            backend.wait_for_event(events[index % chunks], inf)
            copy_on_host(host + start, bounce + index % chunks * chunk, min(chunk, nbytes - start))
        if index < count:
            start = index * chunk
            backend.copy(
                bounce + index % chunks * chunk, device + start, min(chunk, nbytes - start), stream.handle
            )
            backend.record(events[index % chunks], stream.handle)
    return 0
