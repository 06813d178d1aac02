cimport cython

@cython.final
cdef class Claim:
    cdef list spans
    cdef unsigned long thread
    cdef int generation

    @cython.locals(other=Claim, mine=tuple, theirs=tuple)
    cdef bint must_wait(self) except -1
    cdef int release(self) except -1

cdef list _running, _deferred

@cython.locals(own=Claim, span=tuple)
cdef Claim claim(list spans)
@cython.locals(index=Py_ssize_t)
cpdef deliver_overlapping(low, high)
cpdef deliver_ended()
cdef list defer(list spans, delivery)
cdef int withdraw(list entries) except -1
