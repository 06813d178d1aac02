"""Shapes in jaxtyping's notation: the parser, the rules for a whole signature, and the shapes of results.

A shape counts elements, so where those are vectors, the array's last axis is divided by the lanes first.
The arrays of one call share their names, in any order and at any depth. A call matches if:

1. Each array has as many axes as its shape, where a variadic stands for zero or more.
2. All occurrences of a name are equal, except that `#n` may be 1 and `#*batch` may be anything that NumPy
   broadcasts to `batch`. A name that occurs only with `#` is the broadcast of its occurrences.
3. Each expression equals its axis, which with `#` may be 1 instead. Either way the expression must have a
   value: every step fits in int64_t, nothing is divided by zero, `/` leaves no remainder, and the end is not
   negative. `//` and `%` round as in Python.

A NewArray gives no name its value. One that the caller passes must have the shape that the others give it.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from icffi.abi.dtypes import ELEMENTS
from icffi.abi.signature import LAUNCH_KEYWORDS, VARIADIC_RANK, Signature, Type, python_name
from icffi.errors import ArgumentValueError

MOST_AXES = 32
MOST_TOKENS = 64  # of one expression, which bounds its steps and the depth of its stack too
LARGEST_SIZE = 2**63 - 1

_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, "//": 2, "%": 2}
_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.floordiv,
    "//": operator.floordiv,
    "%": operator.mod,
}
_PREFIXES = re.compile(r"([#*]*)(?:\w+=)?([#*]*)(.*)")
_TOKEN = re.compile(r"\w+|\{\w+\}|//|.")


class ShapeError(ValueError):
    """A shape that is malformed, or that does not suit its signature."""


class Step(NamedTuple):
    """One step of an expression in postfix order."""

    operation: str  # "number", "name" or "parameter" pushes a value; + - * / // and % replace the top two
    operand: int | str = ""  # the number, the axis's name, or the parameter's name as Python spells it


class Axis(NamedTuple):
    """One word of a shape. It has a name, or steps, or neither if it matches anything (`_` and `...`)."""

    text: str  # as written
    name: str = ""
    steps: tuple[Step, ...] = ()  # a plain number is one step
    is_variadic: bool = False  # stands for any number of axes, and has no steps
    broadcasts: bool = False  # has `#`


class Shape(NamedTuple):
    axes: tuple[Axis, ...]
    variadic_at: int | None  # the index in `axes` of the one variadic

    @property
    def least_rank(self) -> int:
        """The rank, not counting the variadic."""
        return len(self.axes) - (self.variadic_at is not None)

    @property
    def room(self) -> int:
        """The length of `shape` in the C++ struct."""
        return len(self.axes) if self.variadic_at is None else VARIADIC_RANK

    def split(self, sizes: Sequence[Any]) -> list[Any] | None:
        """Each axis's size, or for the variadic a tuple of sizes. None if the rank does not fit."""
        spare, at = len(sizes) - self.least_rank, self.variadic_at
        if at is None:
            return None if spare else list(sizes)
        return None if spare < 0 else [*sizes[:at], tuple(sizes[at : at + spare]), *sizes[at + spare :]]


@lru_cache(maxsize=4096)
def parse(text: str) -> Shape:
    """Any text gives either a Shape or a ShapeError."""
    words = re.findall(r"\S+", text, re.ASCII)
    if len(words) > MOST_AXES:
        raise ShapeError(f"it has {len(words)} axes, past the limit of {MOST_AXES}")
    axes = tuple(map(_axis, words))
    variadics = [at for at, axis in enumerate(axes) if axis.is_variadic]
    if len(variadics) > 1:
        first, second = (axes[at].text for at in variadics[:2])
        raise ShapeError(f"only one of {first} and {second} can stand for any number of axes")
    if variadics and len(axes) - 1 > VARIADIC_RANK:
        raise ShapeError(f"a shape with {axes[variadics[0]].text} has at most {VARIADIC_RANK} axes")
    return Shape(axes, variadics[0] if variadics else None)


def _axis(word: str) -> Axis:
    if "," in word:
        raise ShapeError("axes are separated by spaces, not commas")
    before, after, rest = _PREFIXES.findall(word)[0]
    marks = before + after
    if len(set(marks)) < len(marks):
        raise ShapeError(f"{word!r} has # or * twice")
    axis = Axis(word, is_variadic="*" in marks, broadcasts="#" in marks)
    if rest == "..." or (rest.isidentifier() and rest.startswith("_")):
        if axis.broadcasts or (rest == "..." and marks):
            raise ShapeError(f"{rest} matches anything already, so write it without {marks}")
        return axis._replace(is_variadic=axis.is_variadic or rest == "...")
    if rest.isidentifier():
        return axis._replace(name=rest)
    if axis.is_variadic:
        raise ShapeError(f"a name must follow the * in {word!r}; an expression is written without spaces")
    try:
        return axis._replace(steps=_postfix(rest))
    except ShapeError as error:
        raise ShapeError(f"{word!r} {error}") from None


def _postfix(expression: str) -> tuple[Step, ...]:
    tokens = _TOKEN.findall(expression)
    if len(tokens) > MOST_TOKENS:
        raise ShapeError(f"has more than {MOST_TOKENS} names, numbers, operators and brackets")
    steps: list[Step] = []
    waiting = ["("]  # operators and open brackets; the whole expression counts as a bracket
    wants_operand = True

    def flush(precedence: int) -> None:
        while _PRECEDENCE.get(waiting[-1], 0) >= precedence:
            steps.append(Step(waiting.pop()))

    for token in tokens:
        if wants_operand and token == "(":
            waiting.append(token)
        elif wants_operand:
            steps.append(_operand(token))
            wants_operand = False
        elif token in _PRECEDENCE:
            flush(_PRECEDENCE[token])
            waiting.append(token)
            wants_operand = True
        elif token == ")" and waiting.count("(") > 1:
            flush(1)
            waiting.pop()
        else:
            raise ShapeError(f"has {token!r} where one of + - * / // % should be")
    if wants_operand:
        raise ShapeError("ends too soon; an expression is written without spaces")
    flush(1)
    if len(waiting) > 1:
        raise ShapeError("lacks a closing bracket")
    return tuple(steps)


def _operand(token: str) -> Step:
    if token.isascii() and token.isdigit():
        if len(token) > len(str(LARGEST_SIZE)) or int(token) > LARGEST_SIZE:
            raise ShapeError("has a number that does not fit in int64_t")
        return Step("number", int(token))
    if token.startswith("{") and token[1:-1].isidentifier():
        return Step("parameter", python_name(token[1:-1], LAUNCH_KEYWORDS))
    if not token.isidentifier():
        raise ShapeError(f"has {token!r} where a name, a number or a {{parameter}} should be")
    if token.startswith("_"):
        raise ShapeError(f"computes with {token}, which matches anything and so has no value")
    return Step("name", token)


class _Array(NamedTuple):
    """An array with a shape, anywhere in a signature."""

    label: str  # the parameter, and the fields that lead to it: "step.weights"
    type: Type
    is_always_passed: bool
    axes: tuple[Axis, ...] = ()

    def error(self, problem: object) -> ShapeError:
        return ShapeError(f"parameter {self.label}: in the shape {self.type.shape!r}, {problem}")


def _arrays(signature: Signature) -> Iterator[_Array]:
    for name, type_, default in signature.parameters:
        yield from _arrays_in(type_, name, default is None and not type_.is_new_array)


def _arrays_in(type_: Type, label: str, is_always_passed: bool) -> Iterator[_Array]:
    if type_.shape is not None:
        array = _Array(label, type_, is_always_passed)
        try:
            shape = parse(type_.shape)
        except ShapeError as error:
            raise array.error(error) from None
        if (type_.is_variadic, type_.length) != (shape.variadic_at is not None, shape.room):
            raise array.error("the headers counted other axes than Python does: write it more plainly")
        yield array._replace(axes=shape.axes)
    parts = [(each.type, f"{label}.{python_name(each.name)}", not each.default) for each in type_.fields]
    if type_.element:
        parts.append((type_.element, label, type_.kind == "anywhere"))
    for part, own_label, is_always_there in parts:
        if part.is_new_array:
            raise ShapeError(
                f"parameter {own_label}: a NewArray can only be a parameter of the wrapper itself"
            )
        yield from _arrays_in(part, own_label, is_always_passed and is_always_there)


def _names_with_values(arrays: Sequence[_Array]) -> set[str]:
    """The names whose values follow from the arrays that every call passes."""
    plain, broadcast, elsewhere = set[str](), set[str](), set[str]()
    for array in arrays:
        for axis in array.axes:
            if array.is_always_passed:
                (broadcast if axis.broadcasts else plain).add(axis.name)
            elif not array.type.is_new_array:
                elsewhere.add(axis.name)
    return plain | (broadcast - elsewhere)


def _is_integer(type_: Type) -> bool:
    return type_.kind == "scalar" and bool(re.fullmatch(r"u?int[0-9]+", ELEMENTS[type_.name].name))


def check(signature: Signature) -> None:
    """Raises ShapeError, naming the parameter, unless every call can be matched and every result sized."""
    arrays = list(_arrays(signature))
    known = _names_with_values(arrays)
    integers = {each.name for each in signature.parameters if _is_integer(each.type)}
    is_variadic: dict[str, bool] = {}
    for array in arrays:
        is_result = array.type.is_new_array
        for axis in array.axes:
            if is_result and (axis.broadcasts or not (axis.name or axis.steps)):
                raise array.error(f"{axis.text} does not say what size the NewArray has")
            own = [axis.name] if axis.name else []
            computed = [str(step.operand) for step in axis.steps if step.operation == "name"]
            for name in own + computed:
                if is_variadic.setdefault(name, axis.is_variadic) != axis.is_variadic:
                    raise array.error(f"{name} is one axis in one place and *{name} in another")
                if name not in known and (is_result or computed):
                    hint = f"; for the parameter, write {{{name}}}" if name in integers else ""
                    raise array.error(
                        f"nothing gives {name} its value: it must be a whole axis of an InArray or OutArray "
                        f"that every call passes{hint}"
                    )
            for operation, operand in axis.steps:
                if operation == "parameter" and operand not in integers:
                    raise array.error(f"{{{operand}}} names no integer parameter")


def in_elements(type_: Type, shape: tuple[Any, ...]) -> tuple[Any, ...]:
    """An array's shape as a tensor parameter counts it, if that is of vectors and the array of their
    lanes."""
    element, lanes = type_.inner, 1
    while element.kind == "array":
        element, lanes = element.inner, lanes * element.length
    lanes *= ELEMENTS[element.name].lanes if element.kind == "scalar" else 1
    return shape if lanes == 1 or not shape else (*shape[:-1], shape[-1] // lanes)


def result_shapes(
    signature: Signature, shapes: Mapping[str, Sequence[Any]], integers: Mapping[str, Any]
) -> dict[str, tuple[Any, ...]]:
    """The shape of each NewArray that declares one, from those of the arrays and the integer arguments.

    Both are by parameter name, and a struct's array is as "step.weights". Arrays in an Optional or a List are
    not needed. Sizes need only Python's operators, so torch's and JAX's symbolic ones do.
    It raises ArgumentValueError if a result has no shape, and leaves all other checks to the call.
    """
    values: dict[str, Any] = {}
    broadcasts: list[tuple[Axis, Any]] = []
    arrays = list(_arrays(signature))
    for array in filter(lambda each: each.is_always_passed, arrays):
        name, shape = array.label, parse(array.type.shape or "")
        sizes = shape.split(tuple(shapes[name]))
        if sizes is None:
            raise ArgumentValueError(f"{name} takes shape {array.type.shape!r}, got {tuple(shapes[name])}")
        for axis, size in zip(shape.axes, sizes, strict=True):
            if axis.broadcasts:
                broadcasts.append((axis, size))
            else:
                values.setdefault(axis.name, size)
    # Broadcasting compares sizes with 1, which ties a compiled graph to the outcome, so it comes last.
    for axis, size in [each for each in broadcasts if each[0].name and each[0].name not in values]:
        merge = _broadcast_shapes if axis.is_variadic else _broadcast_sizes
        values[axis.name] = merge(values[axis.name], size) if axis.name in values else size
    integers = {**_default_integers(signature), **integers}
    return {
        array.label: _result_shape(array, values, integers) for array in arrays if array.type.is_new_array
    }


def _default_integers(signature: Signature) -> dict[str, int]:
    return {
        name: int.from_bytes(default, "little", signed=not type_.name.startswith("u"))
        for name, type_, default in signature.parameters
        if default is not None and _is_integer(type_)
    }


def _broadcast_sizes(one: Any, other: Any) -> Any:
    return other if one == 1 else one


def _broadcast_shapes(one: tuple[Any, ...], other: tuple[Any, ...]) -> tuple[Any, ...]:
    longer, shorter = (one, other) if len(one) >= len(other) else (other, one)
    extra = len(longer) - len(shorter)
    return (*longer[:extra], *map(_broadcast_sizes, longer[extra:], shorter))


def _result_shape(array: _Array, values: Mapping[str, Any], integers: Mapping[str, Any]) -> tuple[Any, ...]:
    sizes = []
    for axis in array.axes:
        if axis.is_variadic:
            sizes += values[axis.name]
        elif axis.name:
            sizes.append(values[axis.name])
        else:
            try:
                sizes.append(_evaluate(axis.steps, values, integers))
            except ArithmeticError as error:
                raise ArgumentValueError(f"{array.label} has no shape: {axis.text} {error}") from None
    if array.type.is_variadic and len(sizes) > VARIADIC_RANK:
        raise ArgumentValueError(
            f"{array.label} would have {len(sizes)} axes, past the limit of {VARIADIC_RANK}"
        )
    return tuple(sizes)


def _evaluate(steps: Sequence[Step], values: Mapping[str, Any], integers: Mapping[str, Any]) -> Any:
    """Only plain integers are checked: a test on a symbolic size would tie a compiled graph to it."""
    stack: list[Any] = []
    for operation, operand in steps:
        if operation == "number":
            value: Any = operand
        elif operation in ("name", "parameter"):
            value = (values if operation == "name" else integers)[str(operand)]
        else:
            right, left = stack.pop(), stack.pop()
            if operation in ("/", "//", "%") and isinstance(right, int) and right == 0:
                raise ArithmeticError("divides by zero")
            if operation == "/" and isinstance(left, int) and isinstance(right, int) and left % right:
                raise ArithmeticError(f"divides {left} by {right}, which leaves a remainder")
            value = _OPERATIONS[operation](left, right)
        if isinstance(value, int) and not -LARGEST_SIZE - 1 <= value <= LARGEST_SIZE:
            raise ArithmeticError("overflows int64_t")
        stack.append(value)
    if isinstance(stack[0], int) and stack[0] < 0:
        raise ArithmeticError(f"is {stack[0]}")
    return stack[0]
