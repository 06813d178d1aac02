"""The host compiler's messages. nvcc's are in test_nvcc.py."""

import pytest
from toolchain.support import write

from icffi.errors import BuildError
from icffi.toolchain.builder import cached_build
from icffi.toolchain.diagnostics import summarize

HEADER = """template <class T> void inner() { static_assert(sizeof(T) == 1, "use bytes"); }
template <class T> void outer() { inner<T*>(); }
#define BROKEN nothing
"""


def failure(gcc, folder, text):
    gcc.system = [write(folder / "system/theirs.h", HEADER).parent]
    with pytest.raises(BuildError) as caught:
        cached_build(write(folder / "a (1).cu", f"#include <theirs.h>\n{text}"), include=gcc.system)
    return str(caught.value).replace(f"{folder}/", "").splitlines()[:-1]


def test_an_error_in_a_template_is_placed_at_the_users_line(gcc, tmp_path):
    assert failure(gcc, tmp_path, "#warning first\nvoid f() { outer<float>(); }") == [
        "a (1).cu:3: error: static assertion failed: use bytes",
        "  [with T = float*]",
        "  (found in system/theirs.h:1)",
    ]


def test_an_error_in_a_macro_is_placed_at_its_use(gcc, tmp_path):
    assert failure(gcc, tmp_path, "\n\nint x = BROKEN;")[0].startswith("a (1).cu:4: error: 'nothing' was not")


def test_the_line_is_quoted(gcc, tmp_path):
    _, quoted, caret = failure(gcc, tmp_path, "int x = y;\nint z = w;")
    assert quoted[caret.index("^") :] == "y;"


def test_long_and_unknown_output_stays_short():
    assert len(summarize(f"/a.cu(1): error: {'T<' * 10_000}", lambda path: True)) < 500
    assert summarize("noise\n" * 1000 + "Killed\n", lambda path: True) == "noise\nnoise\nKilled"


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("name", ["a.cu", "n.h"])
@pytest.mark.parametrize("compiler", ["cpu", "cuda"])
def test_a_file_in_utf_16_is_named_with_the_fix(tmp_path, compiler, name, encoding):
    texts = {"a.cu": '#include "n.h"\nint a = n;\n', "n.h": "constexpr int n = 1;\n"}
    for each, text in texts.items():
        (tmp_path / each).write_text(text, encoding=encoding if each == name else "utf-8")
    with pytest.raises(BuildError, match=f"/{name}: error: .*save it as UTF-8"):
        cached_build(tmp_path, target=compiler, arch="sm_80")


@pytest.mark.parametrize("compiler", ["cpu", "cuda"])
def test_an_own_lerp_gets_a_remedy_that_works(tmp_path, compiler):
    own = "__device__ float lerp(float a, float b, float t) { return a + t * (b - a); }\n"
    own += "__global__ void mix(float* x) { *x = lerp(1.f, 2.f, *x); }\n"
    source = write(tmp_path / "a.cu", own)
    with pytest.raises(BuildError, match="Put `#define lerp own_lerp` above"):
        cached_build(source, target=compiler, arch="sm_80")
    assert cached_build(
        write(source, f"#define lerp own_lerp\n{own}"), target=compiler, arch="sm_80"
    ).exists()
