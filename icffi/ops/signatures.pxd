cimport cython
from libc.stdint cimport int64_t, uint64_t

from icffi.abi.c_types cimport View
from icffi.launch.readers cimport Reading

cdef enum:
    MOST_WORDS = 256
    MOST_ARRAYS = 16
    MOST_DEPTH = 2

cdef enum Sort:
    OTHER
    SINGLETON
    INTEGER
    FLOAT
    CONSTANT
    SEQUENCE
    ARRAY

cdef struct Range:
    size_t address, low, high

@cython.final
cdef class CallKey:
    cdef list arrays, constants
    cdef Py_ssize_t count
    cdef bint is_complete
    cdef int64_t words[MOST_WORDS]
    cdef Range ranges[MOST_ARRAYS]

    cdef inline void add(self, int64_t word) noexcept
    cdef inline void add_identity(self, value) noexcept
    cdef int add_constant(self, value) except -1
    @cython.locals(sort=int, overflow=int, number=double, bits=int64_t)
    cdef int add_value(self, value, bint writes, int depth) except -1
    @cython.locals(index=Py_ssize_t, other=Py_ssize_t, axis=int, same=Py_ssize_t)
    cdef int add_array(self, array, bint writes) except -1
    @cython.locals(mixed=uint64_t, index=Py_ssize_t)
    cdef uint64_t digest(self) noexcept
    cdef bytes text(self)
    cdef bint matches(self, bytes text, list constants) except -1

cdef dict _sorts

cdef int sort_of(value) except -1
@cython.locals(signature=CallKey)
cdef CallKey signature_of(function, tuple args, out, dict keywords)
