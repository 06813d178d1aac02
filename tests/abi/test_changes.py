"""Every kind of change, between two real builds of one library."""

import pytest
from abi.support import kernel, source

from icffi.abi import lock
from icffi.abi.compare import compare
from icffi.abi.record import Callee, record_of
from icffi.abi.signature import Signature
from icffi.testing import describe

# name: the old parameters, the new ones, and every change that must be listed
PARAMETERS = {
    "respelt": ("int n, In<float> x", "const int32_t n, BufferDesc<const float> x", []),
    "retyped": ("int n", "float n", ["breaking: n: retyped from int32_t to float"]),
    "unsigned": ("int n", "unsigned n", ["breaking: n: retyped from int32_t to uint32_t"]),
    "element": ("In<float> x", "In<tf32> x", ["breaking: x: retyped from In<float> to In<icffi::tf32>"]),
    "renamed": ("int n", "int count", ["breaking: n: renamed to count"]),
    "reordered": (
        "int a, int b",
        "int b, int a",
        ["breaking: a: reordered from position 1 to 2", "breaking: b: reordered from position 2 to 1"],
    ),
    "inserted": ("int a, int b", "int a, float c, int b", ["breaking: c: added, as float"]),
    "dropped": ("int a, int b, int c", "int a, int c", ["breaking: b: removed"]),
    "writable": ("In<int> x", "Out<int> x", ["breaking: x: made writable"]),
    "writable_inside": ("List<In<int>> x", "List<Overwrite<int>> x", ["breaking: x: made writable"]),
    "writable_tensor": ("InTensor<int, 1> x", "OutTensor<int, 1> x", ["breaking: x: made writable"]),
    "read_only": ("Out<int> x", "In<int> x", ["breaking: x: no longer written"]),
    "overwritten": ("Out<int> x", "Overwrite<int> x", ["breaking: x: treats what it held before"]),
    "updated": ("Overwrite<int> x", "Out<int> x", ["breaking: x: treats what it held before"]),
    "on_host": ("In<int> x", "HostIn<int> x", ["breaking: x: retyped"]),
    "rank": ("InTensor<int, 1> x", "InTensor<int, 2> x", ["breaking: x: retyped"]),
    "more_views": ("InTensor<int, 2, Rows> x", "InTensor<int, 2, Strided> x", ["compatible: x: admits more"]),
    "fewer_views": ("InTensor<int, 2, Strided> x", "InTensor<int, 2, Rows> x", ["breaking: x: retyped"]),
    "gains_strides": ("InTensor<int, 2> x", "InTensor<int, 2, Rows> x", ["breaking: x: retyped"]),
    "optional": ("In<int> x", "Optional<In<int>> x", ["breaking: x: retyped"]),
    "result": ("Result<int> r", "Result<int64_t> r", ["breaking: r: retyped"]),
}


def struct(body, fields, name="S"):
    return f"struct {name} {{ {body} }}; ICFFI_STRUCT({name}, {fields})"


def enum(values, integer="int"):
    return f"enum class S : {integer} {{ {values} }};"


def nested(body):
    return struct(body, "a", "Inner") + struct("Inner inner[2];", "inner")


# name: the old definition of S, the new one, and every change that must be listed
TYPES = {
    "listed_otherwise": (struct("char a; int b = 1;", "a, b"), struct("char a; int b = 1;", "b, a"), []),
    "swapped": (
        struct("int a, b;", "a, b"),
        struct("int b, a;", "a, b"),
        ["breaking: a: moved from offset 0 to 4", "breaking: b: moved from offset 4 to 0"],
    ),
    "resized": (
        struct("int a[2];", "a"),
        struct("int a[3];", "a"),
        ["breaking: S: resized from 8 to 12", "breaking: a: retyped from int32_t[2] to int32_t[3]"],
    ),
    "into_padding": (
        struct("int a; char b;", "a, b"),
        struct("int a; char b, c;", "a, b, c"),
        ["breaking: c: added"],
    ),
    "field_renamed": (struct("int a;", "a"), struct("int b;", "b"), ["breaking: a: renamed to b"]),
    "realigned": (struct("int a[2];", "a"), struct("alignas(8) int a[2];", "a"), ["breaking: S: realigned"]),
    "struct_renamed": (
        struct("int a;", "a"),
        struct("int a;", "a", "T") + "using S = T;",
        ["breaking: s: retyped from Optional<S> to Optional<T>"],
    ),
    "copied": (
        struct("int a;", "a"),
        struct("int a; S(const S& other) : a(other.a) {}", "a"),
        ["breaking: S: gained a copy constructor"],
    ),
    "default_changed": (
        struct("float a = 1.5;", "a"),
        struct("float a = 2;", "a"),
        ["breaking: a: its default was 1.5, and is now 2.0"],
    ),
    "default_removed": (struct("int a = 0;", "a"), struct("int a;", "a"), ["breaking: a: its default was 0"]),
    "default_added": (
        struct("int a;", "a"),
        struct("int a = 3;", "a"),
        ["compatible: a: its default was none"],
    ),
    "deep": (nested("int a;"), nested("float a;"), ["breaking: struct Inner, field a: retyped"]),
    "deep_writable": (nested("In<int> a;"), nested("Out<int> a;"), ["breaking: a: made writable"]),
    "value_added": (enum("a"), enum("a, b"), ["compatible: b: added, as 1"]),
    "value_removed": (enum("a, b"), enum("a"), ["breaking: b: removed"]),
    "value_renamed": (enum("a, b"), enum("a, c"), ["breaking: b: renamed to c"]),
    "value_inserted": (
        enum("a, b"),
        enum("a, c, b"),
        ["breaking: b: changed from 1 to 2", "compatible: c: added"],
    ),
    "narrowed": (enum("a"), enum("a", "uint8_t"), ["breaking: S: retyped from int32_t to uint8_t"]),
    "other_kind": (enum("a"), struct("int a;", "a"), ["breaking: S: changed between struct and enum"]),
}

MEMBERS = kernel("one", "int n") + kernel("two", "float n") + kernel("three", "int n, int m")
# name: the old source, the new one, and every change that must be listed
ENTRIES = {
    "added": ("", kernel("added"), ["compatible: added: added"]),
    "removed": (kernel("removed"), "", ["breaking: removed: removed"]),
    "to_set": (kernel("to_set"), "ICFFI_OVERLOADS(to_set, one)", ["breaking: to_set: was a kernel"]),
    "absent": (kernel("absent"), 'ICFFI_ABSENT(absent, "no")', ["breaking: absent: is left out"]),
    **{
        name: (f"ICFFI_OVERLOADS({name}, {old})", f"ICFFI_OVERLOADS({name}, {new})", [f"{verdict}: members"])
        for name, old, new, verdict in [
            ("appended", "one", "one, three", "compatible"),
            ("prepended", "one", "two, one", "breaking"),
            ("shuffled", "one, two", "two, one", "breaking"),
            ("shrunk", "one, two", "one", "breaking"),
        ]
    },
}


def overload_set(name, *members):
    names = [f"{name}__{index}" for index in range(len(members))]
    return "".join(map(kernel, names, members)) + f"ICFFI_OVERLOADS({name}, {', '.join(names)})"


# name: the parameters of a set's member and of one added after it, and whether that may take calls from it
NEWCOMERS = {
    "other_dtype": ("In<float> x, float a", "In<double> x, double a", False),
    "other_rank": ("InTensor<int, 1> x, float a", "InTensor<int, 2, Rows> x, double a", False),
    "number_for_array": ("In<float> x", "float x", False),
    "less_exact": ("In<float> x, float a", "In<void> x, float a", False),
    "as_exact": ("InTensor<int, 2> x", "InTensor<int, 2, Strided> x", False),
    "typed": ("In<void> x", "In<float> x", True),
    "lanes": ("In<float4> x", "In<float> x", True),
    "twin_dtype": ("In<tf32> x, float a", "In<float[2]> x, double a", True),
    "wider": ("float a", "double a", True),
    "none": ("Optional<In<float>> x, float a", "Optional<In<double>> x, double a", True),
    "by_keyword": ("In<int> x, float a", "double a, In<int> x", True),
    "with_result": ("int n", "int64_t n, Result<int> r", True),
}
ROWS, STRIDED = "InTensor<int, 2, Rows> x", "InTensor<int, 2, Strided> x"
TAKEOVERS = {
    **{
        name: (
            overload_set(name, first),
            overload_set(name, first, added),
            [f"breaking: {name}__1 may take over calls that went to {name}__0"] * takes
            + ["compatible: members", f"compatible: {name}__1: added"],
        )
        for name, (first, added, takes) in NEWCOMERS.items()
    },
    "widened_first": (
        overload_set("widened_first", ROWS, STRIDED),
        overload_set("widened_first", STRIDED, STRIDED),
        ["breaking: widened_first__0 may take over", "compatible: admits more views"],
    ),
    "widened_last": (
        overload_set("widened_last", "In<int> x", ROWS),
        overload_set("widened_last", "In<int> x", STRIDED),
        ["compatible: admits more views"],
    ),
    **{
        name: (
            *(
                f"enum class {name}_mode {{ {values} }};" + overload_set(name, *members)
                for values in ("a", "a, b")
            ),
            ["breaking: __0 may take over"] * takes + ["compatible: value b: added"],
        )
        for name, members, takes in [
            ("own_enum", ("own_enum_mode m", "int m"), True),
            ("shared_enum", ("shared_enum_mode m, float a", "shared_enum_mode m, double a"), False),
        ]
    },
}

CASES = {
    **ENTRIES,
    **TAKEOVERS,
    **{
        name: (kernel(name, old), kernel(name, new), changes)
        for name, (old, new, changes) in PARAMETERS.items()
    },
    **{
        name: (
            *(f"namespace {name} {{ {text} }}\n" + kernel(name, f"Optional<{name}::S> s") for text in texts),
            changes,
        )
        for name, (*texts, changes) in TYPES.items()
    },
}


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    folder = tmp_path_factory.mktemp("changes")
    texts = (MEMBERS + "\n".join(case[side] for case in CASES.values()) for side in (0, 1))
    paths = [source(folder / f"{side}.cu", text) for side, text in enumerate(texts)]
    old, new = (record_of(describe(path, target="cpu")) for path in paths)
    return lock.loads(lock.dumps(old).encode(), "abi.json"), new


@pytest.mark.parametrize("name", CASES)
def test_a_change_is_listed_with_its_verdict(records, name):
    wanted = (name, "one", "two", "three")
    changes = compare(*({key: each[key] for key in each if key.split("__")[0] in wanted} for each in records))
    expected = [line.split(": ", 1) for line in CASES[name][2]]
    assert [change.verdict for change in changes] == [verdict for verdict, _ in expected]
    for change, (_, words) in zip(changes, expected, strict=True):
        assert words in str(change)
        assert name in str(change)


def test_a_shared_type_changes_once(records):
    old, new = (dict.fromkeys("abc", record["deep"]) for record in records)
    assert list(map(str, compare(old, new))) == [
        "breaking: struct Inner, field a: retyped from int32_t to float (used by a and 2 more)"
    ]


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ("", "cuda", "breaking"),
        ("cuda", "", "compatible"),
        ("cuda", "cuda hip", "compatible"),
        ("cpu cuda", "cuda", "breaking"),
        ("cuda", "sm_90", "breaking"),
        ("sm_90a", "cuda", "compatible"),
        ("sm_90a", "sm_90", "compatible"),
        ("sm_90", "sm_90a", "breaking"),
        ("sm_100", "sm_90", "compatible"),
        ("sm_90", "sm_100", "breaking"),
    ],
)
def test_a_kernel_may_gain_targets_but_not_lose_them(old, new, verdict):
    before, after = ({"k": Callee(tuple(words.split()), Signature("k", ()))} for words in (old, new))
    assert [change.verdict for change in compare(before, after)] == [verdict]
