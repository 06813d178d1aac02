"""Ops inside torch.compile and torch.export. Each way to call one becomes a custom op, which runs the op
itself on fake tensors to learn its results' shapes."""

from __future__ import annotations

import re
import threading
from typing import Any

import torch
from torch import Tensor

from icffi.interop import forms, op_names
from icffi.ops.registry import OPS

_definitions = torch.library.Library("icffi_ops", "FRAGMENT")
_defined: set[str] = set()
_lock = threading.RLock()


def trace(name: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Dynamo traces this in place of the op."""
    results = call_custom_op(name, args, keywords)
    return _run_eagerly(name, args, keywords) if results is None else results  # It may take NumPy arrays.


def call_custom_op(name: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """None if a graph cannot hold this call."""
    leaves: list[Any] = []
    plain = [_plain(each) for each in args], {key: _plain(each) for key, each in keywords.items()}
    custom = _custom_op(name, forms.split(plain, Tensor, leaves))
    tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
    if not custom or not tensors or (torch.is_grad_enabled() and any(each.requires_grad for each in tensors)):
        return None
    results = getattr(torch.ops.icffi_ops, custom).default(*leaves)
    if keywords.get("out") is not None:
        return keywords["out"]
    return results[0] if len(results) == 1 else tuple(results)


def _plain(value: Any) -> Any:
    return str(value).removeprefix("torch.") if isinstance(value, torch.dtype) else value


@torch.compiler.disable
def _run_eagerly(name: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return OPS[name](*args, **keywords)


@torch.compiler.assume_constant_result
def _custom_op(name: str, form: forms.Form) -> str:
    """Empty if the call has a value that a graph cannot hold."""
    if any(end[0] == "other" for _, end in forms.ends(form)):
        return ""
    custom = f"{name}_{op_names.spell(form)}"
    with _lock:
        if custom not in _defined:
            _define(custom, name, form)
    return custom


def _define_saved(custom: str) -> None:
    """For torch.export.load, which looks an op up by its name."""
    if (parts := re.fullmatch(rf"(\w+)_({op_names.SPELLING})", custom)) and parts[1] in OPS:
        _custom_op(parts[1], op_names.read(parts[2]))


def _define(custom: str, name: str, form: forms.Form) -> None:
    parameters: list[str] = []
    has_out = False
    for path, end in forms.ends(form):
        if end[0] == "array" and path[1] == "out":
            parameters.append(f"Tensor(a{len(parameters)}!) out{len(parameters)}")
            has_out = True
        elif end[0] != "constant":
            parameters.append(f"{'Tensor' if end[0] == 'array' else 'Scalar'} value{len(parameters)}")
    join = forms.joiner(form)

    def run(*leaves: Any) -> list[Tensor] | None:
        args, keywords = join(iter(leaves))
        results = OPS[name](*args, **keywords)
        return None if has_out else list(results) if isinstance(results, tuple) else [results]

    schema = f"{custom}({', '.join(parameters)}) -> {'()' if has_out else 'Tensor[]'}"
    _defined.add(custom)  # Defining it looks it up.
    _definitions.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    _definitions.impl(custom, run, "CompositeExplicitAutograd")
    _definitions.impl(custom, torch.library.fallthrough_kernel, "Autograd")
    torch.library.register_fake(f"icffi_ops::{custom}", run, lib=_definitions)


op_names.define_on_demand(torch.ops.icffi_ops, _define_saved)
