# What mypy needs to know of Cython's pure-Python mode; the `cython` module ships no types of its own.
import builtins
from contextlib import AbstractContextManager
from typing import Any, TypeVar, overload

_T = TypeVar("_T")

size_t = int = uint = longlong = ulonglong = builtins.int
double = builtins.float
nogil: AbstractContextManager[None]

@overload
def cast(type_: type[_T], value: object, /) -> _T: ...
@overload
def cast(type_: object, value: object, /) -> Any: ...
@overload
def declare(type_: type[_T], value: object = ..., /) -> _T: ...
@overload
def declare(type_: object, /) -> Any: ...
def __getattr__(name: str) -> Any: ...
