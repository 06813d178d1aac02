"""Kernels as pure JAX functions, which run on XLA's stream through its FFI."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

import jax
import numpy as np

from icffi.abi.signature import LAUNCH_KEYWORDS, Signature
from icffi.errors import ArgumentTypeError, ArgumentValueError, LoadError
from icffi.interop import forms, xla
from icffi.interop.jax_programs import find_program
from icffi.launch import wording
from icffi.launch.kernel import Kernel
from icffi.launch.library import AbsentKernel
from icffi.runtime.backend import KINDS
from icffi.runtime.host_reads import wait_until_valid

_ARRAYS = (jax.Array, np.ndarray, jax.ShapeDtypeStruct)
_PLATFORMS = {"cpu": "cpu", "cuda": "CUDA", "hip": "ROCM"}
_OBSTACLES = {
    "result": "is set after XLA has compiled the program",
    "tensor_map": "needs an address before XLA has compiled the program",
    "handle": "could be closed while XLA's program still has it",
}


def wrap(kernel: Kernel, outputs: Any = None, *, zeroed: bool = True) -> Callable[..., Any]:
    """A function that takes the kernel's arguments and returns the new value of each array that it writes.

    A NewArray with a shape is among them, and needs no entry in `outputs`.

    `outputs` names the other parameters that the function makes instead of taking them. It maps each to
    another parameter's name, a jax.ShapeDtypeStruct, or a function of the arguments that returns one. A
    kernel that writes one array needs no mapping. With `zeroed=False`, a new Out or OutTensor starts
    uninitialised.
    """
    if isinstance(kernel, AbsentKernel):
        raise LoadError(kernel.__doc__)
    if not isinstance(kernel, Kernel):
        raise ArgumentTypeError(f"wrap takes a kernel such as lib.saxpy, got {type(kernel).__name__}")
    for signature in kernel.signatures:
        _refuse_host_values(signature)
    named = _by_name(kernel, outputs)
    for signature in kernel.signatures:
        _require_shapes(signature, named)
    return _Function(kernel, named, zeroed)


def _refuse_host_values(signature: Signature) -> None:
    for name, outer, _ in signature.parameters:
        for type_ in outer.walk():
            if type_.kind in _OBSTACLES:
                raise wording.refusal(
                    ArgumentTypeError(f"is a {type_}, which {_OBSTACLES[type_.kind]}"), signature, name
                )


def _require_shapes(signature: Signature, outputs: dict[str, Any]) -> None:
    for name, type_, _ in signature.new_arrays:
        if type_.is_sized_by_wrapper and name not in outputs:
            error = ArgumentTypeError(
                "is sized by the wrapper, but XLA needs its shape first: give it in outputs="
            )
            raise wording.refusal(error, signature, name)


def _by_name(kernel: Kernel, outputs: Any) -> dict[str, Any]:
    if outputs is None:
        return {}
    every = [parameter[:2] for signature in kernel.signatures for parameter in signature.parameters]
    # An optional output may be made too.
    places = [place for name, _ in every for place in forms.described(kernel.signatures, (name,))]
    written = list(dict.fromkeys(str(path[0]) for path, type_ in places if forms.is_written(type_)))
    listed = ", ".join(written) or "no array"
    if not isinstance(outputs, Mapping):
        if len(written) != 1:
            raise ArgumentTypeError(f"{kernel.__name__} writes {listed}: give outputs as a dict by name")
        outputs = {written[0]: outputs}
    for name, spec in outputs.items():
        if name not in written:
            raise ArgumentValueError(
                f"{kernel.__name__}: outputs names {name!r}, but the kernel writes {listed}"
            )
        if isinstance(spec, str) and (spec in outputs or spec not in dict(every)):
            raise ArgumentValueError(
                f"{kernel.__name__}: output {name} is to be like {spec!r}, which the function does not take"
            )
    if outputs and len({tuple(name for name, *_ in each.parameters) for each in kernel.signatures}) > 1:
        raise ArgumentTypeError(
            f"{kernel.__name__}: outputs= needs overloads whose parameters are named alike: wrap one of them"
        )
    return dict(outputs)


@cache
def _ffi_target(target: str) -> str:
    """One name for each platform, so that XLA refuses a program that mixes them up."""
    name = f"icffi_{target}"
    jax.ffi.register_ffi_target(name, xla.handler(), platform=_PLATFORMS[target])
    return name


class _Function:
    def __init__(self, kernel: Kernel, outputs: dict[str, Any], zeroed: bool) -> None:
        self.kernel, self.outputs = kernel, outputs
        self.__name__ = self.__qualname__ = kernel.__name__
        self.call = _Call(kernel, tuple(outputs.items()), zeroed)
        self.is_settled = all(isinstance(spec, (str, jax.ShapeDtypeStruct)) for spec in outputs.values())
        whole = kernel.__signature__
        if all(
            each.kind != each.VAR_POSITIONAL for each in whole.parameters.values()
        ):  # For static_argnames.
            taken = [each for each in whole.parameters.values() if each.name not in (*outputs, "stream")]
            self.__signature__ = type(whole)(taken)

    def __repr__(self) -> str:
        return f"<JAX function of {self.kernel!r}>"

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        self.kernel.assert_layout()
        call: Any = self.call  # mypy does not take a NamedTuple for a callable.
        if not self.is_settled:  # A function may give another shape each time.
            given = call.with_outputs(args, keywords)
            call = _Call(self.kernel, tuple([(name, given[name]) for name in self.outputs]), call.zeroed)
        arrays: list[Any] = []
        program = find_program(call, args, keywords, arrays)
        return call(*args, **keywords) if program is None else program(*arrays)


@cache
def _names_taken(kernel: Kernel, outputs: tuple[str, ...]) -> list[str]:
    return [each.name for each in kernel.signatures[0].positional if each.name not in outputs]


def _check_dtype(dtype: Any, label: str) -> None:
    if not isinstance(dtype, np.dtype) or dtype.names or jax.dtypes.itemsize_bits(dtype) < 8:
        raise ArgumentTypeError(f"{label} is of {dtype}, which XLA does not hold as plain bytes")
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise ArgumentTypeError(f"{label} is of {dtype}, which JAX would narrow: set jax_enable_x64")


class _Call(NamedTuple):
    kernel: Kernel
    outputs: tuple[tuple[str, Any], ...]
    zeroed: bool

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        if self.outputs:
            args, keywords = (), self.with_outputs(args, keywords)
        leaves: list[Any] = []
        form = forms.split((args, keywords), _ARRAYS, leaves)
        paths = [path[1:] for path, end in forms.ends(form) if end[0] != "constant"]
        passed = [self._passed(leaf, path) for leaf, path in zip(leaves, paths, strict=True)]
        call = xla.CheckedCall(self.kernel, *forms.joiner(form)(iter(passed)))
        arrays = {id(each): jax.ShapeDtypeStruct(each.shape, each.dtype) for each in call.new_arrays}
        return self._emit(call, arrays | {id(each): leaf for each, leaf in zip(passed, leaves, strict=True)})

    def with_outputs(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
        """Every argument by name, with a ShapeDtypeStruct for each new output."""
        names = _names_taken(self.kernel, tuple(dict(self.outputs)))
        given = dict(zip(names, args, strict=False)) | keywords
        signature, made = self.kernel.signatures[0], list(dict(self.outputs))
        is_complete = (
            set(names) - signature.omissible
            <= given.keys()
            <= {*names, *signature.omissible, *LAUNCH_KEYWORDS}
        )
        if len(given) != len(args) + len(keywords) or not is_complete:
            raise wording.mismatch(signature, len(args), list(keywords), made)
        for name, spec in self.outputs:
            if isinstance(spec, str):
                spec = given[spec]
            elif callable(spec):
                spec = spec(*[given[each] for each in names if each in given])
            if not hasattr(spec, "shape") or not hasattr(spec, "dtype"):
                raise ArgumentTypeError(
                    f"{self.kernel.__name__}: output {name} needs a shape and a dtype, such as a "
                    f"jax.ShapeDtypeStruct has; got {type(spec).__name__}"
                )
            given[name] = jax.ShapeDtypeStruct(spec.shape, spec.dtype)
        return given

    def _passed(self, leaf: Any, path: forms.Path) -> Any:
        """What the dispatcher is given for a leaf: a stand-in for an array that XLA will place."""
        places = forms.described(self.kernel.signatures, path)
        label = f"{self.kernel.__name__}: parameter {forms.spelled(places[0][0] if places else path)}"
        if not isinstance(leaf, _ARRAYS):
            holds_arrays = [any(map(forms.is_array, type_.walk())) for _, type_ in places]
            # Another library's array would stay in the program as an address that XLA knows nothing of.
            if any(holds_arrays) and (all(holds_arrays) or not isinstance(leaf, numbers.Number)):
                raise ArgumentTypeError(f"{label} takes a JAX array, got {type(leaf).__name__}")
            return leaf
        if not any(forms.is_array(type_) for _, type_ in places):
            if isinstance(leaf, jax.Array) and (places or path[0] in LAUNCH_KEYWORDS):
                raise ArgumentTypeError(
                    f"{label} is passed by value, so it cannot be traced or a JAX array: pass a Python "
                    "number (under jit, a static one), or make the parameter an In<> array"
                )
            return leaf
        if isinstance(leaf, jax.ShapeDtypeStruct) and path[0] not in dict(self.outputs):
            raise ArgumentTypeError(f"{label} takes an array, got a ShapeDtypeStruct: list it in outputs=")
        _check_dtype(leaf.dtype, label)
        if isinstance(leaf, np.ndarray):
            wait_until_valid(leaf, KINDS[self.kernel.library.target])
        return xla.stand_in(tuple(leaf.shape), leaf.dtype, self.kernel.library.target)

    def _emit(self, call: xla.CheckedCall, arrays: dict[int, Any]) -> Any:
        operands: dict[int, Any] = {}
        results: dict[int, Any] = {}
        for stand_in, label, reads, writes in call.arrays:
            if id(stand_in) not in arrays:
                raise ArgumentTypeError(f"{label} takes a JAX array, got {type(stand_in).__name__}")
            array = arrays[id(stand_in)]
            if writes:
                _check_dtype(array.dtype, label)
                results[id(stand_in)] = jax.ShapeDtypeStruct(array.shape, array.dtype)
            if reads and not isinstance(array, jax.ShapeDtypeStruct):
                operands[id(stand_in)] = array
            elif reads and self.zeroed:
                operands[id(stand_in)] = jax.numpy.zeros(array.shape, array.dtype)
        operand_at, result_at = ({key: at for at, key in enumerate(each)} for each in (operands, results))
        values = jax.ffi.ffi_call(
            _ffi_target(self.kernel.library.target),
            tuple(results.values()),
            input_output_aliases={operand_at[key]: at for key, at in result_at.items() if key in operands},
            has_side_effect=not results,  # Else XLA would drop a kernel that writes no array.
            vmap_method="sequential",
        )(*operands.values(), call=call.freeze(operand_at, result_at))
        # Inside shard_map, a result differs between the shards if an operand does.
        varying = {axis for each in operands.values() for axis in jax.typeof(each).manual_axis_type.varying}
        if varying:
            values = jax.lax.pcast(values, tuple(varying), to="varying")
        return values[0] if len(values) == 1 else values or None
