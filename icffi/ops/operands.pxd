cimport cython
from libc.stdint cimport int64_t

from icffi.abi.c_types cimport View
from icffi.launch.readers cimport Reader, Reading
from icffi.runtime.stream cimport Scope

@cython.final
cdef class Operand:
    cdef public object array, framework
    cdef object span
    cdef public tuple shape
    cdef public str dtype
    cdef public object size
    cdef public int item_size, kind, device
    cdef public tuple view_strides
    cdef public size_t address, low, high
    cdef bint is_gappy

    @cython.locals(axis=int)
    cdef int describe(self, Reading* reading) except -1
    cpdef bint overlaps(self, Operand other)
    cpdef bint is_same_view(self, Operand other)
    @cython.locals(length=int64_t, first=int64_t)
    cpdef object buffer(self)

cdef dict _names

cdef str name_of(code)
cdef object read_array(array, bint writes, Reading* reading)
@cython.locals(scope=Scope)
cpdef int running_kind() except -1
@cython.locals(operand=Operand)
cpdef Operand read_operand(array, bint writes)
