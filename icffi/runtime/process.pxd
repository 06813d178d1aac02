cimport cython
from cpython.ref cimport PyObject

cdef extern from "Python.h":
    bint Py_IsInitialized() nogil
    int Py_AddPendingCall(int (*function)(void*) noexcept, void* argument)
    void PyErr_SetObject(object, object)
    unsigned long PyThread_get_thread_ident()

cdef int _generation

@cython.final
cdef class Turn:
    cdef int taken_in

    cdef bint is_taken(self) noexcept
    cdef int take(self) except -1
    cdef void give(self) noexcept

cdef double seconds() noexcept nogil
cdef int generation() noexcept
cdef int raise_pending(void* error) noexcept
cdef int raise_later(error) except -1
