"""What a kernel's custom op returns, and those tensors' shapes while torch.compile is tracing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.utils._python_dispatch import _disable_current_modes

from icffi.abi import dtypes, ranking, shapes
from icffi.abi.ranking import Given
from icffi.abi.signature import LAUNCH_KEYWORDS, Parameter, Signature, Type
from icffi.errors import ArgumentTypeError, ArgumentValueError, Error
from icffi.interop import forms
from icffi.interop.forms import Form
from icffi.launch.allocators import framework_allocator
from icffi.launch.kernel import Kernel

# What holds a Result of each NumPy kind on its way through the graph.
_VALUE_DTYPES = {"b": torch.bool, "i": torch.int64, "u": torch.int64, "f": torch.float64}
_SYMBOLIC = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}


class Output(NamedTuple):
    """One thing that a kernel returns."""

    kind: str  # "value", "array", "sized" (by the wrapper), or "given" (the op fills it, and returns nothing)
    name: str
    dtype: Any = None  # of a value


def outputs_of(kernel: Kernel, given: Sequence[str]) -> list[Output]:
    """`given` are the keywords that are passed a tensor."""

    def output(parameter: Parameter) -> Output:
        name, type_, _ = parameter
        if not type_.is_new_array:
            return Output("value", "", _value_dtype(kernel, type_.inner))
        return Output("given" if name in given else "sized" if type_.is_sized_by_wrapper else "array", name)

    first, *others = ([output(each) for each in signature.returned] for signature in kernel.signatures)
    if any(each != first for each in others):
        raise ArgumentTypeError(f"{kernel.__name__}: a compiled call needs overloads that return alike")
    return first


def _value_dtype(kernel: Kernel, type_: Type) -> torch.dtype:
    element = dtypes.ELEMENTS[type_.name] if type_.kind == "scalar" else None
    if element is None or element.is_vector or element.dtype.kind not in _VALUE_DTYPES:
        raise ArgumentTypeError(f"{kernel.__name__}: a compiled call cannot return a {type_}")
    return _VALUE_DTYPES[element.dtype.kind]


def packed(values: list[Any]) -> Any:
    return None if not values else values[0] if len(values) == 1 else tuple(values)


def _given(value: Any) -> Given:
    if isinstance(value, Tensor):
        code = dtypes.code_named(str(value.dtype).removeprefix("torch."))
        return Given("array", code, value.ndim)
    if isinstance(value, list):
        return Given("sequence", item=_given(value[0]) if value else None)
    return ranking.given_for(_SYMBOLIC.get(type(value), type(value)))


def _given_exactly(value: Any) -> Given:
    """With all that the dispatcher's own choice looks at. Comparing a symbolic size ties the graph to it."""
    given = _given(value)
    if isinstance(value, Tensor):
        is_dense = value.device.type == "cpu" or value.is_contiguous()
        layout = "contiguous" if is_dense else "rows" if value.stride(-1) == 1 else "strided"
        return given._replace(layout=layout, shape=tuple(value.shape))
    detail = frozenset(value) if isinstance(value, dict) else value if type(value) in (str, int) else None
    return given._replace(detail=detail)


def _hint(size: Any) -> Any:
    """A symbolic number's value in the call being traced, without tying the graph to it."""
    if type(size) not in _SYMBOLIC:
        return size
    return 1 if size.node.hint is None else size.node.hint


class Results:
    """For one kernel and one way to nest its arguments."""

    def __init__(self, kernel: Kernel, form: Form, outputs: list[Output]) -> None:
        self.kernel, self.outputs, self.join = kernel, outputs, forms.joiner(form)
        self.paths = [path[1:] for path, end in forms.ends(form) if end[0] != "constant"]
        self._is_uncertain = False  # whether a call may go to a member that returns otherwise
        self._ranks: dict[tuple[Given, ...], list[int | None]] = {}

    def run(self, *leaves: Any) -> Any:
        values = self._call(leaves)
        traced = self._ranks.get(tuple(map(_given, leaves))) if self._ranks else None
        for name, (at, shape, dtype) in self._expected(leaves).items() if self._is_uncertain else ():
            if values[at] is not None and (
                values[at].dtype != dtype or shape not in (None, values[at].shape)
            ):
                raise ArgumentValueError(
                    f"{self.kernel.__name__}: this call went to another member than was compiled, whose "
                    "result "
                    f"{name} differs: call that member by its own name"
                )
        tensors = []
        for at, (output, value) in enumerate(zip(self.outputs, values, strict=True)):
            if output.kind == "sized" and traced is not None and traced[at] != getattr(value, "ndim", None):
                raise ArgumentValueError(
                    f"{self.kernel.__name__}: result {output.name} has another number of axes than when the "
                    "call was compiled, or is None in only one of them: make this call outside torch.compile"
                )
            if output.kind != "given":
                is_value = output.kind == "value"
                tensors.append(torch.tensor(value, dtype=output.dtype, device="cpu") if is_value else value)
        return packed(tensors)

    def _call(self, leaves: Sequence[Any]) -> Sequence[Any]:
        args, keywords = self.join(iter(leaves))
        result = self.kernel(*args, **keywords)
        return [result] if len(self.outputs) == 1 else result or ()

    def fake(self, leaves: Sequence[Any]) -> Any:
        arrays = (
            self._fake_arrays(leaves) if any(each.kind in ("array", "sized") for each in self.outputs) else {}
        )
        return packed(
            [
                torch.empty((), dtype=dtype, device="cpu") if kind == "value" else arrays[name]
                for kind, name, dtype in self.outputs
                if kind != "given"
            ]
        )

    def _member(self, leaves: Sequence[Any]) -> Signature:
        """The first if none fits, since the op's own refusal is the clearer."""
        args, keywords = self.join(iter(leaves))
        signatures = self.kernel.signatures
        for describe in (_given, _given_exactly):
            named = [
                (name, describe(value)) for name, value in keywords.items() if name not in LAUNCH_KEYWORDS
            ]
            members = [signatures[at] for at in ranking.ranked(signatures, list(map(describe, args)), named)]
            if len({each.new_arrays for each in members}) <= 1:
                break
        else:
            self._is_uncertain = True
        return (members or signatures)[0]

    def _fake_arrays(self, leaves: Sequence[Any]) -> dict[str, Tensor | None]:
        tensors = [each for each in leaves if isinstance(each, Tensor)]
        device = next((each for each in tensors if each.device.type != "cpu"), tensors[0]).device
        arrays = {}
        for name, (at, declared, dtype) in self._expected(leaves).items():
            shape = self._unknown_shape(leaves, at) if declared is None else declared
            arrays[name] = None if shape is None else torch.empty(shape, dtype=dtype, device=device)
        return arrays

    def _expected(self, leaves: Sequence[Any]) -> dict[str, tuple[int, Any, torch.dtype]]:
        """Each new array's place among the outputs, its shape unless the wrapper sizes it, and its dtype."""
        signature = self._member(leaves)
        sizes, numbers = {}, {}
        for path, leaf in zip(self.paths, leaves, strict=True):
            for place, type_ in forms.described([signature], path):
                if not isinstance(leaf, Tensor):
                    numbers[forms.spelled(place)] = leaf
                elif type_.kind == "tensor":
                    own = tuple(leaf.shape)
                    sizes[forms.spelled(place)] = own if leaf.is_complex() else shapes.in_elements(type_, own)
        declared = shapes.result_shapes(signature, sizes, numbers)
        plan = self.kernel.plans[self.kernel.signatures.index(signature)]
        expected = {}
        for at, (kind, name, _) in enumerate(self.outputs):
            if kind in ("array", "sized"):
                slot: Any = plan.slots[plan.names.index(name)]
                shape = slot.array_shape(declared[name]) if kind == "array" else None
                expected[name] = at, shape, framework_allocator("torch", True).dtype_for(slot.dtype)
        return expected

    def _unknown_shape(self, leaves: Sequence[Any], at: int) -> list[Any] | None:
        """Sizes may depend on the data, but a graph needs the rank. One call on zeros shows that."""
        key = tuple(map(_given, leaves))
        if key not in self._ranks:
            with _disable_current_modes(), unset_fake_temporarily(), torch.no_grad():
                zeros = [
                    torch.zeros(list(map(_hint, each.shape)), dtype=each.dtype, device=each.device)
                    if isinstance(each, Tensor)
                    else _hint(each)
                    for each in leaves
                ]
                try:
                    self._ranks[key] = [getattr(value, "ndim", None) for value in self._call(zeros)]
                except Error as error:
                    error.add_note("torch.compile made this call on zeros, to learn the rank of a NewArray.")
                    raise
        rank = self._ranks[key][at]
        return None if rank is None else [torch.library.get_ctx().new_dynamic_size() for _ in range(rank)]
