import gc
import textwrap
from pathlib import Path

import pytest

import icffi

KERNELS = Path(__file__).parent / "kernels"


@pytest.fixture
def lib(target):
    return icffi.load(KERNELS)


@pytest.fixture
def slow(monkeypatch):
    """The same library, for a test that only a GPU can run."""
    monkeypatch.setenv("ICFFI_TARGET", "cuda")
    return icffi.load(KERNELS)


@pytest.fixture
def run_with_lib(run_python):
    """Runs a script that has `icffi`, `np` and `lib`."""

    def run(script, **options):
        prelude = f"import icffi, numpy as np\nlib = icffi.load({str(KERNELS)!r})\n"
        return run_python(prelude + textwrap.dedent(script), **options)

    return run


class Gate:
    """Holds a stream up for as long as a test likes, however busy the card is."""

    def __init__(self, lib):
        self.lib = lib
        self.flag = icffi.pinned(1, "int32")
        self.pointer = icffi.DevicePointer(self.flag.ctypes.data, 1, "int32")
        self.open()
        # A kernel's first launch may wait for the whole device, which a closed gate would not let end.
        lib.gate(self.pointer)
        lib.copy_after(icffi.zeros(4).numpy(), icffi.empty(4), 0)
        icffi.synchronize()

    def close(self, stream=None):
        self.flag[0] = 0
        self.lib.gate(self.pointer, stream=stream)

    def open(self):
        self.flag[0] = 1


@pytest.fixture
def gate(slow):
    gc.collect()  # Freeing what an earlier test exported waits for the device.
    gate = Gate(slow)
    yield gate
    gate.open()
    icffi.synchronize()


@pytest.fixture
def used_mib(target):
    """The device memory that this process has taken since the test began."""
    device = icffi.Device()
    icffi.to_device([1.0]).numpy()  # Staging keeps what it first takes.
    gc.collect()
    before = device.used_memory
    return lambda: round((device.used_memory - before) / 2**20)
