"""Messages and signatures for people. Nothing here runs during a call that succeeds."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from icffi.abi.shared_object import SharedObject
from icffi.abi.signature import LAUNCH_KEYWORDS, Parameter, Signature, Type, python_name
from icffi.errors import (
    ArgumentTypeError,
    ArgumentValueError,
    CudaError,
    Error,
    KernelIndexError,
    LoadError,
    StateError,
)
from icffi.launch.python_types import DEFAULT, has_default, is_plain, reader_for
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


def refusal(error: Error, signature: Signature, parameter: str | None, progress: int = -1) -> Error:
    """`progress` is how many parameters had passed their checks."""
    where = f" parameter {parameter}{vars(error).pop('path', '')}" if parameter else ""
    vars(error).update(progress=progress, where=where, problem=str(error))
    error.args = (f"{signature.name}:{where} {error}\n  {signature}",)
    return error


def is_refusal(error: Error) -> bool:
    """Whether it came from checking the arguments, before anything was allocated or launched."""
    return "progress" in vars(error)


def inside_result(error: Error, signature: Signature, name: str) -> Error:
    error.args = (f"{signature.name}: result {name}: {error}",)
    return error


def mismatch(signature: Signature, count: int, keywords: Sequence[str], made: Sequence[str] = ()) -> Error:
    """`made` are parameters that the caller does not pass."""
    names = [each.name for each in signature.positional if each.name not in made]
    results = [each.name for each in signature.new_arrays if each.name not in made]
    known, required = (
        [*names, *results, *signature.omissible, *LAUNCH_KEYWORDS],
        set(names) - signature.omissible,
    )
    if unknown := [word for word in keywords if word not in known]:
        problem = f"has no parameter {unknown[0]!r}{suggestion(unknown[0], known)}"
    elif count > len(names):
        most = "at most " * (len(required) < len(names))
        problem = f"takes {most}{len(names)} argument{'s' * (len(names) != 1)}, got {count}"
        problem += f": {results[0]} is returned, and can be passed only as {results[0]}=" if results else ""
    elif twice := [word for word in keywords if word in names[:count]]:
        problem = f"got parameter {twice[0]} twice"
    else:
        problem = (
            f"is missing {', '.join(name for name in names[count:] if name in required - set(keywords))}"
        )
    return refusal(ArgumentTypeError(problem), signature, None, -2)


def wrong_dtype(wanted: Sequence[str], given: object) -> Error:
    listed = f"{', '.join(wanted[:-1])} or {wanted[-1]}" if len(wanted) > 1 else wanted[0]
    error = ArgumentTypeError(
        f"takes an array of {listed}, got {given}: nothing is converted, so cast it first"
    )
    vars(error).update(wanted=wanted[0], given=given)
    return error


def wrong_rank(type_: Type, least: int, given: str) -> Error:
    count = f"{least} to {type_.length}" if type_.is_variadic else type_.length
    shape = "" if type_.shape is None else f' ("{type_.shape}")'
    return ArgumentValueError(f"takes {count} {'axis' if count == 1 else 'axes'}{shape}, got {given}")


def handle_in_pipeline(signature: Signature) -> Error:
    return StateError(
        f"{signature.name} returns a Handle, and a pipeline would make a new object at each run: call it "
        "first"
    )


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
    """The reason of the member that got furthest, with every dtype that its equals would take there."""

    def nearness(error: Error) -> tuple[int, bool]:
        return vars(error).get("progress", -1), isinstance(error, ValueError)

    nearest = max(refusals, key=nearness)
    facts = vars(nearest)
    if not is_refusal(nearest):
        return nearest
    equals = [vars(each) for each in refusals if nearness(each) == nearness(nearest)]
    wanted = [each["wanted"] for each in equals if "wanted" in each and each["where"] == facts["where"]]
    problem = (
        wrong_dtype(list(dict.fromkeys(wanted)), facts["given"]) if "wanted" in facts else facts["problem"]
    )
    signature = str(nearest).rpartition("\n  ")[2]
    nearest.args = (
        f"{name}:{facts['where']} {problem}\n  The nearest of {len(refusals)} members: {signature}",
    )
    return nearest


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
        if kind == "index":
            return KernelIndexError(text)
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
    from icffi.runtime.device import Device
    from icffi.runtime.targets import driver_version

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
    declarations = "\n".join(each.c_declaration if each.is_exported else str(each) for each in signatures)
    calling = "Python leaves out LaunchParams, and takes grid=, block=, shared_mem= and stream=."
    if signatures[0].is_bare:
        calling = "It needs threads=, or grid= and block=. It also takes shared_mem= and stream=."
    if any(each.new_arrays for each in signatures):
        calling += " A NewArray is returned, and may be passed by its name."
    return f"{declarations}\n\n{calling}"


class _Spelled(str):
    """An annotation that prints without quotes."""

    def __repr__(self) -> str:
        return str(self)


def python_signature(signatures: Sequence[Signature]) -> inspect.Signature:
    make = inspect.Parameter
    passed = [(*signature.passed, *signature.new_arrays) for signature in signatures]
    launch = [
        make(name, make.KEYWORD_ONLY, default=0 if name == "shared_mem" else None) for name in LAUNCH_KEYWORDS
    ]
    if len({tuple(each.name for each in parameters) for parameters in passed}) > 1:
        return inspect.Signature(
            [make("args", make.VAR_POSITIONAL), *launch, make("keywords", make.VAR_KEYWORD)]
        )
    parameters: list[inspect.Parameter] = []
    for twins in zip(*passed, strict=True):
        name, is_result = twins[0].name, twins[0].type.is_new_array
        is_omissible = is_result or all(name in each.omissible for each in signatures)
        kind = (
            make.KEYWORD_ONLY if is_result or twins[0].type.kind == "threads" else make.POSITIONAL_OR_KEYWORD
        )
        default = _default_of(twins[0]) if is_omissible else make.empty
        parameters.append(
            make(name, kind, default=default, annotation=_either(str(each.type) for each in twins))
        )
    return inspect.Signature([*parameters, *launch], return_annotation=_either(map(_returned, signatures)))


def _default_of(parameter: Parameter) -> Any:
    _, type_, default = parameter
    if default is not None and type_.kind == "optional":
        type_, default = type_.inner, default[: type_.inner.size] if default[type_.inner.size] else None
    if default is None:
        return None
    if type_.kind == "str":
        return default.decode(errors="replace")
    if type_.name == "float":  # Its shortest digits, as the source has them.
        return float(str(np.frombuffer(default, np.float32)[0]))
    return reader_for(type_)(default) if is_plain(type_) else DEFAULT


def _returned(signature: Signature) -> str:
    results = [str(each.type if each.type.is_new_array else each.type.inner) for each in signature.returned]
    return f"tuple[{', '.join(results)}]" if len(results) > 1 else results[0] if results else "None"


def _either(spellings: Iterable[str]) -> _Spelled:
    return _Spelled(" | ".join(dict.fromkeys(spellings)))
