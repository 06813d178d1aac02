cimport cython
from libc.stdint cimport int64_t, uint32_t

from icffi.abi.c_types cimport View
from icffi.launch.readers cimport Reading

@cython.final
cdef class Alike:
    cdef str name, which
    cdef Py_ssize_t arity
    cdef dict kernels
    cdef object empty_like

    @cython.locals(index=Py_ssize_t, nbytes=size_t)
    cpdef object attempt(self, tuple args, dict keywords)
    cdef object allocate(self, array, View* view)

@cython.locals(axis=int)
cdef bint is_alike(View* one, View* other) noexcept
