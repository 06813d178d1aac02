"""Descriptions written by hand, for tests that need many signatures and no compiler."""

import json

from signatures.shape_model import INTEGERS, spell

from icffi.abi.description import Description
from icffi.abi.dtypes import ELEMENTS


def scalar(name):
    return {"kind": "scalar", "name": name, "size": ELEMENTS[name].size, "align": ELEMENTS[name].align}


FLOAT, INT, LONG = scalar("float"), scalar("int32_t"), scalar("int64_t")
STR = {"kind": "str", "size": 16, "align": 8}


def buffer(element):
    node = {"kind": "buffer", "access": "in", "size": 16, "align": 8}
    return node | ({"element": scalar(element)} if element else {})


def array(shape, access="in", element=FLOAT):
    words = ["..."] if shape is None else shape.split()
    is_variadic = any(word.rpartition("=")[2].lstrip("#").startswith(("*", "...")) for word in words)
    count = 16 if is_variadic else len(words)
    node = {"kind": "tensor", "access": access, "layout": "contiguous", "count": count, "element": element}
    node |= {"size": 8 + 8 * (count + is_variadic + (shape is None)), "align": 8}
    return node | ({"variadic": 1} if is_variadic else {}) | ({} if shape is None else {"shape": shape})


def new_array(shape):
    return array(shape, "new")


def holder(kind, element):
    has_flag = kind in ("optional", "anywhere")
    size = element["size"] + element["align"] if has_flag else 8 if kind == "result" else 16
    return {"kind": kind, "element": element, "size": size, "align": element["align"] if has_flag else 8}


def struct(name, **fields):
    """Of fields whose sizes are multiples of 8."""
    members, size = [], 0
    for own, type_ in fields.items():
        members.append({"name": own, "offset": size, "type": type_})
        size += type_["size"]
    return {"kind": "struct", "name": name, "size": size, "align": 8, "members": members}


def handle(name):
    return {"kind": "handle", "name": name, "size": 16, "align": 8}


def entry(name="kernel", /, **parameters):
    """Each parameter is a type, or a type and its default's bytes in hex."""
    pairs = [each if isinstance(each, tuple) else (each, None) for each in parameters.values()]
    return {
        "kind": "kernel",
        "name": name,
        "text": ", ".join(["LaunchParams", *(f"T {each}" for each in parameters)]),
        "architectures": "",
        "only": "",
        "types": [{"kind": "launch_params", "size": 40, "align": 8}, *(type_ for type_, _ in pairs)],
        "defaults": [None, *(default for _, default in pairs)],
    }


def description(*entries):
    return Description(
        json.dumps({"format": 2, "abi": 1, "target": "cpu", "entries": entries}).encode(), "k.so"
    )


def signature(**parameters):
    return description(entry(**parameters)).signature("kernel")


def modelled(kernel):
    """The entry for a Kernel of signatures/shape_model.py."""
    arrays = {f"x{index}": array(spell(shape)) for index, shape in enumerate(kernel.arrays)}
    results = {f"out{index}": new_array(spell(shape)) for index, shape in enumerate(kernel.results)}
    return entry(**arrays, **results, **dict.fromkeys(INTEGERS, LONG))
