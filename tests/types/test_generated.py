"""Generated signatures and structs: what arrives in a kernel is what Python passed.

Each kind of type below can spell itself in C++ and draw a value, which it returns with the bytes that
record.cuh should log for it. The plain ones can also fill a NumPy array, whose first axis has one item.
"""

import dataclasses
import random
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from abi.support import ROW_INCLUDES, ROWS
from hypothesis import given, settings
from hypothesis import strategies as st

import icffi

SIGNATURES_PER_BUILD = 40
INTEGERS = [row for row in ROWS if row.dtype.kind in "iu" and not row.is_vector and not row.is_packed]


class Unit:
    """One source file, and then the library built from it."""

    def __init__(self):
        self.names = {}
        self.text = f'{ROW_INCLUDES}#include "record.cuh"\n'
        self.types = None

    def declare(self, type_, template):
        """A struct's or enum's name. Its definition has @ for that name."""
        if type_ not in self.names:
            self.names[type_] = f"Type{len(self.names)}"
            self.text += template.replace("@", self.names[type_])
        return self.names[type_]

    def class_of(self, type_):
        return getattr(self.types, self.names[type_])


def words(*numbers):
    return np.array(numbers, np.int64).tobytes()


def draw_each(type_, count, unit, chance):
    drawn = [type_.draw(unit, chance) for _ in range(count)]
    return [value for value, _ in drawn], b"".join(data for _, data in drawn)


def draw_array(type_, count, unit, chance):
    array = np.zeros(count, type_.dtype(unit))
    return array, b"".join(type_.fill(array[index : index + 1], unit, chance) for index in range(count))


def placed(array, chance):
    return icffi.to_device(array) if chance.random() < 0.5 else array


@dataclass(frozen=True)
class Scalar:
    row: object
    is_plain = True

    def spell(self, unit):
        return self.row.cxx

    def dtype(self, unit):
        return np.dtype((self.row.dtype, self.row.lanes)) if self.row.lanes > 1 else self.row.dtype

    def lanes(self, chance):
        data = np.frombuffer(chance.randbytes(self.row.size), np.uint8)
        return (data & 1 if self.row.numpy_name == "bool" else data).view(self.row.dtype)

    def fill(self, array, unit, chance):
        array[...] = lanes = self.lanes(chance)
        return lanes.tobytes()

    def draw(self, unit, chance):
        lanes = self.lanes(chance)
        # A Python number holds all of these exactly.
        is_exact = lanes.dtype.isbuiltin == 1 and not self.row.is_packed and not np.isnan(lanes).any()
        values = lanes.tolist() if is_exact and chance.random() < 0.7 else list(lanes)
        return chance.choice([values, lanes]) if self.row.is_vector else values[0], lanes.tobytes()


@dataclass(frozen=True)
class Enum:
    integer: Scalar
    values: tuple
    is_listed: bool
    is_plain = True

    def spell(self, unit):
        names = [f"v{index}" for index in range(len(self.values))]
        members = ", ".join(f"{name} = {value}" for name, value in zip(names, self.values, strict=True))
        listing = f"ICFFI_ENUM(@, {', '.join(names)})\n" * self.is_listed
        return unit.declare(self, f"enum class @ : {self.integer.row.cxx} {{ {members} }};\n{listing}")

    def dtype(self, unit):
        return self.integer.dtype(unit)

    def fill(self, array, unit, chance):
        array[...] = chance.choice(self.values)
        return array.tobytes()

    def draw(self, unit, chance):
        index = chance.randrange(len(self.values))
        value = chance.choice([self.values[index], f"v{index}", unit.class_of(self)[f"v{index}"]])
        return value, np.array(self.values[index], self.dtype(unit)).tobytes()


@dataclass(frozen=True)
class Array:
    item: object
    length: int

    @property
    def is_plain(self):
        return self.item.is_plain

    def spell(self, unit):
        return unit.declare(self, f"using @ = {self.item.spell(unit)}[{self.length}];\n")

    def dtype(self, unit):
        return np.dtype((self.item.dtype(unit), self.length))

    def fill(self, array, unit, chance):
        return b"".join(self.item.fill(array[:, index], unit, chance) for index in range(self.length))

    def draw(self, unit, chance):
        draw = draw_array if self.is_plain and chance.random() < 0.3 else draw_each
        return draw(self.item, self.length, unit, chance)


@dataclass(frozen=True)
class Struct:
    fields: tuple  # each a type and its default, which only an integer has
    alignment: int

    @property
    def is_plain(self):
        return all(type_.is_plain for type_, _ in self.fields)

    def named(self):
        return [(f"f{index}", *field) for index, field in enumerate(self.fields)]

    def spell(self, unit):
        body = "".join(
            f" {type_.spell(unit)} {name}{'' if default is None else f' = {default}'};"
            for name, type_, default in self.named()
        )
        names = [name for name, _, _ in self.named()]
        puts = " ".join(f"put(log, value.{name});" for name in names)
        alignment = f"alignas({self.alignment})" if self.alignment else ""
        return unit.declare(
            self,
            f"struct {alignment} @ {{{body} }};\nICFFI_STRUCT(@, {', '.join(reversed(names))})\n"
            f"__device__ __noinline__ void put(Log* log, const @& value) {{ {puts} }}\n",
        )

    def dtype(self, unit):
        return unit.class_of(self).dtype

    def fill(self, array, unit, chance):
        return b"".join(type_.fill(array[name], unit, chance) for name, type_, _ in self.named())

    def draw(self, unit, chance):
        form = chance.choice(["dict", "class", "record"] if self.is_plain else ["dict", "class"])
        if form == "record":
            array, expected = draw_array(self, 1, unit, chance)
            return array[0], expected
        given, expected = {}, b""
        for name, type_, default in self.named():
            if default is not None and chance.random() < 0.5:
                expected += np.array(default, type_.dtype(unit)).tobytes()
            else:
                given[name], data = type_.draw(unit, chance)
                expected += data
        # A constructor that fills more than it was told to must not pass for a default.
        for field, (_, type_, default) in zip(
            dataclasses.fields(unit.class_of(self)), self.named(), strict=True
        ):
            if isinstance(type_, Scalar) and type_.row in INTEGERS:
                assert (field.default is dataclasses.MISSING) == (default is None), field.name
        given = dict(chance.sample(list(given.items()), len(given)))
        return given if form == "dict" else unit.class_of(self)(**given), expected


@dataclass(frozen=True)
class Buffer:
    item: object
    is_plain = False

    def spell(self, unit):
        return f"In<{self.item.spell(unit)}>"

    def draw(self, unit, chance):
        array, expected = draw_array(self.item, chance.randrange(4), unit, chance)
        return placed(array, chance), words(len(array)) + expected


@dataclass(frozen=True)
class Tensor:
    item: object
    layout: str
    is_plain = False

    def spell(self, unit):
        return f"InTensor<{self.item.spell(unit)}, 2, {self.layout}>"

    def draw(self, unit, chance):
        rows, columns = chance.randint(1, 3), chance.randint(1, 3)
        array, expected = draw_array(self.item, rows * columns, unit, chance)
        strides = () if self.layout == "Contiguous" else (columns, 1)
        return placed(array.reshape(rows, -1), chance), words(rows, columns, *strides) + expected


@dataclass(frozen=True)
class Optional:
    item: object
    is_plain = False

    def spell(self, unit):
        return f"Optional<{self.item.spell(unit)}>"

    def draw(self, unit, chance):
        value, expected = self.item.draw(unit, chance)
        return (None, b"\0") if value is None or chance.random() < 0.3 else (value, b"\1" + expected)


@dataclass(frozen=True)
class Items:
    item: object

    def spell(self, unit):
        return f"{'HostIn' if self.item.is_plain else 'List'}<{self.item.spell(unit)}>"

    def draw(self, unit, chance):
        draw = draw_array if self.item.is_plain and chance.random() < 0.5 else draw_each
        return draw(self.item, chance.randrange(4), unit, chance)


SCALARS = st.sampled_from(ROWS).map(Scalar)


@st.composite
def enums(draw):
    row, is_listed = draw(st.sampled_from(INTEGERS)), draw(st.booleans())
    lowest, highest = (-(2**62), 2**62) if is_listed else (-128, 1023)
    numbers = st.integers(max(lowest, np.iinfo(row.dtype).min), min(highest, np.iinfo(row.dtype).max))
    return Enum(Scalar(row), tuple(draw(st.lists(numbers, min_size=1, max_size=4, unique=True))), is_listed)


@st.composite
def or_arrays(draw, types):
    type_ = draw(types)
    for length in draw(st.sampled_from([(), (), (), (1,), (3,), (3, 2)])):
        type_ = Array(type_, length)
    return type_


@st.composite
def structs(draw, types):
    integers = st.tuples(st.sampled_from(INTEGERS).map(Scalar), st.none() | st.integers(0, 127))
    fields = draw(st.lists(st.tuples(or_arrays(types), st.none()) | integers, min_size=1, max_size=5))
    return Struct(tuple(fields), draw(st.sampled_from([0, 0, 0, 64])))


@st.composite
def plain_types(draw, depth=2):
    return draw(st.one_of(SCALARS, enums(), *([structs(plain_types(depth - 1))] if depth else [])))


@st.composite
def any_types(draw, depth=2):
    layouts = st.sampled_from(["Contiguous", "Rows", "Strided"])
    buffers = or_arrays(plain_types(depth)).map(Buffer)
    choices = [plain_types(depth), buffers, st.builds(Tensor, plain_types(depth), layouts)]
    if depth:
        choices += [structs(any_types(depth - 1)), any_types(depth - 1).map(Optional)]
    return draw(st.one_of(choices))


SIGNATURES = st.lists(SCALARS | any_types() | any_types().map(Items), min_size=1, max_size=8).map(tuple)


def wrapper(index, signature, unit):
    parameters = "".join(f"{type_.spell(unit)} a{at}, " for at, type_ in enumerate(signature))
    together = "".join(f", a{at}" for at, type_ in enumerate(signature) if not isinstance(type_, Items))
    apart = "".join(
        f"  ICFFI_TRY(record_items(p, log, a{at}));\n"
        for at, type_ in enumerate(signature)
        if isinstance(type_, Items)
    )
    head = f"ICFFI_KERNEL(k{index})(LaunchParams p, {parameters}Out<uint64_t> log)"
    return f"{head} {{\n{apart}  return record(p, log{together});\n}}\n"


def check(kernel, signature, unit, chance):
    drawn = {f"a{at}": type_.draw(unit, chance) for at, type_ in enumerate(signature)}
    in_log_order = sorted(
        zip(signature, drawn.values(), strict=True), key=lambda pair: type(pair[0]) is not Items
    )
    expected = b"".join(data for _, (_, data) in in_log_order)
    log = icffi.zeros(len(expected) // 8 + 4096, "uint64")
    values = {name: value for name, (value, _) in drawn.items()}
    positional = [values.pop(name) for name in list(values)[: chance.randint(0, len(values))]]
    kernel(*positional, log=log, **values)
    used, *_ = arrived = log.numpy()
    assert arrived[1:].tobytes()[: int(used)].hex(" ") == expected.hex(" ")


def draw_signatures():
    """Hypothesis only draws them here: a build takes seconds, so many share one, and none is shrunk."""
    drawn = []

    @settings(max_examples=max(SIGNATURES_PER_BUILD, settings().max_examples // 5))
    @given(SIGNATURES)
    def draw(signature):
        drawn.append(signature)

    draw()
    return drawn


@pytest.mark.fuzz
def test_what_arrives_is_what_was_passed(target, tmp_path):
    signatures = draw_signatures()
    assert len(set(signatures)) > SIGNATURES_PER_BUILD // 2
    for start in range(0, len(signatures), SIGNATURES_PER_BUILD):
        batch, unit = signatures[start : start + SIGNATURES_PER_BUILD], Unit()
        wrappers = [wrapper(index, signature, unit) for index, signature in enumerate(batch)]
        path = tmp_path / f"from_{start}.cu"
        path.write_text(unit.text + "".join(wrappers))
        lib = icffi.load(path, include=[Path(__file__).parent])
        unit.types = lib.types
        for index, signature in enumerate(batch):
            for seed in range(4):
                try:
                    check(lib[f"k{index}"], signature, unit, random.Random(seed))
                except Exception as error:
                    error.add_note(f"With seed {seed}, in {path}:\n{wrappers[index]}")
                    raise
