"""`icffi header`, used from C and from C++."""

import pytest
from abi.support import HERE, everything, run

from icffi.abi import c_header
from icffi.abi.description import Parameter, Signature, Type
from icffi.abi.dtypes import ELEMENTS
from icffi.testing import describe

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


class EveryElement:
    """A description with one kernel that takes every row of the table of types."""

    kernel_names = ("elements",)

    def signature(self, name):
        types = [Type("scalar", row.size, row.align, row.cxx) for row in ELEMENTS.values()]
        return Signature(name, tuple(Parameter(f"a{at}", each) for at, each in enumerate(types)), "", ())


@pytest.mark.parametrize(
    ("language", "standard"), [("c", "c11"), ("c", "gnu2x"), ("c++", "c++11"), ("c++", "c++20")]
)
def test_headers_compile_together_and_twice(language, standard):
    ours = c_header.render(describe(everything("cuda")))
    text = "#include <complex.h>\n" * (language == "c") + ours + c_header.render(EveryElement()) + ours
    checked = run("gcc", f"-std={standard}", *STRICT, "-fsyntax-only", "-x", language, "-", input=text)
    assert (checked.returncode, checked.stderr) == (0, "")


def test_a_host_that_lays_out_a_struct_differently_does_not_compile():
    text = c_header.render(describe(everything("cuda")))
    text = text.replace("typedef struct Config {", "#pragma pack(1)\ntypedef struct Config {")
    checked = run("gcc", "-std=c11", "-fsyntax-only", "-x", "c", "-", input=text)
    assert 'static assertion failed: "as in the library"' in checked.stderr
