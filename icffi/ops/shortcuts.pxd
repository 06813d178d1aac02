cimport cython

from icffi.abi.c_types cimport View

@cython.final
cdef class Alike:
    cdef str name, which
    cdef Py_ssize_t arity
    cdef dict kernels
    cdef tuple last

    @cython.locals(index=Py_ssize_t, arrays=Py_ssize_t, nbytes=size_t)
    cpdef object attempt(self, tuple args, out)
    @cython.locals(key=cython.longlong, last=tuple)
    cdef tuple look_up(self, View* view)

@cython.locals(index=Py_ssize_t)
cpdef object linear(tuple args, out)
cdef object new_like(x, View* view, tuple shape, str dtype)
cdef bint is_quick(array) except -1
@cython.locals(axis=int)
cdef bint is_alike(View* one, View* other) noexcept
