import pytest
from toolchain.support import write

from icffi.errors import BuildError
from icffi.toolchain import only
from icffi.toolchain.builder import cached_build


@pytest.mark.parametrize(
    ("words", "target", "built", "expected"),
    [
        ("", "cpu", "", ""),
        ("cuda", "cuda", "sm_80 sm_90", "sm_80 sm_90"),
        ("cuda hip", "cpu", "", None),
        ("cuda hip", "hip", "gfx90a", "gfx90a"),
        ("sm_90", "cuda", "sm_80 sm_90a sm_100", "sm_90a sm_100"),
        ("sm_90", "cuda", "sm_89", None),
        ("sm_90", "hip", "gfx90a", None),
        ("sm_90 cpu", "cpu", "", ""),
        ("sm_90a", "cuda", "sm_80 sm_90 sm_90a sm_100", "sm_90a"),
        ("sm_90a", "cuda", "sm_100", None),
        ("sm_100f", "cuda", "sm_90 sm_103 sm_120", "sm_100f"),
        ("gfx90a", "hip", "gfx908 gfx90a:xnack-", "gfx90a:xnack-"),
    ],
)
def test_what_a_limited_source_is_built_for(words, target, built, expected):
    allowed = only.narrow(words.split(), target, built.split())
    assert (allowed if allowed is None else " ".join(allowed)) == expected


def test_only_real_code_counts(tmp_path):
    text = r"""
        // ICFFI_ONLY(hip); \
           ICFFI_KERNEL(continued)
        /* ICFFI_ONLY(cpu);
           ICFFI_KERNEL(commented) */
        auto a = "/* ICFFI_KERNEL(quoted)", b = R"x(" ICFFI_ONLY(hip) )x"; char c = '"'; int n = 1'000;
        ICFFI_ONLY(sm_90a, /* later */
                   cpu);
        #define MAKE(name) \
          ICFFI_KERNEL(name)
        ICFFI_KERNEL(one)(P p); ICFFI_KERNEL( one )(P p) {}
        ICFFI_OVERLOADS(all, one);
    """
    code = only.read_code(write(tmp_path / "a.cu", text.replace("\n", "\r\n")))
    assert only.limits(code) == ["sm_90a", "cpu"]
    reason = "its source has ICFFI_ONLY(sm_90a, cpu) and this library was built for hip (gfx90a)"
    assert only.stub(code, ["sm_90a", "cpu"], "hip", ["gfx90a"]).splitlines() == [
        "#include <icffi.h>",
        f'ICFFI_NOTE_("absent", "one", "{reason}")',
        f'ICFFI_NOTE_("absent", "all", "{reason}")',
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ICFFI_ONLY(sm90);", "did you mean 'sm_90'"),
        ("ICFFI_ONLY();", "use one of cuda"),
        ("ICFFI_ONLY(cuda); ICFFI_ONLY(hip);", "several"),
    ],
)
def test_a_bad_line_is_refused(gcc, tmp_path, text, message):
    with pytest.raises(BuildError, match=rf"a\.cu: .*{message}"):
        cached_build(write(tmp_path / "a.cu", text))
