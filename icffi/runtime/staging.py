# cython: annotation_typing=False, infer_types=True
"""Gives host arrays a place on the device for the length of some work, and brings the outputs back."""

from __future__ import annotations

from math import inf
from typing import TYPE_CHECKING, Any

import numpy as np
from cython.cimports.icffi.runtime.host_claims import claim
from cython.cimports.icffi.runtime.memory import allocate
from cython.cimports.icffi.runtime.parallel_copy import PAST_CACHE, POISON, THEN_POISON
from cython.cimports.icffi.runtime.parallel_copy import copy as copy_on_host
from cython.cimports.icffi.runtime.pinned import (
    give_block,
    give_block_later,
    is_pinned,
    take_block,
    wait_for_queued_copies,
)
from cython.cimports.icffi.runtime.transfer import stream_for, transfer

from icffi.errors import ArgumentValueError
from icffi.runtime import host_tensors
from icffi.runtime.host_claims import Claim, Span
from icffi.runtime.memory import Memory
from icffi.runtime.pinned import BLOCK_BYTES, OUTPUT_BYTES, Block
from icffi.runtime.stream import DeviceState, Stream
from icffi.runtime.work import Use, Work

# A kernel crawls if it reads mapped memory again and again, scatters into it or uses atomics on it. So only
# tiny inputs and small Overwrite outputs stay there; each saves the latency of one copy.
MAPPED_INPUT_BYTES = 64 << 10
MAPPED_OUTPUT_BYTES = 1 << 20
_ALIGNMENT, _JOINED_BYTES = 256, 128 << 10


class Region:
    """One run of device memory: a host array, or several contiguous ones that overlap."""

    if TYPE_CHECKING:
        uses: list[Use]
        host: int
        nbytes: int
        skew: int  # keeps overlapping arrays aligned as they are on the host
        placed: int  # where the kernel sees it
        bounce: int  # its pinned copy
        reads: bool
        writes: bool
        packed: Any  # a C-order copy of a strided array
        memory: Memory

    def add(self, use: Use) -> int:
        self.uses.append(use)
        self.reads |= use.reads
        self.writes |= use.writes
        if use.is_dense:
            self.nbytes = max(self.nbytes, use.address + use.nbytes - self.host)
            if use.address != self.host:
                self.skew = self.host % _ALIGNMENT
        return 0

    def gather(self) -> int:
        use = self.uses[0]
        if not use.is_dense:
            if self.packed is None:
                self.packed = np.empty(use.host.shape, use.host.dtype)
                self.host = self.packed.__array_interface__["data"][0]
            if self.reads:
                self.packed[...] = use.host
        return 0

    def place(self, address: int) -> int:
        self.placed = address + self.skew
        for use in self.uses:
            if (self.placed + self.offset_of(use)) % use.alignment:
                raise ArgumentValueError(
                    f"{use.label}: it overlaps another argument at an offset that is not "
                    f"{use.alignment}-byte "
                    "aligned: pass a copy"
                )
            use.point_at(self.placed + self.offset_of(use))
        return 0

    def offset_of(self, use: Use) -> int:
        return use.address - self.host if use.is_dense else 0

    def size_of(self, use: Use) -> int:
        return use.nbytes if use.is_dense else self.nbytes

    def scatter(self) -> int:
        if self.packed is not None and self.writes:
            [use for use in self.uses if use.writes][-1].host[...] = self.packed
        return 0


def region_of(use: Use) -> Region:
    region = Region.__new__(Region)
    region.uses = []
    region.host = use.address
    if not use.is_dense:
        region.nbytes = use.host.nbytes
    region.add(use)
    return region


def plan(uses: list[Use], spans_calls: bool = False) -> Staging | None:
    """None if no use is of a host array."""
    hosts = None
    for use in uses:
        if use.host is not None:
            if hosts is None:
                hosts = []
            hosts.append(use)
    if hosts is None:
        return None
    hosts.sort()
    staging = Staging.__new__(Staging)
    staging.regions, staging.spans, staging.in_place = [], [], []
    cluster: list[Use] = []
    end = 0
    for use in hosts:
        # The work may go on reading an array that is in place, so later work must wait as for a write.
        staging.spans.append((use.address, use.address + use.nbytes, use.writes or use.is_in_place))
        if use.is_in_place:
            staging.in_place.append(use)
            continue
        if use.address >= end and cluster:
            add_regions(staging.regions, cluster, spans_calls)
            del cluster[:]
        cluster.append(use)
        end = max(end, use.address + use.nbytes)
    add_regions(staging.regions, cluster, spans_calls)
    for use in staging.in_place:
        for other in hosts:
            if (
                not other.is_in_place
                and (use.writes or other.writes)
                and np.shares_memory(use.host, other.host)
            ):
                raise ArgumentValueError(
                    f"{use.label}: it is used in place, but shares elements with {other.label}, which is "
                    "staged, and one of them is written: pass a copy"
                )
    if spans_calls:
        staging.spans = list(set(staging.spans))
    return staging


def add_regions(regions: list[Region], cluster: list[Use], spans_calls: bool) -> int:
    """For arrays whose address ranges overlap, sorted by address."""
    if len(cluster) == 1:
        regions.append(region_of(cluster[0]))
        return 0
    is_written = any([use.writes for use in cluster])  # noqa: C419  # A generator would need a closure.
    run = None
    views: dict[object, Region] = {}
    compared = set()
    for use in cluster:
        if use.is_dense:
            # Arrays that are only read need not share, and each may then have its own alignment.
            if (
                run is not None
                and use.address < run.host + run.nbytes
                and (is_written or use.address == run.host)
            ):
                run.add(use)
            else:
                run = region_of(use)
                regions.append(run)
            continue
        key = view_key(use) if spans_calls else id(use)
        if key in views:
            region = views[key]
            region.add(use)
        else:
            views[key] = region_of(use)
            regions.append(views[key])
        # A pipeline may pass one view thousands of times.
        if not is_written or (key, use.writes) in compared:
            continue
        compared.add((key, use.writes))
        for other in cluster:
            is_same = other is use or (spans_calls and view_key(other) == key)
            if not is_same and (use.writes or other.writes) and np.shares_memory(use.host, other.host):
                raise ArgumentValueError(
                    f"{use.label}: this strided view shares elements with {other.label}, and one of them is "
                    "written: pass a copy, or contiguous arrays"
                )
    return 0


def view_key(use: Use) -> object:
    return use.address, use.host.shape, use.host.strides, use.host.itemsize


class Staging:
    if TYPE_CHECKING:
        regions: list[Region]
        in_place: list[Use]
        spans: list[Span]

    def claim(self, stream: Stream) -> Claim:
        """Waits for all earlier work on its host memory."""
        own: Claim = claim(self.spans)
        try:
            for span in self.spans:
                wait_for_queued_copies(span[0], stream)
        except BaseException:
            own.release()
            raise
        return own

    def place(self, state: DeviceState) -> None:
        """Allocates on a side stream, so that uploads do not wait for the user's kernels."""
        for region in self.regions:
            region.memory = allocate(region.skew + region.nbytes, state.side_stream("allocation"))
            region.place(region.memory.address)
            for use in region.uses:
                use.memory = region.memory

    def refuse_changed_arrays(self, outputs_only: bool) -> int:
        for region in self.regions:
            for use in region.uses:
                if use.writes or not outputs_only:
                    use.check_host_unchanged()
        for use in self.in_place:
            use.check_host_unchanged()
        return 0

    def upload(self) -> None:
        self.refuse_changed_arrays(False)
        for region in self.regions:
            region.gather()
            if region.reads:
                transfer(region.memory, region.placed, region.host, region.nbytes, True, region)
            else:  # An element that the kernel skips must have nothing of an earlier call's.
                stream = stream_for(region.memory, True)
                stream.state.backend.set_words(region.placed, POISON, 1, region.nbytes, stream.handle)
                region.memory.settle(stream)

    def download(self) -> None:
        """Only once the work has ended, and ended well."""
        self.refuse_changed_arrays(True)
        for region in self.regions:
            region.memory.settle(region.memory.writer.state.side_stream("allocation"))
            for use in region.uses:
                if use.writes:
                    offset = region.offset_of(use)
                    transfer(
                        region.memory,
                        region.placed + offset,
                        region.host + offset,
                        region.size_of(use),
                        False,
                        region,
                    )
                    if use.framework is None and use.array is not use.host:  # Else the framework was told.
                        host_tensors.mark_written(use.array)
            region.scatter()

    def fits_one_block(self) -> bool:
        total = 0
        for region in self.regions:
            total += region.nbytes + 512
        return total <= BLOCK_BYTES

    def run_in_one_block(self, work: Work, stream: Stream) -> int:
        """The short route: no allocation, no event, and one wait."""
        block = take_block(stream.state)
        try:
            self.send(work, stream, block)
            work.enqueue_in_order(stream)
            self.fetch(stream, block)
        except BaseException:
            give_block_later(block, stream, self)
            raise
        give_block(block)
        return 0

    def send(self, work: Work, stream: Stream, block: Block) -> int:
        backend = stream.state.backend
        read_bytes = 0
        for use in work.uses:
            read_bytes += use.nbytes if use.reads else 0
        base, twin, offset = block.address, block.twin(stream.state), 0
        sent = 0  # What lies from here to `offset` has yet to go up.
        for region in self.regions:
            region.gather()
            size = (region.skew + region.nbytes + 255) // 256 * 256
            start, offset = offset, offset + size
            is_direct = region.nbytes >= 1 << 16 and is_pinned(region.host, region.nbytes)
            region.bounce = region.host if is_direct else base + start + region.skew
            if region.reads:
                is_mapped = not is_direct and not region.writes and read_bytes <= MAPPED_INPUT_BYTES
                region.place((base if is_mapped else twin) + start)
                if is_direct:
                    backend.copy(region.placed, region.bounce, region.nbytes, stream.handle)
                else:  # The device reads memory much faster than it reads a core's cache.
                    copy_on_host(region.bounce, region.host, region.nbytes, PAST_CACHE)
            else:
                has_room = block.dirty_outputs + size <= OUTPUT_BYTES
                is_mapped = not is_direct and region.nbytes <= MAPPED_OUTPUT_BYTES and has_room
                region.place(block.outputs + block.dirty_outputs if is_mapped else twin + start)
                if is_mapped:
                    region.bounce = region.placed
                    block.dirty_outputs += size
                else:
                    backend.set_words(twin + start, POISON, 1, size, stream.handle)
            # Small neighbours go up together, since each copy takes microseconds to start.
            goes_up = region.reads and not is_direct and not is_mapped
            if not goes_up or offset - sent >= _JOINED_BYTES or region is self.regions[-1]:
                end = offset if goes_up else start
                if end > sent:
                    backend.copy(twin + sent, base + sent, end - sent, stream.handle)
                sent = offset
        return 0

    def fetch(self, stream: Stream, block: Block) -> int:
        backend = stream.state.backend
        for region in self.regions:
            for use in region.uses:
                if use.writes and region.placed != region.bounce:
                    offset = region.offset_of(use)
                    backend.copy(
                        region.bounce + offset, region.placed + offset, region.size_of(use), stream.handle
                    )
        backend.wait_for_stream(stream.handle, inf)
        for region in self.regions:
            if region.writes and region.placed == region.bounce:
                copy_on_host(region.host, region.bounce, region.nbytes, THEN_POISON)
            elif region.bounce != region.host:
                for use in region.uses:
                    if use.writes:
                        offset = region.offset_of(use)
                        copy_on_host(region.host + offset, region.bounce + offset, region.size_of(use))
            region.scatter()
        block.dirty_outputs = 0
        return 0
