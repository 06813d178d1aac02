# cython: annotation_typing=False, infer_types=True, boundscheck=False
"""Kernel: what a Library holds under each name."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import cython
from cython.cimports.icffi.abi.c_types import Address, Borrowed, Objects
from cython.cimports.icffi.launch.dispatch import BIND, CHECK, RUN, SUBMIT, Mode

from icffi.abi.signature import Signature
from icffi.errors import Error
from icffi.launch import wording
from icffi.launch.attributes import KernelAttributes, attributes_of
from icffi.launch.dispatch import Plan
from icffi.launch.overloads import Chooser
from icffi.launch.slots import raw_elements
from icffi.runtime.job import Job

if TYPE_CHECKING:
    import inspect

    from cython.cimports.icffi.launch.kernel import (
        Py_TPFLAGS_HAVE_VECTORCALL,
        PySequence_Fast_ITEMS,
        PyVectorcall_NARGS,
        TypePointer,
        vectorcallfunc,
    )

    from icffi.runtime.pipeline import Pipeline


class Kernel:
    """A kernel of a Library, an overload set or a generic. Call it with its parameters and, as keywords, any
    of `grid`, `block`, `shared_mem` and `stream`; or with a LaunchParams first, as in C."""

    def __init__(self, library: Any, name: str, plans: list[Plan]) -> None:
        self.vectorcall = cython.cast(vectorcallfunc, cython.cast(Address, call_kernel))
        self.plans = tuple(plans)
        self.only = plans[0] if len(plans) == 1 else None
        self.chooser = Chooser(self.signatures)
        self.library = library
        self.__name__ = self.__qualname__ = name
        self.__doc__ = wording.documentation(self.signatures)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return self.forward(args, keywords, RUN)

    def submit(self, /, *args: Any, **keywords: Any) -> Job:
        """Like a call, but does not wait for NumPy outputs. NumPy inputs have been read when it returns."""
        return cython.cast(Job, self.forward(args, keywords, SUBMIT))

    def bind(self, /, *args: Any, **keywords: Any) -> Pipeline:
        """Checks the call once and returns it as a Pipeline, to be called with no arguments."""
        pipeline: Pipeline = self.forward(args, keywords, BIND)
        return pipeline

    def offer_refusals_to(self, tracer: Callable[..., Any]) -> None:
        """A tracer's tensors are refused. `tracer(kernel, args, keywords)` then makes the call in its own
        way, or returns NotImplemented. Other kernels do not pay for the handler."""
        self.tracer = tracer
        self.vectorcall = cython.cast(vectorcallfunc, cython.cast(Address, call_traceable))

    def assert_layout(self) -> None:
        """For a route to a launch that runs no dispatcher."""
        cython.cast(Plan, self.plans[0]).wrapper.assert_layout()

    @property
    def signatures(self) -> list[Signature]:
        """As the library describes them; an overload set has several."""
        return [plan.signature for plan in self.plans]

    @property
    def attributes(self) -> KernelAttributes:
        """A bare kernel's registers, shared and local memory, and largest block."""
        return attributes_of(cython.cast(Plan, self.plans[0]).wrapper.library, self.__name__, self.signatures)

    @property
    def __signature__(self) -> inspect.Signature:
        return wording.python_signature(self.signatures)

    def __repr__(self) -> str:
        return f"<icffi.Kernel {' | '.join(map(str, self.signatures))}>"

    def __reduce__(self) -> Any:
        return operator.getitem, (self.library, self.__name__)

    def forward(self, args: tuple[Any, ...], keywords: dict[str, Any], mode: Mode) -> Any:
        values = (*args, *keywords.values())
        names = tuple(keywords) if keywords else None
        return self.dispatch(PySequence_Fast_ITEMS(values), len(args), names, mode)

    def dispatch(self, args: Objects, count: int, names: Any, mode: Mode) -> Any:
        if self.only is not None:
            return self.only.dispatch(args, count, names, mode)
        best = self.chooser.choose(args, count, names).best
        if best >= 0:
            try:
                return cython.cast(Plan, self.plans[best]).dispatch(args, count, names, mode)
            except Error as error:
                if not wording.is_refusal(error):
                    raise
        return self.check_each(args, count, names).dispatch(args, count, names, mode)

    def check_each(self, args: Objects, count: int, names: Any) -> Plan:
        """The best member that passes every check. The ranking does not compare named sizes, for one."""
        ranked = self.chooser.choose(args, count, names).members
        passing, refusals = {}, []
        for index in (*ranked, *[each for each in range(len(self.plans)) if each not in ranked]):
            plan = self.plans[index]
            try:
                passing[plan] = raw_elements(plan.slots, plan.dispatch(args, count, names, CHECK))
            except Error as error:
                refusals.append(error)
                continue
            if not passing[plan]:
                break
        if not passing:
            raise wording.no_overload(self.__name__, refusals)
        if len(set(passing.values())) > 1:
            raise wording.no_dtype_to_choose_by(self.__name__, [each.signature.name for each in passing])
        return next(iter(passing))


def call_kernel(callable: Any, args: Objects, flags: int, names: Borrowed) -> Any:
    kernel = cython.cast(Kernel, callable)
    count = PyVectorcall_NARGS(flags)
    keywords = cython.cast(tuple, names) if names else None
    return kernel.dispatch(args, count, keywords, RUN)


def call_traceable(callable: Any, args: Objects, flags: int, names: Borrowed) -> Any:
    try:
        return call_kernel(callable, args, flags, names)
    except Error:
        count, keys = PyVectorcall_NARGS(flags), cython.cast(tuple, names) if names else ()
        values = [cython.cast(object, args[index]) for index in range(count + len(keys))]
        result = callable.tracer(
            callable, tuple(values[:count]), dict(zip(keys, values[count:], strict=True))
        )
        if result is NotImplemented:
            raise
        return result


def _enable_vectorcall() -> None:
    """Cython gives __call__ a tuple and a dict, which would cost a fifth of the dispatch."""
    sample = cython.cast(Kernel, Kernel.__new__(Kernel))
    start = cython.cast(cython.size_t, cython.cast(Borrowed, sample))
    kernel_type = cython.cast(TypePointer, cython.cast(Borrowed, Kernel))
    kernel_type.tp_vectorcall_offset = cython.cast(cython.size_t, cython.address(sample.vectorcall)) - start
    kernel_type.tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL


_enable_vectorcall()
