"""In Shift-JIS, Big5 and GBK a character can end in the byte of a backslash."""

import pytest
from toolchain.support import TARGETS, call, returning

import icffi
from icffi.errors import BuildError
from icffi.toolchain.builder import cached_build


def six(line):
    return f"static int six() {{\n  int v = 2;\n  {line}\n  v *= 3;\n  return v;\n}}\n"


def save(path, text, encoding, newline="\n"):
    path.write_text(text, encoding, newline=newline)
    return path


@pytest.mark.parametrize(
    ("line", "encoding", "newline"),
    [
        ("// 変更可能", "shift_jis", "\n"),
        ("// 変更可能", "shift_jis", "\r\n"),
        ("// 変更可能", "shift_jis", "\r"),
        ("// 変更可能 \t", "shift_jis", "\r\n"),
        ("v += 1'0 - 10;  // 成功", "big5", "\n"),
        ("// 運算誠", "gbk", "\n"),
        ("#pragma region 機能", "shift_jis", "\n"),
        ('auto text = "表示";', "shift_jis", "\n"),
        ('auto text = "ｱ表示";', "shift_jis", "\n"),
        ('auto text = "表1";', "shift_jis", "\n"),
        ('auto text = "成功";', "big5", "\n"),
        ("int code = '表';", "shift_jis", "\n"),
    ],
)
def test_a_character_that_would_change_the_program_is_refused(gcc, tmp_path, line, encoding, newline):
    save(tmp_path / "six.h", six(line), encoding, newline)
    (tmp_path / "a.cu").write_text(returning("six()", before='#include "six.h"'))
    with pytest.raises(BuildError, match=r"six\.h:3: error: .*Shift-JIS.*Save the file as UTF-8"):
        cached_build(tmp_path)


@pytest.mark.parametrize(
    ("line", "encoding"),
    [
        ("// 変更可能", "utf-8"),
        ("// café", "latin-1"),
        ("// 乘以三", "gbk"),
        ("// 表示する", "shift_jis"),
        ("// 変更可能\n", "shift_jis"),
        ("// 変更可能\n  // です", "shift_jis"),
        ("/* 変更可能\n  です */", "shift_jis"),
        ('auto text = R"(表示)";', "shift_jis"),
        ('auto text = "表\\示 エラー\\n";', "shift_jis"),
        ('auto text = "错误\\n";', "gbk"),
        ('auto text = "café\\n";', "latin-1"),
        ("#define TWO /* é */ \\\n  2", "latin-1"),
    ],
)
def test_other_text_builds(gcc, tmp_path, line, encoding):
    assert call(cached_build(save(tmp_path / "a.cu", returning("six()", before=six(line)), encoding))) == 6


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", ["a.cu", "six.h"])
def test_every_target_checks_sources_and_headers(tmp_path, target, name):
    (tmp_path / "a.cu").write_text('#include "six.h"')
    save(tmp_path / name, six("// 変更可能"), "shift_jis")
    with pytest.raises(BuildError, match=rf"{name}:3: error: .*Save the file as UTF-8"):
        cached_build(tmp_path, target=target, arch="sm_80")


def test_load_source_takes_only_decoded_text(gcc):
    text = six("// 変更可能").encode("shift_jis").decode(errors="surrogateescape")
    with pytest.raises(icffi.ArgumentValueError, match="line 3 of the text holds undecoded bytes"):
        icffi.load_source(text, target="cpu")
