"""Each folder of kernels/ is a library, loaded when an op first needs it."""

from __future__ import annotations

from functools import cache

from icffi import paths
from icffi.errors import ArgumentTypeError, LoadError
from icffi.launch.kernel import Kernel
from icffi.launch.library import Library
from icffi.launch.loading import load
from icffi.toolchain import gpus
from icffi.toolchain.nvcc import AMPERE


@cache
def family(name: str, target: str) -> Library:
    """A wheel has it built for cuda; otherwise it is built like any folder."""
    if target == "cuda" and (newest := max(gpus.architectures(), default=AMPERE)) < AMPERE:
        raise LoadError(
            f"icffi.ops needs compute capability 8.0 or later, and this machine has sm_{newest}. "
            "Your own kernels run from 7.5"
        )
    is_prebuilt = target == "cuda" and not paths.IN_CHECKOUT
    return load(paths.KERNELS / (f"{name}.so" if is_prebuilt else name), target=target)


@cache
def find_kernel(family_name: str, name: str, dtype: str | None, target: str) -> Kernel:
    """The wrapper `<name>_<dtype>`, or `name` if it takes any dtype."""
    library = family(family_name, target)
    if dtype is not None and f"{name}_{dtype}" not in library:
        known = [each.removeprefix(f"{name}_") for each in library if each.startswith(f"{name}_")]
        raise ArgumentTypeError(f"takes {', '.join(known)}; got {dtype}")
    return library[name if dtype is None else f"{name}_{dtype}"]
