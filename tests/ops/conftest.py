import pytest
from ops.support import Device

import icffi
from icffi.ops import replays
from icffi.ops.frameworks import ArrayMaker


@pytest.fixture
def device(target):
    device = Device()
    yield device
    device.check_padding()


@pytest.fixture(params=[pytest.param("cuda", marks=pytest.mark.gpu)])
def gpu(monkeypatch):
    monkeypatch.setenv("ICFFI_TARGET", "cuda")
    device = Device()
    yield device
    device.check_padding()


@pytest.fixture
def hopper(gpu, monkeypatch):
    """A device whose force(rows, columns, pair, splits) replaces the wrappers' own choice of tiling."""
    if icffi.Device().capability != (9, 0):
        pytest.skip("needs a Hopper GPU")

    def force(*tiling):
        def launch(self, kernel, arguments):
            if kernel.plans[0].names[-1] == "tiling":
                arguments = (
                    *arguments[:-1],
                    dict(zip(["rows", "columns", "pair", "splits"], tiling, strict=True)),
                )
            kernel(*arguments)
            replays.forget()  # A replay would not come this way.

        replays.forget()
        monkeypatch.setattr(ArrayMaker, "launch", launch)

    gpu.force = force
    return gpu
