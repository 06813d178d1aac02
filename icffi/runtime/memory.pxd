cimport cython

from icffi.runtime.sources cimport Source
from icffi.runtime.stream cimport DeviceState, Stream

@cython.final
cdef class Memory:
    cdef readonly size_t address, nbytes
    cdef Stream writer
    cdef list readers
    cdef object lender
    cdef Source source
    cdef Py_ssize_t exports
    cdef int partners
    cdef bint is_freed, was_exported, has_unseen_users, has_forgotten_readers

    @cython.locals(reader=Stream)
    cdef bint is_ready_on(self, size_t handle, bint writes) noexcept
    @cython.locals(reader=Stream)
    cdef int order(self, Stream stream, bint writes) except -1
    cpdef claim(self, Stream stream, bint writes)
    cdef int follow_partners(self, Stream stream) except -1
    @cython.locals(user=Stream)
    cdef int hand_to_graph(self, Stream stream, dict held) except -1
    cpdef settle(self, Stream stream)
    cdef int note_use(self, bint writes) except -1
    cdef bint must_postpone(self) except -1
    @cython.locals(later=Memory)
    cdef int postpone(self, size_t address) except -1
    @cython.locals(stream=Stream)
    cdef int release(self) except -1

@cython.final
cdef class Export:
    cdef Memory memory

cdef list _postponed

cpdef release_postponed()
@cython.locals(memory=Memory)
cpdef Memory lent_memory(size_t address, size_t nbytes, Stream stream, lender)
@cython.locals(address=size_t)
cpdef Memory allocate(size_t nbytes, Stream stream)
