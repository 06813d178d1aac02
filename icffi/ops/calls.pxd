cimport cython

from icffi.ops.operands cimport Operand
from icffi.ops.replays cimport Recorder

@cython.final
cdef class OpCall:
    cdef Operand lead
    cdef Recorder recorder
    cdef list inputs, outputs, deliveries

    @cython.locals(operand=Operand)
    cpdef Operand input(self, str name, array, Operand like=*)
    @cython.locals(operand=Operand, other=Operand, is_clear=bint)
    cpdef Operand output(self, out, tuple shape, str dtype, bint in_place=*, str name=*)
    cpdef Operand new(self, tuple shape, str dtype)
    cpdef object channels_last(self, tuple shape, Operand like)
    cdef object make(self, tuple shape, str dtype, Operand like, bint is_channels_last)
    @cython.locals(operand=Operand)
    cdef Operand read(self, str name, array, bint writes)
