"""Kernel calls inside torch.compile. Each becomes a custom op, whose schema follows from the description."""

from __future__ import annotations

import ctypes
import gc
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from icffi.abi.signature import free_name
from icffi.errors import ArgumentTypeError, ArgumentValueError, Error
from icffi.interop import forms
from icffi.interop.forms import Form, split
from icffi.interop.torch_results import Output, Results, outputs_of, packed
from icffi.launch.kernel import Kernel
from icffi.launch.library import Library
from icffi.launch.readers import HIDDEN_FROM_AUTOGRAD
from icffi.launch.templates import KernelTemplate

_definitions = torch.library.Library("icffi", "FRAGMENT")
_namespace = torch.ops.icffi
_kernels: dict[int, Any] = {}  # and templates
_ops: dict[tuple[int, str], str] = {}
_lock = threading.RLock()


def register(library: Library) -> Library:
    """Lets torch.compile trace calls of the library's kernels. Eager calls stay as they are."""
    if not isinstance(library, Library):
        raise ArgumentTypeError(f"register takes what icffi.load returns, got {type(library).__name__}")
    with _lock:
        _teach_dynamo()
        # Dynamo cannot trace a first lookup. One that fails will fail again where it is used.
        for name in {*library, *library.description.templates, *filter(library.__contains__, dir(library))}:
            with suppress(Error):
                _know(library[name])
                getattr(library, name)
        with suppress(Error):
            for name in dir(library.types):
                getattr(library.types, name, None)
    return library


def _know(kernel: Any) -> None:
    _kernels[id(kernel)] = kernel
    if isinstance(kernel, KernelTemplate):
        kernel.watch(_know)


def lazy_kernel(find: Callable[..., Kernel], *constants: Any) -> Callable[..., Any]:
    """Inside a compiled function, stands for the kernel `find(*constants)`, which needs no `register`.

    `find` runs once, during tracing, and is not itself traced. So it may build and load a library.
    """
    return partial(_call_op, _find_and_register(find, *constants), None)


def op_for(kernel: Kernel, /, *args: Any, **keywords: Any) -> tuple[Any, tuple[Any, ...]]:
    """The op that torch.compile makes of this call, and its arguments: what library.opcheck takes."""
    leaves: list[Any] = []
    form = split((args, keywords), Tensor, leaves)
    return getattr(_namespace, _op_name(kernel, form)).default, tuple(leaves)


@cache
def _teach_dynamo() -> None:
    """Dynamo traces an object's __call__ only if that is Python, and a real one would slow every eager call.

    So this changes the class's attribute and leaves its C slot, which is what Python calls, as it is.
    torch.compiler.substitute_in_graph cannot do the job: torch 2.11 does not apply it to __call__.
    """
    (attributes,) = gc.get_referents(vars(Kernel))
    attributes["__call__"] = _traced_call
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(Kernel))
    KernelTemplate.__getitem__ = _traced_instance  # type: ignore[assignment]


def _traced_instance(template: KernelTemplate, arguments: Any) -> Any:
    if is_compiling():
        return lazy_kernel(_registered_instance, id(template), arguments)
    return template.instance(arguments)


def _registered_instance(identity: int, arguments: Any) -> Kernel:
    if identity not in _kernels:
        raise ArgumentTypeError("pass this template's library to icffi.interop.torch.register first")
    kernel: Kernel = _kernels[identity].instance(arguments)
    return kernel


def _traced_call(kernel: Kernel, /, *args: Any, **keywords: Any) -> Any:
    # Dynamo guards each name that it reads, at every later call. So the usual call reads few.
    if is_compiling() and not keywords:
        name = _flat_op(id(kernel), *[type(each) for each in args])
        if name:
            return getattr(_namespace, name).default(*args)
    return _call_op(id(kernel), kernel, *args, **keywords)


@torch.compiler.assume_constant_result
def _flat_op(identity: int, *classes: type) -> str:
    """The op that takes these arguments as they are and returns what the kernel does, if there is one."""
    if not all(issubclass(each, Tensor) or each in forms.NUMBERS for each in classes):
        return ""
    positional = tuple(("array",) if issubclass(each, Tensor) else ("number",) for each in classes)
    name, _, kinds = _op_or_obstacle(identity, ("items", (("items", positional), ("fields", (), ()))))
    return "" if any(kind == "value" for kind, _ in kinds) else name


@torch.compiler.assume_constant_result
def _find_and_register(find: Callable[..., Kernel], *constants: Any) -> int:
    kernel = find(*constants)
    _kernels[id(kernel)] = kernel
    return id(kernel)


def _call_op(identity: int, kernel: Kernel | None, /, *args: Any, **keywords: Any) -> Any:
    if not is_compiling():
        return _call_eagerly(identity, kernel, args, keywords)
    leaves: list[Any] = []
    name, obstacle, kinds = _op_or_obstacle(identity, split((args, keywords), Tensor, leaves))
    if obstacle:
        torch._dynamo.graph_break(msg=obstacle)
        return _call_eagerly(identity, kernel, args, keywords)
    results = getattr(_namespace, name).default(*leaves)
    rest = list(results) if isinstance(results, tuple) else [results]
    values = [
        keywords[keyword] if kind == "given" else rest.pop(0).item() if kind == "value" else rest.pop(0)
        for kind, keyword in kinds
    ]
    return packed(values)


@torch.compiler.disable
def _call_eagerly(identity: int, kernel: Kernel | None, args: Any, keywords: dict[str, Any]) -> Any:
    return (kernel or _kernels[identity])(*args, **keywords)


@torch.compiler.assume_constant_result
def _op_or_obstacle(identity: int, form: Form) -> tuple[str, str, tuple[tuple[str, str], ...]]:
    """Also the kind and the name of each thing that the kernel returns."""
    if identity not in _kernels:
        return "", "pass this kernel's library to icffi.interop.torch.register first", ()
    kernel = _kernels[identity]
    if not isinstance(kernel, Kernel):  # It is absent here, and the eager call says why.
        return "", repr(kernel), ()
    try:
        return _op_name(kernel, form), "", tuple((each.kind, each.name) for each in _outputs(kernel, form))
    except Error as error:
        return "", str(error), ()


def _outputs(kernel: Kernel, form: Form) -> list[Output]:
    _, parts, names = form[1][1]
    return outputs_of(kernel, [name for name, part in zip(names, parts, strict=True) if part == ("array",)])


def _op_name(kernel: Kernel, form: Form) -> str:
    """One op for each kernel and each way to nest its arguments."""
    key = id(kernel), repr(form)  # Unlike ==, repr tells an enum from its number.
    with _lock:
        if key not in _ops:
            _ops[key] = _define(kernel, form)
    return _ops[key]


def _define(kernel: Kernel, form: Form) -> str:
    arguments, tensors, has_output = _schema_arguments(kernel, form)
    results = Results(kernel, form, _outputs(kernel, form))
    kinds = [each.kind for each in results.outputs if each.kind != "given"]
    has_new_array = "array" in kinds or "sized" in kinds
    if has_new_array and not tensors:
        raise ArgumentTypeError(
            f"{kernel.__name__}: with no tensor among its arguments, it returns no tensor"
        )
    name = f"{_identifier(kernel.__name__)}_{forms.stable_key(kernel, repr(form))}"
    # Inductor may otherwise hand over other strides than the eager call would get.
    tags = [torch.Tag.pt2_compliant_tag, getattr(torch.Tag, "needs_exact_strides", None)]
    if "value" in kinds or "sized" in kinds:  # A replay would not run the wrapper.
        tags.append(getattr(torch.Tag, "cudagraph_unsafe", None))
    _definitions.define(
        f"{name}({', '.join(arguments)}) -> "
        f"({', '.join('Tensor?' if kind == 'sized' else 'Tensor' for kind in kinds)})",
        tags=[tag for tag in tags if tag is not None],
    )

    def fake(*leaves: Any) -> Any:
        for index, label in tensors.items():
            if leaves[index].requires_grad and torch.is_grad_enabled():
                raise ArgumentValueError(f"{kernel.__name__}: parameter {label} {HIDDEN_FROM_AUTOGRAD}")
        return results.fake(leaves)

    positional, named = form[1]
    is_flat = not named[1] and all(len(each) == 1 for each in positional[1]) and set(kinds) <= {"array"}
    is_flat &= not has_new_array or len(kernel.signatures) == 1 or not kernel.signatures[0].is_exported
    _definitions.impl(name, kernel if is_flat else results.run, "CompositeExplicitAutograd")
    _definitions.impl(name, torch.library.fallthrough_kernel, "Autograd")
    torch.library.register_fake(f"icffi::{name}", fake, lib=_definitions)
    # It must be called for some effect that the compiler cannot see, and would drop.
    if not has_output and not has_new_array:
        from torch._higher_order_ops import effects

        effects._register_effectful_op(getattr(_namespace, name).default, effects._EffectType.ORDERED)
    return name


def _identifier(text: str) -> str:
    return re.sub(r"\W+", "_", text, flags=re.ASCII).rstrip("_")


def _schema_arguments(kernel: Kernel, form: Form) -> tuple[list[str], dict[int, str], bool]:
    """One for each leaf, the labels of the tensors by their positions, and whether any is written."""
    arguments: dict[str, str] = {}
    tensors: dict[int, str] = {}
    written = 0
    for (_, *steps), end in forms.ends(form):
        places = forms.described(kernel.signatures, tuple(steps))
        label = forms.spelled(places[0][0] if places else tuple(steps))
        if label == "stream" and end != ("constant", None):
            raise ArgumentTypeError(
                f"{kernel.__name__}: a compiled call runs on torch's stream: drop stream="
            )
        if end[0] == "other":
            raise ArgumentTypeError(
                f"{kernel.__name__}: a compiled call takes tensors and Python's own values, and parameter "
                f"{label} is neither; convert a NumPy value with .item() or .tolist() outside it"
            )
        if end[0] == "constant":
            continue
        kind = "Tensor" if end[0] == "array" else "Scalar"
        if kind == "Tensor":
            tensors[len(arguments)] = label
            if any(forms.is_written(type_) for _, type_ in places):
                kind = f"Tensor(a{written}!)"
                written += 1
        arguments[free_name(_identifier(label if places or label[0].isalpha() else "extra"), arguments)] = (
            kind
        )
    return (
        [f"{kind} {name}" for name, kind in arguments.items()],
        tensors,
        written > 0,
    )
