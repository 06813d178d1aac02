import json
import re
from unittest.mock import Mock

import pytest
from abi.support import icffi_command
from hypothesis import given
from hypothesis import strategies as st
from setuptools import Distribution
from toolchain.support import call, returning, write

import icffi
from icffi.errors import BuildError
from icffi.paths import INCLUDE
from icffi.toolchain.compiler import Settings
from icffi.toolchain.hook import with_kernels
from icffi.toolchain.options import CONFIG_LIMIT, BuildOptions, parse_config, resolve

CONFIG = """
sources = ["src/**/*.cu"]  # café
arch = ["sm_80", "gfx90a"]
defines = { TILE = 32, FAST = true, NAME = '"a, b"' }
flags = ["--use_fast_math", "-I", "more"]
rdc = true
include = ["inc"]
link = ["cublas", "lib/libmine.a"]
link_dirs = "lib"
"""


@pytest.fixture
def project(tmp_path):
    for name in ("src/a.cu", "src/deep/b.cu", "ignored.cu", "inc/a.h", "more/a.h", "lib/libmine.a"):
        write(tmp_path / name, "")
    write(tmp_path / "icffi.toml", CONFIG)
    return tmp_path


@pytest.mark.parametrize("text", [CONFIG, "\ufeff" + CONFIG.replace("\n", "\r\n")], ids=["clean", "windows"])
def test_every_key(project, text):
    write(project / "icffi.toml", text)
    sources, target, settings, *_ = resolve(project, {})
    assert (sources, target) == ((f"{project}/src/a.cu", f"{project}/src/deep/b.cu"), "cuda")
    assert settings == Settings(
        arch=("sm_80", "gfx90a"),
        defines=("TILE=32", "FAST=1", 'NAME="a, b"'),
        flags=("--use_fast_math",),
        rdc=True,
        include=(f"{project}/inc", f"{project}/more", str(INCLUDE)),
        link=("cublas", f"{project}/lib/libmine.a"),
        link_dirs=(f"{project}/lib",),
    )


def test_keywords_win_over_the_file(project, monkeypatch):
    monkeypatch.chdir(project / "src")
    options = {"arch": "sm_90a", "defines": ["TILE=8"], "rdc": False, "include": "deep", "flags": None}
    settings = resolve("..", options).settings
    assert (settings.arch, settings.rdc, settings.flags) == (("sm_90a",), False, ("--use_fast_math",))
    assert settings.defines == ("TILE=8", "FAST=1", 'NAME="a, b"')
    assert settings.include[:2] == (f"{project}/src/deep", f"{project}/inc")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("inclued = []", "did you mean 'include'"),
        ("[build]", "use one of sources"),
        ('rdc = "yes"', "rdc must be true or false"),
        ("arch = [90]", 'such as ["sm_90"]'),
        ('arch = "native"', "leave arch out"),
        ('target = "cdua"', "did you mean 'cuda'"),
        ('defines = ["-DX"]', "no -D"),
        ('defines = { X = "1\\n#error" }', "line break"),
        ("defines = { X = [1] }", "strings or numbers"),
        ('include = ["nowhere"]', "nowhere, which is not a folder"),
        ('sources = ["*.cuda"]', "matches no file"),
        ("flags = [", "not valid TOML"),
        pytest.param("a = " + "[" * 5000, "not valid TOML", id="deep"),
        pytest.param("#" * (CONFIG_LIMIT + 1), "limit of 1 MiB", id="large"),
    ],
)
def test_a_bad_file_is_named_with_the_fix(project, text, message):
    write(project / "icffi.toml", text)
    with pytest.raises(BuildError, match=rf"icffi\.toml: .*{re.escape(message)}"):
        resolve(project, {})


def test_a_file_that_is_not_utf_8_is_named_with_the_fix(project):
    (project / "icffi.toml").write_text(CONFIG, encoding="utf-16")
    with pytest.raises(BuildError, match=r"icffi\.toml: it is not UTF-8.*save it as UTF-8"):
        resolve(project, {})


def test_a_load_and_a_build_each_read_the_file_once(tmp_path, monkeypatch):
    write(
        tmp_path / "a.cu", "#include <icffi.h>\nICFFI_KERNEL(a)(icffi::LaunchParams) { return cudaSuccess; }"
    )
    write(tmp_path / "icffi.toml", 'target = "cpu"')
    monkeypatch.delenv("ICFFI_TARGET", raising=False)
    parse = Mock(wraps=parse_config)
    monkeypatch.setattr("icffi.toolchain.options.parse_config", parse)
    assert (icffi.load(tmp_path).target, parse.call_count) == ("cpu", 1)
    icffi.build(tmp_path, tmp_path / "a.so")
    assert parse.call_count == 2


@pytest.mark.parametrize("source", ["ignored.cu", "src/a.cu", "src", ["src/deep/b.cu", "ignored.cu"]])
def test_the_file_applies_to_sources_beside_it_and_to_those_that_it_lists(project, monkeypatch, source):
    monkeypatch.chdir(project)
    request = resolve(source, {})
    assert request.settings == resolve(project, {}).settings
    assert len(request.sources) == (2 if isinstance(source, list) else 1)


def test_the_file_does_not_apply_to_other_folders_below_it(project):
    assert resolve(write(project / "other/c.cu", ""), {}).settings.defines == ()


def test_files_with_different_options_are_refused(project):
    sources = [project / "ignored.cu", write(project / "other/c.cu", "")]
    write(project / "other/icffi.toml", "defines = { TILE = 8 }")
    with pytest.raises(BuildError, match=r"icffi\.toml and .*other/icffi\.toml give these files different"):
        resolve(sources, {})


def test_every_route_builds_one_file_with_the_options_beside_it(tmp_path, monkeypatch):
    text = "#include <icffi.h>\n#ifndef K\n#define K 1\n#endif\n" + returning("K")
    source = write(tmp_path / "kernels/A.CU", text)
    write(tmp_path / "kernels/icffi.toml", 'target = "cpu"\ndefines = { K = 7 }')
    monkeypatch.delenv("ICFFI_TARGET", raising=False)
    monkeypatch.chdir(tmp_path)
    assert icffi_command("build", source, "-o", "command.so").exit_code == 0
    commands = with_kernels({"hook.so": "kernels/A.CU"})["cmdclass"]
    hook = Distribution({"script_name": "setup.py", "cmdclass": commands})
    step = hook.get_command_obj("build_kernels")
    step.build_lib = "."
    step.run()
    assert step.get_source_files() == ["kernels/A.CU", "kernels/icffi.toml"]
    loaded = [icffi.load(each).path for each in (source, [source], source.parent)]
    built = [icffi.build(source, tmp_path / "a.so"), tmp_path / "command.so", tmp_path / "hook.so"]
    assert [call(path) for path in (*loaded, *built)] == [7] * 6


def test_a_folders_sources_may_have_any_case_of_suffix(tmp_path):
    files = tuple(str(write(tmp_path / name, "")) for name in ("B.CU", "a.cu", "c.Cu"))
    assert resolve(tmp_path, {}).sources == files


def test_bad_sources_and_keywords(project):
    for source, options, message in [
        (project / "inc", {}, "has no .cu file"),
        (project / "b.cu", {}, "does not exist"),
        (project / "inc/a.h", {}, "not a .cu, .cpp or .c file"),
        ([project, project], {}, "give one folder"),
        ([], {}, "nothing to build"),
        (None, {}, "list of strings"),
        (project, {"flags": ["-isystem", "inc"]}, "relative folder 'inc'"),
        (project, {"flags": ["-Llib"]}, "relative folder 'lib'"),
        (project, {"archs": "sm_90"}, "did you mean 'arch'"),
    ]:
        with pytest.raises(BuildError, match=message):
            resolve(source, options)


KEYS = ["sources", *BuildOptions.__annotations__]
TEXT = st.text('sm_90aA=(),-\\"\0\n é')
SCALARS = st.one_of(TEXT, st.integers(), st.booleans(), st.sampled_from(["sm_90", "A=1", "cpu"]))
VALUES = st.recursive(
    SCALARS.map(json.dumps),
    lambda inner: st.lists(inner).map(lambda items: f"[{','.join(items)}]") | inner.map("{{A = {}}}".format),
    max_leaves=4,
)
DOCUMENTS = st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=2).map(
    lambda table: "\n".join(f"{key} = {value}" for key, value in table.items()).encode()
)


@pytest.mark.fuzz
@given(st.binary() | DOCUMENTS)
def test_any_file_gives_clean_options_or_a_build_error(data):
    try:
        options = parse_config(data)
    except BuildError:
        return
    assert set(options) <= set(KEYS)
    for key in options.keys() - {"rdc", "target"}:
        assert all(isinstance(text, str) and text and not re.search("[\0\n]", text) for text in options[key])
