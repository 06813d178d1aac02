"""The readers give a result or a typed error, whatever they are fed."""

import json
from contextlib import suppress

import pytest
from abi.support import FORMAT_1, FORMAT_2
from hypothesis import given
from hypothesis import strategies as st

from icffi.abi import lock
from icffi.abi.compare import compare
from icffi.abi.parameter_text import parameter_names
from icffi.errors import BuildError, LoadError
from icffi.toolchain.options import parse_config

pytestmark = pytest.mark.fuzz

LOCKED = lock.read(FORMAT_1) | lock.read(FORMAT_2)
LOCKS = st.sampled_from([FORMAT_1.read_bytes(), FORMAT_2.read_bytes()])
CONFIG = b"""sources = ["src/*.cu"]
target = "cuda"
arch = ["sm_90a"]
rdc = true
flags = ["-O2"]
[defines]
TILE = 32
"""

TYPES = st.recursive(
    st.sampled_from(
        ["int", "unsigned long", "const float", "::ns::Größe", "struct Point", "decltype(f(1, 2))"]
    ),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(["In<{}>", "a::T<{}, 2, a::Rows>", "T<{}, (1 < 2), (3 > 4)>", "T<1 << 2, {}[3]>"]),
        inner,
    ),
    max_leaves=4,
)
NAMES = st.none() | st.sampled_from(["x", "in", "_n2", "größe", "Point", "integer"])
BEFORE = st.sampled_from(["", "[[maybe_unused]] ", '[[deprecated("a, \\"b>")]] ', "alignas(16) "])
AFTER = st.sampled_from(["", " __attribute__((unused, aligned(8)))", " [[maybe_unused]]"])


DEFAULTS = st.sampled_from(
    [
        *("1e-6f", "{}", "Mode::fast", "N < 2", "N > 2", "N >= M", "N == M", "1'000", "','", "'('"),
        *('"a, b = c"', 'R"(", x = )"', "T<1, 2>::value", "f(1, 2)", "S{.a = 1, .b = 2}"),
    ]
)


@given(
    st.lists(st.tuples(BEFORE, TYPES, NAMES, AFTER), min_size=1, max_size=6), st.lists(DEFAULTS, max_size=4)
)
def test_parameter_names_are_found(parameters, defaults):
    texts = [f"{before}{type_} {name or ''}{after}" for before, type_, name, after in parameters]
    for back, default in enumerate(defaults[: len(texts)], 1):
        texts[-back] += f" = {default}"
    text = ", ".join(texts)
    assert parameter_names(text) == [name for _, _, name, _ in parameters]


@given(
    st.text() | st.lists(st.sampled_from([*'<>()[]{},"\\ x', "::", "\\ud800", "\\U000fffff"])).map("".join)
)
def test_any_parameter_text_gives_names(text):
    assert all(name is None or name.isidentifier() for name in parameter_names(text))


@st.composite
def spliced(draw, data):
    start = draw(st.integers(0, len(data)))
    return data[:start] + draw(st.binary(max_size=8)) + data[start + draw(st.integers(0, 40)) :]


def places(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | st.sampled_from(["Config", "Mode", "ff"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=4), inner, max_size=2),
    max_leaves=3,
)


@st.composite
def edited_locks(draw):
    """Still JSON, with one value replaced or removed."""
    document = json.loads(draw(LOCKS))
    every = list(places(document))
    node, key = every[draw(st.integers(0, len(every) - 1))]
    if draw(st.booleans()):
        del node[key]
    else:
        node[key] = draw(VALUES)
    return json.dumps(document).encode()


@given(st.binary() | LOCKS.flatmap(spliced) | edited_locks())
def test_any_lock_is_refused_or_compares_and_round_trips(data):
    try:
        record = lock.loads(data, "abi.json")
    except LoadError:
        return
    again = lock.loads(lock.dumps(record).encode(), "abi.json")
    assert all(change.verdict == "unchecked" for change in compare(record, again))
    assert compare(record, LOCKED) == compare(again, LOCKED)


KEYS = st.sampled_from(
    ["sources", "target", "arch", "defines", "flags", "rdc", "include", "link", "link_dirs"]
)
TOML_VALUES = st.recursive(
    st.sampled_from(["1", "nan", "true", '""', '"sm_90"', '"A=1"', '"\\u0000"', "1979-05-27", "9" * 5000]),
    lambda inner: st.builds(str.format, st.sampled_from(["[{}]", "{{ A = {} }}"]), inner),
    max_leaves=3,
)


@given(st.binary() | spliced(CONFIG) | st.builds("{} = {}".format, KEYS, TOML_VALUES).map(str.encode))
def test_any_config_is_refused_or_well_typed(data):
    with suppress(BuildError):
        for key, value in parse_config(data).items():
            assert type(value) is {"rdc": bool, "target": str}.get(key, tuple)
            assert key == "rdc" or all(isinstance(item, str) for item in value)
