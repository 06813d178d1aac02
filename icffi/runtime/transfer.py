# cython: annotation_typing=False, infer_types=True
"""Copies between host and device at the speed of the bus: the cores fill one pinned chunk while another
moves."""

from __future__ import annotations

from math import inf

from cython.cimports.icffi.runtime.parallel_copy import copy as copy_on_host
from cython.cimports.icffi.runtime.pinned import give_block, give_block_later, take_block, take_block_if_any

from icffi.errors import ArgumentValueError
from icffi.runtime import pinned
from icffi.runtime.memory import FREED, Memory
from icffi.runtime.stream import Stream


def stream_for(memory: Memory, writes: bool) -> Stream:
    stream = memory.writer if memory.writer.is_durable else memory.writer.state.side_stream("transfer")
    memory.order(stream, writes)
    memory.follow_partners(stream)
    return stream


def ring_in(blocks: list[pinned.Block], nbytes: int) -> tuple[int, list[int]]:
    """The chunk size, and the addresses of the CHUNKS places that chunks take in turn. Large chunks copy
    faster, but a small transfer needs small ones to have something to overlap."""
    per_block = -(-pinned.CHUNKS // len(blocks))
    chunk = min(pinned.BLOCK_BYTES // per_block, max(nbytes // 4, 1 << 19)) // 4096 * 4096
    places = [block.address + index * chunk for block in blocks for index in range(per_block)]
    return chunk, places[: pinned.CHUNKS]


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
    first = take_block(state)
    blocks = [first]
    try:
        events = first.events(state)
        if pinned.is_pinned(host, nbytes):
            state.backend.copy(destination, source, nbytes, stream.handle)
            state.backend.record(events[0], stream.handle)
            state.backend.wait_for_event(events[0], inf)
        else:
            while len(blocks) < min(pinned.CHUNKS, nbytes // (4 * pinned.BLOCK_BYTES)):
                spare = take_block_if_any(state)  # Waiting while holding one could deadlock.
                if spare is None:
                    break
                blocks.append(spare)
            chunk, places = ring_in(blocks, nbytes)
            if uploads:
                upload_in_chunks(stream, events, places, chunk, device, host, nbytes)
            else:
                download_in_chunks(stream, events, places, chunk, device, host, nbytes)
    except BaseException:
        if uploads:
            memory.settle(stream)  # The copy may still be running there.
        for block in blocks:
            give_block_later(block, stream, (owner, memory))
        raise
    for block in reversed(blocks):
        give_block(block)


def upload_in_chunks(
    stream: Stream, events: list[int], places: list[int], chunk: int, device: int, host: int, nbytes: int
) -> int:
    backend, ring = stream.state.backend, len(places)
    index = 0
    for index in range((nbytes + chunk - 1) // chunk):
        start = index * chunk
        size = min(chunk, nbytes - start)
        if index >= ring:
            backend.wait_for_event(events[index % ring], inf)
        copy_on_host(places[index % ring], host + start, size)
        backend.copy(device + start, places[index % ring], size, stream.handle)
        backend.record(events[index % ring], stream.handle)
    backend.wait_for_event(events[index % ring], inf)
    return 0


def download_in_chunks(
    stream: Stream, events: list[int], places: list[int], chunk: int, device: int, host: int, nbytes: int
) -> int:
    backend, ring = stream.state.backend, len(places)
    count = (nbytes + chunk - 1) // chunk
    # Step i empties the chunk that step i - ring asked for, then asks for the next.
    for index in range(count + ring):
        if index >= ring:
            start = (index - ring) * chunk
            backend.wait_for_event(events[index % ring], inf)
            copy_on_host(host + start, places[index % ring], min(chunk, nbytes - start))
        if index < count:
            start = index * chunk
            backend.copy(places[index % ring], device + start, min(chunk, nbytes - start), stream.handle)
            backend.record(events[index % ring], stream.handle)
    return 0
