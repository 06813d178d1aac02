import os
import re
import subprocess
import sys
import time

import pytest
from toolchain.support import call, returning, write

from icffi.errors import BuildError
from icffi.toolchain import steps
from icffi.toolchain.builder import build, cached_build

FROM_HEADER = returning("N", before='#include "n.h"')


def overwrite_keeping_time(path, text):
    status = path.stat()
    path.write_text(text)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_an_unchanged_build_is_not_compiled_again(gcc, tmp_path):
    source = write(tmp_path / "a.cu", returning(1))
    first = cached_build(source)
    source.touch()
    assert cached_build(str(source)) == cached_build([source, source]) == cached_build(tmp_path) == first
    assert gcc.compiled == ["a.cu"]


def test_an_edit_gives_a_new_library_and_the_old_one_stays(gcc, tmp_path):
    source = write(tmp_path / "a.cu", returning(1))
    old = cached_build(source)
    overwrite_keeping_time(source, returning(2))
    assert (call(old), call(cached_build(source))) == (1, 2)
    source.write_text(returning(1))
    assert cached_build(source) == old
    assert len(gcc.compiled) == 2


def test_a_header_counts_by_content(gcc, tmp_path):
    write(tmp_path / "a.cu", FROM_HEADER)
    write(tmp_path / "n.h", '#include "deep/m.h"')
    header = write(tmp_path / "deep/m.h", "#define N 1")
    assert call(cached_build(tmp_path)) == 1
    overwrite_keeping_time(header, "#define N 2")
    assert call(cached_build(tmp_path)) == 2
    header.unlink()
    with pytest.raises(BuildError, match=r"n\.h:1: error: deep/m\.h: No such file"):
        cached_build(tmp_path)


def test_a_header_whose_path_make_would_quote(gcc, tmp_path):
    folder = tmp_path / "a\\ b\\c: $$ #é"
    write(folder / "a.cu", FROM_HEADER)
    for number in (1, 2):
        write(folder / "n.h", f"#define N {number}")
        assert call(cached_build(folder)) == number


def test_a_replaced_system_header_rebuilds(gcc, tmp_path):
    gcc.system = [tmp_path / "system"]
    source = write(tmp_path / "a.cu", FROM_HEADER)
    for number in (1, 22):
        write(tmp_path / "system/n.h", f"#define N {number}")
        assert call(cached_build(source, include=gcc.system)) == number


def test_options_and_compiler_are_in_the_key(gcc, tmp_path):
    source = write(tmp_path / "a.cu", returning("N"))
    assert call(cached_build(source, defines={"N": 1})) == 1
    assert call(cached_build(source, defines=["N=2"])) == 2
    assert call(cached_build(source, flags=["-DN=3"])) == 3
    gcc.name = "second"
    cached_build(source, flags=["-DN=3"])
    assert len(gcc.compiled) == 4


@pytest.mark.parametrize("spelling", ["n.h", "sub/n.h", "../up/n.h"])
@pytest.mark.parametrize("earlier", ["one/src", "two/first"])
def test_a_new_header_earlier_on_the_path_wins(gcc, tmp_path, spelling, earlier):
    source = write(tmp_path / "one/src/a.cu", returning("N", before=f'#include "{spelling}"'))
    include = [tmp_path / "two/first", tmp_path / "three/last"]
    for folder in include:
        folder.mkdir(parents=True)
    write(include[1] / spelling, "#define N 1")
    assert call(cached_build(source, include=include)) == 1
    write(tmp_path / earlier / spelling, "#define N 2")
    assert call(cached_build(source, include=include)) == 2


def test_a_new_header_can_hide_a_system_one(gcc, tmp_path):
    write(tmp_path / "a.cu", returning("CHAR_BIT", before="#include <climits>"))
    assert call(cached_build(tmp_path, flags=[f"-I{tmp_path}"])) == 8
    write(tmp_path / "climits", "#define CHAR_BIT 9")
    assert call(cached_build(tmp_path, flags=[f"-I{tmp_path}"])) == 9


def test_an_optional_header_is_noticed_when_it_appears(gcc, tmp_path):
    optional = '#if __has_include("n.h")\n#include "n.h"\n#else\n#define N 1\n#endif'
    write(tmp_path / "a.cu", returning("N", before=optional))
    assert call(cached_build(tmp_path)) == 1
    write(tmp_path / "n.h", "#define N 2")
    assert call(cached_build(tmp_path)) == 2


@pytest.mark.parametrize(
    ("name", "text"), [("a.cu", returning(2)), ("include/n.h", "#define N 2"), ("n.h", "#define N 2")]
)
def test_an_edit_during_the_compile_is_not_lost(gcc, tmp_path, name, text):
    write(tmp_path / "a.cu", FROM_HEADER)
    write(tmp_path / "include/n.h", "#define N 1")

    def edit_once():
        gcc.after_compile = lambda: None
        write(tmp_path / name, text)

    gcc.after_compile = edit_once
    assert call(cached_build(tmp_path, include=tmp_path / "include")) == 2


def test_a_source_that_never_settles_is_an_error(gcc, tmp_path):
    source = write(tmp_path / "a.cu", returning(0))
    gcc.after_compile = lambda: source.write_text(returning(len(gcc.compiled)))
    with pytest.raises(BuildError, match="keeps changing"):
        cached_build(source)


def test_a_file_server_whose_clock_is_ahead_still_builds(gcc, tmp_path, monkeypatch):
    write(tmp_path / "a.cu", FROM_HEADER)
    write(tmp_path / "n.h", "#define N 1")
    monkeypatch.setattr(steps.time, "time_ns", lambda: 0)
    assert call(cached_build(tmp_path)) == 1


def test_a_dropped_file_compiles_alone(gcc, tmp_path):
    write(tmp_path / "a.cu", returning(1))
    cached_build(tmp_path)
    write(tmp_path / "b.cu", returning(2, "other"))
    write(tmp_path / "._b.cu", "a side file, not C++")
    library = cached_build(tmp_path)
    assert (call(library), call(library, "other"), gcc.compiled) == (1, 2, ["a.cu", "b.cu"])


@pytest.mark.parametrize(
    "damage", [lambda data: data[:100], lambda data: data[:50] + b"\xff" * 9 + data[59:]]
)
def test_a_damaged_cache_is_rebuilt(gcc, cache, tmp_path, damage):
    source = write(tmp_path / "a.cu", returning(1))
    cached_build(source)
    for folders in (["libraries"], ["libraries", "objects"], ["libraries", "objects", "manifests"]):
        for path in (path for folder in folders for path in (cache / folder).iterdir()):
            path.write_bytes(damage(path.read_bytes()))
        library = cached_build(source)
    assert call(library) == 1
    assert len(gcc.compiled) == 3  # a damaged library alone is only linked again


def test_a_cache_that_cannot_be_written_is_a_build_error(gcc, tmp_path, monkeypatch):
    source = write(tmp_path / "a.cu", returning(1))
    monkeypatch.setenv("ICFFI_CACHE", str(source / "cache"))
    with pytest.raises(BuildError, match="ICFFI_CACHE"):
        cached_build(source)


def test_build_replaces_its_output_and_never_writes_into_it(gcc, tmp_path):
    source = write(tmp_path / "a.cu", returning(1))
    output = build(source, tmp_path / "new/a.so")
    os.link(output, tmp_path / "old.so")
    source.write_text(returning(2))
    assert build(source, str(output)) == output
    assert (call(tmp_path / "old.so"), call(output)) == (1, 2)
    source.write_text("broken")
    with pytest.raises(BuildError):
        build(source, output)
    assert [path.read_bytes()[:4] for path in output.parent.iterdir()] == [b"\x7fELF"]


@pytest.mark.parametrize("name", ["a.cu", "n.inc", "new.cu", "."])
def test_build_does_not_overwrite_a_source(gcc, tmp_path, name):
    files = {tmp_path / "a.cu": returning(1, before='#include "n.inc"'), tmp_path / "n.inc": "// kept"}
    for path, text in files.items():
        write(path, text)
    with pytest.raises(BuildError, match="will not write"):
        build(tmp_path, tmp_path / name)
    assert {path: path.read_text() for path in tmp_path.iterdir()} == files


def test_a_changed_static_library_is_linked_again(gcc, tmp_path):
    source = write(tmp_path / "a.cu", returning("other()", before='extern "C" int other();'))
    for number in (1, 2):
        write(tmp_path / "other.c", f"int other(void) {{ return {number}; }}")
        subprocess.run(["gcc", "-fPIC", "-c", "other.c"], cwd=tmp_path, check=True)
        subprocess.run(["ar", "rc", "libother.a", "other.o"], cwd=tmp_path, check=True)
        assert call(cached_build(source, link="other", link_dirs=tmp_path)) == number
    assert gcc.compiled == ["a.cu"]


def test_a_copy_of_the_crates_header_is_named(gcc, tmp_path):
    write(tmp_path / "a.cu", returning(1, before='#include "iro_cuda_ffi.h"'))
    copy = write(tmp_path / "iro_cuda_ffi.h", "#pragma once")
    with pytest.raises(BuildError, match=f"{re.escape(str(copy))} hides"):
        cached_build(tmp_path)


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_only_on_a_terminal(gcc, tmp_path, capsys, monkeypatch, terminal):
    monkeypatch.setattr(steps, "_QUIET_SECONDS", 0.01)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    gcc.after_compile = lambda: time.sleep(0.05)
    cached_build(write(tmp_path / "a.cu", returning(1)))
    out, err = capsys.readouterr()
    assert not out
    assert "building a: 0 of 1 files" in err if terminal else not err
