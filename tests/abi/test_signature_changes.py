"""The gate on shapes, results, defaults, handles and generics, between descriptions written by hand."""

from contextlib import suppress

import pytest
from abi.described import (
    FLOAT,
    INT,
    LONG,
    STR,
    array,
    buffer,
    description,
    entry,
    handle,
    holder,
    modelled,
    new_array,
    scalar,
    struct,
)
from hypothesis import given
from hypothesis import strategies as st
from signatures import shape_model as model

from icffi.abi import lock
from icffi.abi.compare import compare
from icffi.abi.record import record_of
from icffi.errors import LoadError


def changes(old, new):
    """Between two lists of entries, of which the old goes through a lock file."""
    before, after = (record_of(description(*entries)) for entries in (old, new))
    reread = lock.loads(lock.dumps(before).encode(), "abi.json")
    assert reread == before
    return compare(reread, after)


def assert_listed(found, expected):
    pairs = [line.split(": ", 1) for line in expected]
    assert [change.verdict for change in found] == [verdict for verdict, _ in pairs], found
    for change, (_, words) in zip(found, pairs, strict=True):
        assert words in str(change)


def with_shapes(text):
    """As "a b, b -> a": the arrays' shapes, and then the results'."""
    arrays, _, results = text.partition(" -> ")
    parameters = {f"x{index}": array(shape) for index, shape in enumerate(arrays.split(", "))}
    return entry(**parameters, **({"out": new_array(results)} if results else {}), k=LONG)


LOOSER, TIGHTER, RESULT = "compatible: admits more", "breaking: may refuse", "breaking: out: may have another"
SHAPES = [
    ("*b d, d -> *b d", "*rows  w, width=w -> *rows w", []),
    ("n m -> m", "m n -> n", []),
    ("n, _ ...", "_, m *rest", []),
    ("n, 2*n+{k} -> n+1", "m, {k}+m*2 -> 1+m", []),
    ("#*b, #*b -> *b", "*#c, *#c -> *c", []),
    ("n, n -> n", "n, m -> m", [LOOSER]),
    ("n, n -> n", "n, #n -> n", [LOOSER]),
    ("*b, *b -> *b", "#*b, #*b -> *b", [LOOSER]),
    ("4 -> 4", "n -> n", [LOOSER]),
    ("n, 1", "n, #n", [LOOSER]),
    ("n, n/2", "n, _", [LOOSER]),
    ("*b d -> *b d", "*b -> *b", [LOOSER]),
    ("n, m", "n, n", [TIGHTER]),
    ("n", "4", [TIGHTER]),
    ("n, #n", "n, n", [TIGHTER]),
    ("#n, #m", "#n, #n", [TIGHTER]),
    ("...", "... _", [TIGHTER]),
    ("*b d, d", "d *b, d", [TIGHTER]),
    ("n, n//2", "n, n/2", [TIGHTER]),
    ("n -> n", "n -> n+1", [RESULT]),
    ("n m -> n", "m n -> n", [RESULT]),
    ("#n, #n -> n", "#n, _ -> n", [RESULT, LOOSER]),
    ("n", "n m", ["breaking: x0: retyped"]),
    ("n", "*n", ["breaking: x0: retyped"]),
]


@pytest.mark.parametrize(("old", "new", "expected"), SHAPES)
def test_a_change_of_shapes_is_judged(old, new, expected):
    assert_listed(changes([with_shapes(old)], [with_shapes(new)]), expected)


@st.composite
def edited(draw, kernel):
    """With one word of one array replaced."""
    arrays = [list(shape) for shape in kernel.arrays]
    shape, at = draw(st.sampled_from([(shape, at) for shape in arrays for at in range(len(shape))]))
    is_variadic = shape[at].is_variadic
    tree = draw(
        st.sampled_from([None, shape[at].tree, *(model.VARIADICS if is_variadic else (*model.NAMES, 1, 2))])
    )
    shape[at] = model.Word(tree, is_variadic, tree is not None and draw(st.booleans()))
    return kernel._replace(arrays=arrays)


@pytest.mark.fuzz
@given(st.data())
def test_shapes_that_pass_the_gate_keep_every_call_and_result(data):
    old = data.draw(model.kernels().filter(lambda kernel: any(kernel.arrays)))
    new = data.draw(edited(old))
    with suppress(LoadError):  # The edit may have left a name with no value.
        if all(change.verdict == "compatible" for change in changes([modelled(old)], [modelled(new)])):
            for call in data.draw(st.lists(model.calls(old), min_size=3, max_size=3)):
                try:
                    results = model.match(old, *call)
                except model.RefusedError:
                    continue
                assert model.match(new, *call) == results


TENSOR = {key: value for key, value in array("_ _").items() if key != "shape"}
OPTIONAL = holder("optional", INT)
ONE, TWO, SOME_TWO = "01000000", "02000000", "0200000001------"
# name: the old type of x, the new one, and every change that must be listed
PARAMETERS = {
    "tensor_to_array": (TENSOR, array("m n"), []),
    "tensor_to_square": (TENSOR, array("n n"), [TIGHTER]),
    "more_views": (
        *(array("*b") | {"layout": each} for each in ("rows", "strided")),
        ["compatible: more views"],
    ),
    "items_alike": (holder("list", array("_")), holder("list", array("n")), [TIGHTER]),
    "items_unlike": (holder("list", array("n")), holder("list", array("_")), [LOOSER]),
    "in_a_struct": (*(struct("S", a=array("n"), b=array(each)) for each in "mn"), ['breaking: to x.b "n"']),
    "returned": (array("3", "out"), new_array("3"), ["breaking: now returned"]),
    "sized_by_wrapper": (new_array("3"), new_array(None), ["breaking: retyped"]),
    "anywhere": (buffer("float"), holder("anywhere", buffer("float")), ["breaking: retyped"]),
    "written_anywhere": (
        *(holder("anywhere", array("n", each)) for each in ("in", "out")),
        ["breaking: writable"],
    ),
    "other_handle": (handle("a::Plan"), handle("b::Plan"), ["breaking: retyped from Handle<a::Plan>"]),
    "other_compiler": (handle("{anonymous}::Plan"), handle("_GLOBAL__N__1a_k_cu::Plan"), []),
    "struct_named_like_ours": (struct("Str", a=LONG), STR, ["breaking: retyped"]),
    "default_added": (INT, (INT, ONE), ["compatible: its default was none, and is now 1"]),
    "default_changed": ((INT, ONE), (INT, TWO), ["breaking: its default was 1, and is now 2"]),
    "default_removed": ((INT, ONE), INT, ["breaking: and is now none"]),
    "text_changed": ((STR, ""), (STR, "c3a9"), ["breaking: its default was '', and is now 'é'"]),
    "none_written_out": (OPTIONAL, (OPTIONAL, "00" * 8), []),
    "no_longer_none": (OPTIONAL, (OPTIONAL, SOME_TWO), ["breaking: its default was none, and is now 2"]),
}


@pytest.mark.parametrize("name", PARAMETERS)
def test_a_change_of_a_parameter_is_judged(name):
    old, new, expected = PARAMETERS[name]
    assert_listed(changes([entry(x=old)], [entry(x=new)]), expected)


@pytest.mark.parametrize("added", [OPTIONAL, (INT, ONE)])
def test_a_new_parameter_that_python_may_leave_out_breaks_c(added):
    assert_listed(changes([entry(x=INT)], [entry(x=INT, y=added)]), ["breaking: but C must pass it"])


def test_a_kernel_may_gain_its_symbol_but_not_lose_it():
    plain, hidden = [entry()], [entry() | {"exported": 0}]
    assert_listed(changes(plain, hidden) + changes(hidden, plain), ["breaking: lost", "compatible: gained"])


def overload_set(members, exported=1):
    entries = [entry(name, **parameters) | {"exported": exported} for name, parameters in members.items()]
    return [*entries, entry("f") | {"kind": "overloads", "text": ", ".join(members)}]


def generic(types, parameter):
    return overload_set({f"f_{cxx}": {"x": parameter(scalar(cxx))} for cxx in types.split()}, exported=0)


def shaped(element):
    return array("n", element=element)


GROWN = ["compatible: members", "compatible: added"]
TAKEN = ["breaking: may take over"]


@pytest.mark.parametrize(
    ("old", "new", "parameter", "expected"),
    [
        ("float double", "float __half double", shaped, GROWN),
        ("float double", "double float", shaped, ["compatible: members"]),
        ("float double", "float", shaped, ["breaking: members", "breaking: f_double: removed"]),
        ("float", "float double", lambda element: element, TAKEN + GROWN),
        ("float", "float double", lambda element: array("3", "new", element), GROWN),
        ("float double", "double float", lambda element: array("3", "new", element), TAKEN + GROWN[:1]),
    ],
)
def test_a_generic_may_gain_types_that_take_no_call(old, new, parameter, expected):
    assert_listed(changes(generic(old, parameter), generic(new, parameter)), expected)


DOUBLE = scalar("double")
# name: the parameters of a set's member and of one added after it, and whether that may take calls from it
NEWCOMERS = {
    "needs_a_default": ({"x": FLOAT}, {"x": DOUBLE, "y": (INT, ONE)}, False),
    "needs_none": ({"x": FLOAT, "y": (INT, ONE)}, {"x": FLOAT}, True),
    "both_need_one": ({"x": FLOAT, "y": OPTIONAL}, {"x": DOUBLE, "z": (STR, "")}, True),
    "with_a_result": ({"x": FLOAT}, {"x": DOUBLE, "out": new_array("3")}, True),
    "other_handle": ({"h": handle("A"), "x": FLOAT}, {"h": handle("B"), "x": DOUBLE}, False),
    "same_handle": ({"h": handle("A"), "x": FLOAT}, {"h": handle("A"), "x": DOUBLE}, True),
    "too_few_axes": ({"a": array("n"), "x": FLOAT}, {"a": array("... m n"), "x": DOUBLE}, False),
    "any_rank": ({"a": array("m n"), "x": FLOAT}, {"a": array("... n"), "x": DOUBLE}, True),
    "text_for_number": ({"x": FLOAT}, {"x": STR}, False),
}


@pytest.mark.parametrize("name", NEWCOMERS)
def test_a_new_member_may_take_over_calls(name):
    first, added, takes = NEWCOMERS[name]
    found = changes(overload_set({"one": first}), overload_set({"one": first, "two": added}))
    assert_listed(found, TAKEN * takes + GROWN)


def test_a_member_with_looser_shapes_may_take_over_calls():
    old, new = (overload_set({"one": {"x": array(shape)}, "two": {"x": array("4")}}) for shape in "3n")
    assert_listed(changes(old, new), [*TAKEN, LOOSER])


@pytest.mark.parametrize(
    ("kernel", "format_"),
    [
        (entry(x=TENSOR, y=OPTIONAL), 1),
        (entry(x=struct("S", a=array("n"))), 2),
        (entry(x=holder("list", STR)), 2),
        (entry(x=new_array(None)), 2),
        (entry(x=(INT, ONE)), 2),
        (entry() | {"exported": 0}, 2),
    ],
)
def test_a_lock_has_the_oldest_format_that_can_hold_it(kernel, format_):
    assert f'"format": {format_},' in lock.dumps(record_of(description(kernel)))
