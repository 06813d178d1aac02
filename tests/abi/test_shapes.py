"""The notation of shapes, the rules for a signature, and the shapes of results."""

import re
from contextlib import suppress

import pytest
from abi import support
from abi.described import FLOAT, INT, array, description, holder, modelled, new_array, signature, struct
from hypothesis import given
from hypothesis import strategies as st
from signatures import shape_model as model

from icffi.abi.shapes import ShapeError, parse, result_shapes
from icffi.errors import ArgumentValueError, BuildError, LoadError
from icffi.toolchain.builder import cached_build


@pytest.mark.parametrize(
    ("word", "name", "is_variadic", "broadcasts"),
    [
        ("größe", "größe", False, False),
        ("_", "", False, False),
        ("_rows", "", False, False),
        ("...", "", True, False),
        ("*_", "", True, False),
        ("#n", "n", False, True),
        ("#*batch", "batch", True, True),
        ("*#batch", "batch", True, True),
        ("rows=n", "n", False, False),
        ("rows=#n", "n", False, True),
        ("*lead=batch", "batch", True, False),
    ],
)
def test_a_word_is_read(word, name, is_variadic, broadcasts):
    shape = parse(f" 3\t{word} ")
    assert shape.axes[1] == (word, name, (), is_variadic, broadcasts)
    assert shape.variadic_at == (1 if is_variadic else None)


MALFORMED = {
    "n, m": "spaces, not commas",
    "... *b": "only one of ... and *b",
    "n + 1": "'+' has '+' where a name",
    "n+ 1": "ends too soon",
    "n * m": "a name must follow the *",
    "*4": "a name must follow the *",
    "-1": "has '-' where a name",
    "2n": "has '2n' where a name",
    "n**2": "has '*' where a name",
    "1.5": "has '.' where one of",
    "(n": "lacks a closing bracket",
    "n)": "has ')' where one of",
    "max(n)": "has '(' where one of",
    "{a.b}": "has '{' where a name",
    "##n": "twice",
    "#_": "matches anything already",
    "_n+1": "has no value",
    "rows=": "ends too soon",
    str(2**63): "does not fit",
    "+".join("n" * 33): "more than 64",
    "n " * 33: "limit of 32",
    "... " + "n " * 17: "at most 16 axes",
}


@pytest.mark.parametrize("text", MALFORMED)
def test_a_malformed_shape_says_why(text):
    with pytest.raises(ShapeError, match=re.escape(MALFORMED[text])):
        parse(text)


@pytest.mark.fuzz
@given(st.text() | st.lists(st.sampled_from([*"n1_#*=+-/%(){} \n\0²", "...", "{n}"])).map("".join))
def test_any_text_is_refused_or_gives_steps_that_leave_one_value(text):
    with suppress(ShapeError):
        for axis in parse(text).axes:
            depth = 0
            for step in axis.steps:
                depth += -1 if step.operation in model.PRECEDENCE else 1
                assert depth > 0
            assert depth == bool(axis.steps)


def tree_of(axis):
    stack = [axis.name or None]
    for operation, operand in axis.steps:
        if operation in model.PRECEDENCE:
            stack[-2:] = [(operation, *stack[-2:])]
        else:
            stack.append(f"{{{operand}}}" if operation == "parameter" else operand)
    return stack[-1]


@pytest.mark.fuzz
@given(model.kernels())
def test_a_shape_is_read_as_it_was_spelt(kernel):
    for shape in (*kernel.arrays, *kernel.results):
        axes = parse(model.spell(shape)).axes
        assert tuple((tree_of(axis), axis.is_variadic, axis.broadcasts) for axis in axes) == shape


@pytest.mark.fuzz
@given(st.data())
def test_results_have_the_shapes_that_the_model_gives(data):
    kernel = data.draw(model.kernels())
    shapes, integers = data.draw(model.calls(kernel))
    described = description(modelled(kernel)).signature("kernel")
    arguments = described, {f"x{index}": shape for index, shape in enumerate(shapes)}, integers
    try:
        model.match(kernel._replace(results=()), shapes, integers)
    except model.RefusedError:
        with suppress(ArgumentValueError):  # Only the call has to notice, but nothing else may go wrong.
            result_shapes(*arguments)
        return
    try:
        expected = model.match(kernel, shapes, integers)
    except model.RefusedError:
        with pytest.raises(ArgumentValueError, match="out"):
            result_shapes(*arguments)
    else:
        assert list(result_shapes(*arguments).values()) == expected


def test_results_are_sized_from_symbols_without_testing_them():
    class Symbol(str):
        __eq__ = __bool__ = __lt__ = None

        def __add__(self, other):
            return Symbol(f"({self}+{other})")

        def __floordiv__(self, other):
            return Symbol(f"({self}//{other})")

    kernel = signature(
        out=new_array("*b d/2+{block}"), w=array("#d"), x=array("*b d"), block=(INT, "ffffffff")
    )
    shapes = {"x": list(map(Symbol, "pqr")), "w": [Symbol("s")]}
    assert " ".join(result_shapes(kernel, shapes, {})["out"]) == "p q ((r//2)+-1)"


def test_an_array_in_a_struct_gives_a_name_its_value():
    kernel = signature(step=struct("Step", weights=holder("anywhere", array("n"))), out=new_array("n n"))
    assert result_shapes(kernel, {"step.weights": (3,)}, {}) == {"out": (3, 3)}


UNSUITABLE = {
    "x: in the shape 'n,', axes are": {"x": array("n,")},
    "y: .* n is one axis in one place": {"x": array("n"), "y": array("*n")},
    "x: .* nothing gives n its value": {"x": array("n+1")},
    "out: .* nothing gives a its value": {"x": holder("optional", array("a")), "out": new_array("a")},
    "out: .* nothing gives b its value": {"x": holder("list", array("*b")), "out": new_array("*b")},
    "out: .* nothing gives c its value": {
        "x": array("#c"),
        "y": holder("optional", array("c")),
        "out": new_array("c"),
    },
    r"out: .* for the parameter, write \{k\}": {"k": INT, "out": new_array("k")},
    "out: .* _ does not say": {"out": new_array("_")},
    r"out: .* \.\.\. does not say": {"out": new_array("...")},
    "out: .* #n does not say": {"x": array("n"), "out": new_array("#n")},
    r"x: .* \{a\} names no integer parameter": {"a": FLOAT, "x": array("{a}")},
    "out: a NewArray can only be": {"out": holder("optional", new_array(None))},
    "x: .* counted other axes": {"x": array("n") | {"count": 2}},
}


@pytest.mark.parametrize("problem", UNSUITABLE)
def test_a_shape_that_does_not_suit_its_signature_is_refused(problem):
    with pytest.raises(LoadError, match=f"k.so: kernel, parameter {problem}"):
        signature(**UNSUITABLE[problem])


def test_a_malformed_shape_fails_the_build(tmp_path):
    kernels = support.kernel("halve", 'InArray<float, "n/"> x') + support.kernel(
        "grow", 'NewArray<int, "größe"> y'
    )
    with pytest.raises(
        BuildError, match=r"grow, parameter y: .* größe its value.*\nhalve, parameter x: .*'n/'"
    ):
        cached_build(support.source(tmp_path / "wrong.cu", kernels), target="cpu")
