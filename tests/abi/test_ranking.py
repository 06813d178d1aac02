"""Which members of an overload set a call may go to, and in what order."""

import enum
from fractions import Fraction

import numpy as np
import pytest
from abi.described import FLOAT, INT, LONG, STR, array, buffer, handle, holder, new_array, scalar, signature

from icffi.abi.dtypes import ELEMENTS
from icffi.abi.ranking import Given, given_for, ranked

DOUBLE, NONE = scalar("double"), Given("none")
MODE = {"kind": "enum", "name": "Mode", "size": 4, "align": 4, "element": INT}
STRUCT = {"kind": "struct", "name": "S", "size": 4, "align": 4}


def of(cxx, rank=1):
    return Given("array", ELEMENTS[cxx].code, rank)


LISTS = [holder("list", buffer("float")), holder("list", buffer("double")), holder("host_in", DOUBLE)]
VALUES = [FLOAT, DOUBLE, INT, LONG, MODE, STR, STRUCT, scalar("float2")]
# name: each member's one parameter, the argument, and the ranking
CASES = {
    "dtype": ([buffer(None), buffer("float4"), buffer("double"), buffer("float")], of("float"), [3, 1, 0]),
    "rank": ([array("n"), array("*b n m k"), array("... n"), array("n m")], of("float", 2), [2, 3]),
    "too_many_axes": ([array("..."), buffer("float")], of("float", 17), [1]),
    "anywhere": ([buffer(None), holder("anywhere", buffer("float"))], of("float"), [1, 0]),
    "raw": ([array("n"), buffer(None), buffer("double")], Given("raw"), [2, 1]),
    "float": (VALUES, given_for(float), [1, 0]),
    "float32": (VALUES, given_for(np.float32), [0, 1]),
    "int": (VALUES, given_for(int), [3, 2, 0, 1, 4]),
    "complex": (VALUES, given_for(complex), [7]),
    "str": (VALUES, given_for(str), [4, 5]),
    "dict": (VALUES, given_for(dict), [6]),
    "tuple": (VALUES, Given("sequence", item=given_for(float)), [7]),
    "enum": ([MODE, INT, STR], given_for(enum.IntEnum), [0, 1]),
    "fraction": ([STRUCT, FLOAT], given_for(Fraction), [1]),
    "none": ([FLOAT, holder("optional", FLOAT)], given_for(type(None)), [1]),
    "no_array": ([holder("optional", buffer(each)) for each in (None, "float")], NONE, [1, 0]),
    "list": (LISTS, Given("sequence", item=of("double")), [1]),
    "empty_list": (LISTS, Given("sequence"), [0, 1, 2]),
    "host_array": (LISTS, of("double"), [2]),
    "handle": ([handle("a::Plan"), handle("b::Plan")], Given("handle", name="b::Plan"), [1]),
}


@pytest.mark.parametrize("name", CASES)
def test_members_are_ranked_alike_by_position_and_by_keyword(name):
    types, given, expected = CASES[name]
    members = [signature(x=type_) for type_ in types]
    assert ranked(members, [given]) == ranked(members, [], [("x", given)]) == expected


def test_a_member_that_needs_no_default_comes_first():
    members = [signature(x=buffer("float"), bias=holder("optional", FLOAT)), signature(x=buffer(None))]
    assert ranked(members, [of("float")]) == [1, 0]
    assert ranked(members, [of("float"), NONE]) == [0]


def test_a_new_array_is_passed_only_by_name():
    members = [signature(out=array("2", "new", each), n=INT) for each in (FLOAT, DOUBLE)]
    number = given_for(int)
    assert ranked(members, [number]) == ranked(members, [number], [("out", NONE)]) == [0, 1]
    assert ranked(members, [number], [("out", of("double"))]) == [1]
    assert ranked([signature(n=INT, out=new_array("2"))], [number, of("float")]) == []


def test_an_argument_that_is_missing_repeated_or_unknown_fits_no_member():
    members, number = [signature(a=INT, b=INT)], given_for(int)
    fitting = [name for name in "abc" if ranked(members, [number], [(name, number)])]
    assert (fitting, ranked(members, [number])) == (["b"], [])
