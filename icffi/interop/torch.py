"""Kernel calls inside torch.compile and torch.export. Each becomes a custom op, whose schema follows from the
description."""

from __future__ import annotations

import ctypes
import gc
import re
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from icffi.abi.signature import free_name
from icffi.errors import AbiError, ArgumentTypeError, ArgumentValueError, Error, StateError
from icffi.interop import forms, op_names
from icffi.interop.forms import Form, split
from icffi.interop.torch_results import Output, Results, outputs_of, packed
from icffi.launch.kernel import Kernel
from icffi.launch.library import Library
from icffi.launch.readers import HIDDEN_FROM_AUTOGRAD
from icffi.launch.templates import KernelTemplate
from icffi.runtime.tracing import is_making_fx_graph

_definitions = torch.library.Library("icffi", "FRAGMENT")
_namespace = torch.ops.icffi
_kernels: dict[int, Any] = {}  # and templates
# By their identifier and their signature's key, in the order in which they were registered.
_alike: dict[tuple[str, str], list[Kernel]] = {}
_defined: set[str] = set()
_OP_NAME = re.compile(rf"(\w*)_([0-9a-f]{{16}})_(\d+)_({op_names.SPELLING})")
_lock = threading.RLock()


def register(library: Library) -> Library:
    """Lets torch.compile, torch.export and make_fx trace calls of the library's kernels."""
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
    elif isinstance(kernel, Kernel):
        _prefix(kernel)
        kernel.offer_refusals_to(_call_in_fx_graph)


@cache
def _prefix(kernel: Kernel) -> str:
    """What starts the names of its ops, in any process that registers the same libraries."""
    key = _identifier(kernel.__name__), forms.signature_key(kernel)
    with _lock:
        kernels = _alike.setdefault(key, [])
        if kernel not in kernels:
            kernels.append(kernel)
    return f"{'_'.join(key)}_{kernels.index(kernel)}"


def _define_saved(name: str) -> None:
    """For torch.export.load, which looks an op up by its name."""
    if not (parts := _OP_NAME.fullmatch(name)):
        return
    with _lock:
        if name in _defined:
            return
    identifier, key, place, spelling = parts.groups()
    kernels = _alike.get((identifier, key), [])
    if int(place) < len(kernels):
        kernel = kernels[int(place)]
        _op_name(kernel, op_names.read(spelling, kernel.library.types))
        return
    others = [each for (own, _), alike in _alike.items() if own == identifier for each in alike]
    if kernels:
        problem = f"was saved where {int(place) + 1} libraries had it: register them all, in the same order"
    elif others:
        problem = f"had another signature or target when it was saved than {others[-1]!r}: export it again"
    else:
        problem = "is in no library so far: pass its library to icffi.interop.torch.register first"
    raise AbiError(f"this program calls the kernel {identifier}, which {problem}")


op_names.define_on_demand(_namespace, _define_saved)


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
    if is_dynamo_compiling():
        return lazy_kernel(_registered_instance, id(template), arguments)
    return template.instance(arguments)


def _registered_instance(identity: int, arguments: Any) -> Kernel:
    if identity not in _kernels:
        raise ArgumentTypeError("pass this template's library to icffi.interop.torch.register first")
    kernel: Kernel = _kernels[identity].instance(arguments)
    return kernel


def _traced_call(kernel: Kernel, /, *args: Any, **keywords: Any) -> Any:
    # Dynamo guards each name that it reads, at every later call. So the usual call reads few.
    if is_dynamo_compiling() and not keywords:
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
    _know(kernel)
    return id(kernel)


def _call_op(identity: int, kernel: Kernel | None, /, *args: Any, **keywords: Any) -> Any:
    if not is_dynamo_compiling():
        return _call_eagerly(identity, kernel, args, keywords)
    leaves: list[Any] = []
    name, obstacle, kinds = _op_or_obstacle(identity, split((args, keywords), Tensor, leaves))
    if obstacle:
        torch._dynamo.graph_break(msg=obstacle)
        return _call_eagerly(identity, kernel, args, keywords)
    return _call_named(name, kinds, leaves, keywords)


def _call_in_fx_graph(kernel: Kernel, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    if not is_making_fx_graph():
        return NotImplemented
    leaves: list[Any] = []
    form = split((args, keywords), Tensor, leaves)
    if not any(isinstance(each, Tensor) for each in leaves):  # It was refused for some other reason.
        return NotImplemented
    name, obstacle, kinds = _op_or_obstacle(id(kernel), form)
    if obstacle:
        raise StateError(f"this call cannot be traced by torch.export or make_fx. {obstacle}") from None
    return _call_named(name, kinds, leaves, keywords)


def _call_named(
    name: str, kinds: Sequence[tuple[str, str]], leaves: list[Any], keywords: dict[str, Any]
) -> Any:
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
    name = f"{_prefix(kernel)}_{op_names.spell(form)}"
    with _lock:
        if name not in _defined:
            _define(name, kernel, form)
    return name


def _define(name: str, kernel: Kernel, form: Form) -> None:
    arguments, tensors, has_output = _schema_arguments(kernel, form)
    results = Results(kernel, form, _outputs(kernel, form))
    kinds = [each.kind for each in results.outputs if each.kind != "given"]
    has_new_array = "array" in kinds or "sized" in kinds
    if has_new_array and not tensors:
        raise ArgumentTypeError(
            f"{kernel.__name__}: with no tensor among its arguments, it returns no tensor"
        )
    # Inductor may otherwise hand over other strides than the eager call would get.
    tags = [torch.Tag.pt2_compliant_tag, getattr(torch.Tag, "needs_exact_strides", None)]
    if "value" in kinds or "sized" in kinds:  # A replay would not run the wrapper.
        tags.append(getattr(torch.Tag, "cudagraph_unsafe", None))
    _defined.add(name)  # Defining it looks it up.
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
