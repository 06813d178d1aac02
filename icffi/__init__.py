"""Call precompiled CUDA kernels from Python, with every argument checked."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from icffi import interop as interop
    from icffi.abi.mirror import BufferDesc, LaunchParams
    from icffi.errors import (
        AbiError,
        ArgumentTypeError,
        ArgumentValueError,
        BuildError,
        CudaError,
        Error,
        KernelIndexError,
        LoadError,
        StateError,
        UnknownKernelError,
        WaitTimeoutError,
    )
    from icffi.launch.handle import Handle
    from icffi.launch.kernel import Kernel
    from icffi.launch.library import Library
    from icffi.launch.loading import load, load_source
    from icffi.launch.templates import KernelTemplate
    from icffi.launch.tensor_map import TensorMap
    from icffi.paths import get_include
    from icffi.runtime.array import DeviceArray, DevicePointer, empty, from_dlpack, to_device, zeros
    from icffi.runtime.device import Device, device_count, devices, synchronize
    from icffi.runtime.event import Event
    from icffi.runtime.job import Job
    from icffi.runtime.pinned import pinned
    from icffi.runtime.pipeline import Pipeline
    from icffi.runtime.stream import Stream, current_stream
    from icffi.runtime.timing import benchmark
    from icffi.toolchain.builder import build

    builtin: Library

# Each name is imported on first use: that keeps `import icffi` quick, and lets setup.py use the toolchain
# before the compiled modules exist.
_MODULES = {
    "abi.mirror": ("BufferDesc", "LaunchParams"),
    "errors": (
        "AbiError",
        "ArgumentTypeError",
        "ArgumentValueError",
        "BuildError",
        "CudaError",
        "Error",
        "KernelIndexError",
        "LoadError",
        "StateError",
        "UnknownKernelError",
        "WaitTimeoutError",
    ),
    "launch.handle": ("Handle",),
    "launch.kernel": ("Kernel",),
    "launch.templates": ("KernelTemplate",),
    "launch.library": ("Library",),
    "launch.loading": ("load", "load_source"),
    "launch.tensor_map": ("TensorMap",),
    "paths": ("get_include",),
    "runtime.array": ("DeviceArray", "DevicePointer", "empty", "from_dlpack", "to_device", "zeros"),
    "runtime.device": ("Device", "device_count", "devices", "synchronize"),
    "runtime.event": ("Event",),
    "runtime.job": ("Job",),
    "runtime.pinned": ("pinned",),
    "runtime.pipeline": ("Pipeline",),
    "runtime.stream": ("Stream", "current_stream"),
    "runtime.timing": ("benchmark",),
    "toolchain.builder": ("build",),
}
_SUBMODULES = ("interop", "ops", "testing")
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = [
    "AbiError",
    "ArgumentTypeError",
    "ArgumentValueError",
    "BufferDesc",
    "BuildError",
    "CudaError",
    "Device",
    "DeviceArray",
    "DevicePointer",
    "Error",
    "Event",
    "Handle",
    "Job",
    "Kernel",
    "KernelIndexError",
    "KernelTemplate",
    "LaunchParams",
    "Library",
    "LoadError",
    "Pipeline",
    "StateError",
    "Stream",
    "TensorMap",
    "UnknownKernelError",
    "WaitTimeoutError",
    "benchmark",
    "build",
    "current_stream",
    "device_count",
    "devices",
    "empty",
    "from_dlpack",
    "get_include",
    "load",
    "load_source",
    "pinned",
    "synchronize",
    "to_device",
    "zeros",
]


def __dir__() -> list[str]:
    return [*__all__, "builtin", *_SUBMODULES]


def _find(name: str) -> Any:
    if name == "builtin":
        found = importlib.import_module("icffi.launch.loading").load_builtin()
    elif name in _SUBMODULES:
        found = importlib.import_module(f"icffi.{name}")
    elif name in _HOMES:
        found = getattr(importlib.import_module(f"icffi.{_HOMES[name]}"), name)
    else:
        raise AttributeError(f"module 'icffi' has no attribute {name!r}")
    globals()[name] = found
    return found


if not TYPE_CHECKING:  # A type checker would take any name for granted.
    __getattr__ = _find
