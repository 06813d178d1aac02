cimport cython

from icffi.ops.operands cimport Operand

@cython.final
cdef class Call:
    cdef Operand lead
    cdef list inputs, outputs, deliveries

    @cython.locals(operand=Operand)
    cpdef Operand input(self, str name, array, Operand like=*)
    @cython.locals(operand=Operand, other=Operand, is_clear=bint)
    cpdef Operand output(self, out, tuple shape, str dtype, bint in_place=*, str name=*)
    @cython.locals(lead=Operand)
    cpdef Operand new(self, tuple shape, str dtype)
