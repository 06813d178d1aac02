"""A cache with no locks, and a user with no home."""

import errno
import fcntl
import os
import pickle
import pwd
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest
from abi.support import icffi_command
from toolchain.support import call, returning, write

import icffi
from icffi.launch import loading
from icffi.toolchain import eviction
from icffi.toolchain.builder import cached_build

KERNEL = """#include <icffi.h>
ICFFI_KERNEL(a)(icffi::LaunchParams, icffi::Result<int> r) { r = 7; return cudaSuccess; }"""


@pytest.fixture(params=[errno.ENOLCK, errno.ENOSYS], ids=errno.errorcode.get)
def no_locks(request, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", Mock(side_effect=OSError(request.param, os.strerror(request.param))))


def test_with_no_locks_two_builders_leave_each_other_alone(gcc, cache, no_locks, tmp_path):
    gcc.after_compile = lambda both=threading.Barrier(2): both.wait(60)  # noqa: B008
    source = write(tmp_path / "a.cu", returning(1))
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(cached_build, [source, source])
    assert (first, call(first), list((cache / "work").iterdir())) == (second, 1, [])


def test_with_no_locks_a_library_loads_and_is_never_evicted(cache, no_locks, monkeypatch):
    library = icffi.load_source(KERNEL, target="cpu")
    assert pickle.loads(pickle.dumps(library)).a() == 7
    monkeypatch.setattr(eviction, "LIMIT_BYTES", 0)
    monkeypatch.setattr(eviction, "_HOUR", -1)
    eviction.trim(cache)
    assert list(cache.glob("*/*")) == [library.path]


@pytest.mark.parametrize("setting", ["none", "ICFFI_CACHE=~/cache", "HOME=/dev/null/nobody"])
def test_with_no_home_every_route_names_the_variable(tmp_path, monkeypatch, setting):
    for name in ("HOME", "XDG_CACHE_HOME", "ICFFI_CACHE"):
        monkeypatch.delenv(name, raising=False)
    if "=" in setting:
        monkeypatch.setenv(*setting.split("="))
    monkeypatch.setattr(pwd, "getpwuid", Mock(side_effect=KeyError))
    source = write(tmp_path / "a.cu", KERNEL)
    for route in (
        lambda: icffi.load(source, target="cpu"),
        lambda: icffi.load_source(KERNEL, target="cpu"),
        lambda: icffi.build(source, tmp_path / "a.so"),
        lambda: loading.load_bytes(b"what a pickle holds"),
    ):
        with pytest.raises(icffi.BuildError, match="ICFFI_CACHE"):
            route()
    listed, doctor = icffi_command("list", source), icffi_command("doctor")
    assert (listed.exit_code, doctor.exit_code) == (2, 0)
    assert "ICFFI_CACHE" in listed.output
    assert "ICFFI_CACHE" in doctor.output
