"""The ctypes mirror of the frozen structs, and its comparison with what a compiler made of them."""

import ctypes
from collections.abc import Sequence
from typing import Any

from icffi.errors import AbiError, ArgumentTypeError, ArgumentValueError

ABI_VERSION = 1


class _Checked(ctypes.Structure):
    """ctypes wraps an integer that does not fit its field; these refuse it."""

    def __setattr__(self, name: str, value: Any) -> None:
        where = f"{type(self).__name__}.{name}"
        if name not in (field[0] for field in self._fields_):
            raise ArgumentTypeError(f"there is no field {where}")
        value = value.value if isinstance(value, ctypes.c_void_p) else value
        bits = 8 * getattr(type(self), name).size
        if value is not None and not hasattr(value, "__index__"):
            raise ArgumentTypeError(f"{where} takes an integer, got {value!r}")
        number = 0 if value is None else value.__index__()
        if not 0 <= number < 1 << bits:
            raise ArgumentValueError(f"{where} takes 0 to {(1 << bits) - 1}, got {number}")
        super().__setattr__(name, number)

    def __repr__(self) -> str:
        fields = ", ".join(f"{field[0]}={getattr(self, field[0]) or 0}" for field in self._fields_)
        return f"{type(self).__name__}({fields})"


class LaunchParams(_Checked):
    """icffi::LaunchParams. Pass one as a kernel's first argument to call it as C does."""

    _fields_ = (
        ("grid_x", ctypes.c_uint32),
        ("grid_y", ctypes.c_uint32),
        ("grid_z", ctypes.c_uint32),
        ("block_x", ctypes.c_uint32),
        ("block_y", ctypes.c_uint32),
        ("block_z", ctypes.c_uint32),
        ("shared_mem_bytes", ctypes.c_uint64),
        ("stream", ctypes.c_void_p),
    )


class BufferDesc(_Checked):
    """icffi::BufferDesc: a device address and a length in elements, with no dtype to check."""

    _fields_ = (("ptr", ctypes.c_void_p), ("len", ctypes.c_uint64))


def _measure() -> dict[str, int]:
    facts = {}
    for struct in (LaunchParams, BufferDesc):
        facts[f"{struct.__name__} size"] = ctypes.sizeof(struct)
        facts[f"{struct.__name__} alignment"] = ctypes.alignment(struct)
        for name, *_ in struct._fields_:
            facts[f"{struct.__name__}.{name} offset"] = getattr(struct, name).offset
            facts[f"{struct.__name__}.{name} size"] = getattr(struct, name).size
    return facts


_FACTS = _measure()
# In the order of icffilib_layout. The dispatcher compares the two tables before every launch.
TABLE = (ctypes.c_uint32 * len(_FACTS))(*_FACTS.values())


def differences(compiled: Sequence[int]) -> list[str]:
    """One line for each size, alignment or offset in which a library's table differs from the mirror."""
    if len(compiled) != len(TABLE):
        return [f"the table has {len(TABLE)} entries in ctypes but {len(compiled)} in the library"]
    return [
        f"{fact}: {ours} in ctypes, {theirs} in the library"
        for fact, ours, theirs in zip(_FACTS, TABLE, compiled, strict=True)
        if ours != theirs
    ]


def assert_layout(compiled: Sequence[int], library: str) -> None:
    if lines := differences(compiled):
        raise AbiError(
            "\n  ".join([f"{library} lays out icffi's structs differently from Python:", *lines])
            + "\nRebuild it with the headers in icffi.get_include()."
        )
