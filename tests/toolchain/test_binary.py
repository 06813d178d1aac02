import contextlib
import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from toolchain.support import write

from icffi.abi import binary
from icffi.errors import LoadError


def compile_c(folder, text, mode="-shared"):
    subprocess.run(["gcc", mode, "-fPIC", write(folder / "a.c", text), "-o", folder / "a.so"], check=True)
    return folder / "a.so"


@pytest.fixture(scope="module")
def sealed(tmp_path_factory):
    path = compile_c(tmp_path_factory.mktemp("binary"), 'const char* icffilib_describe() { return "mark"; }')
    binary.seal(path)
    return path.read_bytes()


def check(folder, data):
    (folder / "b.so").write_bytes(data)
    binary.check(folder / "b.so")


def test_a_stripped_or_extended_library_passes_without_its_seal(sealed, tmp_path):
    path = tmp_path / "b.so"
    check(tmp_path, sealed)
    assert binary.is_intact(path)
    subprocess.run(["strip", path], check=True)
    for data in (path.read_bytes(), sealed + b"more", sealed[:-20] + b"more" + sealed[-20:]):
        check(tmp_path, data)
        assert not binary.is_intact(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: b"", "no ELF header"),
        (lambda data: b"version https://git-lfs", "no ELF header"),
        (lambda data: data[:30], "truncated"),
        (lambda data: data[:5000], "truncated"),
        (lambda data: data[:-21], "truncated"),
        (lambda data: data.replace(b"mark", b"mork"), "checksum"),
        (lambda data: data[:4] + b"\1" + data[5:], "32-bit"),
        (lambda data: data[:18] + b"\x15\0" + data[20:-20], "another machine: it is for ppc64le"),
    ],
)
def test_a_damaged_file(sealed, tmp_path, change, message):
    with pytest.raises(LoadError, match=rf"b\.so .*{message}"):
        check(tmp_path, change(sealed))


@pytest.mark.parametrize(
    ("text", "mode", "message"),
    [
        ("int other;", "-shared", "ICFFI_KERNEL"),
        ("void icffilib_describe(); void f() { icffilib_describe(); }", "-shared", "no icffi description"),
        ("void icffilib_describe() {}", "-c", "-shared"),
    ],
)
def test_a_foreign_file(tmp_path, text, mode, message):
    with pytest.raises(LoadError, match=message):
        binary.check(compile_c(tmp_path, text, mode))


def test_what_is_no_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, message in [("missing", "does not exist"), (".", "is not a file"), ("pipe", "is not a file")]:
        with pytest.raises(LoadError, match=message):
            binary.check(tmp_path / name)


@pytest.mark.fuzz
@given(at=st.integers(-2000, -21) | st.integers(0, 1200), bits=st.integers(1, 255))
def test_any_changed_byte_is_a_load_error(sealed, tmp_path_factory, at, bits):
    folder = tmp_path_factory.getbasetemp()
    data = bytearray(sealed)
    data[at] ^= bits
    with pytest.raises(LoadError):
        check(folder, data)
    with contextlib.suppress(LoadError):  # with no seal it may pass, but it raises nothing else
        check(folder, data[:-20])
