"""Messages and signatures for people. Nothing here runs during a call that succeeds."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from icffi.abi.description import LAUNCH_KEYWORDS, Signature, Type, python_name
from icffi.abi.shared_object import SharedObject
from icffi.errors import ArgumentTypeError, ArgumentValueError, CudaError, Error, LoadError
from icffi.launch.python_types import DEFAULT, has_default
from icffi.runtime.faults import cuda_error

_BAD_GEOMETRY = {1, 9}  # cudaErrorInvalidValue, cudaErrorInvalidConfiguration
_NO_CODE_FOR_DEVICE = {98, 200, 209, 218, 222}


def suggestion(word: object, choices: Iterable[str]) -> str:
    import difflib

    close = difflib.get_close_matches(str(word), list(choices), 1)
    return f" (did you mean {close[0]!r}?)" if close else ""


def inside(error: Error, step: str) -> Error:
    """Notes which field or item of a parameter was refused."""
    vars(error)["path"] = step + vars(error).get("path", "")
    return error


def refusal(error: Error, signature: Signature, parameter: str | None) -> Error:
    where = f" parameter {parameter}{vars(error).pop('path', '')}" if parameter else ""
    error.args = (f"{signature.name}:{where} {error}\n  {signature}",)
    return error


def mismatch(signature: Signature, names: Sequence[str], count: int, keywords: Sequence[str]) -> Error:
    known = [*names, *LAUNCH_KEYWORDS]
    if unknown := [word for word in keywords if word not in known]:
        problem = f"has no parameter {unknown[0]!r}{suggestion(unknown[0], known)}"
    elif count > len(names):
        problem = f"takes {len(names)} argument{'s' * (len(names) != 1)}, got {count}"
    elif twice := [word for word in keywords if word in names[:count]]:
        problem = f"got parameter {twice[0]} twice"
    else:
        problem = f"is missing {', '.join(name for name in names[count:] if name not in keywords)}"
    return refusal(ArgumentTypeError(problem), signature, None)


def wrong_fields(struct: Type, given: dict[str, Any]) -> Error:
    names = {spelling: each for each in struct.fields for spelling in (each.name, python_name(each.name))}
    for key in given:
        if key not in names:
            return ArgumentTypeError(f"has no field {key!r}{suggestion(key, names)}")
    named = [names[key] for key, value in given.items() if value is not DEFAULT]
    missing = [each.name for each in struct.fields if each not in named and not has_default(struct, each)]
    if missing:
        return ArgumentTypeError(f"is missing {', '.join(missing)}, for which {struct.name} has no default")
    return ArgumentTypeError("got one field under two spellings")


def not_in_enum(enum: Type, value: Any) -> Error:
    listed = ", ".join(f"{name} ({number})" for name, number in enum.values)
    message = f"takes a {enum.name}: {listed}; got {value!r}"
    if isinstance(value, int) and not -128 <= value <= 1024:
        message += f". If that has a name in C++, list the enum with ICFFI_ENUM({enum.name}, ...)"
    return ArgumentValueError(message)


def overaligned(signature: Signature, parameter: str, limit: int) -> Error:
    return LoadError(f"{signature.name}: parameter {parameter} is aligned past the limit of {limit} bytes")


def no_overload(name: str, refusals: list[Error]) -> Error:
    reasons = [str(each).replace("\n", "\n  ") for each in refusals]
    is_value = any(isinstance(each, ValueError) for each in refusals)
    kind = ArgumentValueError if is_value else ArgumentTypeError
    return kind("\n  ".join([f"{name}: no overload takes these arguments:", *reasons]))


def no_dtype_to_choose_by(name: str, members: list[str]) -> Error:
    return ArgumentTypeError(
        f"{name}: a BufferDesc has no dtype to choose among {', '.join(members)}: call one of them, or pass "
        "an icffi.DevicePointer"
    )


def explainer(library: SharedObject, signature: Signature) -> Callable[[int, int, bool], Exception]:
    """Words a wrapper's failing status. It must be called in the thread that made the call."""

    def explain(status: int, device: int, lacks_geometry: bool) -> Exception:
        kind, text = library.last_error()
        text = f"{signature.name}: {text}"
        if kind == "refused":
            return ArgumentValueError(text)
        if kind == "exception":
            return Error(f"{signature.name} threw a C++ exception:{text.partition(':')[2]}")
        if kind == "status":
            return CudaError(text, status, f"status {status}")
        if library.description.target != "cuda":  # Nothing is fatal or asynchronous on the CPU.
            error = CudaError(f"{text} ({kind})", status, kind)
        else:
            error = cuda_error(text, status, kind)
            if status in _NO_CODE_FOR_DEVICE:
                error.args = (f"{error}. {_built_for(library, signature, device)}",)
        if status in _BAD_GEOMETRY and lacks_geometry:
            error.args = (
                f"{error}. If the wrapper takes its geometry from the caller, pass grid= and block=",
            )
        return error

    return explain


def _built_for(library: SharedObject, signature: Signature, index: int) -> str:
    from icffi.runtime.backend import driver_version
    from icffi.runtime.device import Device

    def version(number: int | None) -> str:
        return f"{number // 1000}.{number % 1000 // 10}" if number else "?"

    device = Device(None if index < 0 else index, target="cuda")
    here = "sm_{}{}".format(*device.capability)
    built = ", ".join(f"sm_{number}" for number in signature.architectures)
    return (
        f"The kernel was built for {built} with CUDA {version(library.description.toolkit)}; this is a "
        f"{device.name} ({here}) with a driver for CUDA {version(driver_version())}. Rebuild with "
        f"arch={here!r}."
    )


def documentation(signatures: Sequence[Signature]) -> str:
    declarations = "\n".join(signature.c_declaration for signature in signatures)
    return (
        f"{declarations}\n\nPython leaves out LaunchParams, and takes grid=, block=, shared_mem= and stream=."
    )


class _Spelled(str):
    """An annotation that prints without quotes."""

    def __repr__(self) -> str:
        return str(self)


def python_signature(signatures: Sequence[Signature]) -> inspect.Signature:
    make = inspect.Parameter
    passed = [
        [each for each in signature.parameters if each.type.kind != "result"] for signature in signatures
    ]
    launch = [
        make(name, make.KEYWORD_ONLY, default=0 if name == "shared_mem" else None) for name in LAUNCH_KEYWORDS
    ]
    if len({tuple(each.name for each in parameters) for parameters in passed}) > 1:
        return inspect.Signature(
            [make("args", make.VAR_POSITIONAL), *launch, make("keywords", make.VAR_KEYWORD)]
        )
    parameters = [
        make(twins[0].name, make.POSITIONAL_OR_KEYWORD, annotation=_either(str(each.type) for each in twins))
        for twins in zip(*passed, strict=True)
    ]
    return inspect.Signature([*parameters, *launch], return_annotation=_either(map(_returned, signatures)))


def _returned(signature: Signature) -> str:
    results = [str(each.type.inner) for each in signature.parameters if each.type.kind == "result"]
    return f"tuple[{', '.join(results)}]" if len(results) > 1 else results[0] if results else "None"


def _either(spellings: Iterable[str]) -> _Spelled:
    return _Spelled(" | ".join(dict.fromkeys(spellings)))
