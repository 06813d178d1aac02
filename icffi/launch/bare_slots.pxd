cimport cython
from libc.stdint cimport int64_t

from icffi.launch.call cimport Call, Slot, Wrapper
from icffi.launch.value_slots cimport IntegerSlot

cdef object MOST_THREADS

cdef int64_t thread_count(value) except -1

@cython.locals(call=Call, data=bytearray)
cpdef bytes encoded(Slot slot, value, int kind)

cdef class ThreadsSlot(Slot):
    @cython.locals(axis=Py_ssize_t, given=tuple)
    cdef int fill(self, value, char* at, Call call) except -1

cdef class UnlistedSlot(Slot):
    @cython.locals(data=bytes)
    cdef int fill(self, value, char* at, Call call) except -1

cdef class TextureSlot(IntegerSlot):
    cdef int fill(self, value, char* at, Call call) except -1
