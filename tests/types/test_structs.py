"""Structs by value and in buffers."""

import collections
import ctypes
import dataclasses
import itertools
import pickle

import numpy as np
import pytest

import icffi

PADDED = {"tag": 66, "weight": 2.5, "quad": (1, 2, 3, 4), "tail": 9}
FIELDS = [
    ("tag", ctypes.c_char),
    ("weight", ctypes.c_double),
    ("quad", ctypes.c_int32 * 4),
    ("tail", ctypes.c_int16),
    ("_padding", ctypes.c_char * 14),  # ctypes does not know that int4 aligns the struct to 16
]


def structure(*fields, **attributes):
    return type(
        "Mirror",
        (ctypes.Structure,),
        {**attributes, "_layout_": "ms" if "_pack_" in attributes else "gcc-sysv", "_fields_": fields},
    )


def seen_with(lib, padded):
    seen = np.full(5, np.nan)
    lib.char_then_padded(65, padded, seen)
    return seen.tolist()


FORMS = {
    "dict": lambda types: PADDED,
    "reversed dict": lambda types: dict(reversed(PADDED.items())),
    "OrderedDict": lambda types: collections.OrderedDict(PADDED),
    "lib.types": lambda types: types.Padded(66, 2.5, (1, 2, 3, 4), tail=9),
    "dataclass": lambda types: dataclasses.make_dataclass("Own", PADDED)(**PADDED),
    "dataclass with slots": lambda types: dataclasses.make_dataclass("Own", PADDED, slots=True)(**PADDED),
    "ctypes": lambda types: structure(*FIELDS)(*PADDED.values()),
    "NumPy record": lambda types: np.array([tuple(PADDED.values())], types.Padded.dtype)[0],
}


@pytest.mark.parametrize("form", FORMS)
def test_a_padded_struct_after_a_char_arrives_whole(lib, form):
    assert seen_with(lib, FORMS[form](lib.types)) == [65, 66, 2.5, 4, 9]


def test_a_packed_struct(lib):
    for packed in ({"tag": 1, "weight": 2.5}, structure(*FIELDS[:2], _pack_=1)(1, 2.5)):
        seen = np.zeros(2)
        lib.packed(0, packed, seen)
        assert seen.tolist() == [1, 2.5]


def test_a_struct_that_changes_between_calls_is_read_again(cpu_lib):
    padded = cpu_lib.types.Padded(66, 2.5, [1, 2, 3, 4])
    assert seen_with(cpu_lib, padded) == [65, 66, 2.5, 4, -3]
    padded.weight, padded.quad[3] = 0.5, 8
    assert seen_with(cpu_lib, padded) == [65, 66, 0.5, 8, -3]


def test_the_last_call_has_no_effect_on_the_next(cpu_lib):
    """The dispatcher expects the keys, and the dataclass, that it saw last."""
    for order in itertools.permutations(PADDED):
        assert seen_with(cpu_lib, {name: PADDED[name] for name in order}) == [65, 66, 2.5, 4, 9]
        assert seen_with(cpu_lib, {name: PADDED[name] for name in order if name != "tail"})[-1] == -3
        with pytest.raises(icffi.ArgumentTypeError, match="is missing tag"):
            seen_with(cpu_lib, {name: PADDED[name] for name in order if name != "tag"})

    own = dataclasses.make_dataclass("Own", PADDED)
    noted = own(**PADDED)
    noted.note = "no field"
    doubled = type(
        "Doubled",
        (own,),
        {"tail": property(lambda self: 18, lambda self, value: vars(self).update(tail=value))},
    )
    for padded, tail in ((own(**PADDED), 9), (noted, 9), (doubled(**PADDED), 18), (doubled(**PADDED), 18)):
        assert seen_with(cpu_lib, padded) == [65, 66, 2.5, 4, tail]


def test_a_struct_holds_buffers_structs_arrays_and_defaults(lib):
    x, out = np.arange(3, dtype=np.float32), np.zeros(3, np.float32)
    lib.run_job({"in": x, "out": out, "corners": [{"x": 2}, {"x": 0}]})
    assert out.tolist() == [741.5, 743.5, 745.5]

    point, on_device = lib.types.Point, icffi.zeros(3)
    job = lib.types.Job(icffi.to_device(x), on_device, [point(2), point(0, 4)])
    assert (job.grid, job.mode) == (((1, 2, 3), (4, 5, 6)), lib.types.Mode.exact)
    lib.run_job(job)
    assert on_device.numpy().tolist() == [744, 746, 748]
    lib.run_job(dataclasses.replace(job, grid=np.ones((2, 3), np.int32), mode="fast", bias=x))
    assert on_device.numpy().tolist() == [14, 17, 20]


def test_a_nested_default_is_the_outer_struct_s_and_is_not_shared(cpu_lib):
    line, point = cpu_lib.types.Line, cpu_lib.types.Point
    line().start.x = 9
    assert cpu_lib.echo_line({}) == cpu_lib.echo_line(line()) == line(point(1, 2), point(3, 4))
    assert cpu_lib.echo_line({"end": {"x": 5}}).end == point(5, 1.5)  # as Line{.end = {5}} in C++


def test_structs_and_enums_can_be_sent_to_another_process(cpu_lib, run_python, tmp_path):
    x, path = np.arange(3, dtype=np.float32), tmp_path / "job"
    job = cpu_lib.types.Job(x, x.copy(), [cpu_lib.types.Point(2)] * 2)
    script = f"""
        import pickle
        lib, job = pickle.loads(open({str(path)!r}, "rb").read())
        lib.run_job(job)
        print(job.out.tolist(), type(job) is lib.types.Job, job.mode is lib.types.Mode.exact)
    """
    path.write_bytes(pickle.dumps((cpu_lib, job)))
    assert run_python(script).stdout == "[741.5, 743.5, 745.5] True True\n"


def test_a_ctypes_struct_holds_raw_buffers(lib):
    x, y = icffi.to_device(np.arange(3, dtype=np.float32)), icffi.zeros(3)
    icffi.synchronize()  # Raw addresses carry no stream.
    pair = structure(("x", icffi.BufferDesc), ("y", icffi.BufferDesc))
    lib.copy_pair(pair(icffi.BufferDesc(x.ptr, 3), icffi.BufferDesc(y.ptr, 3)))
    icffi.synchronize()
    assert y.numpy().tolist() == [0, 1, 2]


def test_a_struct_larger_than_the_stack_frame(lib):
    seen = np.zeros(2)
    lib.table_ends({"entries": range(7, 5007)}, seen)
    assert seen.tolist() == [7, 5006]


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"mood": 1}, TypeError, r"job has no field 'mood' \(did you mean 'mode'"),
        ({3: 1}, TypeError, "job has no field 3"),
        ({"in_": np.zeros(3, np.float32)}, TypeError, "job got one field under two spellings"),
        ({"corners": [{"x": 1}, {"y": 1}]}, TypeError, r"job.corners\[1\] is missing x"),
        ({"corners": [{"x": 1}, {"x": "1"}]}, TypeError, r"job.corners\[1\].x takes a real number"),
        ({"corners": [{"x": 1}, (1, 2)]}, TypeError, r"job.corners\[1\] takes a dict, a dataclass"),
        ({"corners": [{"x": 1}]}, ValueError, "job.corners takes 2 items, got 1"),
        ({"grid": [[1, 2, 3], [4, 5, 2**31]]}, ValueError, r"job.grid\[1\]\[2\] takes"),
        ({"grid": np.zeros((3, 2), np.int32)}, ValueError, r"job.grid takes shape \(2, 3\), got \(3, 2\)"),
        ({"out": np.zeros(3)}, TypeError, "job.out takes an array of float32"),
        ({"mode": 3}, ValueError, "job.mode takes a Mode"),
    ],
)
def test_a_wrong_field_is_named(cpu_lib, change, error, words):
    job = {"in": np.zeros(3, np.float32), "out": np.zeros(3, np.float32), "corners": [{"x": 1}] * 2}
    cpu_lib.run_job(job)
    with pytest.raises(error, match=f"run_job: parameter {words}") as refusal:
        cpu_lib.run_job({**job, **change})
    assert isinstance(refusal.value, icffi.Error)


def test_a_class_is_no_instance(cpu_lib):
    with pytest.raises(icffi.ArgumentTypeError, match="takes a dict, a dataclass"):
        seen_with(cpu_lib, cpu_lib.types.Padded)


MISLAID = {
    "Padded is 48 bytes in C++ but 40 here": FIELDS[:4],
    "Padded.weight is double in C++ but int64 here": [FIELDS[0], ("weight", ctypes.c_int64), *FIELDS[2:]],
    "Padded.tag is at offset 0 in C++ but 8 here": [FIELDS[1], FIELDS[0], *FIELDS[2:]],
    "Padded.tail is missing here": [*FIELDS[:3], ("_padding", ctypes.c_char * 16)],
    "Padded.stale is not in C++": [*FIELDS[:4], ("stale", ctypes.c_char * 14)],
    "has a bit field": [*FIELDS[:3], ("tail", ctypes.c_int16, 3), FIELDS[4]],
    "Padded.tail is int16_t in C++": [*FIELDS[:3], ("tail", ctypes.c_wchar_p), ("_rest", ctypes.c_int64)],
}


@pytest.mark.parametrize("words", MISLAID)
def test_a_ctypes_struct_with_another_layout_is_refused(cpu_lib, words):
    for _ in range(2):  # A refusal must not count as a check.
        with pytest.raises(icffi.AbiError, match="char_then_padded: parameter padded") as refusal:
            seen_with(cpu_lib, structure(*MISLAID[words])())
        assert words in str(refusal.value)


def test_a_buffer_of_structs_takes_a_structured_array(lib):
    points = np.array([(1, 2), (3, 4)], [("x", "f4"), ("y", "f4")])
    flipped, on_device = np.zeros(2, lib.types.Point.dtype), icffi.empty(2, lib.types.Point.dtype)
    lib.flip(points, flipped)
    lib.flip(icffi.to_device(points), on_device)
    assert flipped.tolist() == on_device.numpy().tolist() == [(2, 1), (4, 3)]


@pytest.mark.parametrize(
    ("dtype", "error", "words"),
    [
        ([("y", "f4"), ("x", "f4")], icffi.AbiError, r"Point.x is at offset 0 in C\+\+ but 4 here"),
        ([("x", "f4"), ("y", "i4")], icffi.AbiError, r"Point.y is float in C\+\+ but int32 here"),
        ([("x", "f4"), ("y", ">f4")], icffi.ArgumentTypeError, "swapped bytes"),
        ([("x", "f4"), ("y", "f4"), ("z", "f4")], icffi.AbiError, r"8 bytes in C\+\+ but 12 here"),
        ("f4", icffi.ArgumentTypeError, "takes an array of lib.types.Point.dtype, got float32"),
    ],
)
def test_a_structured_array_with_another_layout_is_refused(cpu_lib, dtype, error, words):
    with pytest.raises(error, match=words):
        cpu_lib.flip(np.zeros(2, dtype), np.zeros(2, cpu_lib.types.Point.dtype))
