"""Whatever a compile or a link reads, a change to it gives a library with the new code."""

import os
import subprocess

import pytest
from toolchain.support import NEEDS_HIPCC, TARGETS, call, make_archive, make_object, returning, script, write

from icffi.toolchain.builder import cached_build

CALLS_OTHER = returning("other()", before='extern "C" int other();')
FROM_HEADER = returning("N", before="#include <n.h>")


@pytest.mark.parametrize(
    "flags",
    [
        ["-L{}", "-lother"],
        ["-L{}", "-l:libother.a"],
        ["{}/libother.a"],
        ["{}/libother.o"],
        ["{}/libthin.a"],
        ["-Wl,-L,{},--whole-archive,-lother,--no-whole-archive"],
        ["-Xlinker", "{}/script.ld"],
        ["@{}/options"],
        ["-fuse-ld=gold", "-L{}", "-lother"],
    ],
    ids=" ".join,
)
def test_a_rebuilt_library_is_linked_again(gcc, tmp_path, flags):
    source = write(tmp_path / "a.cu", CALLS_OTHER)
    folder = make_archive(tmp_path / "lib s/libother.a", 0).parent
    subprocess.run(["ar", "rcT", "libthin.a", "libother.o"], cwd=folder, check=True)
    write(folder / "script.ld", f'INPUT("{folder}/libother.a")')
    write(folder / "options", f'"-L{folder}" -lother')
    options = {"flags": [flag.format(folder) for flag in flags]}
    for number in (1, 2):
        os.utime(make_archive(folder / "libother.a", number), (0, 0))  # the same size and time
        library = cached_build(source, **options)
        assert call(library) == number
    gcc.link = None
    assert (cached_build(source, **options), gcc.compiled) == (library, ["a.cu"])


@pytest.mark.parametrize("target", TARGETS)
def test_every_target_links_again(tmp_path, target):
    source = write(tmp_path / "a.cu", CALLS_OTHER)
    for number in (1, 2):
        make_archive(tmp_path / "libother.a", number)
        library = cached_build(source, target=target, arch="sm_80", flags=[f"-L{tmp_path}", "-lother"])
        assert call(library) == number


def test_an_edited_linker_script_is_read_again(gcc, tmp_path):
    source = write(tmp_path / "a.cu", returning(1) + returning(2, "other"))
    for name in ("value", "other"):
        exports = write(tmp_path / "exports", f"{{ global: {name}; local: *; }};")
        library = cached_build(source, flags=[f"-Wl,--version-script={exports}"])
        assert subprocess.check_output(["nm", "-D", "--defined-only", library], text=True).split()[2:] == [
            name
        ]


@pytest.mark.parametrize("route", ["flags", "LIBRARY_PATH"])
def test_a_new_library_earlier_on_the_path_wins(gcc, tmp_path, monkeypatch, route):
    source = write(tmp_path / "a.cu", CALLS_OTHER)
    folders = [tmp_path / "first", tmp_path / "last"]
    if route == "LIBRARY_PATH":
        monkeypatch.setenv(route, ":".join(map(str, folders)))
    flags = [f"-L{folder}" for folder in folders if route == "flags"]
    for number, folder in enumerate(reversed(folders)):
        make_archive(folder / "libother.a", number)
        assert call(cached_build(source, link="other", flags=flags)) == number


def test_a_library_rebuilt_during_the_link_is_not_lost(gcc, tmp_path):
    archive, link = make_archive(tmp_path / "libother.a", 1), gcc.link

    def link_then_rebuild(*arguments):
        gcc.link = link
        report = link(*arguments)
        make_archive(archive, 2)
        return report

    gcc.link = link_then_rebuild
    assert call(cached_build(write(tmp_path / "a.cu", CALLS_OTHER), flags=[str(archive)])) == 2


@pytest.mark.parametrize("route", ["-isystem", "-idirafter", "response file", "CPATH", "CPLUS_INCLUDE_PATH"])
def test_a_new_header_in_any_searched_folder_wins(gcc, tmp_path, monkeypatch, route):
    source = write(tmp_path / "src/a.cu", FROM_HEADER)
    folders = [str(tmp_path / "first"), str(tmp_path / "last")]
    flags = [word for folder in folders for word in (route, folder) if route.startswith("-")]
    if route.isupper():
        monkeypatch.setenv(route, ":".join(folders))
    elif not flags:
        flags = [f"@{write(tmp_path / 'options', ' '.join(f'-I{folder}' for folder in folders))}"]
    for number, name in enumerate(["last", "first"]):
        write(tmp_path / name / "n.h", f"#define N {number}")
        assert call(cached_build(source, flags=flags)) == number


def test_an_optional_header_is_noticed_when_the_toolkit_gains_it(gcc, tmp_path):
    gcc.system = [write(tmp_path / "system/other.h", "").parent]
    source = write(tmp_path / "src/a.cu", "#if __has_include(<n.h>)\n#define N 2\n#else\n#define N 1\n#endif")
    source.write_text(returning("N", before=source.read_text()))
    gcc.path = script(tmp_path / "g++", f'exec g++ -isystem {gcc.system[0]} "$@"')
    assert call(cached_build(source)) == 1
    write(tmp_path / "system/n.h", "")
    assert call(cached_build(source)) == 2


def test_a_nested_response_file_a_forced_header_and_an_embedded_file_count(gcc, tmp_path):
    embed = f'asm(".pushsection .rodata; data: .incbin \\"{tmp_path}/data\\"; .popsection");'
    declare = 'extern "C" __attribute__((visibility("hidden"))) const char data[];'
    source = write(tmp_path / "a.cu", returning("A + B + data[0]", before=embed + declare))
    flags = [f"@{write(tmp_path / 'outer', f'@{tmp_path}/inner')}", "-include", f"{tmp_path}/b.h"]
    for name, text in {"inner": "-DA=100", "b.h": "#define B 10", "data": "\1"}.items():
        write(tmp_path / name, text)
    values = [call(cached_build(source, flags=flags))]
    for name, text in {"inner": "-DA=200", "b.h": "#define B 20", "data": "\2"}.items():
        write(tmp_path / name, text)
        values.append(call(cached_build(source, flags=flags)))
    assert values == [111, 211, 221, 222]


@pytest.mark.parametrize("route", ["cpu", "cuda", "NVCC_APPEND_FLAGS"])
def test_nvccs_options_file_counts(tmp_path, monkeypatch, route):
    source = write(tmp_path / "a.cu", returning("N + other()", before='extern "C" int other();'))
    other = make_object(tmp_path / "other.o", 10)
    flags = ["--options-file", str(tmp_path / "options")]
    if route.isupper():
        monkeypatch.setenv(route, " ".join(flags))
    options = {"target": "cuda"} if route.isupper() else {"target": route, "flags": flags}
    for number in (1, 2):
        write(tmp_path / "options", f"-DN={number}")
        assert call(cached_build(source, arch="sm_80", link=other, **options)) == 10 + number


def test_the_compiler_behind_a_script_counts(tmp_path, monkeypatch):
    real = subprocess.check_output(["g++", "-print-prog-name=cc1plus"], text=True).strip()
    monkeypatch.setenv("ICFFI_CXX", str(script(tmp_path / "g++", f'exec g++ -B{tmp_path}/ "$@"')))
    source = write(tmp_path / "a.cu", returning("VERSION"))
    for number in (1, 22):
        script(tmp_path / "cc1plus", f'exec {real} -DVERSION={number} "$@"')
        assert call(cached_build(source, target="cpu")) == number


@NEEDS_HIPCC
def test_a_header_read_only_for_an_amd_device_counts(tmp_path):
    source = write(tmp_path / "a.cu", '#ifdef __HIP_DEVICE_COMPILE__\n#include "device.h"\n#endif')
    libraries = []
    for number in (1, 2):
        write(tmp_path / "device.h", f"// {number}")
        libraries.append(cached_build(source, target="hip"))
    assert libraries[0] != libraries[1] == cached_build(source, target="hip")
