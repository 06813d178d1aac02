# cython: annotation_typing=False, infer_types=True
# distutils: language = c++
"""What DLPack leaves out of a torch tensor (its lazy flags, and what autograd keeps on it), and a quicker way
to the rest."""

from __future__ import annotations

import ctypes
import sys
from typing import Any

import cython
from cython.cimports.icffi.abi.c_types import Address, Addresses, Borrowed, Bytes, TensorPointer
from cython.cimports.icffi.runtime.torch_functions import Change, Describe, Flag, KeyTest, Tangent

_DESCRIBE = "_ZN2at17toDLPackNonOwningERKNS_6TensorEP8DLTensor"  # since torch 2.10; 2.14 added a bool
_SYMBOLS = (
    "_ZN2at6native6is_negERKNS_6TensorE",
    "_ZN2at6native7is_conjERKNS_6TensorE",
    "_ZN2at6native12is_inferenceERKNS_6TensorE",
    "_ZNK3c1010TensorImpl13requires_gradEv",
    "_ZN5torch8autograd4impl12bump_versionERKN2at6TensorE",
    "_ZNK3c1010TensorImpl8_fw_gradEmRKN2at10TensorBaseE",
    "_ZN3c1019UndefinedTensorImpl10_singletonE",
    "_ZN3c104impl28tls_is_dispatch_key_includedENS_11DispatchKeyE",
)


class TorchState:
    """Through Python, at 40 to 100 ns a question."""

    def __init__(self) -> None:
        self.torch = sys.modules["torch"]

    def describe(self, tensor: Any, description: TensorPointer) -> bool:
        """False if DLPack's exchange API must be asked instead."""
        return False

    def is_neg(self, tensor: Any) -> bool:
        return bool(tensor.is_neg())

    def is_conj(self, tensor: Any) -> bool:
        return bool(tensor.is_conj())

    def requires_grad(self, tensor: Any) -> bool:
        return bool(tensor.requires_grad)

    def has_tangent(self, tensor: Any) -> bool:
        """Whether it is a dual tensor of forward-mode differentiation."""
        return self.torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None

    def may_be_tracing(self) -> bool:
        return True

    def bump_version(self, tensor: Any) -> int:
        """So that autograd notices if it had saved the old values."""
        self.torch.autograd.graph.increment_version(tensor)
        return 0


class DirectTorchState(TorchState):
    """Through the C++ functions that those methods end in, at a few ns each."""

    def __init__(self, offset: int, addresses: list[int], describe: int) -> None:
        self.offset, self.read_description = offset, describe
        self.read_neg, self.read_conj, self.read_inference, self.read_requires_grad, self.bump = addresses[:5]
        self.read_tangent, self.undefined, self.is_key_included = addresses[5:]
        keys = sys.modules["torch"]._C._dispatch_key_parse
        self.tracer_key, self.mode_key, self.early_mode_key = [
            keys(name).value for name in ("Tracer", "Python", "PreDispatch")
        ]

    def describe(self, tensor: Any, description: TensorPointer) -> bool:
        if not self.read_description:
            return False
        cython.cast(Describe, self.read_description)(handle(self, tensor), description, False)
        return True

    def is_neg(self, tensor: Any) -> bool:
        return bool(cython.cast(Flag, self.read_neg)(handle(self, tensor)))

    def is_conj(self, tensor: Any) -> bool:
        return bool(cython.cast(Flag, self.read_conj)(handle(self, tensor)))

    def requires_grad(self, tensor: Any) -> bool:
        implementation = cython.cast(Address, cython.cast(Addresses, handle(self, tensor))[0])
        return bool(cython.cast(Flag, self.read_requires_grad)(implementation))

    def has_tangent(self, tensor: Any) -> bool:
        implementation = cython.cast(Address, cython.cast(Addresses, handle(self, tensor))[0])
        tangent = cython.cast(Tangent, self.read_tangent)(implementation, 0, handle(self, tensor))
        return bool(tangent[0] != self.undefined)

    def may_be_tracing(self) -> bool:
        is_included = cython.cast(KeyTest, self.is_key_included)
        return bool(
            is_included(self.tracer_key) or is_included(self.mode_key) or is_included(self.early_mode_key)
        )

    def bump_version(self, tensor: Any) -> int:
        if not cython.cast(Flag, self.read_inference)(handle(self, tensor)):
            cython.cast(Change, self.bump)(handle(self, tensor))
        return 0


def handle(state: DirectTorchState, tensor: Any) -> Address:
    """The at::Tensor inside the Python object, which is one pointer to a TensorImpl."""
    return cython.cast(Bytes, cython.cast(Borrowed, tensor)) + state.offset


def address_of(library: ctypes.CDLL, name: str) -> int:
    return ctypes.cast(getattr(library, name, 0), ctypes.c_void_p).value or 0


def state_for(tensor: Any) -> TorchState:
    """The direct way if this torch exports the functions and keeps its tensor where they expect it."""
    core = sys.modules["torch"]._C
    library = ctypes.CDLL(core.__file__)
    with core.DisableTorchFunction():
        implementation = tensor._cdata
    addresses = [address_of(library, name) for name in _SYMBOLS]
    for offset in range(object.__basicsize__, core._TensorBase.__basicsize__, 8):
        if all(addresses) and ctypes.c_size_t.from_address(id(tensor) + offset).value == implementation:
            describe = address_of(library, f"{_DESCRIBE}b") or address_of(library, _DESCRIBE)
            return DirectTorchState(offset, addresses, describe)
    return TorchState()
