# cython: annotation_typing=False, infer_types=True, boundscheck=False
"""Matches a call's arrays against their declared shapes, and sizes its results. abi/shapes.py has the rules.

It works on the frame, once every slot has filled its part.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import cython
from cython.cimports.icffi.abi.c_types import Borrowed, Bytes, Extents
from cython.cimports.libc.stdlib import free, realloc
from cython.cimports.libc.string import memcpy, memmove

from icffi.abi import shapes
from icffi.abi.signature import Type
from icffi.errors import ArgumentValueError

if TYPE_CHECKING:
    from cython.cimports.icffi.launch.shape_match import (
        ADD,
        BROADCAST,
        DERIVED,
        DIVIDE,
        FLOOR_DIVIDE,
        MOST_STEPS,
        MULTIPLY,
        NAME,
        NUMBER,
        PLAIN,
        REMAINDER,
        SIGNED,
        SUBTRACT,
        UNSIGNED,
        VARIADIC_RANK,
        Binding,
        BindingPointer,
        Occurrence,
        OccurrencePointer,
        Step,
        StepPointer,
        add_overflows,
        multiply_overflows,
        subtract_overflows,
    )

_OPERATIONS = {"+": ADD, "-": SUBTRACT, "*": MULTIPLY, "/": DIVIDE, "//": FLOOR_DIVIDE, "%": REMAINDER}


class Pattern:
    """One parameter's shape, compiled."""

    if TYPE_CHECKING:
        label: str
        shape: shapes.Shape
        words: Any
        count: int
        ndim_offset: int  # within the tensor; 0 if its rank is fixed
        steps: bytearray

    def ndim_of(self, tensor: Bytes) -> int:
        return self.count if not self.ndim_offset else cython.cast(Extents, tensor + self.ndim_offset)[0]


class Occurrences:
    """The arrays of one call that have a declared shape."""

    if TYPE_CHECKING:
        items: OccurrencePointer
        count: int
        room: int

    def __dealloc__(self) -> None:
        free(self.items)

    def add(self, pattern: Borrowed, tensor: Bytes) -> int:
        if self.count == self.room:
            grown = realloc(self.items, (2 * self.room + 8) * cython.sizeof(Occurrence))
            if not grown:
                raise MemoryError
            self.items, self.room = cython.cast(OccurrencePointer, grown), 2 * self.room + 8
        self.items[self.count].pattern = pattern
        self.items[self.count].tensor = tensor
        self.count += 1
        return 0

    def label_of(self, index: int) -> str:
        item = 0
        for earlier in range(index):
            item += self.items[earlier].pattern == self.items[index].pattern
        label = cython.cast(Pattern, self.items[index].pattern).label
        return label.replace("[...]", f"[{item}]") if label.count("[...]") == 1 else label


class Matcher:
    """One for each kernel. A match runs no Python code, so all calls can share its bindings."""

    def __init__(self, integers: dict[str, tuple[int, Type]]) -> None:
        """`integers` has each parameter's offset in the frame, and its type."""
        self.names: dict[str, int] = {}
        self.integers = integers
        self.name_count = self.passes = 0

    def pattern_for(self, type_: Type, label: str) -> Pattern:
        pattern = Pattern.__new__(Pattern)
        pattern.label, pattern.shape, pattern.steps = label, shapes.parse(type_.shape or ""), bytearray()
        pattern.count = len(pattern.shape.axes)
        pattern.ndim_offset = type_.size - 8 if type_.is_variadic else 0
        step = cython.declare(Step)
        for index, axis in enumerate(pattern.shape.axes):
            word = cython.address(pattern.words[index])
            word.is_variadic, word.broadcasts = axis.is_variadic, axis.broadcasts
            word.name = self.names.setdefault(axis.name, len(self.names)) if axis.name else -1
            if axis.steps or type_.is_new_array:
                word.pass_ = DERIVED
            elif axis.name:
                word.pass_ = BROADCAST if axis.broadcasts else PLAIN
            self.passes |= word.pass_
            word.first_step, word.step_count = len(pattern.steps) // cython.sizeof(Step), len(axis.steps)
            for operation, operand in axis.steps:
                if operation == "number":
                    step.operation, step.operand = NUMBER, operand
                elif operation == "name":
                    step.operation, step.operand = NAME, self.names.setdefault(str(operand), len(self.names))
                elif operation == "parameter":
                    step.operand, integer = self.integers[str(operand)]
                    step.operation = UNSIGNED if integer.name.startswith("u") else SIGNED
                    step.size = integer.size
                else:
                    step.operation = _OPERATIONS[operation]
                pattern.steps += cython.cast(Bytes, cython.address(step))[: cython.sizeof(Step)]
        self.name_count = len(self.names)
        self.storage = bytearray((self.name_count + 1) * cython.sizeof(Binding))
        self.bindings = cython.cast(BindingPointer, cython.cast(Bytes, self.storage))
        return pattern

    def match(self, arrays: Occurrences, frame: Bytes) -> int:
        for index in range(self.name_count):
            self.bindings[index].source = -1
        pass_ = PLAIN
        while pass_ <= self.passes:
            for index in range(arrays.count if self.passes & pass_ else 0):
                self.match_one(arrays, index, cython.cast(Pattern, arrays.items[index].pattern), pass_, frame)
            pass_ *= 2
        return 0

    def match_one(self, arrays: Occurrences, source: int, pattern: Pattern, pass_: int, frame: Bytes) -> int:
        tensor = arrays.items[source].tensor
        sizes = cython.cast(Extents, tensor) + 1
        spare, axis = pattern.ndim_of(tensor) - pattern.count + 1, 0
        for index in range(pattern.count):
            word = cython.address(pattern.words[index])
            count, differs = spare if word.is_variadic else 1, 0
            binding = self.bindings + word.name
            if word.pass_ != pass_:
                pass
            elif word.name < 0:
                self.match_expression(arrays, source, pattern, index, axis, frame)
            elif binding.source < 0:
                binding.source, binding.axis, binding.is_exact = source, axis, not word.broadcasts
                binding.count = count
                for at in range(count):
                    binding.sizes[at] = sizes[axis + at]
            elif word.broadcasts:
                differs = not self.broadcast(binding, sizes + axis, count)
                if not differs and not binding.is_exact and count == binding.count == 1 and sizes[axis] != 1:
                    binding.source, binding.axis = source, axis
            else:
                differs = count != binding.count
                for at in range(0 if differs else count):
                    differs |= binding.sizes[at] ^ sizes[axis + at]
            if differs:
                raise self.disagreement(arrays, pattern.shape.axes[index], source, axis, sizes + axis, count)
            axis += count
        return 0

    def match_expression(
        self, arrays: Occurrences, source: int, pattern: Pattern, index: int, axis: int, frame: Bytes
    ) -> int:
        wanted = self.evaluate(arrays, pattern, index, frame)
        size = cython.cast(Extents, arrays.items[source].tensor)[1 + axis]
        if size != wanted and not (pattern.words[index].broadcasts and size == 1):
            text = pattern.shape.axes[index].text
            why = "" if text.isdigit() else f", which is {text}"
            raise ArgumentValueError(
                f"axis {axis} of {arrays.label_of(source)} is {size} but must be {wanted}{why}"
                f"{self.values_in(arrays, pattern.shape.axes[index], frame)}"
            )
        return 0

    def broadcast(self, binding: BindingPointer, sizes: Extents, count: int) -> bool:
        """Whether an occurrence with # agrees. It widens a name that has had only such."""
        widens = not binding.is_exact
        if count > binding.count and not widens:
            return False
        for index in range(1, min(count, binding.count) + 1):
            size, bound = sizes[count - index], binding.sizes[binding.count - index]
            if size != bound and size != 1 and not (widens and bound == 1):
                return False
        if widens:
            extra = max(count - binding.count, 0)
            memmove(cython.address(binding.sizes[extra]), binding.sizes, 8 * binding.count)
            binding.count += extra
            for index in range(count):
                if index < extra or sizes[index] != 1:
                    binding.sizes[binding.count - count + index] = sizes[index]
        return True

    def evaluate(self, arrays: Occurrences, pattern: Pattern, position: int, frame: Bytes) -> int:
        stack = cython.declare(cython.long[MOST_STEPS])
        top, problem = 0, None
        step = (
            cython.cast(StepPointer, cython.cast(Bytes, pattern.steps)) + pattern.words[position].first_step
        )
        for index in range(pattern.words[position].step_count):
            operation, value, overflows = step[index].operation, step[index].operand, False
            if operation == NAME:
                value = self.bindings[value].sizes[0]
            elif operation in (SIGNED, UNSIGNED):
                value = integer_at(frame + value, step[index].size, operation == SIGNED)
                overflows = operation == UNSIGNED and value < 0
            elif operation != NUMBER:
                top -= 2
                left, right = stack[top], stack[top + 1]
                if operation == ADD:
                    overflows = add_overflows(left, right, cython.address(value))
                elif operation == SUBTRACT:
                    overflows = subtract_overflows(left, right, cython.address(value))
                elif operation == MULTIPLY:
                    overflows = multiply_overflows(left, right, cython.address(value))
                elif right == 0:
                    problem = "divides by zero"
                elif right == -1:  # The processor traps on the lowest integer.
                    left = 0 if operation == REMAINDER else left
                    overflows = subtract_overflows(0, left, cython.address(value))
                elif operation == DIVIDE and left % right:
                    problem = f"divides {left} by {right}, which leaves a remainder"
                else:
                    value = left % right if operation == REMAINDER else left // right
            if overflows:
                problem = "overflows int64_t"
            if problem is not None:
                break
            stack[top] = value
            top += 1
        if problem is None and stack[0] >= 0:
            return cython.cast(cython.longlong, stack[0])
        axis = pattern.shape.axes[position]
        raise ArgumentValueError(
            f"{axis.text} in the shape of {pattern.label} {problem or f'is {stack[0]}'}"
            f"{self.values_in(arrays, axis, frame)}"
        )

    def shape_of(self, arrays: Occurrences, pattern: Pattern, frame: Bytes, sizes: Extents) -> int:
        """Writes a NewArray's shape, after `match`, and returns its rank."""
        ndim = 0
        for index in range(pattern.count):
            word = cython.address(pattern.words[index])
            if word.name < 0:
                sizes[ndim] = self.evaluate(arrays, pattern, index, frame)
                ndim += 1
                continue
            binding = self.bindings + word.name
            if word.is_variadic and pattern.count - 1 + binding.count > VARIADIC_RANK:
                raise ArgumentValueError(
                    f"{pattern.label} would have {pattern.count - 1 + binding.count} axes, past the limit of "
                    f"{VARIADIC_RANK}"
                )
            memcpy(sizes + ndim, binding.sizes, 8 * binding.count)
            ndim += binding.count
        return ndim

    def disagreement(
        self, arrays: Occurrences, axis: Any, source: int, position: int, sizes: Extents, count: int
    ) -> Any:
        binding = self.bindings + cython.cast(cython.int, self.names[axis.name])
        first, second = arrays.label_of(binding.source), arrays.label_of(source)
        bound, given = as_tuple(binding.sizes, binding.count), as_tuple(sizes, count)
        if axis.is_variadic:
            return ArgumentValueError(
                f"*{axis.name} is {bound} in {first} but {given} in {second} (from axis {binding.axis} of "
                f"{first} and axis {position} of {second})"
            )
        return ArgumentValueError(
            f"{axis.name} is {bound[0]} in {first} but {given[0]} in {second} (axis {binding.axis} of "
            f"{first} "
            f"and axis {position} of {second})"
        )

    def values_in(self, arrays: Occurrences, axis: Any, frame: Bytes) -> str:
        """Where an expression's names and parameters got their values, for a message."""
        parts = {}
        for operation, name in axis.steps:
            if operation == "name":
                binding = self.bindings + cython.cast(cython.int, self.names[name])
                parts[name] = (
                    f"{name} is {binding.sizes[0]} by axis {binding.axis} of "
                    f"{arrays.label_of(binding.source)}"
                )
            elif operation == "parameter":
                offset, integer = self.integers[name]
                data = (frame + cython.cast(cython.size_t, offset))[: cython.cast(cython.int, integer.size)]
                is_signed = not integer.name.startswith("u")
                parts[f"{{{name}}}"] = f"{name} is {int.from_bytes(data, 'little', signed=is_signed)}"
        return f": {', '.join(parts.values())}" if parts else ""


def integer_at(at: Bytes, size: int, is_signed: bool) -> int:
    value, unused = 0, 64 - 8 * size
    memcpy(cython.address(value), at, size)
    return (
        cython.cast(cython.longlong, cython.cast(cython.ulonglong, value) << unused) >> unused
        if is_signed
        else value
    )


def as_tuple(sizes: Extents, count: int) -> tuple[int, ...]:
    return tuple([sizes[index] for index in range(count)])
