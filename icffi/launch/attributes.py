"""`kernel.attributes`: what the compiler made of a bare kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from icffi.abi.shared_object import SharedObject
from icffi.abi.signature import Signature
from icffi.launch import wording
from icffi.runtime.stream import pick_stream


class KernelAttributes(NamedTuple):
    """On the current device. The cpu target knows only the last, and gives None for the others."""

    registers: int | None  # for each thread
    shared_memory: int | None  # static, in bytes for each block
    local_memory: int | None  # in bytes for each thread
    max_threads_per_block: int | None


def attributes_of(library: SharedObject, name: str, signatures: Sequence[Signature]) -> KernelAttributes:
    first, *others = signatures
    if others:
        raise AttributeError(f"{name} is an overload set: ask a member, such as {first.name}, for attributes")
    if not first.is_bare:
        raise AttributeError(f"{name} is a wrapper, which may launch any kernels, and so has no attributes")
    device = pick_stream(None, None, library.description.target).state.index
    status, values = library.inspect(library.description.lookup_name(first.name), device)
    if status:
        raise wording.explainer(library, first)(status, device, False)
    return KernelAttributes(*(None if each < 0 else each for each in values))
