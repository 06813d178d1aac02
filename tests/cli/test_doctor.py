"""`icffi doctor` reports on a machine in any state."""

from types import SimpleNamespace

import pytest
from abi.support import icffi_command

import icffi
from icffi.errors import CudaError
from icffi.runtime import backend, targets


def findings(**environment):
    reported = icffi_command("doctor", **environment)
    assert reported.exit_code == 0
    return {line[:15].strip(): line[15:] for line in reported.output.splitlines()}


@pytest.fixture
def no_driver(monkeypatch):
    monkeypatch.setattr(backend, "has_driver", lambda: False)


def test_with_no_driver(no_driver, tmp_path):
    found = findings(ICFFI_CACHE=str(tmp_path / "[bold]cache :smile:"))
    assert "release 1" in found["cuda compiler"]
    assert found["driver"].startswith("none")
    assert found["devices"] == "none"
    assert found["cache"] == f"{tmp_path}/[bold]cache :smile:: 0 MiB"


def test_with_no_compiler_and_no_cache(no_driver, tmp_path):
    (tmp_path / "file").touch()
    found = findings(ICFFI_NVCC=str(tmp_path / "nvcc"), ICFFI_CACHE=str(tmp_path / "file"))
    assert found["cuda compiler"].startswith("unavailable: ICFFI_NVCC is")
    assert found["cache"].startswith("unavailable")


def pretend(monkeypatch, driver_version, devices):
    monkeypatch.setattr(backend, "has_driver", lambda: True)
    monkeypatch.setattr(targets, "driver_version", driver_version)
    monkeypatch.setitem(vars(icffi), "devices", devices)


def test_with_a_broken_driver(monkeypatch):
    def broken(target=None):
        raise CudaError("the driver and its library differ in version")

    pretend(monkeypatch, broken, broken)
    found = findings()
    assert found["driver"] == found["devices"] == "unavailable: the driver and its library differ in version"


def test_how_a_device_is_shown(monkeypatch):
    device = SimpleNamespace(index=0, name="Card", capability=(9, 0), sm_count=132, memory=80 << 30)
    pretend(monkeypatch, lambda: 12080, lambda target: [device])
    found = findings()
    assert (found["driver"], found["devices"]) == ("supports CUDA 12.8", "0: Card, sm_90, 132 SMs, 80 GiB")


@pytest.mark.gpu
def test_with_a_gpu():
    found = findings()
    assert found["driver"].startswith("supports CUDA 1")
    assert found["devices"].startswith(f"0: {icffi.devices(target='cuda')[0].name}, sm_")
