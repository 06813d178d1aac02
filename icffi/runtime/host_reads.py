# cython: annotation_typing=False, infer_types=True
"""Host arrays that icffi reads or writes at once, and does not stage for a kernel."""

from __future__ import annotations

from typing import Any

from cython.cimports.icffi.abi.c_types import CUDA
from cython.cimports.icffi.runtime.driver_queries import is_page_locked
from cython.cimports.icffi.runtime.host_claims import claim
from cython.cimports.icffi.runtime.pinned import wait_for_queued_copies
from cython.cimports.icffi.runtime.stream import pick_stream, recorder
from cython.cimports.icffi.runtime.work import new_use

from icffi.runtime.host_claims import Claim
from icffi.runtime.stream import Stream
from icffi.runtime.work import Use


def use_of(array: Any) -> Use:
    use: Use = new_use(array, "", False, False, 0)
    use.set_host(array)
    return use


def claim_now(use: Use, writes: bool, stream: Stream | None) -> Claim:
    """Waits for earlier work on the array's memory. `stream` is where a copy of it may be queued."""
    if (pipeline := recorder()) is not None:
        pipeline.watch.refuse_early_read(use.address, use.address + use.nbytes)
    if stream is not None:
        wait_for_queued_copies(use.address, stream)
    own: Claim = claim([(use.address, use.address + use.nbytes, writes)] if use.nbytes else [])
    return own


def wait_until_valid(array: Any, kind: int) -> None:
    """Before a NumPy array's values are copied into the arguments of a call on this kind of device."""
    use = use_of(array)
    if (pipeline := recorder()) is not None:
        pipeline.watch.copied.append((use.address, use.address + use.nbytes))
    is_locked = kind == CUDA and is_page_locked(use.address)
    claim_now(use, False, pick_stream(None, None, "cuda") if is_locked else None).release()
