"""`icffi header`, used from C and from C++."""

import re

import pytest
from abi.support import HERE, ROW_INCLUDES, ROWS, additions, everything, run, source

from icffi.abi import c_header
from icffi.testing import describe
from icffi.toolchain.builder import cached_build

STRICT = ["-pedantic-errors", "-Wall", "-Wextra", "-Werror", "-Wno-psabi"]


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_a_c_program_calls_the_library(tmp_path, target):
    library = everything(target)
    (tmp_path / "everything.h").write_text(c_header.render(describe(library)), encoding="utf-8")
    files = [f"-I{tmp_path}", HERE / "host.c", library, "-o", tmp_path / "host"]
    built = run("gcc", "-std=c11", "-O2", "-pthread", *STRICT, *files)
    assert built.returncode == 0, built.stderr
    ran = run(tmp_path / "host", target)
    assert ran.returncode == 0, ran.stdout
    assert sorted(ran.stdout.split()) == describe(library).kernel_names


def test_a_c_program_passes_the_additions(tmp_path):
    header = c_header.render(describe(additions("cpu")))
    (tmp_path / "additions.h").write_text(header, encoding="utf-8")
    files = [f"-I{tmp_path}", HERE / "additions_host.c", additions("cpu"), "-o", tmp_path / "host"]
    built = run("gcc", "-std=c11", "-O2", *STRICT, *files)
    assert built.returncode == 0, built.stderr
    ran = run(tmp_path / "host")
    assert ran.returncode == 0, ran.stdout
    assert 'rows "m n", any "*batch n"' in header
    assert 'icffilib_run("first_float"' in header
    assert "icffi_first_float" not in header


# The numbers after the value land in the wrong registers if the value itself does.
ECHO = """ICFFI_KERNEL(echo_{index})(LaunchParams, {cxx} value, int one, double two, Out<void> out) {{
  memcpy(out.ptr, &value, sizeof value);
  return one == 1 && two == 2 ? cudaSuccess : cudaErrorInvalidValue;
}}
"""
CALL = """{{
  {type} value;
  unsigned char sent[32] = {{{sent}}}, arrived[32];
  memcpy(&value, sent, sizeof value);
  IcffiLaunchParams p = {{0}};
  int status = icffi_echo_{index}(p, {take}value, 1, 2, (IcffiOut_void){{arrived, 32}});
  if (!status && !memcmp(sent, arrived, sizeof value)) puts("{cxx}");
}}
"""


@pytest.fixture(scope="module")
def elements(tmp_path_factory):
    kernels = "".join(ECHO.format(index=index, cxx=row.cxx) for index, row in enumerate(ROWS))
    path = source(tmp_path_factory.mktemp("elements") / "elements.cu", ROW_INCLUDES + kernels)
    return cached_build(path, target="cuda", arch="sm_80")


def test_every_element_type_arrives_from_c(tmp_path, elements):
    header = c_header.render(describe(elements))
    calls = ""
    for index, row in enumerate(ROWS):
        type_, star = re.search(rf"icffi_echo_{index}\(IcffiLaunchParams p, (\w+)(\*?)", header).groups()
        sent = ", ".join(str(byte + 1) for byte in range(row.size))
        calls += CALL.format(index=index, cxx=row.cxx, type=type_, sent=sent, take=star and "&")
    program = f"{header}#include <stdio.h>\n#include <string.h>\nint main(void) {{ {calls} }}"
    built = run(
        "gcc", "-std=c11", *STRICT, "-o", tmp_path / "host", "-xc", "-", "-xnone", elements, input=program
    )
    assert built.returncode == 0, built.stderr
    assert run(tmp_path / "host").stdout.split() == [row.cxx for row in ROWS]


@pytest.mark.parametrize(
    ("language", "standard"), [("c", "c11"), ("c", "gnu2x"), ("c++", "c++11"), ("c++", "c++20")]
)
def test_headers_compile_together_and_twice(elements, language, standard):
    ours = "".join(c_header.render(describe(each)) for each in (everything("cuda"), additions("cpu")))
    text = "#include <complex.h>\n" * (language == "c") + ours + c_header.render(describe(elements)) + ours
    checked = run("gcc", f"-std={standard}", *STRICT, "-fsyntax-only", "-x", language, "-", input=text)
    assert (checked.returncode, checked.stderr) == (0, "")


def test_a_host_that_lays_out_a_struct_differently_does_not_compile():
    text = c_header.render(describe(everything("cuda")))
    text = text.replace("typedef struct Config {", "#pragma pack(1)\ntypedef struct Config {")
    checked = run("gcc", "-std=c11", "-fsyntax-only", "-x", "c", "-", input=text)
    assert 'static assertion failed: "as in the library"' in checked.stderr
