"""@op: what every op does before and after its own work."""

from __future__ import annotations

import functools
from collections.abc import Callable
from sys import modules
from typing import Any, ParamSpec, TypeVar

from icffi.errors import ArgumentTypeError, ArgumentValueError, StateError
from icffi.ops.registry import OPS
from icffi.ops.replays import call_op
from icffi.runtime.tracing import is_making_fx_graph

Array = Any  # NumPy, torch, CuPy, JAX or icffi.DeviceArray
Shortcut = Callable[[tuple[Any, ...], Any], Any]
P = ParamSpec("P")
R = TypeVar("R")


def op(function: Callable[P, R], shortcut: Shortcut | None = None) -> Callable[P, R]:
    """Names the op in its refusals, and lets torch's tracers call it.

    `shortcut(args, out)` is tried first, and returns None for a call that is not for it.
    """
    name = function.__name__

    def entry(*args: Any, out: Any = None, **keywords: Any) -> Any:
        if "torch._dynamo" in modules and modules["torch"].compiler.is_dynamo_compiling():
            from icffi.ops.compiled import trace

            return trace(name, args, {**keywords, "out": out})
        try:
            if shortcut is not None and not keywords and (result := shortcut(args, out)) is not None:
                return result
            return call_op(function, args, out, keywords)
        except (ArgumentTypeError, ArgumentValueError, StateError) as error:
            if is_making_fx_graph():  # Asking before each call would slow it.
                from icffi.ops.compiled import call_custom_op

                if (result := call_custom_op(name, args, {**keywords, "out": out})) is not None:
                    return result
            error.args = (f"ops.{name}: {error}",)
            raise

    # torch.compile keeps its work by code object, and gives up on one that it has compiled often.
    entry.__code__ = entry.__code__.replace(co_name=name)
    OPS[name] = functools.update_wrapper(entry, function)
    return entry


def op_with(shortcut: Shortcut) -> Callable[[Callable[P, R]], Callable[P, R]]:
    return lambda function: op(function, shortcut)
