import contextlib
import io
import os
import shutil
import struct
import subprocess
import sysconfig
import zlib

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from toolchain.support import call, write

import icffi
from icffi.abi import binary
from icffi.errors import LoadError

TEXT = 'const char* icffilib_describe() { return "mark"; } int value() { return 0x12345678; }'
RUN_PATH = "-Wl,-rpath=/where/the/builder/kept/its/libraries"
REWRITES = [
    "patchelf --set-rpath $ORIGIN",
    "patchelf --set-rpath /where/the/builder/kept/its/Libraries",
    "patchelf --force-rpath --set-rpath $ORIGIN/../a/longer/path/than/the/one/that/the/builder/had",
    "patchelf --remove-rpath",
    "patchelf --shrink-rpath",
    "patchelf --remove-needed libm.so.6",
    "patchelf --replace-needed libm.so.6 libc.so.6",
    "patchelf --add-needed libdl.so.2",
    "patchelf --set-soname libmine-0123abcd.so",
    "strip",
    "strip --strip-unneeded; patchelf --remove-rpath; patchelf --set-rpath $ORIGIN",
]


def compile_c(folder, text, *flags):
    command = ["gcc", *(flags or ["-shared"]), "-fPIC", write(folder / "a.c", text), "-o", folder / "a.so"]
    subprocess.run(command, check=True)
    return folder / "a.so"


def seal_without_sections(path):
    """As the first release did."""
    data = path.read_bytes()
    path.write_bytes(data + struct.pack("<8sQI", b"icffiend", len(data), zlib.crc32(data)))


def rewrite(path, commands):
    folders = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    for program, *arguments in map(str.split, commands.split(";")):
        found = shutil.which(program, path=folders) or pytest.skip(f"{program} is not installed")
        subprocess.run([found, *arguments, path], check=True)


@pytest.fixture(scope="module")
def sealed(tmp_path_factory):
    path = compile_c(tmp_path_factory.mktemp("binary"), TEXT)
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


@pytest.mark.parametrize("seal", [binary.seal, seal_without_sections])
@pytest.mark.parametrize("run_path", [[], [RUN_PATH]], ids=["plain", "run path"])
@pytest.mark.parametrize("commands", REWRITES)
def test_a_library_that_a_packaging_tool_has_rewritten_loads(tmp_path, commands, run_path, seal):
    path = compile_c(tmp_path, TEXT, "-shared", "-Wl,--no-as-needed", "-lm", *run_path)
    seal(path)
    rewrite(path, commands)
    binary.check(path)
    assert call(path) == 0x12345678
    if seal is binary.seal:
        data = path.read_bytes()
        code = data.replace(b"\x78\x56\x34\x12", b"\x79\x56\x34\x12").replace(b"mark", b"mork")
        for damaged in (code, data[:5000]):
            with pytest.raises(LoadError, match="damaged"):
                check(tmp_path, damaged)


def test_a_library_with_only_a_seal_is_still_checked(tmp_path):
    seal_without_sections(path := compile_c(tmp_path, TEXT))
    with pytest.raises(LoadError, match="checksum"):
        check(tmp_path, path.read_bytes().replace(b"mark", b"mork"))


def test_conda_may_replace_its_prefix_in_a_patched_library(tmp_path):
    binary.seal(
        path := compile_c(tmp_path, TEXT.replace("mark", "/h_env_placehold/a.h"), "-shared", RUN_PATH)
    )
    rewrite(path, REWRITES[0])
    check(tmp_path, path.read_bytes().replace(b"/h_env_placehold/a.h", b"/env/a.h".ljust(20, b"\0")))
    assert call(tmp_path / "b.so") == 0x12345678


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_a_built_library_loads_after_patchelf(tmp_path, target):
    source = write(
        tmp_path / "a.cu", "#include <icffi.h>\nICFFI_KERNEL(a)(icffi::LaunchParams) { return cudaSuccess; }"
    )
    built = icffi.build(
        source, tmp_path / "a.so", target=target, arch="sm_80", flags=["-Xlinker", "-rpath=/a/long/path"]
    )
    for number, commands in enumerate([REWRITES[0], REWRITES[2], REWRITES[-1]]):
        rewrite(copy := shutil.copy(built, tmp_path / f"{number}.so"), commands)
        assert icffi.load(copy).names == ["a"]


def test_what_is_no_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, message in [("missing", "does not exist"), (".", "is not a file"), ("pipe", "is not a file")]:
        with pytest.raises(LoadError, match=message):
            binary.check(tmp_path / name)


@pytest.mark.fuzz
@given(at=st.integers(-2000, -21) | st.integers(0, 1200), bits=st.integers(1, 255))
def test_any_changed_byte_is_a_load_error(sealed, tmp_path_factory, at, bits):
    folder = tmp_path_factory.getbasetemp()
    tables = binary.Elf(io.BytesIO(sealed)).sections_by_name()
    edited_by_patchelf = (
        tables[name] for name in (b".dynstr", b".gnu.version", b".dynamic") if name in tables
    )
    assume(not any(0 <= at % len(sealed) - each.offset < each.size for each in edited_by_patchelf))
    data = bytearray(sealed)
    data[at] ^= bits
    with pytest.raises(LoadError):
        check(folder, data)
    with contextlib.suppress(LoadError):  # with no seal it may pass, but it raises nothing else
        check(folder, data[:-20])
